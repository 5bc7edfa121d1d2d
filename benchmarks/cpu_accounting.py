"""How close a report's CPU time is to what the kernel counted for the whole process tree.

python -m benchmarks.cpu_accounting [processes|ray|inline|cluster ...]
"""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

from tabulate import tabulate

import lpel
import snet
from hwmodel.linux import tasks
from lpel.cluster.trial import trial_cluster


class Blas:
    def __init__(self) -> None:
        import numpy
        import threadpoolctl

        threadpoolctl.threadpool_limits(4)
        self._matrix = numpy.ones((300, 300))

    def __call__(self) -> dict[str, Any]:
        return {"corner": float((self._matrix @ self._matrix)[0, 0])}


def child() -> dict[str, Any]:
    subprocess.run([sys.executable, "-S", "-c", "sum(range(1_000_000))"], check=True)
    return {}


def jobs() -> Iterator[tuple[str, snet.Net, int, dict[str, Any]]]:
    yield "four BLAS threads, 10 calls a second", snet.box(Blas)(), 30, {"rate": 10}
    yield "a child process for each call", snet.box(child), 40, {}
    yield "a light box, 500 calls a second", snet.map(dict), 1500, {"rate": 500}
    yield "a light box, at full speed", snet.map(dict), 1_000_000, {}


@contextlib.contextmanager
def launched(engine: str) -> Iterator[lpel.Session]:
    """A cluster has two nodes with a core each, and all its processes count."""
    with contextlib.ExitStack() as held:
        options: dict[str, Any] = {"inline": True} if engine == "inline" else {"engine": engine}
        if engine == "cluster":
            options = {"address": held.enter_context(trial_cluster(1, 1)).address}
        yield held.enter_context(lpel.launch(**options))


def main(engines: list[str]) -> None:
    rows = []
    for engine in engines:
        with launched(engine) as session:
            # Ray's agents take a while to start.
            time.sleep(3 * (engine in ("ray", "cluster")))
            for name, net, count, options in jobs():
                source = ({} for _ in range(count))
                before = tasks.tree_seconds(os.getpid())
                report = session.submit(net, source, lambda _: None, **options).wait()
                kernel = tasks.tree_seconds(os.getpid()) - before
                reported = report.cpu_seconds + report.runtime_cpu_seconds
                times = (report.cpu_seconds, report.runtime_cpu_seconds, kernel)
                rows.append(
                    [engine, name, *(f"{each:.2f}" for each in times), f"{reported / kernel - 1:+.1%}"]
                )
    print(tabulate(rows, ["engine", "job", "program", "runtime", "kernel", "error"]))


if __name__ == "__main__":
    main(sys.argv[1:] or ["processes", "ray", "inline", "cluster"])
