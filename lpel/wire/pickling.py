"""Pickles anything that cloudpickle can."""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable
from functools import cached_property

from snet.model.pickling import Pickler


class _QuickPickler(Pickler):
    """Enters no Python code unless it meets an object, since a small batch costs less than that would."""

    __init__, dump, proto = pickle.Pickler.__init__, pickle.Pickler.dump, pickle.HIGHEST_PROTOCOL

    @cached_property
    def globals_ref(self) -> dict[int, dict[str, object]]:
        return {}


def dumps(value: object, buffer_callback: Callable[[pickle.PickleBuffer], bool] | None = None) -> bytes:
    file = io.BytesIO()
    _QuickPickler(file, pickle.HIGHEST_PROTOCOL, buffer_callback=buffer_callback).dump(value)
    return file.getvalue()
