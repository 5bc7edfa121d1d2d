"""Makes `logging` and `warnings` on a core behave as they would in each job's own script."""

from __future__ import annotations

import logging
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from lpel.wire.logs import LoggedRecord, LoggedWarning, LogSettings, class_name
from lpel.wire.messages import Logged, Message
from lpel.wire.pickled import Pickled


class BoxLogs:
    """`whose` gives the job for which the calling thread works.

    Jobs share a core's loggers, so the script's levels are looked up at each call instead of being set.
    A user's module is imported on both sides and adds its handlers on both. So where the script has handlers,
    only those run; a handler that exists only on the core runs here.
    """

    def __init__(self, send: Callable[[Message], None], whose: Callable[[], int]) -> None:
        self._send = send
        self._whose = whose
        self._pid = os.getpid()
        self._settings: dict[int, LogSettings] = {}
        self._filters: dict[int, list[Any]] = {}
        self._filtered: int | None = None
        self._own = LogSettings({}, logging.NOTSET, set(), [])
        self._root = logging.root.level, logging.root.handlers.copy()
        self._show_here = warnings.showwarning
        warnings.showwarning = self._show  # type: ignore[assignment]
        for name, method in {
            "getEffectiveLevel": lambda logger: self._level(logger, self._current()),
            "isEnabledFor": lambda logger, level: self._is_enabled(logger, level),
            "callHandlers": lambda logger, record: self._handle(logger, record),
        }.items():
            setattr(logging.Logger, name, method)

    def switch_to(self, job: int, settings: LogSettings) -> None:
        if job not in self._settings:
            self._settings[job] = settings
            # A logger is among the parents of others only once it exists.
            for name in {*settings.levels, *settings.handled}:
                logging.getLogger(name)
            self._filters[job] = [(*each[:2], _category(each[2]), *each[3:]) for each in settings.filters]
        if job != self._filtered:
            if self._filtered in self._filters:
                self._filters[self._filtered] = list(warnings.filters)
            self._filtered = job
            warnings.resetwarnings()
            warnings.filters.extend(self._filters[job])  # type: ignore[attr-defined]

    def drop(self, job: int) -> None:
        self._filters.pop(job, None)
        if self._settings.pop(job, None) and not self._settings:
            # Undo any box's `basicConfig`.
            logging.root.level, logging.root.handlers[:] = self._root

    def _current(self) -> LogSettings:
        return self._settings.get(self._whose(), self._own)

    def _level(self, logger: logging.Logger | None, settings: LogSettings) -> int:
        while logger:
            if (level := settings.levels.get(logger.name, logger.level)) or not logger.parent:
                return level
            logger = logger.parent
        return logging.NOTSET

    def _is_enabled(self, logger: logging.Logger, level: int) -> bool:
        settings = self._current()
        if logger.disabled or level <= settings.disabled_up_to or level <= logger.manager.disable:
            return False
        return level >= self._level(logger, settings)

    def _handle(self, logger: logging.Logger, record: logging.LogRecord) -> None:
        settings, reached = self._current(), list(_propagation(logger))
        # A child that a box forked must keep out of the mailbox.
        can_send = settings is not self._own and os.getpid() == self._pid
        theirs = [each for each in reached if can_send and each.name in settings.handled]
        handlers = [handler for each in reached if each not in theirs for handler in each.handlers]
        if can_send and (theirs or not handlers):
            try:
                self._forward(LoggedRecord(record))
            except Exception:
                # As any handler does with a record that it cannot format.
                logging.Handler().handleError(record)
        elif not handlers:
            handlers = [logging.StreamHandler()]
        for handler in handlers:
            if record.levelno >= handler.level:
                handler.handle(record)

    def _show(
        self, message: Warning | str, category: type[Warning], filename: str, lineno: int, *rest: Any
    ) -> None:
        if self._current() is self._own or os.getpid() != self._pid:
            self._show_here(message, category, filename, lineno, *rest)
            return
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        modules = (each.f_globals.get("__name__") for each in frames if each.f_code.co_filename == filename)
        module = next(modules, None) or filename
        self._forward(LoggedWarning(str(message), category, filename, lineno, module))

    def _forward(self, entry: LoggedRecord | LoggedWarning) -> None:
        self._send(Logged(self._whose(), Pickled(data=Pickled(entry).pickled())))


def _propagation(logger: logging.Logger | None) -> Iterator[logging.Logger]:
    while logger:
        yield logger
        logger = logger.parent if logger.propagate else None


class _Named(type):
    """Stands in a filter for the category of this name, which the core may never have to import."""

    def __subclasscheck__(cls, category: type) -> bool:
        return cls.__name__ in map(class_name, category.__mro__)


@cache
def _category(name: str) -> type:
    return _Named(name, (Warning,), {})
