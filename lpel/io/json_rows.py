"""Decodes only some labels of JSON objects. The other values are checked, but no object is made of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import chain, islice
from typing import Any

import msgspec

from snet.columns.rows import SLICE_ROWS, Irregular, Rows, are_simple, row_type
from snet.model.labels import Labels

JSON_ERRORS = (TypeError, ValueError, RecursionError)


def json_rows(objects: Iterator[bytes], needed: Labels) -> Iterator[Rows] | None:
    """Up to the first object that differs from the very first in which of the `needed` labels it has.

    The objects must be valid UTF-8: see `in_utf8`. All labels cannot be read this way, since a struct does
    not tell in which order they came.
    """
    if not needed.is_finite or (needed.named and not are_simple(needed.named)):
        return None
    try:
        labels = tuple(needed.among(msgspec.json.decode(first := next(objects, b""), type=dict)))
    except JSON_ERRORS:
        return None
    return _slices(chain([first], objects), labels, tuple(sorted(needed.named.difference(labels))))


def in_utf8(data: bytes) -> bytes:
    """Raises `ValueError` unless it is. msgspec does not check that of the text which it passes over."""
    if not data.isascii():
        data.decode()
    return data


def _slices(objects: Iterator[bytes], labels: tuple[str, ...], absent: tuple[str, ...]) -> Iterator[Rows]:
    # One by one, because `decode_lines` would take two objects on a line, or one on two.
    decoded = map(_decoder(labels, absent), objects)
    while True:
        rows = Rows(labels, [])
        try:
            rows.items.extend(islice(decoded, SLICE_ROWS))
        except JSON_ERRORS:
            yield rows
            raise Irregular from None
        if not rows.items:
            return
        yield rows


@lru_cache(maxsize=64)
def _decoder(labels: tuple[str, ...], absent: tuple[str, ...]) -> Callable[[bytes], Any]:
    return msgspec.json.Decoder(row_type(labels, absent)).decode
