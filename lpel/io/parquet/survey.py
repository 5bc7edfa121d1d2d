"""Settles the type of each column of some Parquet files, before any record is read.

The footers say nearly all. A column of times is also read through if its statistics leave open whether
Python's own types can hold it, which is always so for nanoseconds.
"""

from __future__ import annotations

import datetime as dt
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from lpel.errors import InputError
from lpel.io.exact_times import DAY, nanoseconds
from lpel.io.parquet.conversion import ARROW_ERRORS, int96_parts, widened
from lpel.io.parquet.nesting import fields_of, leaf_arrays, leaves_of, with_fields
from lpel.io.parquet.opening import INT96, Description, describe, explaining, has_mark
from lpel.io.parquet.values import EXACT, tick_of, ticks_of
from snet.columns.conversion import numpy_of

# Under this key, a file in a partition folder has the schema of the columns that the folders stand for.
PARTITION_SCHEMA = b"lpel:partitions"

_MAX_CATEGORIES = 1 << 15
_MAX_KEPT_FOOTER_BYTES = 2 << 20
_SCANNED_ROWS = 65_536


@dataclass
class ColumnType:
    field: pa.Field
    # All values of a dictionary whose order matters, or whose indices have room for few.
    categories: pa.Array | None = None


@dataclass
class _Findings:
    has_nanoseconds: bool = False
    # Whether a value lies outside Python's range, and outside that of 64 bits of nanoseconds.
    is_far: bool = False
    is_far_for_nanoseconds: bool = False


class Columns:
    """Reads each of `files` once."""

    def __init__(self, files: Iterable[tuple[str, BinaryIO]]) -> None:
        self.types: dict[str, ColumnType] = {}
        # The columns that the files say are in their folders' names.
        self.in_folders: dict[str, pa.Field] = {}
        # Those of the first files, so that small ones are not opened twice in full.
        self.descriptions: dict[str, Description] = {}
        # The row groups of all files.
        self.groups = 0
        self._origins: dict[str, str] = {}
        findings: dict[str, _Findings] = defaultdict(_Findings)
        last, timed, kept_bytes = None, [], 0
        for name, file in files:
            parquet, described = describe(file, name, last)
            with explaining(name):
                if not (last and described.schema is last.schema):
                    timed = self._add(parquet, described.schema, name)
                for field, leaves in timed:
                    if any(_is_open(leaf, parquet, number) for number, leaf in leaves):
                        _scan(_arrays(parquet, field), field, findings[field.name])
                if stored := (parquet.metadata.metadata or {}).get(PARTITION_SCHEMA):
                    schema = pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(stored.decode())))
                    self.in_folders |= {field.name: field for field in schema}
            self.groups += parquet.num_row_groups
            last, kept_bytes = described, kept_bytes + described.metadata.serialized_size
            if kept_bytes < _MAX_KEPT_FOOTER_BYTES:
                self.descriptions[name] = described
        for label, found in findings.items():
            field = self.types[label].field
            if found.has_nanoseconds and not found.is_far_for_nanoseconds:
                field = _in_nanoseconds(field)
            if found.has_nanoseconds or found.is_far:
                self.types[label].field = _marked(field)

    def _add(
        self, parquet: pq.ParquetFile, schema: pa.Schema, name: str
    ) -> list[tuple[pa.Field, list[tuple[int, pa.Field]]]]:
        """Gives the fields that hold times, each with those leaves and their numbers in the file."""
        timed, numbers = [], count()
        for field in schema:
            if (known := self.types.get(field.name)) is None:
                self.types[field.name] = ColumnType(field, _categories(parquet, field))
                self._origins[field.name] = name
            elif not field.equals(known.field):
                self.types[field.name] = ColumnType(
                    _one_type(known.field, self._origins[field.name], field, name)
                )
            numbered = [(next(numbers), leaf) for leaf in leaves_of(field)]
            if leaves := [(number, leaf) for number, leaf in numbered if _is_timed(leaf.type)]:
                timed.append((field, leaves))
        return timed


def _one_type(earlier: pa.Field, origin: str, field: pa.Field, name: str) -> pa.Field:
    try:
        return widened(earlier, field)
    except ARROW_ERRORS:
        raise InputError(
            f"{field.name!r} is {earlier.type} in {origin} and {field.type} in {name}, but a column has one "
            "type. Read the files apart, or join them with lpel.merge."
        ) from None


def _categories(parquet: pq.ParquetFile, field: pa.Field) -> pa.Array | None:
    kind = field.type
    if pa.types.is_dictionary(kind) and (kind.ordered or kind.index_type.bit_width < 32):
        for array in _arrays(parquet, field):
            return array.dictionary if len(array.dictionary) <= _MAX_CATEGORIES else None
    return None


def _is_open(leaf: pa.Field, parquet: pq.ParquetFile, column: int) -> bool:
    """Whether the footer leaves it open that Python's own types can hold the column."""
    if has_mark(leaf, INT96) or tick_of(leaf.type) == 1:
        return True
    for group in range(parquet.num_row_groups):
        chunk = parquet.metadata.row_group(group).column(column)
        if not (known := chunk.statistics):
            return True
        if known.null_count != chunk.num_values and not (
            known.has_min_max and _is_near(leaf.type, known.min_raw, known.max_raw)
        ):
            return True
    return False


def marked_if_exact(field: pa.Field, column: pa.ChunkedArray) -> pa.Field:
    """The same survey, of a column in memory."""
    found = _Findings()
    if any(_is_timed(leaf.type) for leaf in leaves_of(field)):
        _scan(column.chunks, field, found)
    return _marked(field) if found.has_nanoseconds or found.is_far else field


def _marked(field: pa.Field) -> pa.Field:
    return field.with_metadata({**(field.metadata or {}), EXACT: b""})


def _scan(batches: Iterable[pa.Array], field: pa.Field, found: _Findings) -> None:
    leaves = list(leaves_of(field))
    has_int96 = any(has_mark(leaf, INT96) for leaf in leaves)
    for batch in batches:
        for array, leaf in zip(leaf_arrays(batch), leaves, strict=True):
            if not _is_timed(leaf.type) or array.null_count == len(array):
                continue
            if has_mark(leaf, INT96):
                ticks, rest = int96_parts(array)
                found.has_nanoseconds |= bool(rest.any())
            else:
                ticks = numpy_of(ticks_of(array).drop_null())
                found.has_nanoseconds |= tick_of(leaf.type) == 1 and bool(
                    (ticks // 1000 * 1000 != ticks).any()
                )
            low, high = int(ticks.min()), int(ticks.max())
            found.is_far |= not _is_near(leaf.type, low, high)
            found.is_far_for_nanoseconds |= (max(-low, high) + 1) * tick_of(leaf.type) >= 1 << 63
        if (found.has_nanoseconds or found.is_far) and not has_int96:
            return


def _arrays(parquet: pq.ParquetFile, field: pa.Field) -> Iterator[pa.Array]:
    for group in range(parquet.num_row_groups):
        for batch in parquet.iter_batches(_SCANNED_ROWS, [group], [field.name], use_threads=False):
            yield batch.column(field.name)


def _is_timed(kind: pa.DataType) -> bool:
    return bool(pa.types.is_temporal(kind) and not pa.types.is_interval(kind))


def _is_near(kind: pa.DataType, low: int, high: int) -> bool:
    if pa.types.is_time(kind):
        first, last = 0, DAY - 1
    elif pa.types.is_duration(kind):
        first, last = nanoseconds(dt.timedelta.min), nanoseconds(dt.timedelta.max)
    else:
        margin = DAY if getattr(kind, "tz", None) not in (None, "UTC") else 0
        first, last = nanoseconds(dt.datetime.min) + margin, nanoseconds(dt.datetime.max) - margin
    return first <= low * tick_of(kind) and high * tick_of(kind) <= last


def _in_nanoseconds(field: pa.Field) -> pa.Field:
    if has_mark(field, INT96):
        return field.with_type(pa.timestamp("ns"))
    return field.with_type(with_fields(field.type, list(map(_in_nanoseconds, fields_of(field.type)))))
