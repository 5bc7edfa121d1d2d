"""The codec's picklers. Only a job whose state is saved or goes to disk needs to load them."""

from __future__ import annotations

import io
from typing import Any

from snet.model.pickling import Pickler


class ByValue(Exception):
    def __init__(self, kind: type) -> None:
        self.kind = kind


class StatePickler(Pickler):
    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented and value.__module__ != "builtins":
            raise ByValue(value)
        return reduced


class NamingPickler(StatePickler):
    def __init__(self, file: io.BytesIO, names: dict[int, str]) -> None:
        super().__init__(file)
        self._names = names

    def persistent_id(self, value: object) -> str | None:
        return self._names.get(id(value))
