"""Read-only data that every box may use."""

from __future__ import annotations

import contextlib
import inspect
import os
import weakref
from collections import Counter
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from importlib.machinery import ModuleSpec
from typing import Any, Generic, TypeVar

from snet.model.errors import ProgramError, brief
from snet.model.frozen import Frozen, checksum
from snet.model.users_files import SCRIPT_NAMES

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

    def __init__(self, name: str, places: Sequence[str] = ()) -> None:
        self._name = name
        # What a job's values may call it, the surest first.
        self._names = (name, *places)
        self._frozen: Frozen | None = None

    @property
    def value(self) -> T:
        """In a box, the value as it was when the job was submitted. Its arrays cannot be written to."""
        values = of_job.get(_of_process)
        for name in self._names:
            if frozen := values.get(name):
                return frozen.value  # type: ignore[no-any-return]
        if self._frozen is None:
            raise ProgramError("this snet.shared value was made after its job was submitted. Make it before.")
        return self._frozen.value  # type: ignore[no-any-return]

    def _load(self) -> T | None:
        """The value that a job submitted now would get, without keeping a copy of it."""
        return self._frozen.load() if self._frozen else None

    def set(self, value: T) -> None:
        """Give the jobs that are submitted from now on a copy of `value`."""
        if (values := of_job.get(None)) is not None:
            if not _importing():
                raise ProgramError(
                    "a box cannot set a shared value. Do it between jobs, where they are submitted."
                )
            if not values.keys().isdisjoint(self._names):
                return  # This core repeats what the client did when it imported the module.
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
    name, places = os.urandom(16).hex(), _places_in_import(value)
    made = Shared[T](name, places)
    # A core that imports the user's module gets here again, and is to use the job's value, not its own.
    if of_job.get(_of_process).keys().isdisjoint(places):
        made._freeze(value)
        _made[name] = made
    return made


def see_everywhere(values: Values) -> None:
    global _of_process
    _of_process = values


def current_values() -> dict[str, Frozen]:
    """All that a job submitted now could come upon."""
    values = dict(_of_process)
    # What a reloaded module has made takes the place of what it made before.
    taken: set[str] = set()
    for each in reversed(list(_made.values())):
        if each._frozen:
            names = [each._name] if each._names[-1] in taken else each._names
            values |= dict.fromkeys(names, each._frozen)
            taken.add(each._names[-1])
    return values


def _named(name: str) -> Shared[Any]:
    return _made.get(name) or Shared(name)


def _importing() -> tuple[ModuleSpec, int] | None:
    """The module and its line, if the import of one has led to this call."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    if not frame or frame.f_globals.get("__name__") in SCRIPT_NAMES:
        return None
    return (spec, frame.f_lineno) if (spec := frame.f_globals.get("__spec__")) else None


def _places_in_import(value: object) -> list[str]:
    """Names this call in the same way in every process, if it is made by the import of a module.

    A loop over a set or a folder may go in another order elsewhere, so the value says more than the count.
    """
    if not (importing := _importing()):
        return []
    spec, line = importing
    places = [f"{spec.name}, line {line}"]
    with contextlib.suppress(Exception):  # Storing it will say what is wrong.
        places.insert(0, f"{places[0]}, value {checksum(value, (Shared,))}")
    # Each import or reload has a new spec, so the count starts again.
    calls: Counter[str] = vars(spec).setdefault("_shared_values", Counter())
    calls.update(places)
    return [f"{place}, call {calls[place]}" for place in places]
