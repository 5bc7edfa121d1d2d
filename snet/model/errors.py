"""What can go wrong with a program, before it runs or on one record."""

from __future__ import annotations

import reprlib
import traceback
from pathlib import Path
from typing import Any

_OUR_FRAMES = (str(Path(__file__).parents[1]) + "/", "<snet ")
_PLUMBING = ("/tenacity/", "/concurrent/futures/", "/contextlib.py", "/time_limit.py")

_brief = reprlib.Repr()
_brief.maxdict = 20
_brief.maxstring = _brief.maxother = 200
brief = _brief.repr


class Error(Exception):
    """The base of every error that this package raises."""


class ProgramError(Error):
    """The program is wrong, whatever its input."""


class Refusal(Exception):
    """Raised inside a step to say in plain words why it cannot take a record."""


class BoxError(Error):
    """A step failed on a record.

    `box` names the step, `record` is what it was given, and `traceback` is the user's part of the
    traceback as text, empty when no user code raised.
    """

    def __init__(self, message: str, box: str = "", record: Any = None, traceback: str = "") -> None:
        super().__init__(message)
        self.box = box
        self.record = record
        self.traceback = traceback


class MissingLabel(BoxError):
    """A record lacks a label that a step needs, or fits no branch."""


class StateLimit(Error):
    """A node holds more than it is allowed to."""


class StorageError(Error):
    """State cannot be written to disk, or read back."""


def user_traceback(error: BaseException) -> str:
    """The traceback of `error` without the runtime's own frames."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if _is_users(frame.filename)]
    return "".join(report.format()).rstrip()


def _is_users(file: str) -> bool:
    return not file.startswith(_OUR_FRAMES) and not any(part in file for part in _PLUMBING)


def blame(title: str, name: str, record: Any, error: BaseException) -> Error:
    """Turn whatever a step raised into an error that names the step and the record."""
    if isinstance(error, Error):
        return error
    shown = "" if record is None else f"\nrecord: {brief(record)}"
    if isinstance(error, Refusal):
        return BoxError(f"{title} {error}{shown}", name, record)
    trace = user_traceback(error)
    failure = BoxError(f"{title} raised {type(error).__name__}: {error}{shown}\n{trace}", name, record, trace)
    failure.__cause__ = error
    return failure


def missing_label(
    title: str, name: str, label: str, record: dict[str, Any], advice: str = ""
) -> MissingLabel:
    return MissingLabel(
        f"{title} needs {label!r}, but the record has only {brief(list(record))}. "
        f"{advice or f'Add {label!r} upstream.'}\nrecord: {brief(record)}",
        name,
        record,
    )
