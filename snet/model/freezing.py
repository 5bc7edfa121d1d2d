"""Pickles a value for `Frozen`: its arrays apart, and a script's classes and functions only by reference."""

from __future__ import annotations

import io
import pickle
import sys
from types import FunctionType
from typing import Any

from snet.model.pickling import Pickler, numpy_of
from snet.model.users_files import SCRIPT_NAMES


def pickled(value: object, handles: tuple[type, ...]) -> tuple[list[memoryview], list[Any]]:
    """The pickle and then the arrays' memory, and what the pickle only refers to."""
    file, buffers = io.BytesIO(), list[pickle.PickleBuffer]()
    pickler = _Pickler(file, buffer_callback=buffers.append)
    pickler.handles, pickler.outside = handles, []
    pickler.dump(value)
    return [file.getbuffer(), *(buffer.raw() for buffer in buffers)], pickler.outside


class _Pickler(Pickler):
    handles: tuple[type, ...]
    outside: list[Any]

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, self.handles) or _is_code_of_script(value):
            self.outside.append(value)
            return from_outside, (len(self.outside) - 1,)
        # NumPy would copy a mapped or scattered array into the pickle, and so into every core.
        if (numpy := numpy_of(value)) and type(value) in (numpy.ndarray, numpy.memmap):
            is_whole = value.flags.c_contiguous or value.flags.f_contiguous
            array, kind = numpy.asarray(value, order="K" if is_whole else "C"), value.dtype
            if (kind.kind in "mM" or kind.names) and not kind.hasobject:
                # So it would one that holds times.
                return numpy.ndarray.view, (array.view(f"V{kind.itemsize}"), kind)
            return array.__reduce_ex__(5)
        return super().reducer_override(value)


def from_outside(number: int) -> None:
    """Only a name in the pickle, for the unpickler to replace."""


def _is_code_of_script(value: Any) -> bool:
    """A closure is not, because what it has captured is data."""
    if not (isinstance(value, type) or (type(value) is FunctionType and "<" not in value.__qualname__)):
        return False
    is_importable = getattr(sys.modules.get(value.__module__), "__spec__", None) is not None
    return value.__module__ in SCRIPT_NAMES or not is_importable or "<" in value.__qualname__
