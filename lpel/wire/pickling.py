"""Pickles anything that cloudpickle can."""

from __future__ import annotations

import contextlib
import functools
import io
import pickle
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

# For their objects, cloudpickle does just what the standard library does.
_PLAIN_PACKAGES = ("array", "builtins", "datetime", "lpel", "msgspec", "snet")


class _PlainPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        named = value if isinstance(value, type | FunctionType) else type(value)
        if named.__module__.partition(".")[0] not in _PLAIN_PACKAGES:
            raise pickle.PicklingError
        return NotImplemented


def dumps(value: object, buffer_callback: Callable[[pickle.PickleBuffer], bool] | None = None) -> bytes:
    # A small inline job mostly does without the import.
    if "cloudpickle" not in sys.modules:
        with contextlib.suppress(Exception):
            _PlainPickler(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
            return file.getvalue()
    _pickler()(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL, buffer_callback=buffer_callback).dump(value)
    return file.getvalue()


@functools.cache
def _pickler() -> Any:
    from snet.model.pickling import QuickPickler

    return QuickPickler
