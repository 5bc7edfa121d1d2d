"""Makes a table of values that come a few at a time, and packs them while they are in the CPU's cache.

Reading a large batch's objects again later would cost twice as much, and so would freeing them.
"""

from __future__ import annotations

import sys
from contextlib import suppress
from itertools import chain
from operator import countOf
from typing import Any

import numpy as np

from snet.columns.table import Column, Table
from snet.state.columnar.vectors import numeric

# Texts are joined by it.
_BETWEEN = "\0"


class Packer:
    """Text is packed only if Arrow costs no import."""

    def __init__(self) -> None:
        self.length = 0
        self._packs_text = "pyarrow" in sys.modules
        # By label: arrays, joined texts in UTF-8, and lists.
        self._pieces: dict[str, list[Any]] = {}

    def add(self, label: str, values: list[Any], *, is_builtin: bool = False) -> None:
        """It does not keep the list. `is_builtin` says that no value is of a subclass."""
        pieces = self._pieces.setdefault(label, [])
        if values:
            pieces.append(self._packed(values, is_builtin))

    def table(self) -> Table:
        return Table({label: _column(pieces) for label, pieces in self._pieces.items()}, self.length)

    def _packed(self, values: list[Any], is_builtin: bool) -> Any:
        if type(values[0]) is not str:
            numbers = numeric(values)
            return values.copy() if numbers is None else numbers
        if self._packs_text and (is_builtin or countOf(map(type, values), str) == len(values)):
            with suppress(TypeError, UnicodeError):
                data = _BETWEEN.join(values).encode()
                if len(data) - np.count_nonzero(np.frombuffer(data, np.uint8)) == len(values) - 1:
                    return data
        return values.copy()


def _column(pieces: list[Any]) -> Column:
    kinds = {getattr(piece, "dtype", type(piece)) for piece in pieces}
    if kinds == {bytes}:
        from snet.columns.conversion import split_text

        with suppress(OverflowError):
            return split_text(_BETWEEN.encode().join(pieces))
    elif len(kinds) == 1 and isinstance(pieces[0], np.ndarray):
        return np.concatenate(pieces)
    return list(chain.from_iterable(map(_unpacked, pieces)))


def _unpacked(piece: Any) -> list[Any]:
    if type(piece) is bytes:
        return piece.decode().split(_BETWEEN)
    return piece if type(piece) is list else piece.tolist()
