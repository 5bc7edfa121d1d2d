"""Shows a job's warnings to its owner as they arise."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable

from lpel.errors import InstanceError
from lpel.report import Report
from snet.model.warning import FirstOfEach, show, topic
from snet.model.warning import warn as warn

_FIRST_LOOK_SECONDS = 1.0
_LONGEST_LOOK_SECONDS = 4.0
# A look wakes three processes, which a job that has a latency target tries to avoid.
_THRIFTY_LOOK_SECONDS = 15.0


class Warnings:
    """Some are raised, with `snet.model.warning.warn`. The rest follow from the figures of the job's report,
    at which this looks a moment after records have moved. A quiet job therefore wakes nothing.
    """

    def __init__(self, running_report: Callable[[], Report], *, is_held: bool = False) -> None:
        self._is_held = is_held
        self.shown: set[str] = set()
        # Whether the owner prints the final report, so that its warnings need not be shown apart.
        self.is_summarised = False
        self._running_report = running_report
        self._show_first = FirstOfEach(self._show)
        self.add = FirstOfEach(self._show_first)
        self._timer: threading.Timer | None = None
        self._delay = _FIRST_LOOK_SECONDS
        self._is_over = False
        # A look that is under way when the job ends must not show what the final report shows.
        self._showing = threading.RLock()

    def note_activity(self) -> None:
        if self._timer is None and not self._is_over:
            self._timer = timer = threading.Timer(self._delay, self._look)
            timer.name, timer.daemon = "lpel-warnings", True
            timer.start()

    def complete(self, report: Report) -> None:
        """List the raised warnings in a report that does not have them yet."""
        listed = set(map(topic, report.warnings))
        report.warnings += [text for key, text in self.add.heard.copy().items() if key not in listed]

    def close(self, final: Report | None) -> None:
        """A warning whose figure has grown since it was shown comes once more, with its total."""
        with self._showing:
            self._is_over = True
        if timer := self._timer:
            timer.cancel()
        for text in final.warnings if final and not self.is_summarised else ():
            if text not in self.shown:
                self._show(text)

    def release(self, final: Report | None) -> None:
        """Show what was held back, once the job is over."""
        self._is_held = False
        for text in () if final else self.add.heard.copy().values():
            self._show(text)
        self.close(final)

    def _look(self) -> None:
        self._timer, self._delay = None, min(2 * self._delay, _LONGEST_LOOK_SECONDS)
        with contextlib.suppress(InstanceError):
            report = self._running_report()
            if report.latency_target and not report.mean_mhz:
                self._delay = _THRIFTY_LOOK_SECONDS
            with self._showing:
                for text in report.warnings if report.status == "running" and not self._is_over else ():
                    self._show_first(text)

    def _show(self, text: str) -> None:
        if not self._is_held:
            self.shown.add(text)
            show(text)
