"""Partials: a table of subtotals, each of which is for one key and, in a window, for one span of time."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from snet.model.errors import blame, brief
from snet.model.keys import GROUPS, key_fields, key_outputs, lanes_of
from snet.model.net import Key
from snet.model.zoned import unpinned
from snet.state.aggregates import Aggregate, Aggregates
from snet.state.columnar.groups import Groups, order_by
from snet.state.columnar.key_groups import key_groups
from snet.state.columnar.ranked import Ranked
from snet.state.columnar.totals import Counts, Extremes, Lists, Objects, Sets, Sums, Totals, Unmergeable
from snet.state.columnar.vectors import (
    MANY,
    Array,
    Unfit,
    Vector,
    as_texts,
    bytes_of,
    joined,
    objects,
    restored,
    stored,
    vector_of,
)

# The names of what a row may have beside its key and totals. Checkpoints hold them.
NUMBER = "number"  # Says when its first record came.
GROUP = "group"  # The key group.
START = "start"  # Of its pane or session.
END = "end"  # Of its session, or of the next window in which its pane counts.
# These three only travel to the lane, which needs them for late records.
POSITION = "position"  # Of its first record in the batch.
TIME = "time"  # Of that record.
RECORDS = "records"

_FORMS: dict[str, type[Totals]] = {
    **dict.fromkeys(("sum", "mean"), Sums),
    **dict.fromkeys(("min", "max"), Extremes),
    **dict.fromkeys(("collect", "quantile"), Lists),
    **dict.fromkeys(("first", "last", "top"), Ranked),
    "count": Counts,
    "distinct": Sets,
}
_NAMED_FORMS = {form.name: form for form in _FORMS.values()} | {Objects.name: Objects}


class Totalling(Protocol):
    """A fold or a window."""

    key: Key | None
    aggregates: Aggregates
    name: str

    @property
    def title(self) -> str: ...


def form_of(aggregate: Aggregate) -> type[Totals]:
    return _FORMS.get(aggregate.kind.partition(" ")[0], Objects)


def totals_of(aggregate: Aggregate, totals: Sequence[Any]) -> Totals:
    """In the aggregate's own form if they fit that."""
    try:
        return form_of(aggregate).of(aggregate, totals)
    except Unfit:
        return Objects.of(aggregate, totals)


@dataclass(slots=True)
class Partials:
    # One for each label under which results show the key.
    keys: list[Vector]
    totals: list[Totals]
    columns: dict[str, Array]

    @classmethod
    def of(
        cls, step: Totalling, slots: Sequence[Any], totals: Sequence[Sequence[Any]], **columns: Sequence[int]
    ) -> Partials:
        """From Python's values. `totals` has those of each row."""
        keys = zip(*slots, strict=True) if isinstance(step.key, tuple) else [slots] * (step.key is not None)
        named = enumerate(step.aggregates.named.values())
        return cls(
            [vector_of(list(each)) for each in keys],
            [totals_of(aggregate, [row[n] for row in totals]) for n, aggregate in named],
            {name: np.array(values, np.int64) for name, values in columns.items()}
            | {GROUP: np.array(lanes_of(slots, GROUPS), np.int16)},
        )

    @classmethod
    def joined(cls, step: Totalling, tables: Sequence[Partials]) -> Partials:
        if len(tables) == 1:
            return tables[0]
        forms = list(zip(*(table.totals for table in tables), strict=True))
        return cls(
            list(map(joined, zip(*(table.keys for table in tables), strict=True))),
            _sharing(_joined, forms, step.aggregates.named.values(), forms),
            {name: np.concatenate([table.columns[name] for table in tables]) for name in tables[0].columns},
        )

    @classmethod
    def restored(cls, saved: dict[str, Any]) -> Partials:
        return cls(
            list(map(restored, saved["keys"])),
            [_NAMED_FORMS[name](*map(restored, vectors)) for name, vectors in saved["totals"]],
            {name: np.asarray(restored(column)) for name, column in saved["columns"].items()},
        )

    def stored(self) -> dict[str, Any]:
        return {
            "keys": list(map(stored, self.keys)),
            "totals": [(totals.name, list(map(stored, totals.vectors))) for totals in self.totals],
            "columns": {name: stored(column) for name, column in self.columns.items()},
        }

    def __len__(self) -> int:
        return len(self.columns[NUMBER])

    def __getitem__(self, rows: Array | slice) -> Partials:
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Partials(
            [key[rows] for key in self.keys],
            _sharing(lambda own: own[rows], self.totals, self.totals),
            columns,
        )

    @property
    def bytes(self) -> int:
        totals = (vector for totals in self.totals for vector in totals.vectors)
        return sum(map(bytes_of, (*self.keys, *totals, *self.columns.values())))

    def where(self, is_kept: Array) -> Partials:
        return self if is_kept.all() else self[np.flatnonzero(is_kept)]

    def sorted(self, *names: str) -> Partials:
        return self[order_by(*(self.columns[name] for name in names))]

    def with_columns(self, **columns: Array) -> Partials:
        return replace(self, columns=self.columns | columns)

    def with_only(self, *names: str) -> Partials:
        return replace(self, columns={name: self.columns[name] for name in names})

    def with_key_groups(self, step: Totalling) -> Partials:
        """Ready to travel."""
        groups = key_groups(self.keys, len(self), is_tuple=isinstance(step.key, tuple))
        keys = list(map(as_texts, self.keys)) if len(self) >= MANY else self.keys
        return Partials(keys, self.totals, self.columns | {GROUP: groups})

    def groups(self, *others: Array) -> Groups:
        """The rows that agree in these columns and in their key."""
        return Groups.of([*others, *self.keys], len(self))

    def merged(self, step: Totalling, groups: Groups) -> Partials:
        """As `reduced`, for rows that may be in any order."""
        if not any(totals.is_ordered for totals in self.totals):
            return self.reduced(step, groups)
        order = order_by(*(self.columns[name] for name in (START, NUMBER) if name in self.columns))
        return self[order].reduced(step, Groups(groups.codes[order], groups.size))

    def reduced(self, step: Totalling, groups: Groups) -> Partials:
        """A row for each group, with the key and columns of its first record, but the whole of its span."""
        numbers, firsts = self.columns[NUMBER], np.empty(groups.size, np.intp)
        rows = np.flatnonzero(numbers == groups.best(numbers, np.minimum)[groups.codes])
        firsts[groups.codes[rows]] = rows
        columns = {name: column[firsts] for name, column in self.columns.items()}
        for name, better in ((START, np.minimum), (END, np.maximum)):
            if name in columns:
                columns[name] = groups.best(self.columns[name], better)
        if RECORDS in columns:
            columns[RECORDS] = groups.add(self.columns[RECORDS])
        try:
            named = step.aggregates.named.values()
            totals = _sharing(partial(_reduced, groups=groups), self.totals, named, self.totals)
        except Unmergeable as failure:
            # No single record is to blame, so none can be set aside.
            key = key_fields(step.key, self[failure.row : failure.row + 1].slots(step)[0])
            title = f"{step.title}, merging its totals{f' for {brief(key)}' if key else ''},"
            raise blame(title, step.name, None, failure.__cause__ or failure)  # noqa: B904 - it sets the cause
        return Partials([key[firsts] for key in self.keys], totals, columns)

    def changed(self, step: Totalling, places: Sequence[int | None]) -> Partials:
        """For other aggregates. `places` says where each stood, or None for a new one."""
        totals = [
            totals_of(each, [each.start() for _ in range(len(self))]) if place is None else self.totals[place]
            for each, place in zip(step.aggregates.named.values(), places, strict=True)
        ]
        return replace(self, totals=totals)

    def slots(self, step: Totalling) -> list[Hashable]:
        keys: list[Any] = [key.tolist() for key in self.keys]
        if isinstance(step.key, tuple):
            return list(zip(*keys, strict=True))
        return keys[0] if keys else [None] * len(self)

    def listed(self, step: Totalling) -> list[list[Any]]:
        """Each aggregate's totals, as it keeps them itself."""
        return [
            own.listed(each) for each, own in zip(step.aggregates.named.values(), self.totals, strict=True)
        ]

    def finished(self, step: Totalling, **bounds: Vector) -> dict[str, Vector]:
        """The columns of the results."""
        columns = dict(zip(key_outputs(step.key), map(_unpinned, self.keys), strict=True)) | bounds
        for (name, aggregate), totals in zip(step.aggregates.named.items(), self.totals, strict=True):
            columns[name] = totals.finished(aggregate)
        return columns

    def by_lane(self, lanes: int) -> dict[int, Partials]:
        homes = self.columns[GROUP].astype(np.intp) * lanes // GROUPS
        groups = Groups(homes, lanes)
        members = np.split(groups.order(), groups.sizes().cumsum()[:-1])
        return {lane: self[rows] for lane, rows in enumerate(members) if len(rows)}


def _sharing(make: Callable[..., Totals], origins: Sequence[Any], *arguments: Iterable[Any]) -> list[Totals]:
    """As `map`. A sum and a mean of one value have the very same `Sums`, and so go on sharing one."""
    made: dict[Any, Totals] = {}
    found = []
    for origin, *given in zip(origins, *arguments, strict=True):
        if type(totals := made.get(origin)) is not Sums:
            totals = made[origin] = make(*given)
        found.append(totals)
    return found


def _joined(aggregate: Aggregate, parts: Sequence[Totals]) -> Totals:
    if len(set(map(type, parts))) == 1:
        with suppress(Unfit):
            return parts[0].joined(parts)
    return Objects.joined([Objects.of(aggregate, part.listed(aggregate)) for part in parts])


def _reduced(aggregate: Aggregate, totals: Totals, groups: Groups) -> Totals:
    try:
        reduced = totals.reduced(aggregate, groups)
    except Unfit:
        return Objects.of(aggregate, totals.listed(aggregate)).reduced(aggregate, groups)
    # An awkward value may have lost to another, or belong to other rows.
    if type(reduced) is Objects and form_of(aggregate) is not Objects:
        return totals_of(aggregate, reduced.listed(aggregate))
    return reduced


def _unpinned(key: Vector) -> Vector:
    is_plain = key.dtype.kind != "O" or set(map(type, key.tolist())) <= {str, int, type(None)}
    return key if is_plain else objects(list(map(unpinned, key.tolist())))
