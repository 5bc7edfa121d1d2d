"""What joins of every kind share: two merged sources, each with a key and a time of its own."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import or_
from typing import Any

from snet.engine.keyed import Operator
from snet.engine.lazy_records import ColumnRecords, LazyRecords
from snet.model.errors import Error, ProgramError, Refusal, blame, brief
from snet.model.keys import key_function, key_labels, key_outputs, require_comparable
from snet.model.labels import Labels, labels_read
from snet.model.net import Key, checked_key
from snet.model.patterns import Record
from snet.model.zoned import all_pinned, may_be_pinned, unpinned
from snet.state.timed import Timed
from snet.state.times import ARRIVAL, Time

_PLAIN_KEYS = frozenset({str, int})


@dataclass(frozen=True)
class Side:
    name: str
    key: Key
    time: Key | None
    # How long after one of its records a partner may be dated, in microseconds.
    reach: int
    # Whether a record that finds no partner is emitted.
    alone: bool


class TwoSided(Operator):
    takes_lazy_records = True

    def use_sides(self, left: Side, right: Side, name: str) -> None:
        self.left, self.right = left, right
        self.name = name
        self._key_labels = key_outputs(left.key)
        self._label = None if isinstance(left.key, tuple) else self._key_labels[0]
        self.key = _by_source({side.name: side.key for side in (left, right)})

    def settings(self) -> object:
        return [(side.name, key_labels(side.key), side.reach, side.alone) for side in (self.left, self.right)]

    def needed_labels(self, later: Labels) -> Labels:
        needed = self.scattering_labels() | later.inside(self.left.name) | later.inside(self.right.name)
        return needed | later if getattr(self, "late", None) == "emit" else needed

    def scattering_labels(self) -> Labels:
        keys = (self.left.key, self.left.time, self.right.key, self.right.time)
        return reduce(or_, map(labels_read, keys), Labels.of("source"))

    def needs(self, record: Record) -> Iterable[str]:
        yield "source"
        side = self.left if record["source"] == self.left.name else self.right
        yield from (*key_labels(side.key), *key_labels(side.time))

    def failure(self, record: Any, error: BaseException) -> Error:
        names = (self.left.name, self.right.name)
        if record is not None and record.get("source", names[0]) not in names:
            refusal = Refusal(
                f"takes records whose source is {names[0]!r} or {names[1]!r}, not {brief(record['source'])}. "
                "Name them so in lpel.merge, and route any others past the join with snet.branch."
            )
            return blame(self.title, self.name, record, refusal)
        return super().failure(record, error)

    def keys_of(self, records: list[Record]) -> list[Hashable]:
        keys = self._under(self.left.key, self.right.key, records)
        return super().keys_of(records) if keys is None else all_pinned(keys)

    def pair(self, key: Any, left: Record | None, right: Record | None) -> Record:
        """A record takes the place of a key that has its source's name."""
        # Copies, because a record may be in many pairs, and a later step may change one.
        left, right = left and left.copy(), right and right.copy()
        key = key if type(key) in _PLAIN_KEYS else unpinned(key)
        if self._label is not None:
            return {self._label: key, self.left.name: left, self.right.name: right}
        result = dict(zip(self._key_labels, key, strict=True))
        result[self.left.name], result[self.right.name] = left, right
        return result

    def pairs(self, keys: list[Any], lefts: Iterable[Any], rights: Iterable[Any]) -> list[Record]:
        label, left_name, right_name = self._label, self.left.name, self.right.name
        if label is None or may_be_pinned(keys):
            return list(map(self.pair, keys, lefts, rights))
        return [
            {label: key, left_name: left and left.copy(), right_name: right and right.copy()}
            for key, left, right in zip(keys, lefts, rights, strict=True)
        ]

    def _under(
        self, left: Key | None, right: Key | None, records: list[Record] | LazyRecords
    ) -> list[Any] | None:
        """Each record's values under the labels of its side. None if that needs a closer look."""
        if isinstance(records, LazyRecords):
            return records.by_source(
                partial(self._in_columns, {self.left.name: left, self.right.name: right})
            )
        if callable(left) or callable(right):
            return None
        with contextlib.suppress(KeyError, TypeError):
            if type(left) is str and type(right) is str:
                labels = {self.left.name: left, self.right.name: right}
                return [record[labels[record["source"]]] for record in records]
            readers = {self.left.name: key_function(left), self.right.name: key_function(right)}
            return [readers[record["source"]](record) for record in records]
        return None

    def _in_columns(self, keys: dict[str, Any], records: ColumnRecords) -> list[Any]:
        """A file may have the records of both sources. Raises `KeyError` for those of a third."""
        key, *others = (
            keys[name] for name in ([records.source] if records.source else set(records.column("source")))
        )
        return self.values_of(key if others in ([], [key]) else _by_source(keys), records)


class TimedTwoSided(TwoSided, Timed):
    def written_times(self, records: list[Record]) -> list[Any]:
        return self._under(self.left.time, self.right.time, records) or super().written_times(records)


def sides_of(
    names: tuple[str, str], key: Any, time: Any, reaches: Sequence[int], alone: Sequence[bool]
) -> tuple[Side, Side]:
    """From a user's arguments. `time` is `ARRIVAL` where the records need none."""
    if not all(isinstance(name, str) for name in names) or names[0] == names[1]:
        raise ProgramError(f"a join's two sources need different names, not {brief(names)}")
    keys = _for_each(names, key, "key")
    times = [None, None] if time is ARRIVAL else _for_each(names, time, "time")
    left, right = (Side(*side) for side in zip(names, keys, times, reaches, alone, strict=True))
    require_comparable(*keys)
    return left, right


def are_equal(row: Record, other: Record) -> bool:
    """A broker sends a retained row again after each reconnection."""
    with contextlib.suppress(Exception):  # Arrays do not say.
        return row == other
    return False


def time_of_either(left: Side, right: Side) -> Time:
    return ARRIVAL if left.time is None else _by_source({side.name: side.time for side in (left, right)})


def _by_source(keys: Mapping[str, Any]) -> Callable[[Record], Any]:
    functions = {name: key_function(key) for name, key in keys.items()}
    return lambda record: functions[record["source"]](record)


def _for_each(names: tuple[str, str], given: Any, what: str) -> list[Any]:
    if given is None or (isinstance(given, Mapping) and given.keys() != set(names)):
        raise ProgramError(f"a join needs a {what} for each of {names[0]!r} and {names[1]!r}, not {given!r}")
    return [checked_key(given[name] if isinstance(given, Mapping) else given) for name in names]
