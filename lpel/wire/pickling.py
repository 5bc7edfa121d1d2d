"""Pickles anything that cloudpickle can."""

from __future__ import annotations

import io
import marshal
import pickle
from collections.abc import Callable
from types import CodeType
from typing import Any

import cloudpickle


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        # cloudpickle blanks the file name of code, and a traceback would then show neither file nor line.
        if type(value) is CodeType:
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def dumps(value: object, buffer_callback: Callable[[pickle.PickleBuffer], bool] | None = None) -> bytes:
    file = io.BytesIO()
    Pickler(file, buffer_callback=buffer_callback).dump(value)
    return file.getvalue()
