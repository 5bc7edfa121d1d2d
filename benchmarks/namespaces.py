"""A Ray cluster on this machine whose nodes each have a network of their own, joined by one bridge.

All of it lies inside a namespace with no route out, and ends with the program that called `enclose`.
It needs Linux, iproute2 and util-linux, and root or user namespaces.
"""

from __future__ import annotations

import contextlib
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from benchmarks import tree
from benchmarks.enclosure import enclosed, isolate
from lpel.cluster.caller import variables_set
from lpel.cluster.private_ray import NODE_OPTIONS, guarded, node_variables

# The address of the bridge itself, for servers that are to be seen by all nodes.
BRIDGE = "10.77.0.254"
_PORT = 6379
_APART = ("--pid", "--mount-proc", "--kill-child")


def enclose() -> None:
    """Run this program again, inside the namespace of the bridge. Returns only there."""
    isolate(*_APART)
    _ip(
        # Otherwise it borrows a port's address, and cutting that node off hides its servers from all others.
        "link add bridge0 address 02:00:00:00:00:fe type bridge",
        f"address add {BRIDGE}/24 dev bridge0",
        "link set bridge0 up",
    )


def _ip(*commands: str, inside: list[str] | None = None) -> None:
    subprocess.run([*(inside or ()), "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


class Node:
    def __init__(self, number: int, cpus: int, head: str | None, environment: dict[str, str]) -> None:
        self.ip, self._port, self._environment = f"10.77.0.{number}", f"port{number}", environment
        words = [sys.executable, "-m", __spec__.name, self.ip, str(cpus), head or ""]
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            enclosed(*words, apart=_APART), stdin=pipe, stdout=pipe, text=True, env=environment
        )
        self._hear()
        [self._first] = psutil.Process(self._process.pid).children()
        self._inside = [
            "nsenter",
            f"--target={self._first.pid}",
            "--net",
            "--pid",
            "--mount",
            f"--wd={Path.cwd()}",
        ]
        self._guests: list[psutil.Process] = []
        _ip(
            f"link add {self._port} type veth peer name eth0 netns {self._first.pid}",
            f"link set {self._port} master bridge0 up",
        )
        _ip(f"address add {self.ip}/24 dev eth0", "link set eth0 up", inside=self._inside)
        print(file=self._process.stdin, flush=True)

    def await_ray(self) -> None:
        self._hear()

    def start(self, *words: str, **options: Any) -> subprocess.Popen[str]:
        """Run a program on this node."""
        process = subprocess.Popen([*self._inside, *words], env=self._environment, text=True, **options)
        self._guests.append(psutil.Process(process.pid))
        return process

    def processes(self) -> list[psutil.Process]:
        roots = [root for root in (self._first, *self._guests) if root.is_running()]
        return [process for root in roots for process in tree.family(root)]

    def bytes(self) -> tuple[int, int]:
        """That it has sent and received, as its port on the bridge counts them."""
        port = psutil.net_io_counters(pernic=True)[self._port]
        return port.bytes_recv, port.bytes_sent

    def connect(self, *, is_connected: bool) -> None:
        """Without its port, packets to and from it vanish, and nobody is told."""
        _ip(f"link set {self._port} {'master bridge0' if is_connected else 'nomaster'}")

    def kill(self) -> None:
        """As a power cut would: it falls silent, and all its processes die."""
        if self._process.poll() is None:
            self.connect(is_connected=False)
            self._process.kill()
            self._process.communicate()

    def _hear(self) -> None:
        if not (self._process.stdout and self._process.stdout.readline()):
            raise RuntimeError(f"the node {self.ip} could not start")


class Cluster:
    """The first node is the head."""

    def __init__(self, folder: str, environment: dict[str, str]) -> None:
        token = Path(folder, "token")
        token.write_text(secrets.token_hex(32))
        self.nodes: list[Node] = []
        self._environment = {
            **os.environ,
            **environment,
            "TMPDIR": folder,
            "LPEL_REGISTRY": f"{folder}/names",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN_PATH": str(token),
            "RAY_USAGE_STATS_ENABLED": "0",
            # Or Ray would look for a route to the internet, to learn an address that each node is given.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_enable_metrics_collection": "0",
        }

    @property
    def address(self) -> str:
        return f"{self.nodes[0].ip}:{_PORT}"

    def add(self, *cpus: int, waits: bool = True) -> None:
        head = self.address if self.nodes else None
        added = [Node(next(_numbers), count, head, self._environment) for count in cpus]
        self.nodes += added
        for node in added if waits else ():
            node.await_ray()


_numbers = iter(range(1, 254))


@contextlib.contextmanager
def cluster_of(head_cpus: int, *cpus: int, environment: dict[str, str] | None = None) -> Iterator[Cluster]:
    with tempfile.TemporaryDirectory(prefix="", dir="/tmp") as folder:
        cluster = Cluster(folder, environment or {})
        try:
            cluster.add(head_cpus)
            cluster.add(*cpus)
            yield cluster
        finally:
            for node in cluster.nodes:
                node.kill()


def _be_node(ip: str, cpus: str, head: str) -> None:
    """A node as private as the product's own, except that it listens on its own end of the bridge."""
    print(flush=True)
    sys.stdin.readline()
    folder, token = os.environ["TMPDIR"], {"RAY_AUTH_TOKEN_PATH": os.environ["RAY_AUTH_TOKEN_PATH"]}
    with contextlib.ExitStack() as cleanup, guarded(cleanup), variables_set(node_variables() | token):
        from ray._private import node, parameter

        options = parameter.RayParams(
            node_ip_address=ip,
            num_cpus=int(cpus),
            min_worker_port=0,
            max_worker_port=0,
            temp_dir=folder,
            raylet_socket_name=f"{folder}/raylet-{ip}",
            plasma_store_socket_name=f"{folder}/store-{ip}",
            **({"gcs_address": head} if head else {"gcs_server_port": _PORT}),
            **NODE_OPTIONS,
        )
        node.Node(options, head=not head, shutdown_at_exit=False, spawn_reaper=False)
        print(flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    _be_node(*sys.argv[1:])
