"""A batch's records on their way to lanes, before they have been made.

To make a dict, pickle it and make it again costs three times as much as to make it once. So a batch is cut
into parts as columns or as lines of JSON, and each lane makes its records just before it uses them.
"""

from __future__ import annotations

import contextlib
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property
from itertools import chain, compress, repeat
from operator import itemgetter
from typing import Any

import msgspec

from snet.engine.namespace import Namespace
from snet.model.harmless import labels_picked
from snet.model.keys import key_function
from snet.model.labels import labels_read
from snet.model.net import Key
from snet.model.patterns import Record

# So many records stay in the CPU's cache from their making to their use.
_MADE_AT_ONCE = 256
_SAMPLED = 128

_decode = msgspec.json.Decoder(dict).decode
_packer = msgspec.msgpack.Encoder()


class LazyRecords:
    """Stands in for a list of records, as far as an operator that `takes_lazy_records` can tell."""

    # The name that a merge has given to all of them, under the label "source".
    source: str | None = None

    def __len__(self) -> int:
        raise NotImplementedError

    def __iter__(self) -> Iterator[Record]:
        raise NotImplementedError

    def by_source(self, read: Callable[[ColumnRecords], list[Any]]) -> list[Any]:
        """A value for each record, which `read` gives for the labels at hand in those of each source.

        The labels of keys and times are at hand.
        """
        raise NotImplementedError

    def column(self, label: str) -> list[Any]:
        """Raises `KeyError` unless the label is at hand."""
        return self.by_source(lambda records: records.column(label))

    def values(self, key: Key) -> list[Any]:
        """What a label, several labels or a function gives for each."""
        return self.by_source(lambda records: records.values(key))

    def take(self, pick: Picker) -> LazyRecords:
        raise NotImplementedError

    def share_texts(self) -> None:
        """For records that will be kept: let texts that often repeat, such as a country, share one object."""

    def plain(self) -> tuple[Any, ...]:
        """Builtin values for `from_saved`. Checkpoints may hold them."""
        raise NotImplementedError

    def __reduce__(self) -> tuple[Any, ...]:
        return from_saved, (self.plain(),)


class ColumnRecords(LazyRecords):
    """If it `is_json`, all its values are as they were decoded from JSON."""

    def __init__(
        self, columns: dict[str, list[Any]], count: int, source: str | None = None, *, is_json: bool = False
    ) -> None:
        self._is_json = is_json
        self.labels = columns.keys()
        self.source = source
        self._columns = columns
        self._count = count

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Record]:
        return self.made(self.labels, is_lent=False)

    def by_source(self, read: Callable[[ColumnRecords], list[Any]]) -> list[Any]:
        return read(self)

    def column(self, label: str) -> list[Any]:
        return [self.source] * self._count if self.source and label == "source" else self._columns[label]

    def values(self, key: Key) -> list[Any]:
        if callable(key) and self.source:
            key = labels_picked(key, self.source, self.labels) or key
        if not callable(key):
            return self.column(key) if isinstance(key, str) else [*zip(*map(self.column, key), strict=True)]
        read, labels = key_function(key), labels_read(key)
        return [read(record) for record in self.made(labels.among(self.labels), is_lent=labels.is_finite)]

    def take(self, pick: Picker) -> ColumnRecords:
        columns = {label: pick(column) for label, column in self._columns.items()}
        return ColumnRecords(columns, pick.count, self.source, is_json=self._is_json)

    def share_texts(self) -> None:
        for column in self._columns.values():
            sample = column[:_SAMPLED]
            if _are_texts(sample) and 2 * len(set(sample)) < len(sample) and _are_texts(column):
                firsts: dict[str, str] = {}
                column[:] = map(firsts.setdefault, column, column)

    def plain(self) -> tuple[Any, ...]:
        if self._is_json:
            # Several times as fast as a pickle, and exact for these values unless it refuses them.
            with contextlib.suppress(OverflowError, UnicodeError, RecursionError):
                return "columns", _packer.encode(self._columns), self._count, self.source
        return "columns", self._columns, self._count, self.source

    def label_of(self, column: list[Any]) -> str | None:
        return next((label for label, own in self._columns.items() if own is column), None)

    def made(self, labels: Iterable[str], *, is_lent: bool) -> Iterator[Record]:
        columns = {label: self._columns[label] for label in labels}
        rows = zip(*columns.values(), strict=True) if columns else repeat((), self._count)
        return _record_maker(len(columns), bool(self.source), is_lent)(rows, self.source, *columns)


class JsonRecords(LazyRecords):
    """Each line is known to be one object. `scanned` is what has been read of them."""

    def __init__(self, lines: list[bytes], scanned: ColumnRecords) -> None:
        self.source = scanned.source
        self._lines = lines
        self._scanned = scanned

    def __len__(self) -> int:
        return len(self._lines)

    def __iter__(self) -> Iterator[Record]:
        starts = range(0, len(self), _MADE_AT_ONCE)
        return chain.from_iterable(self._made(self._lines[at : at + _MADE_AT_ONCE]) for at in starts)

    def by_source(self, read: Callable[[ColumnRecords], list[Any]]) -> list[Any]:
        return read(self._scanned)

    def take(self, pick: Picker) -> JsonRecords:
        return JsonRecords(pick(self._lines), ColumnRecords({}, pick.count, self.source))

    def plain(self) -> tuple[Any, ...]:
        return "json", b"".join(self._lines), len(self), self.source

    def _made(self, lines: list[bytes]) -> list[Record]:
        records = _decoded(lines)
        for record in records if self.source else ():
            record["source"] = self.source
        return records


class MixedRecords(LazyRecords):
    """The records of several sources. `turns` has the number of each one's source."""

    def __init__(self, sources: Sequence[LazyRecords], turns: bytes) -> None:
        self.turns = turns
        self._sources = sources

    @classmethod
    def of(cls, sources: Sequence[LazyRecords], turns: bytes) -> LazyRecords:
        return sources[turns[0]] if turns and len(sources[turns[0]]) == len(turns) else cls(sources, turns)

    def __len__(self) -> int:
        return len(self.turns)

    def __iter__(self) -> Iterator[Record]:
        return interleaved(self._sources, self.turns)

    def by_source(self, read: Callable[[ColumnRecords], list[Any]]) -> list[Any]:
        return list(interleaved([each.by_source(read) if each else () for each in self._sources], self.turns))

    def take(self, pick: Picker) -> LazyRecords:
        turns, indices = bytes(pick(self.turns)), pick(self._indices)
        sources = [
            source.take(Picker(list(compress(indices, turns.translate(bytes(n) + b"\1" + bytes(255 - n))))))
            for n, source in enumerate(self._sources)
        ]
        return self.of(sources, turns)

    def share_texts(self) -> None:
        for source in self._sources:
            source.share_texts()

    def plain(self) -> tuple[Any, ...]:
        return "mixed", [source.plain() for source in self._sources], self.turns

    @cached_property
    def _indices(self) -> list[int]:
        """Of each record among those of its source."""
        return list(interleaved([range(len(source)) for source in self._sources], self.turns))


def lent(records: Iterable[Record]) -> Iterable[Record]:
    """For a function that only looks up labels, and so cannot keep a record: one dict may serve for all."""
    return records.made(records.labels, is_lent=True) if type(records) is ColumnRecords else records


def interleaved(sources: Sequence[Iterable[Any]], turns: Iterable[int]) -> Iterator[Any]:
    return map(next, map(list(map(iter, sources)).__getitem__, turns))


def saved_form(records: Iterable[Record]) -> Any:
    return records.plain() if isinstance(records, LazyRecords) else list(records)


def from_saved(saved: Any) -> Any:
    """A list of records, or `LazyRecords`."""
    if type(saved) is list:
        return saved
    if saved[0] == "mixed":
        return MixedRecords(list(map(from_saved, saved[1])), saved[2])
    kind, data, count, source = saved
    if kind == "json":
        return JsonRecords(io.BytesIO(data).readlines(), ColumnRecords({}, count, source))
    return ColumnRecords(msgspec.msgpack.decode(data) if type(data) is bytes else data, count, source)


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


def _are_texts(values: list[Any]) -> bool:
    return set(map(type, values)) == {str}


def _decoded(lines: list[bytes]) -> list[Record]:
    try:
        return list(map(_decode, lines))
    except ValueError:
        import json

        # Python's own json takes more, such as 1e999 and half a surrogate pair.
        return list(map(json.loads, lines))


@cache
def _record_maker(width: int, has_source: bool, is_lent: bool) -> Callable[..., Iterator[Record]]:
    """One at a time, a record gets the memory of the one before, which is still in the CPU's cache."""
    values = [f"record[k{n}]" if is_lent else f"v{n}" for n in range(width)]
    items = [f"k{n}: {None if is_lent else value}" for n, value in enumerate(values)]
    display = "{" + ", ".join(items + ["'source': source"] * has_source) + "}"
    loop = f"for ({''.join(f'{value}, ' for value in values)}) in rows:"
    body = [f"record = {display}", f"{loop} yield record"] if is_lent else [f"{loop} yield {display}"]
    return Namespace().define(
        "records", ", ".join(["rows", "source", *(f"k{n}" for n in range(width))]), body
    )
