"""Pickles anything that cloudpickle can."""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable

from snet.model.pickling import Pickler


def dumps(value: object, buffer_callback: Callable[[pickle.PickleBuffer], bool] | None = None) -> bytes:
    file = io.BytesIO()
    Pickler(file, buffer_callback=buffer_callback).dump(value)
    return file.getvalue()
