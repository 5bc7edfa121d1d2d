"""Values that a message carries without those who forward it looking inside."""

from __future__ import annotations

import pickle
from typing import Any

from lpel.wire.pickling import dumps


class Pickled:
    """Pickled only if it crosses a socket, and unpickled only by who opens it."""

    __slots__ = ("_data", "_value")

    def __init__(self, value: Any = None, data: bytes | None = None) -> None:
        self._value = value
        self._data = data

    def open(self) -> Any:
        return self._value if self._data is None else pickle.loads(self._data)

    def pickled(self) -> bytes:
        return dumps(self._value) if self._data is None else self._data
