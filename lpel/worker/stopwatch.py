"""Tells the CPU time of a firing from the time that it slept."""

from __future__ import annotations

import contextlib
import functools
import io
import os
import time

from lpel.wire import messages as m
from lpel.worker.worker import Worker


class TimedWorker(Worker):
    """For one thread only. Time spent waiting for a CPU is the host's doing, and counts as neither."""

    def fire(self, fire: m.Fire) -> tuple[m.Result, m.Failed | None]:
        queued, began, cpu = self._queued_seconds(), time.monotonic(), time.thread_time()
        result, failed = super().fire(fire)
        result.cpu = time.thread_time() - cpu
        if (off_cpu := time.monotonic() - began - result.cpu) > 1e-4:
            result.slept = max(off_cpu - (self._queued_seconds() - queued), 0.0)
        return result, failed

    def close(self) -> None:
        if self._statistics:
            self._statistics.close()

    def _queued_seconds(self) -> float:
        return int(os.pread(self._statistics.fileno(), 100, 0).split()[1]) / 1e9 if self._statistics else 0.0

    @functools.cached_property
    def _statistics(self) -> io.FileIO | None:
        """Where the kernel says for how long this thread has waited to be scheduled."""
        with contextlib.suppress(FileNotFoundError):
            return io.FileIO("/proc/thread-self/schedstat") if hasattr(os, "pread") else None
        return None
