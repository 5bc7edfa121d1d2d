"""Tells the CPU time of a firing, in all its threads and processes, from the time that it slept."""

from __future__ import annotations

import contextlib
import functools
import io
import os
import time
from collections.abc import Callable
from typing import Any, TypeVar

from lpel.wire import messages as m
from lpel.worker.cpu_ledger import CpuLedger
from lpel.worker.gpu_use import GpuUse
from lpel.worker.worker import Worker

M = TypeVar("M", m.Load, m.Drop)

_LONG_SECONDS = 0.001


class TimedWorker(Worker):
    """For one thread only. Time spent waiting for a CPU is the host's doing, and counts as neither."""

    def __init__(
        self, *arguments: Any, ledger: CpuLedger | None = None, is_emulated: bool = False, **options: Any
    ) -> None:
        super().__init__(*arguments, **options)
        self._ledger = ledger or CpuLedger(is_shared=False)
        self._is_emulated = is_emulated
        self._is_timing = False
        self._gpus: dict[int, GpuUse] = {}
        self._was_long, self._queued = True, 0.0

    def load(self, load: m.Load) -> m.Message:
        is_work = load.program or (load.hosted and load.job in self._jobs)
        return self._timed(super().load, load) if is_work else super().load(load)

    def drop(self, drop: m.Drop) -> m.Message:
        # A load that fails drops its job, within its own turn.
        is_work = drop.job in self._jobs and not self._is_timing
        return self._timed(super().drop, drop) if is_work else super().drop(drop)

    def fire(self, fire: m.Fire) -> tuple[m.Result, m.Failed | None]:
        if fire.job not in self._jobs:
            return super().fire(fire)
        ledger = self._ledger
        ledger.begin_turn(fire.job)
        # Asking costs more than a short firing, so between such the last answer has to do.
        if self._was_long:
            self._queued = self._queued_seconds()
        began, cpu = time.monotonic(), time.thread_time()
        result, failed = super().fire(fire)
        result.cpu = time.thread_time() - cpu
        seconds = time.monotonic() - began
        self._was_long = self._is_emulated or seconds > _LONG_SECONDS
        if (off_cpu := seconds - result.cpu) > 1e-4:
            queued, self._queued = self._queued, self._queued_seconds()
            result.slept = max(off_cpu - (self._queued - queued), 0.0)
        if others := ledger.end_turn(result.cpu, max(off_cpu, 0.0)):
            # To wait for one's own threads is not to sleep. An emulated core does all their work itself.
            awaited = min(others, result.slept)
            result.slept -= awaited
            result.cpu += others if self._is_emulated else awaited
            result.parallel = 0.0 if self._is_emulated else others - awaited
        result.gpu_joules = self._gpus[fire.job].read_if_due(began)
        result.runtime, ledger.runtime = ledger.runtime, 0.0
        return result, failed

    def close(self) -> None:
        if self._statistics:
            self._statistics.close()

    def _timed(self, handle: Callable[[M], m.Message], message: M) -> m.Message:
        ledger = self._ledger
        ledger.begin_turn(message.job)
        began, cpu = time.monotonic(), time.thread_time()
        self._is_timing = True
        try:
            reply = handle(message)
        finally:
            self._is_timing = False
        cpu = time.thread_time() - cpu
        cpu += ledger.end_turn(cpu, time.monotonic() - began, is_last=message.job not in self._jobs)
        # An emulated core is not held for this, so it is no part of that core's work.
        if isinstance(reply, m.Loaded | m.Dropped) and not self._is_emulated:
            reply.cpu = cpu
        else:
            ledger.runtime += cpu
        self._read_gpus(message, reply)
        return reply

    def _read_gpus(self, message: m.Load | m.Drop, reply: m.Message) -> None:
        job = message.job
        use = self._gpus.pop(job, None) or GpuUse(functools.partial(self._warn, job))
        if job in self._jobs:
            self._gpus[job] = use
            if isinstance(message, m.Load) and self._jobs[job][1].stages_with_gpus.intersection(
                message.hosted
            ):
                use.add_visible()
        if isinstance(reply, m.Loaded | m.Dropped):
            reply.gpu_joules = use.read()

    def _queued_seconds(self) -> float:
        return int(os.pread(self._statistics.fileno(), 100, 0).split()[1]) / 1e9 if self._statistics else 0.0

    @functools.cached_property
    def _statistics(self) -> io.FileIO | None:
        """Where the kernel says for how long this thread has waited to be scheduled."""
        with contextlib.suppress(FileNotFoundError):
            return io.FileIO("/proc/thread-self/schedstat") if hasattr(os, "pread") else None
        return None
