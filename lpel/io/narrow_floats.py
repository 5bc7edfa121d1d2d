"""Writes a float of 32 or 16 bits with the digits that it has: 1.1, not 1.100000023841858."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lpel.io.parquet.nesting import is_list, leaves_of, storage_of
from lpel.io.parquet.survey import ColumnType
from lpel.io.sink import TableEncoder
from snet import Record
from snet.columns.conversion import arrow_of, numpy_of, validity_of
from snet.columns.table import Column, Table

_NARROW = (pa.float16(), pa.float32())


def _shortened(narrow: NDArray[Any]) -> NDArray[np.float64]:
    """For each value, the double with the fewest digits that rounds to it."""
    # Arrow is several times as quick, but gives all the digits of 16 bits.
    texts = arrow_of(narrow).cast(pa.string()) if narrow.itemsize == 4 else pa.array(narrow.astype(str))
    return numpy_of(texts.cast(pa.float64()))


def with_narrow_floats(encoder: TableEncoder, given: Mapping[str, Any]) -> TableEncoder:
    """As in a Parquet sink, a label keeps the type that the input has `given` it, if that holds its value."""
    kinds = {n: c.field.type for n, c in given.items() if isinstance(c, ColumnType) and _has_narrow(c.field)}
    encoder = encoder.inner if isinstance(encoder, _Shortening) else encoder
    return _Shortening(encoder, kinds) if kinds else encoder


@dataclass
class _Shortening(TableEncoder):
    inner: TableEncoder
    kinds: Mapping[str, pa.DataType]

    def __call__(self, records: list[Record]) -> bytes:
        return self.inner(_in_dicts(records, self.kinds))

    def encode_table(self, table: Table) -> bytes:
        short = {
            label: _column(table.columns[label], kind)
            for label, kind in self.kinds.items()
            if label in table.columns
        }
        return self.inner.encode_table(Table(table.columns | short, len(table)))


def _has_narrow(field: pa.Field) -> bool:
    return any(storage_of(leaf.type) in _NARROW for leaf in leaves_of(field))


def _column(column: Column, kind: pa.DataType) -> Column:
    if isinstance(column, list):
        return _values(column, kind)
    if column.type != pa.float64() or storage_of(kind) not in _NARROW:
        return column
    return arrow_of(_floats(numpy_of(column), storage_of(kind)), validity_of(column))


def _floats(wide: NDArray[np.float64], kind: pa.DataType) -> NDArray[np.float64]:
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        narrow = wide.astype(f"f{kind.byte_width}")
    return np.where(narrow == wide, _shortened(narrow), wide)


def _values(values: list[Any], kind: pa.DataType) -> list[Any]:
    """A box may have put anything under the label, so only values of the input's shape are changed."""
    kind = storage_of(kind)
    shape = float if kind in _NARROW else list if is_list(kind) else dict
    alike: list[Any] = [value for value in values if type(value) is shape]
    if shape is float:
        changed = iter(_floats(np.array(alike, float), kind).tolist())
    elif shape is list:
        items = iter(_values([item for each in alike for item in each], kind.value_type))
        changed = ([next(items) for _ in each] for each in alike)
    elif pa.types.is_map(kind):
        items = iter(_values([item for each in alike for item in each.values()], kind.item_type))
        changed = (dict(zip(each, items, strict=False)) for each in alike)
    elif pa.types.is_struct(kind):
        changed = iter(_in_dicts(alike, {field.name: field.type for field in kind if _has_narrow(field)}))
    else:
        return values
    return [next(changed) if type(value) is shape else value for value in values]


def _in_dicts(dicts: list[Record], kinds: Mapping[str, pa.DataType]) -> list[Record]:
    """Copies, since other sinks may get the same dicts."""
    dicts = [each.copy() for each in dicts]
    for label, kind in kinds.items():
        having = [each for each in dicts if label in each]
        for each, value in zip(having, _values([each[label] for each in having], kind), strict=True):
            each[label] = value
    return dicts
