"""Turns records into Arrow's arrays on the cores. The sink settles in which types they are stored."""

from __future__ import annotations

import contextlib
import datetime
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from lpel.errors import OutputError
from lpel.io.exact_times import DAY, Date, Duration, Interval, Time, Timestamp, nanoseconds
from lpel.io.parquet.conversion import ARROW_ERRORS, NO_FIELDS
from lpel.io.parquet.nesting import Parts, fields_of, is_list, joined, leaves_of, storage_of
from lpel.io.parquet.reading import to_stream
from lpel.io.parquet.values import NANOSECONDS
from lpel.io.parquet.variant import STORED, encoded, is_variant
from lpel.io.partitions import folders_of, require_labels
from lpel.io.sink import TableEncoder
from snet import Record
from snet.columns.conversion import from_list
from snet.columns.records import column_of, labels_of
from snet.columns.table import ARROW_TYPES, Column, Table, values_of
from snet.model.errors import brief

types = pa.types

# Arrow would take these for one type without a word, and change their values.
_NOT_TOGETHER = (
    {bool, float},
    {str, bytes},
    {datetime.date, datetime.datetime},
    {datetime.date, Timestamp},
    {Date, datetime.datetime},
)
_NOTHING = pa.null()


@dataclass
class ArrowEncoder(TableEncoder):
    """With `partition_by`, a last column has each row's folder."""

    partition_by: tuple[str, ...]
    # The input's types for labels that hold maps or variants, since a value does not say that it is one.
    guides: Mapping[str, pa.DataType] = field(default_factory=dict)

    def __call__(self, records: list[Record]) -> bytes:
        if self.partition_by:
            require_labels(records, self.partition_by)
        columns = {label: column_of(records, label) for label in labels_of(records)}
        return self._encode(Table(columns, len(records)))

    def encode_table(self, table: Table) -> bytes:
        if self.partition_by:
            require_labels([table.columns], self.partition_by)
        return self._encode(table)

    def _encode(self, table: Table) -> bytes:
        arrays = {str(label): self._array(label, column) for label, column in table.columns.items()}
        # Records without labels are rows all the same.
        rows = pa.Table.from_arrays(list(arrays.values()) or [pa.nulls(len(table))], list(arrays) or [""])
        rows = rows if arrays else rows.select([])
        if self.partition_by:
            folders = folders_of(
                {label: values_of(table.columns.get(label, [])) for label in self.partition_by}
            )
            rows = rows.append_column("folder", from_list(folders) if folders else pa.nulls(0, pa.string()))
        return bytes(to_stream(rows))

    def _array(self, label: str, column: Column) -> pa.Array:
        if not isinstance(column, list) and label not in self.guides:
            # What type a column has is for its values to say, as it is when they come as records.
            return pa.nulls(len(column)) if column.null_count == len(column) else column
        try:
            return _array(values_of(column), self.guides.get(label, _NOTHING))
        except (*ARROW_ERRORS, RecursionError) as error:
            examples = dict(zip(map(type, values := values_of(column)), values, strict=True))
            raise OutputError(
                f"cannot write {label!r}: a column has one type, and none fits values such as "
                f"{brief(list(examples.values()))} ({error}). Convert them, or drop the label."
            ) from None


def needs_guide(kind: pa.DataType) -> bool:
    return (
        types.is_map(kind)
        or is_variant(kind)
        or any(needs_guide(inner.type) for inner in fields_of(storage_of(kind)))
    )


def _array(values: list[Any], given: pa.DataType) -> pa.Array:
    """`given` is the type that the input had here."""
    if is_variant(given):
        return pa.array([None if value is None else encoded(value) for value in values], STORED)
    kinds = set(map(type, values)) - {type(None)}
    if kinds not in ({dict}, {list}):
        return _flat(values, kinds)
    if not needs_guide(given):
        with contextlib.suppress(*ARROW_ERRORS):
            array = pa.array(values)
            # Arrow would drop the nanoseconds of nested times.
            if not any(types.is_temporal(leaf.type) for leaf in leaves_of(pa.field("", array.type))):
                return array
    is_null = np.array([value is None for value in values])
    if kinds == {list}:
        lists = [value or () for value in values]
        items = _array(list(chain.from_iterable(lists)), given.value_type if is_list(given) else _NOTHING)
        return joined(Parts([items], is_null, np.array(list(map(len, lists)))), pa.list_(items.type))
    dicts = [value or {} for value in values]
    if types.is_map(given) or not all(type(label) is str for label in labels_of(dicts)):
        return _map(dicts, is_null, given)
    inner = {child.name: child.type for child in fields_of(given)}
    arrays = {
        label: _array(column_of(dicts, label), inner.get(label, _NOTHING)) for label in labels_of(dicts)
    }
    kind = pa.struct({label: array.type for label, array in arrays.items()})
    return joined(Parts(list(arrays.values()), is_null), kind)


def _map(dicts: list[dict[Any, Any]], is_null: Any, given: pa.DataType) -> pa.Array:
    key_type, item_type = (given.key_type, given.item_type) if types.is_map(given) else (_NOTHING, _NOTHING)
    keys: list[Any] = dicts
    items: list[Any] = list(map(dict.values, dicts))
    # A list or a dict cannot be a key in Python, so such a map is a list of keys and a list of values.
    if types.is_nested(storage_of(key_type)) and all(list(each) in ([], ["key", "value"]) for each in dicts):
        keys, items = column_of(dicts, "key", ()), column_of(dicts, "value", ())
    sizes = list(map(len, keys))
    if not any(sizes):
        return joined(Parts([], is_null), NO_FIELDS)
    children = [
        _array(list(chain.from_iterable(keys)), key_type),
        _array(list(chain.from_iterable(items)), item_type),
    ]
    if children[0].null_count or sizes != list(map(len, items)):
        raise ValueError("a map needs a key that is not None for each value")
    return joined(Parts(children, is_null, np.array(sizes)), pa.map_(children[0].type, children[1].type))


def _flat(values: list[Any], kinds: set[type]) -> pa.Array:
    if len(kinds) > 1 and any(pair <= kinds for pair in _NOT_TOGETHER):
        raise TypeError("they are of different types")
    if kinds == {Interval}:
        return pa.array([None if v is None else v.parts for v in values], pa.month_day_nano_interval())
    if kinds == {uuid.UUID}:
        return pa.array([value and value.bytes for value in values], pa.uuid())
    if kinds & {Timestamp, Date, Time, Duration}:
        return _exact_times(values)
    if not kinds:
        return pa.nulls(len(values))
    if len(kinds) == 1 and kinds <= ARROW_TYPES.keys() and (array := from_list(values)) is not None:
        return array
    try:
        return pa.array(values, ARROW_TYPES.get(*kinds) if len(kinds) == 1 else None)
    except (OverflowError, pa.ArrowInvalid):
        if kinds == {datetime.timedelta}:
            return _exact_times(values)
        if kinds != {int}:
            raise
        return pa.array(values, pa.uint64())


def _exact_times(values: list[Any]) -> pa.Array:
    first = next(value for value in values if value is not None)
    exact = [None if value is None else nanoseconds(value) for value in values]
    if isinstance(first, datetime.date) and not isinstance(first, datetime.datetime):
        return pa.array([value and value // DAY for value in exact], pa.date32())
    known = [value for value in exact if value is not None]
    low, high = min(known), max(known)
    for unit in ("us", "ns", "ms", "s"):
        tick = NANOSECONDS[unit]
        if low // tick >= -(1 << 63) and high // tick < 1 << 63 and not any(value % tick for value in known):
            break
    else:
        raise ValueError("no unit is both fine and wide enough")
    if isinstance(first, datetime.datetime):
        zone = getattr(first, "zone", None) or first.tzinfo
        kind = pa.timestamp(unit, pa.scalar(datetime.datetime(1970, 1, 2, tzinfo=zone)).type.tz)
    else:
        kind = pa.time64(unit) if isinstance(first, datetime.time) else pa.duration(unit)
    return pa.array([value and value // tick for value in exact], pa.int64()).view(kind)
