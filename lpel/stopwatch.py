"""Tells the CPU time of a firing from the time that it slept."""

from __future__ import annotations

import contextlib
import os
import time

from lpel.wire import messages as m
from lpel.worker import Worker


class TimedWorker(Worker):
    """For one thread only. Time spent waiting for a CPU is the host's doing, and counts as neither."""

    def fire(self, fire: m.Fire) -> tuple[m.Result, m.Failed | None]:
        queued, began, cpu = _queued_seconds(), time.monotonic(), time.thread_time()
        result, failed = super().fire(fire)
        result.cpu = time.thread_time() - cpu
        if (off_cpu := time.monotonic() - began - result.cpu) > 1e-4:
            result.slept = max(off_cpu - (_queued_seconds() - queued), 0.0)
        return result, failed


def _queued_seconds() -> float:
    """For how long this thread has waited to be scheduled, where the kernel says."""
    with contextlib.suppress(FileNotFoundError):
        file = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
        try:
            return int(os.read(file, 100).split()[1]) / 1e9
        finally:
            os.close(file)
    return 0.0
