"""Takes a script's log levels and warning filters to the cores, and what boxes log back to its handlers."""

from __future__ import annotations

import contextlib
import pickle
import sys
import warnings
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from lpel.wire.pickling import dumps

if TYPE_CHECKING:
    import logging

_PLAIN = (str, int, float, bool, type(None))
# The warnings that have been shown, by file, so that one which every core raises is shown once.
_shown: dict[str, dict[Any, Any]] = {}


class LogSettings(Struct):
    """A process's settings at one moment. Loggers go by name."""

    levels: dict[str, int]
    disabled_up_to: int
    # The loggers that have handlers.
    handled: set[str]
    # As in `warnings.filters`, but with categories by name, so that no core imports a library for them.
    filters: list[tuple[Any, ...]]

    @classmethod
    def here(cls) -> LogSettings:
        filters = [
            (action, text, class_name(category), module, line)
            for action, text, category, module, line in list(warnings.filters)
            if isinstance(category, type)
        ]
        if "logging" not in sys.modules:
            return cls({}, 0, set(), filters)
        import logging

        known = [logging.root, *list(logging.root.manager.loggerDict.values())]
        loggers = [logger for logger in known if isinstance(logger, logging.Logger)]
        levels = {logger.name: logger.level for logger in loggers if logger.level}
        levels["root"] = logging.root.level
        if not logging.root.handlers and logging.root.level == logging.WARNING:
            # The script has set nothing up, so a box may.
            del levels["root"]
        handled = {logger.name for logger in loggers if logger.handlers}
        return cls(levels, logging.root.manager.disable, handled, filters)


def class_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__name__}"


class CoreTraceback(Exception):
    """A traceback cannot be pickled, so its text travels as the exception's cause."""


class _Portable:
    """A value of the user's, and what takes its place if it cannot be pickled or unpickled."""

    def __init__(self, value: object, substitute: object) -> None:
        self._data = b""
        self._substitute = substitute
        with contextlib.suppress(Exception):
            self._data = dumps(value)

    def open(self) -> Any:
        try:
            return pickle.loads(self._data)
        except Exception:
            return self._substitute


class LoggedRecord:
    def __init__(self, record: logging.LogRecord) -> None:
        fields = vars(record) | {"msg": record.getMessage(), "args": (), "exc_info": None}
        self._error = None
        if record.exc_info and (error := record.exc_info[1]) is not None:
            import logging

            fields["exc_text"] = logging.Formatter().formatException(record.exc_info)
            self._error = _Portable(error, Exception(f"{type(error).__name__}: {error}"))
        self._fields = {
            name: value if type(value) in _PLAIN or name == "args" else _Portable(value, str(value))
            for name, value in fields.items()
        }

    def replay(self) -> None:
        import logging

        record = logging.makeLogRecord(
            {name: each.open() if type(each) is _Portable else each for name, each in self._fields.items()}
        )
        if self._error:
            error = self._error.open()
            error.__cause__ = CoreTraceback(f"\n{record.exc_text}")
            record.exc_info = (type(error), error, None)
        logging.getLogger(record.name).handle(record)


class LoggedWarning:
    def __init__(self, text: str, category: type[Warning], file: str, line: int, module: str) -> None:
        built_in = next(kind for kind in category.__mro__ if kind.__module__ == "builtins")
        self._category = _Portable(category, built_in)
        self._text, self._file, self._line, self._module = text, file, line, module

    def replay(self) -> None:
        category = self._category.open()
        # A category's own constructor may want more than the text.
        warning = category.__new__(category, self._text)
        shown = _shown.setdefault(self._file, {})
        warnings.warn_explicit(warning, category, self._file, self._line, self._module, shown)


def replay(entry: LoggedRecord | LoggedWarning) -> None:
    """Hand what a box logged to this process's handlers. A fault in one of them ends no job."""
    try:
        entry.replay()
    except Exception:
        import logging

        logging.getLogger("lpel").exception("what a box logged could not be handled")
