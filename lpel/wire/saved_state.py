"""Pickles state so that a later run of the same program can go on with it.

A class from a script is pickled by value, and would come back as a stranger to the class of the same name in the
new run: a key of the one would never equal a key of the other. So there the new class takes its place.
"""

from __future__ import annotations

import functools
import io
import pickle
from typing import Any

from lpel.wire.pickling import Pickler


def dump_state(state: object, run: str) -> bytes:
    class StatePickler(Pickler):
        def reducer_override(self, value: Any) -> Any:
            reduced = super().reducer_override(value)
            if (
                isinstance(value, type)
                and value is not state
                and value.__module__ != "builtins"
                and reduced is not NotImplemented
            ):
                return _class_of_run, (dump_state(value, run), run)
            return reduced

    file = io.BytesIO()
    StatePickler(file).dump(state)
    return file.getvalue()


def load_state(data: bytes, run: str) -> Any:
    class StateUnpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            found = super().find_class(module, name)
            return functools.partial(found, now=run) if found is _class_of_run else found

    return StateUnpickler(io.BytesIO(data)).load()


def _class_of_run(data: bytes, run: str, *, now: str) -> type:
    saved: type = load_state(data, now)
    name = (saved.__module__, saved.__qualname__)
    namesakes = [
        kind
        for kind in type.__subclasses__(saved.__bases__[0])
        if kind is not saved and (kind.__module__, kind.__qualname__) == name
    ]
    return namesakes[-1] if namesakes and run != now else saved
