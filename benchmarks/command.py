"""What a whole command costs, with every process that it starts."""

from __future__ import annotations

import contextlib
import ctypes
import os
import select
import subprocess
import tempfile
import time
from typing import NamedTuple

import psutil

from benchmarks import tree
from hwmodel.linux.pidfd import pidfd_open

_SET_CHILD_SUBREAPER = 36


class Cost(NamedTuple):
    seconds: float
    cpu: float
    # The sum of each process's highest resident size, so shared pages count once for each.
    megabytes: float


def measure(words: list[str]) -> Cost:
    # Flink's JVM outlives the script that started it. Orphans come to us, so that their CPU time counts.
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    peaks: dict[int, int] = {}
    began, cpu = time.perf_counter(), tree.children_cpu()
    with tempfile.TemporaryFile("w+") as log, subprocess.Popen(words, stdout=log, stderr=log) as process:
        ended = pidfd_open(process.pid)
        while not select.select([ended], [], [], min(0.02 + (time.perf_counter() - began) / 20, 0.25))[0]:
            peaks |= tree.peak_bytes(psutil.Process().children(recursive=True))
        seconds = time.perf_counter() - began
        os.close(ended)
        if process.wait():
            log.seek(0)
            raise RuntimeError(f"{' '.join(words)} failed:\n{log.read()[-3000:]}")
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    return Cost(seconds, tree.children_cpu() - cpu, sum(peaks.values()) / 1e6)
