"""Recognises the tables of pandas, Polars, Arrow and others, without importing those libraries."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pyarrow as pa


def is_table(given: object) -> bool:
    kind = type(given)
    # A series has that interface too, and may well be one of dicts. So do a job's results, which may not end.
    is_iterated = hasattr(kind, "dtype") or hasattr(kind, "_gives_records")
    return hasattr(kind, "__arrow_c_stream__") and not is_iterated


def is_pandas(given: object) -> bool:
    return any(kind.__module__.partition(".")[0] == "pandas" for kind in type(given).__mro__)


def to_arrow(given: Any) -> pa.Table:
    """An index is data, unless it only numbers the rows or repeats a column. Arrow's interface would keep
    the numbers of a filtered frame, and drop a range that has a name."""
    import pyarrow as pa

    if not is_pandas(given):
        return pa.RecordBatchReader.from_stream(given).read_all()
    levels = [
        number
        for number, name in enumerate(given.index.names)
        if name not in given.columns
        and (name is not None or given.index.get_level_values(number).dtype.kind != "i")
    ]
    return pa.Table.from_pandas(given.reset_index(levels) if levels else given, preserve_index=False)
