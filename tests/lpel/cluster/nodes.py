"""Runs a trial cluster, since the process of the tests has a Ray of its own. It takes one call a line."""

import contextlib
import json
import os
import subprocess
import sys

from lpel.cluster.trial import trial_cluster


class Nodes:
    """The tests' side. Each node takes a link in `folder` for the root of its sysfs."""

    def __init__(self, process, folder):
        self._process, self._folder = process, folder
        self.ids, self.roots = [], {}
        self.environment = json.loads(process.stdout.readline())
        for _ in range(3):
            self.add(1)

    def add(self, cpus, tree=None, gpus=0):
        link = self._folder / str(len(self.roots))
        link.symlink_to(tree or self._folder)
        node, self.address = self._call("add_node", cpus, {"LPEL_SYSROOT": str(link)}, gpus)
        self.ids.append(node)
        self.roots[node] = link
        return node

    def put_on(self, node, tree):
        self.roots[node].unlink()
        self.roots[node].symlink_to(tree)

    def kill(self, node):
        self._call("kill_node", node)
        self.ids.remove(node)

    def python(self, script, *wrapper):
        words = [*wrapper, sys.executable, "-c", script, self.address]
        return subprocess.run(words, env=self.environment, capture_output=True, text=True)

    def _call(self, *call):
        print(json.dumps(call), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())


@contextlib.contextmanager
def three_nodes(folder, *wrapper, **options):
    words, pipe = [*wrapper, sys.executable, "-P", __file__], subprocess.PIPE
    with subprocess.Popen(words, stdin=pipe, stdout=pipe, text=True, **options) as process:
        yield Nodes(process, folder)


if __name__ == "__main__":
    with trial_cluster() as cluster:
        print(json.dumps(dict(os.environ)), flush=True)
        for line in sys.stdin:
            method, *arguments = json.loads(line)
            print(json.dumps([getattr(cluster, method)(*arguments), cluster.address]), flush=True)
