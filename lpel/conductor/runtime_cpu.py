"""Adds to each report what the conductor, and the processes that serve it, have used while the job ran."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable

from hwmodel.linux.tasks import process_seconds
from lpel.report import Report
from lpel.wire import messages as m


class RuntimeCpu:
    """For a conductor with a process of its own. Cores and clients count their part themselves."""

    def __init__(self, pids: Iterable[int] = ()) -> None:
        # The last reading of each process, which stands once it has ended.
        self._readings = dict.fromkeys(pids, 0.0)
        self._at_start: dict[int, float] = {}

    def watch(self, pid: int) -> None:
        self._readings.setdefault(pid, 0.0)

    def note(self, message: m.Message) -> None:
        """Call this with each message for the meter."""
        if type(message) is m.Started:
            self._at_start[message.job] = self._read()
        elif type(message) is m.Accounted and message.job in self._at_start:
            report: Report = message.report.open()
            report.runtime_cpu_seconds += self._read() - self._at_start[message.job]
            if report.status != "running":
                del self._at_start[message.job]

    def _read(self) -> float:
        for pid in self._readings:
            with contextlib.suppress(OSError):
                self._readings[pid] = process_seconds(pid)
        return time.process_time() + sum(self._readings.values())
