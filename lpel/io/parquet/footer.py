"""The schema in a Parquet file's footer, for the few things that Arrow does not read or write as they are.

The footer is Thrift in its compact protocol. Mostly only the schema at its start is parsed.
"""

from __future__ import annotations

import io
from typing import Any, BinaryIO

MAGIC = b"PAR1"

# The fields of a schema's element, as parquet.thrift numbers them.
PHYSICAL, LENGTH, REPETITION, NAME, CHILDREN, CONVERTED, LOGICAL = 1, 2, 3, 4, 5, 6, 10
# Thrift's types. A Boolean field has its value in its type, which is 1 or 2.
TRUE, BYTE, I32, BINARY, LIST, STRUCT = 1, 3, 5, 8, 9, 12

_SCHEMA = 2

# The type and value of each field.
Element = dict[int, tuple[int, Any]]


class Footer:
    """`elements` are the groups and columns of the schema, depth first, and may be changed."""

    def __init__(self, file: BinaryIO) -> None:
        self.start, data = _footer_of(file)
        field, kind = _field(data, 0)
        while field != _SCHEMA:
            _read(data, kind)
            field, kind = _field(data, field)
        self._before = data.getvalue()[: data.tell()]
        self.elements: list[Element] = _read(data, LIST)[1]
        self._after = data.read()

    def __bytes__(self) -> bytes:
        """All from `start` to the end of the file."""
        return ending(self._before + _written(LIST, (STRUCT, self.elements)) + self._after)


def metadata_of(file: BinaryIO) -> tuple[int, Element]:
    """Where its footer starts, and all that is in it."""
    start, data = _footer_of(file)
    return start, _read(data, STRUCT)


def ending(footer: bytes) -> bytes:
    return footer + len(footer).to_bytes(4, "little") + MAGIC


def is_column(element: Element) -> bool:
    return PHYSICAL in element and not number(element, CHILDREN)


def number(element: Element, field: int) -> int | None:
    return element[field][1] if field in element else None


def packed(element: Element) -> bytes:
    return _written(STRUCT, element)


def unpacked(data: bytes) -> Element:
    element: Element = _read(io.BytesIO(data), STRUCT)
    return element


def _footer_of(file: BinaryIO) -> tuple[int, io.BytesIO]:
    file.seek(-8, io.SEEK_END)
    start = file.seek(-8 - int.from_bytes(file.read(4), "little"), io.SEEK_END)
    return start, io.BytesIO(file.read()[:-8])


def _field(data: BinaryIO, last: int) -> tuple[int, int]:
    step, kind = divmod(data.read(1)[0], 16)
    return last + step if step or not kind else _read(data, I32), kind


def _read(data: BinaryIO, kind: int) -> Any:
    if kind == STRUCT:
        fields: Element = {}
        field, kind = _field(data, 0)
        while kind:
            fields[field] = kind, _read(data, kind)
            field, kind = _field(data, field)
        return fields
    if kind == LIST:
        size, kind = divmod(data.read(1)[0], 16)
        return kind, [_read(data, max(kind, BYTE)) for _ in range(size if size < 15 else _unsigned(data))]
    if kind == BINARY:
        return data.read(_unsigned(data))
    if kind <= BYTE:
        return bytes([data.read(1)[0]]) if kind == BYTE else b""
    zigzag = _unsigned(data)
    return zigzag >> 1 ^ -(zigzag & 1)


def _unsigned(data: BinaryIO) -> int:
    value = shift = 0
    while (byte := data.read(1)[0]) > 127:
        value, shift = value | (byte & 127) << shift, shift + 7
    return value | byte << shift


def _written(kind: int, value: Any) -> bytes:
    if kind == STRUCT and type(value) is bytes:  # It has been `packed`.
        return value
    if kind == STRUCT:
        data, last = b"", 0
        for field, (kind, inner) in sorted(value.items()):
            is_near = field - last < 16
            data += bytes([(field - last) * 16 + kind]) if is_near else bytes([kind]) + _written(I32, field)
            data, last = data + _written(kind, inner), field
        return data + b"\0"
    if kind == LIST:
        kind, items = value
        size = bytes([min(len(items), 15) * 16 + kind]) + (_varint(len(items)) if len(items) > 14 else b"")
        return size + b"".join(_written(kind, item) for item in items)
    if kind == BINARY:
        return _varint(len(value)) + bytes(value)
    return bytes(value) if kind <= BYTE else _varint(value << 1 ^ value >> 63)


def _varint(value: int) -> bytes:
    return bytes([value & 127 | 128]) + _varint(value >> 7) if value > 127 else bytes([value])
