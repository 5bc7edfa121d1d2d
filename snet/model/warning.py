"""Warnings that arise while a job runs, wherever its code is running."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from contextvars import ContextVar

# Bounds what a job keeps and shows when each of its records brings a new text.
MAX_TOPICS = 100

_FIGURES_AND_PLURALS = re.compile(r"(?<!\S)\d\S*( m?s\b)?|s\b")


def show(text: str) -> None:
    """Through the logger `lpel` if the program has set logging up, and else on standard error."""
    # Nobody can have set it up without importing it, which takes a while.
    if "logging" in sys.modules:
        import logging

        if (logger := logging.getLogger("lpel")).hasHandlers():
            logger.warning(text)
            return
    sys.stderr.write(f"lpel: warning: {text}\n")


# Who hears the warnings of the job whose code is running.
listener: ContextVar[Callable[[str], None]] = ContextVar("warning listener", default=show)


def warn(text: str) -> None:
    """Show a warning to the job's owner now, and list it in the job's report.

    Call it from a box, a source or a sink, as often as you like: of warnings that differ only in their
    figures, the first is shown. A thread of your own must run in `contextvars.copy_context()` to reach the
    job's report.
    """
    listener.get()(str(text))


def topic(text: str) -> str:
    """The same for two warnings that differ only in their figures."""
    return _FIGURES_AND_PLURALS.sub("", text)


class FirstOfEach:
    """Passes on the first warning of each topic, and keeps it."""

    def __init__(self, hear: Callable[[str], None]) -> None:
        self.heard: dict[str, str] = {}
        self._hear = hear

    def __call__(self, text: str) -> None:
        if (key := topic(text)) not in self.heard and len(self.heard) < MAX_TOPICS:
            self.heard[key] = text
            self._hear(text)
