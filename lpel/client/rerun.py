"""Runs a job again when a cluster has lost both copies of one of its payloads.

Only a job that can go back leaves its payloads on the nodes. Its source, state and sinks go back together, so
the output is exact even if its steps would not give the same twice. The conductor keeps those of all others.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from lpel.client.bell import Bell
from lpel.client.job import Job
from lpel.client.submission import Submission
from lpel.errors import Cancelled, PayloadsLost
from lpel.report import Report, Status

# After so many runs that got no further, the conductor keeps the payloads, so that the next one does.
_RUNS_ON_NODES = 2


class RerunJob(Job):
    """It stands for its latest run. `start` begins one."""

    def __init__(self, submission: Submission, start: Callable[[Submission], Job]) -> None:
        self.was_awaited = False
        self._run = start(submission)
        self.run_ids = [self._run.id]
        self._error, self._bell = None, Bell()
        self._is_stopped = self._is_cancelled = False
        self._ended = threading.Event()  # type: ignore[assignment]
        threading.Thread(
            target=self._follow, args=(submission, start), name="lpel-rerun", daemon=True
        ).start()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._run, name)

    def stop(self) -> None:
        self._is_stopped = True
        self._run.stop()

    def cancel(self) -> None:
        self._is_cancelled = True
        self._run.cancel()

    def status(self) -> Status:
        if self._ended.is_set():
            return super().status()
        return "cancelled" if self._is_cancelled and self._run._error else "running"

    def report(self, *, timeline: bool = True) -> Report:
        report = (run := self._run).report(timeline=timeline)
        return replace(report, status=self.status()) if type(run._error) is PayloadsLost else report

    def _follow(self, submission: Submission, start: Callable[[Submission], Job]) -> None:
        began, in_vain = time.monotonic(), 0
        try:
            while (lost := self._run)._ended.wait() and type(lost._error) is PayloadsLost:
                if self._is_cancelled:
                    raise Cancelled(f"the job {self.name!r} was cancelled")
                skipped, submission = submission.skipped, submission.again()
                in_vain = in_vain + 1 if submission.skipped == skipped else 0
                submission.stays_on_nodes = in_vain < _RUNS_ON_NODES
                submission.seconds_gone = time.monotonic() - began
                self._go_on_with(start(submission), submission.skipped)
            self._error = lost._error
        except BaseException as error:
            self._error = error
        self._ended.set()
        self._bell.ring()

    def _go_on_with(self, run: Job, skipped: int) -> None:
        run._warnings.is_summarised = self._warnings.is_summarised
        origin = f"its checkpoint after {skipped:,} records" if skipped else "the start"
        run._warnings.add(f"several nodes were lost at once, so the job ran again from {origin}")
        self._run, self.run_ids = run, [*self.run_ids, run.id]
        # Either may have been asked of the run before.
        if self._is_cancelled:
            run.cancel()
        elif self._is_stopped:
            run.stop()
