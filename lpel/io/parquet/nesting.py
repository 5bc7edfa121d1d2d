"""Takes Arrow's structs, lists and maps apart, and puts them together again."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from snet.columns.conversion import arrow_of, numpy_of

types = pa.types

_LISTS = {
    pa.ListType: pa.list_,
    pa.LargeListType: pa.large_list,
    pa.ListViewType: pa.list_view,
    pa.LargeListViewType: pa.large_list_view,
}


class Parts(NamedTuple):
    """A nested array. A struct's children are as long as it is; those of a list or map hold its items."""

    children: Sequence[pa.Array]
    is_null: NDArray[np.bool_]
    sizes: NDArray[Any] | None = None


def storage_of(kind: pa.DataType) -> pa.DataType:
    """The type in which the values of an extension or a dictionary are kept."""
    return kind.value_type if types.is_dictionary(kind) else getattr(kind, "storage_type", kind)


def unwrapped(array: pa.Array) -> pa.Array:
    return array.dictionary_decode() if types.is_dictionary(array.type) else getattr(array, "storage", array)


def is_list(kind: pa.DataType) -> bool:
    return type(kind) in _LISTS or types.is_fixed_size_list(kind)


def fields_of(kind: pa.DataType) -> list[pa.Field]:
    if types.is_map(kind):
        return [kind.key_field, kind.item_field]
    return [kind.field(n) for n in range(kind.num_fields)]


def with_fields(kind: pa.DataType, fields: Sequence[pa.Field]) -> pa.DataType:
    if types.is_struct(kind):
        return pa.struct(fields)
    if types.is_map(kind):
        return pa.map_(fields[0].with_nullable(False), fields[1], kind.keys_sorted)
    if types.is_fixed_size_list(kind):
        return pa.list_(fields[0], kind.list_size)
    return _LISTS[type(kind)](fields[0]) if fields else kind


def leaves_of(field: pa.Field) -> Iterator[pa.Field]:
    """In the order of Parquet's columns."""
    if not types.is_nested(kind := storage_of(field.type)):
        yield field
    for child in fields_of(kind):
        yield from leaves_of(child)


def leaf_arrays(array: pa.Array) -> Iterator[pa.Array]:
    if not types.is_nested(storage_of(array.type)):
        yield array
        return
    for child in parts_of(unwrapped(array)).children:
        yield from leaf_arrays(child)


def parts_of(array: pa.Array) -> Parts:
    kind, is_null = array.type, numpy_of(array.is_null())
    if types.is_struct(kind):
        return Parts(array.flatten(), is_null)
    if types.is_map(kind) or types.is_list(kind) or types.is_large_list(kind):
        # Not by `flatten`, which fails for no items of an extension type.
        offsets = numpy_of(array.offsets) if len(array) else np.zeros(1, int)
        items = array.values[offsets[0] : offsets[-1]]
        return Parts(items.flatten() if types.is_map(kind) else [items], is_null, np.diff(offsets))
    sizes = np.where(is_null, 0, numpy_of(array.value_lengths()))
    return Parts([array.flatten() if sizes.any() else array.values[:0]], is_null, sizes)


def joined(parts: Parts, kind: pa.DataType) -> pa.Array:
    """The children have the types that `kind` says."""
    children, mask = parts.children, arrow_of(parts.is_null) if parts.is_null.any() else None
    if parts.sizes is None:
        if not children:
            return pa.array([None if is_null else {} for is_null in parts.is_null], kind)
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=mask)
    offsets = np.concatenate([[0], np.cumsum(parts.sizes, dtype=np.int64)])
    if types.is_map(kind):
        return pa.MapArray.from_arrays(offsets, *children, kind, mask=mask)
    if types.is_list_view(kind) or types.is_large_list_view(kind):
        make = pa.ListViewArray if types.is_list_view(kind) else pa.LargeListViewArray
        return make.from_arrays(offsets[:-1], parts.sizes, children[0], kind, mask=mask)
    if types.is_fixed_size_list(kind):
        items = children[0]
        if mask is not None:
            is_gap = np.repeat(parts.is_null, kind.list_size)
            items = items.take(arrow_of(np.cumsum(~is_gap) - 1, ~is_gap))
        return pa.FixedSizeListArray.from_arrays(items, type=kind, mask=mask)
    make = pa.ListArray if types.is_list(kind) else pa.LargeListArray
    return make.from_arrays(offsets, children[0], kind, mask=mask)
