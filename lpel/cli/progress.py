"""One line on a terminal that follows a job."""

from __future__ import annotations

import contextlib
import io
import shutil
import sys
from typing import TextIO

from lpel.client.job import Job
from lpel.report import Report, show_amount, show_seconds

_REFRESH_SECONDS = 0.5
# A job with a target that keeps so few cores busy would spend more on this line than on its records.
_LIGHT_CORES, _LIGHT_REFRESH_SECONDS = 0.01, 4.0
_CLEAR_LINE = "\r\x1b[K"


def watch(job: Job, *, show: bool = True, prefix: str = "") -> Report:
    """Wait for a job that has a sink."""
    if not (show and sys.stderr.isatty()):
        return job.wait()
    terminal = sys.stderr
    with contextlib.redirect_stderr(_AboveProgress(terminal)):
        return _follow(job, prefix, terminal)


class _AboveProgress(io.TextIOBase):
    """Whatever else is printed takes the place of the progress line, which comes back below it."""

    def __init__(self, terminal: TextIO) -> None:
        self._terminal = terminal
        self._starts_line = True

    def write(self, text: str) -> int:
        print(_CLEAR_LINE * self._starts_line + text, end="", file=self._terminal, flush=True)
        self._starts_line = text.endswith("\n")
        return len(text)


def _follow(job: Job, prefix: str, terminal: TextIO) -> Report:
    before, seconds = job.report(timeline=False), _REFRESH_SECONDS
    try:
        while True:
            with contextlib.suppress(TimeoutError):
                return job.wait(seconds)
            now = job.report(timeline=False)
            line = prefix + progress_line(before, now)
            print(
                _CLEAR_LINE + line[: shutil.get_terminal_size().columns - 1],
                end="",
                file=terminal,
                flush=True,
            )
            is_light = now.cpu_seconds - before.cpu_seconds < _LIGHT_CORES * (now.seconds - before.seconds)
            before, seconds = (
                now,
                _LIGHT_REFRESH_SECONDS if is_light and now.latency_target else _REFRESH_SECONDS,
            )
            if job.status() != "running":
                return job.wait()
    finally:
        print(_CLEAR_LINE, end="", file=terminal, flush=True)


def progress_line(before: Report, now: Report) -> str:
    seconds = now.seconds - before.seconds or 1
    watts = (now.joules - before.joules) / seconds if now.energy == before.energy else now.mean_watts
    parts = [
        f"{now.records_finished:,} records",
        f"{(now.records_finished - before.records_finished) / seconds:,.0f}/s",
        now.describe_deadline() or f"p99 {show_seconds(now.latency_p99)}",
        *([f"{now.records_dropped:,} dropped"] if now.records_dropped else []),
        *(f"{row['mhz']:,.0f} MHz" for row in now.timeline[-1:] if "mhz" in row),
        f"{show_amount(watts)} W {now.energy}",
    ]
    if (now.records_finished, now.records_out) == (
        before.records_finished,
        before.records_out,
    ) and now.waiting_for:
        parts.append(f"waiting for {now.waiting_for}")
    return "  ".join(parts)
