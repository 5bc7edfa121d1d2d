"""Recognises the tables of pandas, Polars, Arrow and others, without importing those libraries."""

from __future__ import annotations

import datetime
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pyarrow as pa

# Arrow would give a column of these one type without a word, and change its values.
_NOT_TOGETHER = (
    {"bool", "float"},
    {"bytes", "str"},
    {"date", "datetime"},
    {"date", "zoned datetime"},
    {"datetime", "zoned datetime"},
)


def is_table(given: object) -> bool:
    kind = type(given)
    # A series has that interface too, and may well be one of dicts. So do a job's results, which may not end.
    is_iterated = hasattr(kind, "dtype") or hasattr(kind, "_gives_records")
    return hasattr(kind, "__arrow_c_stream__") and not is_iterated


def is_pandas(given: object) -> bool:
    return any(kind.__module__.partition(".")[0] == "pandas" for kind in type(given).__mro__)


def to_arrow(given: Any) -> pa.Table:
    """Raises ValueError or one of Arrow's errors if some column cannot be converted as it is."""
    import pyarrow as pa

    if is_pandas(given):
        frame = _with_index_as_columns(given)
        for number, (label, column) in enumerate(list(frame.items())):
            if column.dtype == object:
                _require_one_type(label, column.dropna())
            elif str(column.dtype).startswith("period"):
                # Arrow has only their serial numbers.
                frame.isetitem(number, column.astype(str).where(column.notna()))
        return pa.Table.from_pandas(frame, preserve_index=False)
    if type(given).__module__.startswith("polars."):
        for label, kind in getattr(given, "schema", {}).items():
            if str(kind) == "Object":
                raise ValueError(f"{label!r} holds Python objects, of which Polars gives only the addresses")
    return pa.RecordBatchReader.from_stream(given).read_all()


def _with_index_as_columns(frame: Any) -> Any:
    """An index is data, unless it only numbers the rows or repeats a column. Arrow's interface would keep
    the numbers of a filtered frame, and drop a range that has a name."""
    levels = []
    for number, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(number)
        if name not in frame.columns:
            levels += [number] * (name is not None or values.dtype.kind != "i")
        elif not values.equals(frame.set_index(name).index):
            raise ValueError(f"its index and a column are both called {name!r}, but differ")
    return frame.reset_index(levels) if levels else frame.copy(deep=False)


def _require_one_type(label: object, values: Any) -> None:
    kinds = set(map(type, values))
    names = {kind.__name__ for kind in kinds if not issubclass(kind, datetime.datetime)}
    if len(names) < len(kinds):
        times = (value for value in values if isinstance(value, datetime.datetime))
        names |= {"zoned datetime" if time.tzinfo else "datetime" for time in times}
    if mixed := next((pair for pair in _NOT_TOGETHER if pair <= names), None):
        raise ValueError(f"{label!r} mixes {' and '.join(sorted(mixed))}")
