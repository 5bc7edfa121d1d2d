"""Adds to each report what the conductor, and the processes that serve it, have used while the job ran."""

from __future__ import annotations

from collections.abc import Iterable

from hwmodel.linux.tasks import ProcessClocks
from lpel.report import Report
from lpel.wire import messages as m


class RuntimeCpu:
    """For a conductor with a process of its own. Cores and clients count their part themselves."""

    def __init__(self, pids: Iterable[int] = ()) -> None:
        self._clocks = ProcessClocks(pids)
        self._at_start: dict[int, float] = {}

    def watch(self, pid: int) -> None:
        self._clocks.watch(pid)

    def note(self, message: m.Message) -> None:
        """Call this with each message for the meter."""
        if type(message) is m.Started:
            self._at_start[message.job] = self._clocks.read()
        elif type(message) is m.Accounted and message.job in self._at_start:
            report: Report = message.report.open()
            report.runtime_cpu_seconds += self._clocks.read() - self._at_start[message.job]
            if report.status != "running":
                del self._at_start[message.job]
