"""How soon a detached job goes on after a part of its instance is killed, and whether its output is exact.

python -m benchmarks.restarts [processes|ray ...]
"""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil

import lpel
import snet

COUNT, RATE = 60_000, 4000


def add(total: int, record: snet.Record) -> tuple[int, snet.Record]:
    return total + record["x"], {"total": total + record["x"]}


NET = snet.stateful(add, lambda record: record["x"] % 100, initial=0)


def serve(engine: str) -> psutil.Popen:
    words = [sys.executable, "-m", "lpel", "serve", "--engine", engine, "--metrics-port", "0"]
    server = psutil.Popen(words, stderr=subprocess.PIPE)
    server.stderr.readline()
    return server


def process_of(server: psutil.Popen, role: str) -> psutil.Process:
    names = (f"lpel-{role}", f"ray::{role}")
    return next(each for each in server.children(recursive=True) if each.name().lower().startswith(names))


def wait_until(condition: Callable[[], object]) -> None:
    while not condition():
        time.sleep(0.1)


def trial(engine: str, folder: Path) -> None:
    os.environ["LPEL_REGISTRY"] = str(folder / "registry")
    records, output = [{"x": x} for x in range(COUNT)], folder / "out.jsonl"
    server = serve(engine)
    try:
        with lpel.connect() as session:
            job = session.detach(NET, records, lpel.write(output), rate=RATE, checkpoint=folder / "saved")

        def done() -> int:
            report = job.report(timeline=False)
            return report.records_skipped + report.records_out

        for victim in ("client", "conductor", "server", "frozen core"):
            time.sleep(1.5)
            restarts, position, began = job.restarts, done(), time.monotonic()
            if victim == "frozen core":
                process_of(server, "core").suspend()
                wait_until(lambda: job.report(timeline=False).cores_lost)
            else:
                pids = {
                    "client": job.pid,
                    "conductor": process_of(server, "conductor").pid,
                    "server": server.pid,
                }
                os.kill(pids[victim], signal.SIGKILL)
                if victim == "server":
                    server.wait()
                    server = serve(engine)
                wait_until(lambda: job.restarts > restarts and job.pid)  # noqa: B023
            wait_until(lambda: done() > position + RATE // 10)  # noqa: B023
            print(
                f"{engine}, {victim}: further than before after {time.monotonic() - began:.1f} s", flush=True
            )
        job.wait()
        print(f"{engine}: exact is {list(lpel.read(output)) == list(lpel.stream(NET, records, inline=True))}")
    finally:
        with contextlib.suppress(psutil.Error):
            server.terminate()
            server.wait()


if __name__ == "__main__":
    for name in sys.argv[1:] or ["processes", "ray"]:
        with tempfile.TemporaryDirectory() as scratch:
            trial(name, Path(scratch))
