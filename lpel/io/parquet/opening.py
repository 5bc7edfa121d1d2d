"""Opens a Parquet file, and says what its columns hold where Arrow's own reading falls short.

What Arrow's types cannot tell is kept in the metadata of their fields.
"""

from __future__ import annotations

import contextlib
import io
import json
from collections.abc import Iterator
from itertools import pairwise
from typing import BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from lpel.errors import InputError
from lpel.io.parquet import footer as f
from lpel.io.parquet.nesting import fields_of, leaves_of, storage_of, with_fields

# How the footer described a column, if Arrow would write it otherwise.
ANNOTATION = b"lpel:annotation"
# Marks a timestamp that is stored in the old form of twelve bytes, and a time of day that is in UTC.
INT96, UTC = b"lpel:int96", b"lpel:utc"
# Marks the first column of a variant.
VARIANT = b"lpel:variant"

# Numbers from parquet.thrift: physical, converted and logical types, and a repetition.
_INT96, _FIXED_BYTES = 3, 7
_MAP, _LIST, _ENUM, _BSON, INTERVAL = 1, 3, 4, 20, 21
_OLD_TIMES = (7, 8, 9, 10)
_LOGICAL_ENUM, _TIME, LOGICAL_VARIANT, _GEOMETRY, _GEOGRAPHY = 4, 7, 16, 17, 18
_OPTIONAL = 1

# The name of the entries of a map that Arrow is asked to read as a list.
_ENTRIES = "lpel:entries"


class Description(NamedTuple):
    """All that a file's footer says."""

    metadata: pq.FileMetaData
    # That to which its batches are to be conformed.
    schema: pa.Schema


def describe(
    file: BinaryIO, name: str, like: Description | None = None
) -> tuple[pq.ParquetFile, Description]:
    """Opens the file. If it has the schema of the file `like`, that is not worked out again."""
    with explaining(name):
        with contextlib.suppress(pa.ArrowException, OSError):
            if like and _has_schema(parquet := opened(file, None), like):
                return parquet, Description(parquet.metadata, like.schema)
        try:
            footer = f.Footer(file)
            stored = [
                column | {f.LOGICAL: before[f.LOGICAL]}
                if LOGICAL_VARIANT in _logical(before)
                else column.copy()
                for before, column in pairwise(footer.elements)
                if f.is_column(column)
            ]
            is_mended = _mend(iter(footer.elements))[1]
        except (LookupError, OSError, ValueError, TypeError, RecursionError, StopIteration):
            pq.read_metadata(file)  # Arrow says better what is wrong.
            raise ValueError("its footer is damaged") from None
        parquet = opened(file, pq.read_metadata(io.BytesIO(f.MAGIC + bytes(footer))) if is_mended else None)
        columns = iter(stored)
        schema = pa.schema([_described(field, columns) for field in parquet.schema_arrow])
        return parquet, Description(parquet.metadata, schema)


def opened(file: BinaryIO, metadata: pq.FileMetaData | None) -> pq.ParquetFile:
    return pq.ParquetFile(file, metadata=metadata, buffer_size=1 << 20, pre_buffer=False)


def range_index(parquet: pq.ParquetFile, rows: int) -> tuple[str, range] | None:
    """A column that pandas has left out of the file, because it was an index of evenly spaced numbers."""
    note = (parquet.metadata.metadata or {}).get(b"pandas", b"")
    with contextlib.suppress(ValueError, LookupError, TypeError):
        [index] = json.loads(note)["index_columns"] if b'"range"' in note else []
        label, values = index["name"], range(index["start"], index["stop"], index["step"])
        # The note outlives a filter by another tool, and pandas too goes by the length then.
        if isinstance(label, str) and label not in parquet.schema_arrow.names and len(values) == rows:
            return label, values
    return None


def _has_schema(parquet: pq.ParquetFile, like: Description) -> bool:
    """A schema that had to be mended is not recognised."""
    return bool(parquet.metadata.schema.equals(like.metadata.schema) and parquet.schema_arrow == like.schema)


@contextlib.contextmanager
def explaining(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"cannot read {name} as Parquet: {error}") from None


def _mend(elements: Iterator[f.Element]) -> tuple[list[f.Element], bool]:
    """Make the next element and those inside it readable. Gives it and its first descendants."""
    element, is_mended = next(elements), False
    names: set[bytes] = set()
    firsts: list[f.Element] = []
    for _ in range(f.number(element, f.CHILDREN) or 0):
        line, was_mended = _mend(elements)
        firsts, is_mended = firsts or line, is_mended or was_mended
        given, copies = line[0][f.NAME][1], 0
        while line[0][f.NAME][1] in names:
            copies, is_mended = copies + 1, True
            line[0][f.NAME] = f.BINARY, b"%s_%d" % (given, copies)
        names.add(line[0][f.NAME][1])
    # Arrow turns these into 64 bits of nanoseconds, and wraps any year outside 1677 to 2262.
    if f.number(element, f.PHYSICAL) == _INT96:
        element |= {f.PHYSICAL: (f.I32, _FIXED_BYTES), f.LENGTH: (f.I32, 12)}
        is_mended = True
    # Presto and Trino wrote maps whose keys are optional, which Arrow refuses.
    is_map = f.number(element, f.CONVERTED) == _MAP and len(firsts) > 1
    if is_map and f.number(firsts[1], f.REPETITION) == _OPTIONAL and f.number(firsts[0], f.CHILDREN) == 2:
        for group in (element, firsts[0]):
            group.pop(f.LOGICAL, None)
            group.pop(f.CONVERTED, None)
        element[f.CONVERTED], firsts[0][f.NAME] = (f.I32, _LIST), (f.BINARY, _ENTRIES.encode())
        is_mended = True
    return [element, *firsts[:2]], is_mended


def _described(field: pa.Field, columns: Iterator[f.Element]) -> pa.Field:
    kind = field.type
    if pa.types.is_nested(kind):
        fields = [_described(child, columns) for child in fields_of(kind)]
        if pa.types.is_list(kind) and fields[0].name == _ENTRIES:
            kind, fields = pa.map_(pa.string(), pa.string()), list(fields[0].type)
        return pa.field(field.name, with_fields(kind, fields), field.nullable)
    column, *_ = [next(columns) for _ in leaves_of(field)]
    if storage_of(kind) != kind:
        return pa.field(field.name, kind, field.nullable)
    converted, logical = f.number(column, f.CONVERTED), _logical(column)
    marks, keeps_annotation = {}, True
    if f.number(column, f.PHYSICAL) == _INT96:
        kind, marks, keeps_annotation = pa.timestamp("us"), {INT96: b""}, False
    elif LOGICAL_VARIANT in logical:
        marks, keeps_annotation = {VARIANT: b""}, False
    elif converted == INTERVAL:
        kind = pa.month_day_nano_interval()
    elif converted == _ENUM or _LOGICAL_ENUM in logical:
        kind = pa.string()
    elif converted in _OLD_TIMES and not logical:
        kind = pa.timestamp(kind.unit) if pa.types.is_timestamp(kind) else kind
    elif _TIME in logical and logical[_TIME][1][1][0] == f.TRUE:
        marks = {UTC: b""}
    else:
        keeps_annotation = converted == _BSON or _GEOMETRY in logical or _GEOGRAPHY in logical
    if keeps_annotation:
        marks[ANNOTATION] = f.packed({key: column[key] for key in (f.CONVERTED, f.LOGICAL) if key in column})
    return pa.field(field.name, kind, field.nullable, marks or None)


def _logical(element: f.Element) -> f.Element:
    return element[f.LOGICAL][1] if f.LOGICAL in element else {}


def has_mark(field: pa.Field, mark: bytes) -> bool:
    return mark in (field.metadata or ())
