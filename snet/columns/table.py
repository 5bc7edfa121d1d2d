"""Records that have the same labels in the same order, held as columns.

A table of lists needs neither NumPy nor Arrow, so those are imported only where they are used.
"""

from __future__ import annotations

import datetime
from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeAlias

from msgspec import Struct

from snet.engine.namespace import Namespace
from snet.model.patterns import Record

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa
    from numpy.typing import NDArray

# An Arrow array has a type that `plain` gives. Those survive the trip through Python values, so nothing
# can tell whether a column has been a list on its way. Only an `explode` is given arrays of lists,
# and only a fold or window NumPy's arrays of numbers.
Column: TypeAlias = "pa.Array | list[Any]"
Rows: TypeAlias = "NDArray[np.intp]"

# Arrow takes these names wherever it takes a type.
ARROW_TYPES = {bool: "bool", int: "int64", float: "float64", str: "string"}


class Table(Struct):
    """A null stands for the value None. A label that some records lack cannot be in a table."""

    columns: dict[str, Column]
    length: int

    def __len__(self) -> int:
        return self.length

    def take(self, rows: Rows) -> Table:
        """The records at these positions, which are in rising order."""
        return self if len(rows) == self.length else self.pick(rows)

    def exploded(self, label: str) -> Table | None:
        """As `snet.explode`, or None if the column is not an array of lists."""
        import numpy as np
        import pyarrow.compute as pc

        from snet.columns.conversion import numpy_of

        if not is_plain_lists(lists := self.columns.get(label)):
            return None
        items = plain(pc.list_flatten(lists))
        others = Table({name: column for name, column in self.columns.items() if name != label}, self.length)
        if others.columns:
            # Unlike `list_parent_indices`, this leaves out what a null list may hide.
            sizes = numpy_of(pc.list_value_length(lists)) * numpy_of(pc.is_valid(lists))
            others = others.pick(np.repeat(np.arange(self.length), sizes))
        return Table({name: others.columns.get(name, items) for name in self.columns}, len(items))

    def without_nested_arrays(self) -> Table:
        lists = {label: values_of(column) for label, column in self.columns.items() if is_plain_lists(column)}
        return Table(self.columns | lists, self.length) if lists else self

    def records(self) -> list[Record]:
        if not self.columns:
            return [{} for _ in range(self.length)]
        return _record_maker(len(self.columns))(*self.columns, map(values_of, self.columns.values()))

    def pick(self, rows: Rows) -> Table:
        """The records at these positions, in any order and any number of times."""
        numbers = None
        columns = {}
        for label, column in self.columns.items():
            if isinstance(column, list):
                numbers = numbers or rows.tolist()
                columns[label] = [column[row] for row in numbers]
            elif hasattr(column, "dtype"):
                columns[label] = column[rows]
            else:
                from snet.columns.conversion import arrow_of

                columns[label] = column.take(arrow_of(rows))
        return Table(columns, len(rows))


class TableWithLines(Table):
    """Only some labels are in columns, and each whole record is a line of JSON. Only for a fold or window."""

    lines: list[bytes]


Batch = Table | list[Record]


def records_of(batch: Batch) -> list[Record]:
    return batch if isinstance(batch, list) else batch.records()


def values_of(column: Column) -> list[Any]:
    if isinstance(column, list):
        return column
    if hasattr(column, "dtype"):
        return column.tolist()  # type: ignore[no-any-return]
    import pyarrow as pa

    is_time = column.type == pa.date32() or (pa.types.is_timestamp(column.type) and column.type.unit == "us")
    return _times_of(column) if is_time else column.to_pylist()


def in_order(shares: Sequence[tuple[Rows, Batch]]) -> Batch:
    """One batch of all `shares`, sorted by their rows. It is a table if they agree on their labels."""
    shares = [share for share in shares if len(share[0])]
    if len(shares) < 2:
        return shares[0][1] if shares else []
    import numpy as np

    order = np.argsort(np.concatenate([rows for rows, _ in shares]), kind="stable")
    tables = [batch for _, batch in shares if isinstance(batch, Table)]
    if len(tables) < len(shares) or len({tuple(table.columns) for table in tables}) > 1:
        records = list(chain.from_iterable(records_of(batch) for _, batch in shares))
        return [records[index] for index in order.tolist()]
    return concatenated(tables).pick(order)


def concatenated(tables: Sequence[Table]) -> Table:
    """They have the same labels."""
    if len(tables) == 1:
        return tables[0]
    columns = {label: _joined([table.columns[label] for table in tables]) for label in tables[0].columns}
    return Table(columns, sum(map(len, tables)))


def plain(array: pa.Array | pa.ChunkedArray) -> Column:
    """The same values in the type that Arrow would give to their Python forms, or else as a list."""
    import pyarrow as pa

    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    kind = array.type
    try:
        if pa.types.is_integer(kind):
            return array.cast(pa.int64())
        if pa.types.is_timestamp(kind):
            return array.cast(pa.timestamp("us", kind.tz))
    except pa.ArrowInvalid:
        return array.to_pylist() if pa.types.is_integer(kind) else [_moment(value) for value in array]
    if pa.types.is_floating(kind):
        return array.cast(pa.float64())
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        return array.cast(pa.string())
    return array if kind in (pa.bool_(), pa.date32()) else array.to_pylist()


def is_plain_lists(column: Any) -> bool:
    """Whether it is an Arrow array of lists of text or numbers."""
    if isinstance(column, list):
        return False
    import pyarrow as pa

    if not isinstance(column, pa.ListArray):
        return False
    kind = column.type.value_type
    return bool(kind in ARROW_TYPES.values() or pa.types.is_integer(kind) or pa.types.is_floating(kind))


def as_arrow(column: Column) -> pa.Array | None:
    """The column in Arrow, if its values are None or all of one type that Arrow holds exactly."""
    from snet.columns.conversion import from_list

    return from_list(column) if isinstance(column, list) else column


def _times_of(column: pa.Array) -> list[Any]:
    """Many times as fast as Arrow's own conversion, which has the last word beyond Python's range."""
    import pyarrow as pa

    from snet.columns.conversion import numpy_of, validity_of

    moments = numpy_of(column).astype("M8[D]" if column.type == pa.date32() else "M8[us]")
    if (valid := validity_of(column)) is not None:
        moments[~valid] = "NaT"
    times: list[Any] = moments.tolist()
    if int in map(type, times):
        return list(column.to_pylist())
    if getattr(column.type, "tz", None) is None:
        return times
    zone = pa.lib.string_to_tzinfo(column.type.tz)
    combine, utc = datetime.datetime.combine, datetime.UTC
    return [time and combine(time, time.time(), utc).astimezone(zone) for time in times]


def _moment(value: pa.TimestampScalar) -> Any:
    """A datetime, unless that would lose nanoseconds."""
    import numpy as np
    import pyarrow as pa

    try:
        return value.cast(pa.timestamp("us", value.type.tz)).as_py()
    except pa.ArrowInvalid:
        return np.datetime64(value.value, value.type.unit)


def _joined(columns: list[Column]) -> Column:
    import pyarrow as pa

    if all(isinstance(column, pa.Array) and column.type == columns[0].type for column in columns):  # type: ignore[union-attr]
        return pa.concat_arrays(columns)
    return list(chain.from_iterable(map(values_of, columns)))


@cache
def _record_maker(width: int) -> Callable[..., list[Record]]:
    """A dict display is three times as fast as `dict(zip(...))`. No label enters its source."""
    labels, values = ([f"{prefix}{n}" for n in range(width)] for prefix in "kv")
    display = ", ".join(map(": ".join, zip(labels, values, strict=True)))
    making = f"return [{{{display}}} for {', '.join(values)}, in zip(*columns)]"
    return Namespace().define("records", f"{', '.join(labels)}, columns", [making])
