"""NEXMark on a cluster whose nodes have a network each, from object storage to a folder of parts.

    python -m benchmarks.nodes [--events FOLDER] [--queries q5 q8] [--only costs|faults]

The head has the conductor and the client, and no core. Three other nodes have a core each. `costs` counts
bytes and CPU time, beside one node with three cores. `faults` kills a node, adds one, cuts one off and kills
the conductor, or with `--faults two` kills two nodes at once. For that, a first step sleeps now and then, so
that the cores are never free. Every output is compared with that of an inline run.
"""

from __future__ import annotations

import argparse
import contextlib
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import psutil
from tabulate import tabulate

import lpel
import snet
from benchmarks import tree
from benchmarks.namespaces import BRIDGE, Cluster, Node, cluster_of, enclose
from examples.nexmark.generate import START, write
from tests.s3 import s3_server

OBJECT_BYTES = 25_000_000
# Where the client finds the input.
INPUTS = "LPEL_BENCHMARK_INPUTS"
# By the class of a Ray actor, or the name of a supervisor's child.
ROLES = {"Core": "cores", "NodeRelay": "relays", "Gateway": "gateways", "conductor": "conductor"}
ROLES |= {"AgentProcess": "agents", "governor": "governor, meter", "meter": "governor, meter"}
# A fault is over once the job has got so many seconds of input past where it stood.
PAST_SECONDS = 3
NAP_SECONDS = 0.02
# For so long after a job, the CPU time is taken that the cluster uses whether or not it works.
IDLE_SECONDS = 2
WARM_UP_RECORDS = 50_000
_outputs = (f"s3://results/{number}" for number in itertools.count())


def job_of(name: str, inputs: str) -> tuple[Any, lpel.Source]:
    return import_module(f"examples.nexmark.{name}").net, lpel.read(f"{inputs}/{name}")


def lay_out(name: str, events: str, size: float, inputs: Path) -> None:
    """Repeat the events that a query reads, each time a year later, until they have about this size.

    Folders give the label "source". With `lpel.merge` the client would have to read every record's time.
    """
    kinds = getattr(import_module(f"examples.nexmark.{name}"), "INPUTS", ["bid"])
    data = {kind: Path(events, f"{kind}.jsonl").read_bytes() for kind in kinds}
    copies = max(round(size / sum(map(len, data.values()))), 1)
    for kind, lines in data.items():
        (folder := inputs / name / (f"source={kind}" if len(kinds) > 1 else "")).mkdir(parents=True)
        for copy in range(copies):
            with (folder / f"{copy * len(lines) // OBJECT_BYTES:04}.jsonl").open("ab") as file:
                file.write(lines.replace(b'"%d-' % START.year, b'"%d-' % (START.year + copy)))


class Client:
    """Runs on the head, and takes one call a line."""

    def __init__(self) -> None:
        self._session = lpel.connect()

    def run(self, name: str, output: str, options: dict[str, Any]) -> list[int]:
        report = self._session.submit(*job_of(name, os.environ[INPUTS]), _parts(output), **options).wait()
        return [report.records_in, sum(stage.firings for stage in report.stages)]

    def warm_up(self, name: str, output: str) -> None:
        job = self._session.submit(*job_of(name, os.environ[INPUTS]), _parts(output))
        while job.status() == "running" and job.report(timeline=False).records_finished < WARM_UP_RECORDS:
            time.sleep(0.1)
        job.cancel()

    def detach(self, name: str, output: str, rate: float, options: dict[str, Any]) -> None:
        """Three cores take so many records a second."""
        net, source = job_of(name, os.environ[INPUTS])
        every = max(round(rate / 3 * NAP_SECONDS), 1)

        def nap(record: dict[str, Any]) -> bool:
            if zlib.crc32(repr(record["dateTime"]).encode()) % every == 0:
                time.sleep(NAP_SECONDS)
            return True

        self._job = self._session.detach(snet.where(nap) >> net, source, _parts(output), **options).id

    def position(self) -> int:
        """0 while there is no instance."""
        try:
            job = self._session.job(self._job)
            report = job.report(timeline=False)
        except lpel.Error:
            with contextlib.suppress(lpel.Error):
                self._session = lpel.connect()
            return 0
        if report.status != "running":
            raise RuntimeError(f"the job has {report.status} too soon: {job.error}")
        return report.records_skipped + report.records_finished

    def wait(self) -> list[str]:
        (job := self._session.job(self._job)).wait()
        return [restart.cause for restart in job.restart_causes]


def _parts(output: str) -> lpel.Sink:
    return lpel.write(output, parts=True, format="jsonl")


@contextlib.contextmanager
def served(cluster: Cluster) -> Iterator[Callable[..., Any]]:
    """Gives a function that calls a method of the `Client`."""
    head, pipe = cluster.nodes[0], subprocess.PIPE
    server = head.start(sys.executable, "-m", "lpel", "serve", "--address", cluster.address, stderr=pipe)
    assert server.stderr
    while "serving" not in (line := server.stderr.readline()):
        print(line or sys.exit("the instance could not start"), end="", file=sys.stderr)
    subprocess.Popen(["cat"], stdin=server.stderr, stdout=sys.stderr)
    client = head.start(sys.executable, "-m", __spec__.name, "--be-client", stdin=pipe, stdout=pipe)

    def call(*words: Any) -> Any:
        assert client.stdout
        if words[0] != "position":
            _say(f"on {len(cluster.nodes)} nodes:", *words[:3])
        print(json.dumps(words), file=client.stdin, flush=True)
        return json.loads(client.stdout.readline() or sys.exit("the client has failed"))

    yield call


def role_of(process: psutil.Process) -> str:
    title = " ".join(process.cmdline())
    if actor := re.match(r"ray::(\w+)", title) or re.match(r"lpel-(\w+)", process.name()):
        return ROLES.get(actor[1], "Ray")
    return "client" if "--be-client" in title or "lpel serve" in title else "Ray"


def is_exact(output: str, expected: list[Any]) -> bool:
    return list(lpel.read(output, format="jsonl")) == expected


def costs(cluster: Cluster, expected: dict[str, list[Any]], options: argparse.Namespace) -> Iterator[dict]:
    with served(cluster) as call:
        for name, results in expected.items():
            # So that no import is counted.
            call("warm_up", name, next(_outputs))
            processes = [process for node in cluster.nodes for process in node.processes()]
            outputs = [next(_outputs) for _ in range(options.repeats)]
            cpu, sent, began = tree.cpu_seconds(processes), traffic(cluster), time.monotonic()
            records, firings = map(
                sum, zip(*(call("run", name, each, options.job) for each in outputs), strict=True)
            )
            used, seconds = tree.cpu_seconds(processes), time.monotonic() - began
            head, moved = (after - before for before, after in zip(sent, traffic(cluster), strict=True))
            time.sleep(IDLE_SECONDS)
            idle = tree.cpu_since(used, tree.cpu_seconds(processes)) / IDLE_SECONDS
            by_role: Counter[str] = Counter()
            for process in processes:
                if process.pid in used:
                    by_role[role_of(process)] += used[process.pid] - cpu[process.pid]
            yield {
                "query": name,
                "nodes": len(cluster.nodes),
                "exact": all(is_exact(output, results) for output in outputs),
                "records": records,
                "firings": firings,
                "seconds": seconds,
                "MB": moved / 1e6,
                "head, %": 100 * head / moved,
                "CPU s": by_role.total(),
                "idle, s": idle * seconds,
                **{role: by_role[role] for role in (*ROLES.values(), "client", "Ray")},
            }


def traffic(cluster: Cluster) -> tuple[int, int]:
    """The bytes that the head has sent or received, and all that any node or the storage has sent."""
    storage = psutil.net_io_counters(pernic=True)["bridge0"].bytes_sent
    return sum(cluster.nodes[0].bytes()), storage + sum(node.bytes()[0] for node in cluster.nodes)


def faults(
    cluster: Cluster, name: str, results: list[Any], records: int, options: argparse.Namespace
) -> dict:
    rate, output, row = records / options.seconds, next(_outputs), dict[str, Any](query=name)

    def longest_stall(fault: Callable[[], object], is_over: Callable[[], object] = lambda: True) -> float:
        reached, moved_at, longest = call("position"), time.monotonic(), 0.0
        goal = reached + PAST_SECONDS * rate
        fault()
        while reached < goal or not is_over():
            time.sleep(0.2)
            if (position := call("position")) > reached:
                reached, longest, moved_at = (
                    position,
                    max(longest, time.monotonic() - moved_at),
                    time.monotonic(),
                )
            elif time.monotonic() > moved_at + 60:
                sys.exit(f"the job stands still, after {row}")
        _say(f"stood still for {longest:.1f} s, and has done {reached / records:.0%}")
        return longest

    with served(cluster) as call, tempfile.TemporaryDirectory() as saved:
        call("detach", name, output, rate, options.job | {"checkpoint": saved})
        longest_stall(lambda: None)
        for fault in options.faults:
            row[fault] = longest_stall(*FAULTS[fault](cluster))
        row["restarts"] = len(call("wait"))
    return row | {"exact": is_exact(output, results)}


def _with_role(node: Node, role: str) -> list[psutil.Process]:
    found = []
    for process in node.processes():
        with contextlib.suppress(psutil.Error):
            found += [process] * (role_of(process) == role)
    return found


def _say(*words: object) -> None:
    print(time.strftime("%X"), *words, file=sys.stderr)


# Each gives what causes the fault, and perhaps a test of whether it has had its effect.
FAULTS: dict[str, Callable[[Cluster], tuple[Callable[[], object], ...]]] = {
    "kill": lambda cluster: (cluster.nodes[1].kill,),
    "two": lambda cluster: (lambda: [node.kill() for node in cluster.nodes[1:3]],),
    "add": lambda cluster: (
        lambda: cluster.add(2, waits=False),
        lambda: len(_with_role(cluster.nodes[-1], "cores")) == 2,
    ),
    "cut": lambda cluster: (lambda: cluster.nodes[2].connect(is_connected=False),),
    "return": lambda cluster: (lambda: cluster.nodes[2].connect(is_connected=True),),
    "conductor": lambda cluster: (lambda: _with_role(cluster.nodes[0], "conductor")[0].kill(),),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--events", help="a folder that examples.nexmark.generate has filled")
    parser.add_argument("--queries", nargs="+", default=["q5", "q8"])
    parser.add_argument("--megabytes", type=float, default=400, help="of each query's input")
    parser.add_argument("--from-disk", action="store_true", help="read a folder that all nodes see")
    parser.add_argument("--only", choices=["costs", "faults"])
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=[f for f in FAULTS if f != "two"])
    parser.add_argument("--repeats", type=int, default=1, help="runs whose costs are added up")
    parser.add_argument("--seconds", type=float, default=45, help="that the input lasts, with faults")
    parser.add_argument("--job", type=json.loads, default={}, help='options, such as {"state_memory": "9MB"}')
    parser.add_argument("--be-client", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.be_client:
        client = Client()
        for method, *arguments in map(json.loads, sys.stdin):
            print(json.dumps(getattr(client, method)(*arguments)), flush=True)
        return
    enclose()
    with tempfile.TemporaryDirectory() as generated, s3_server(BRIDGE) as storage:
        os.environ.update(storage.environment)
        if not options.events:
            write(generated, 250_000, 1000, 0)
        for name in options.queries:
            lay_out(
                name, options.events or generated, options.megabytes * 1e6, inputs := Path(generated, "in")
            )
        for bucket in ("events", "results"):
            storage.put(bucket)
        os.environ[INPUTS] = str(inputs) if options.from_disk else "s3://events"
        for file in () if options.from_disk else inputs.rglob("*.jsonl"):
            storage.put(f"events/{file.relative_to(inputs)}", file.read_bytes())
        expected, sizes = {}, {}
        with lpel.launch(inline=True) as inline:
            for name in options.queries:
                job = inline.submit(*job_of(name, str(inputs)))
                expected[name], sizes[name] = json.loads(json.dumps(list(job))), job.report().records_in
        rows = []
        for cpus in [(3,), (0, 1, 1, 1)] if options.only != "faults" else ():
            with cluster_of(*cpus) as cluster:
                rows += costs(cluster, expected, options)
        print(tabulate(sorted(rows, key=lambda row: row["query"]), "keys", floatfmt=".2f"), flush=True)
        for name in options.queries if options.only != "costs" else ():
            with cluster_of(0, 1, 1, 1) as cluster:
                rows.append(row := faults(cluster, name, expected[name], sizes[name], options))
            print(
                "Seconds for which the job stood still:",
                tabulate([row], "keys", floatfmt=".1f"),
                sep="\n",
                flush=True,
            )
    sys.exit(not all(row["exact"] for row in rows))


if __name__ == "__main__":
    main()
