"""Pickles state so that a later run of the same program can go on with it.

A class from a script is pickled by value, and would come back as a stranger to its namesake in the new run:
a key of the one would never equal a key of the other. So there the namesake takes its place.
"""

from __future__ import annotations

import functools
import gc
import io
import pickle
from typing import Any

from snet.model.pickling import Pickler


def dump_state(state: object, run: str) -> bytes:
    class StatePickler(Pickler):
        def reducer_override(self, value: Any) -> Any:
            reduced = super().reducer_override(value)
            is_by_value = isinstance(value, type) and reduced is not NotImplemented
            if not is_by_value or value is state or value.__module__ == "builtins":
                return reduced
            name = (value.__module__, value.__qualname__)
            return _class_of_run, (value.__bases__[0], name, dump_state(value, run), run)

    file = io.BytesIO()
    StatePickler(file).dump(state)
    return file.getvalue()


def load_state(data: bytes, run: str) -> Any:
    class StateUnpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            found = super().find_class(module, name)
            return functools.partial(found, now=run) if found is _class_of_run else found

    return StateUnpickler(io.BytesIO(data)).load()


def _class_of_run(base: type, name: tuple[str, str], data: bytes, run: str, *, now: str) -> Any:
    if run != now:
        gc.collect()  # Each time cloudpickle meets a class that it knows, it leaves an empty namesake behind.
        kinds: list[type] = type.__subclasses__(base)
        for kind in reversed(kinds):
            if (kind.__module__, kind.__qualname__) == name:
                return kind
    return load_state(data, now)
