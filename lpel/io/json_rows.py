"""Decodes JSON objects as structs of only some labels. The other values are only checked."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import chain, islice
from typing import Any

import msgspec

from snet.columns.rows import SLICE_ROWS, Irregular, Rows, are_simple, row_type
from snet.model.labels import Labels

JSON_ERRORS = (TypeError, ValueError, RecursionError)

_encoder = msgspec.json.Encoder()


def rows_of_lines(blocks: Iterator[bytes], needed: Labels) -> Iterator[Rows] | None:
    """Each block has whole lines."""
    if needed.is_finite:
        # One by one, because `decode_lines` would take two objects on a line, or one on two.
        return rows_of_objects(chain.from_iterable(map(io.BytesIO, map(in_utf8, blocks))), needed)
    block = next(blocks, b"")
    if (record := _object(line := block[: block.find(b"\n") + 1])) and are_simple(record):
        for are_exact in _are_compact, _are_spaced:
            if are_exact([record], line):
                return _whole_slices(chain([block], blocks), tuple(record), are_exact)
    return None


def rows_of_objects(objects: Iterator[bytes], needed: Labels) -> Iterator[Rows] | None:
    """Up to the first that differs from the very first in which of the `needed` labels it has.

    Those must be finite, and the objects `in_utf8`.
    """
    try:
        first = next(objects, b"")
    except UnicodeDecodeError:
        return None
    if (record := _object(first)) is None or (needed.named and not are_simple(needed.named)):
        return None
    labels = tuple(needed.among(record))
    decoder = _decoder(labels, tuple(sorted(needed.named.difference(labels))))
    return _slices(map(decoder.decode, chain([first], objects)), labels)


def in_utf8(data: bytes) -> bytes:
    """Raises `UnicodeDecodeError` unless it is. msgspec does not check the text that it passes over."""
    if not data.isascii():
        data.decode()
    return data


def _object(data: bytes) -> dict[str, Any] | None:
    try:
        return msgspec.json.decode(data, type=dict)
    except JSON_ERRORS:
        return None


def _slices(decoded: Iterator[Any], labels: tuple[str, ...]) -> Iterator[Rows]:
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


def _whole_slices(
    blocks: Iterator[bytes], labels: tuple[str, ...], are_exact: Callable[[list[Any], bytes], bool]
) -> Iterator[Rows]:
    """A struct does not tell of further labels, or of another order. So it must give its line again exactly.

    Even with that it is cheaper than a dict. It works for lines as most programs, or Python, spell them.
    """
    decode = _decoder(labels, ()).decode_lines
    for block in blocks:
        try:
            if not are_exact(items := decode(block), block):
                raise Irregular
        except JSON_ERRORS:
            raise Irregular from None
        yield Rows(labels, items)


def _are_compact(items: list[Any], lines: bytes) -> bool:
    return _encoder.encode_lines(items) == lines


def _are_spaced(items: list[Any], lines: bytes) -> bool:
    spaced = msgspec.json.format(_encoder.encode(items), indent=0)[1:-1] + b", "
    joined = lines.replace(b"\n", b", ")
    return spaced == joined and len(joined) - len(lines) == len(items)


@lru_cache(maxsize=64)
def _decoder(labels: tuple[str, ...], absent: tuple[str, ...]) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(row_type(labels, absent))
