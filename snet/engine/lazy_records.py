"""A batch's records on their way to lanes, before they have been made.

To make a dict, pickle it and make it again costs three times as much as to make it once. So a batch is cut
into parts as columns or as lines of JSON, and each lane makes its records just before it uses them.
"""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from itertools import chain, islice, repeat
from operator import itemgetter
from typing import Any

import msgspec

from snet.engine.namespace import Namespace
from snet.model.patterns import Record

# So many records stay in the CPU's cache from their making to their use.
_MADE_AT_ONCE = 256

_decode = msgspec.json.Decoder(dict).decode


class LazyRecords:
    """Stands in for a list of records, as far as an operator that `takes_lazy_records` can tell."""

    def __len__(self) -> int:
        raise NotImplementedError

    def __iter__(self) -> Iterator[Record]:
        raise NotImplementedError

    def column(self, label: str) -> list[Any]:
        """Raises `KeyError` unless the label is at hand, as those of keys and times are."""
        raise NotImplementedError

    def glimpses(self) -> Iterator[Record]:
        """Records that have at least the labels which are at hand."""
        raise NotImplementedError

    def take(self, pick: Picker) -> LazyRecords:
        raise NotImplementedError

    def plain(self) -> tuple[Any, ...]:
        """Builtin values for `from_saved`. Checkpoints may hold them."""
        raise NotImplementedError

    def __reduce__(self) -> tuple[Any, ...]:
        return from_saved, (self.plain(),)


class ColumnRecords(LazyRecords):
    def __init__(self, columns: dict[str, list[Any]], count: int) -> None:
        self.labels = columns.keys()
        self._columns = columns
        self._count = count

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Record]:
        make, columns = _record_maker(len(self._columns)), self._columns
        rows = zip(*columns.values(), strict=True) if columns else repeat((), self._count)
        return chain.from_iterable(iter(lambda: make(islice(rows, _MADE_AT_ONCE), *columns), []))

    def column(self, label: str) -> list[Any]:
        return self._columns[label]

    def glimpses(self) -> Iterator[Record]:
        return iter(self)

    def take(self, pick: Picker) -> ColumnRecords:
        return ColumnRecords({label: pick(column) for label, column in self._columns.items()}, pick.count)

    def plain(self) -> tuple[Any, ...]:
        return "columns", self._columns, self._count


class JsonRecords(LazyRecords):
    """Each line is known to be one object. `scanned` is what has been read of them."""

    def __init__(self, data: bytes, count: int, scanned: ColumnRecords | None = None) -> None:
        self._data = data
        self._count = count
        self._scanned = scanned or ColumnRecords({}, count)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Record]:
        lines = io.BytesIO(self._data)
        return chain.from_iterable(iter(lambda: _decoded(list(islice(lines, _MADE_AT_ONCE))), []))

    def column(self, label: str) -> list[Any]:
        return self._scanned.column(label)

    def glimpses(self) -> Iterator[Record]:
        return iter(self._scanned)

    @cached_property
    def lines(self) -> list[bytes]:
        return io.BytesIO(self._data).readlines()

    def take(self, pick: Picker) -> JsonRecords:
        return JsonRecords(b"".join(pick(self.lines)), pick.count)

    def plain(self) -> tuple[Any, ...]:
        return "json", self._data, self._count


def saved_form(records: Sequence[Record] | LazyRecords) -> Any:
    return records.plain() if isinstance(records, LazyRecords) else list(records)


def from_saved(saved: Any) -> Any:
    """A list of records, or `LazyRecords`."""
    if type(saved) is list:
        return saved
    kind, data, count = saved
    return JsonRecords(data, count) if kind == "json" else ColumnRecords(data, count)


class Picker:
    """Takes the items at some indices from each column that is not empty.

    A column that serves twice, as a key and in the records, is taken once, and so also pickled once.
    """

    def __init__(self, indices: Sequence[int]) -> None:
        self.count = len(indices)
        self._get = itemgetter(*indices) if len(indices) > 1 else lambda column: [column[n] for n in indices]
        self._taken: dict[int, Any] = {}

    def __call__(self, column: Any) -> Any:
        if isinstance(column, LazyRecords):
            return column.take(self)
        if not column:
            return []
        if id(column) not in self._taken:
            self._taken[id(column)] = list(self._get(column))
        return self._taken[id(column)]


def _decoded(lines: list[bytes]) -> list[Record]:
    try:
        return list(map(_decode, lines))
    except ValueError:
        import json

        # Python's own json takes more, such as 1e999 and half a surrogate pair.
        return list(map(json.loads, lines))


@cache
def _record_maker(width: int) -> Callable[..., list[Record]]:
    display = ", ".join(f"k{n}: v{n}" for n in range(width))
    targets = "".join(f"v{n}, " for n in range(width))
    parameters = ", ".join(["rows", *(f"k{n}" for n in range(width))])
    return Namespace().define("records", parameters, [f"return [{{{display}}} for ({targets}) in rows]"])
