"""Read-only data that every box may use."""

from __future__ import annotations

import inspect
import secrets
import weakref
from collections import Counter
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

from snet.errors import ProgramError, brief
from snet.frozen import Frozen

T = TypeVar("T")

# By name: the values as they were when a job was submitted.
Values = Mapping[str, Frozen]

# Those of the job whose code is running.
of_job: ContextVar[Values] = ContextVar("shared values")
# In a process that only runs jobs, for the threads that a box has started itself.
_of_process: Values = {}

_made: weakref.WeakValueDictionary[str, Shared[Any]] = weakref.WeakValueDictionary()


class Shared(Generic[T]):
    """It pickles as its name, and so costs nothing in a closure, an argument or a record."""

    def __init__(self, name: str, place: str = "") -> None:
        self._name = name
        self._place = place
        self._frozen: Frozen | None = None

    @property
    def value(self) -> T:
        """In a box, the value as it was when the job was submitted. Its arrays cannot be written to."""
        values = of_job.get(_of_process)
        frozen = values.get(self._name) or values.get(self._place) or self._frozen
        if frozen is None:
            raise ProgramError("this snet.shared value was made after its job was submitted. Make it before.")
        return frozen.value  # type: ignore[no-any-return]

    def set(self, value: T) -> None:
        """Give the jobs that are submitted from now on a copy of `value`."""
        if of_job.get(None) is not None:
            raise ProgramError(
                "a box cannot set a shared value. Do it between jobs, where they are submitted."
            )
        self._freeze(value)

    def _freeze(self, value: T) -> None:
        try:
            self._frozen = Frozen.of(value, handles=(Shared,))
        except Exception as error:
            raise ProgramError(f"snet.shared cannot store {brief(value)}: {error}") from None

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self._name,)


def shared(value: T) -> Shared[T]:
    """Store a copy of `value` once on each machine. Boxes read it as `.value`, and `.set()` replaces it.

    Cores use NumPy and Arrow arrays in it where they lie. Each builds other objects for itself, once.
    """
    made = Shared[T](secrets.token_hex(16), _place_in_import())
    # A core that imports the user's module gets here again, and is to use the job's value, not its own.
    if made._place not in of_job.get(_of_process):
        made._freeze(value)
        _made[made._name] = made
    return made


def see_everywhere(values: Values) -> None:
    global _of_process
    _of_process = values


def current_values() -> dict[str, Frozen]:
    """All that a job submitted now could come upon."""
    values = dict(_of_process)
    for name, each in list(_made.items()):
        if each._frozen:
            values |= dict.fromkeys(filter(None, (name, each._place)), each._frozen)
    return values


def _named(name: str) -> Shared[Any]:
    return _made.get(name) or Shared(name)


def _place_in_import() -> str:
    """Names this call in the same way in every process, if it is made by the import of a module."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    if not frame or frame.f_globals.get("__name__") == "__main__":
        return ""
    if not (spec := frame.f_globals.get("__spec__")):
        return ""
    # Each import or reload has a new spec, so the count starts again.
    calls: Counter[int] = vars(spec).setdefault("_shared_values", Counter())
    calls[frame.f_lineno] += 1
    return f"{spec.name}, line {frame.f_lineno}, call {calls[frame.f_lineno]}"
