"""Where a core folds a firing's records, so that only one total for each key has to travel."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import cycle
from typing import TYPE_CHECKING, Any

from snet.engine.codegen import Path
from snet.engine.keyed import Partition, members_by_lane
from snet.engine.machine import Context
from snet.engine.namespace import Namespace, indented
from snet.model.callables import finishing
from snet.model.keys import key_labels, lanes_of
from snet.model.net import Key
from snet.model.patterns import Record
from snet.model.stable_hash import stable_hash
from snet.model.zoned import pinned
from snet.state.aggregates import PLAIN, REAL, Totals
from snet.state.fold import Fold
from snet.state.subtotals import Subtotals
from snet.state.sums import condense
from snet.steps.box import as_record

if TYPE_CHECKING:
    from snet.columns.table import Table
    from snet.state.columnar.packing import Packer

# Whether to look at the clock after each of a generator's results.
_LOOKS = (*[False] * 15, True)
# A dict with more keys outgrows the CPU's cache. From then on, labels are listed and folded in columns.
_MANY_KEYS = 4000
# So many listed values are still in the cache.
_PACKED_AT_ONCE = 4096
_LISTED_KEYS: frozenset[type] = frozenset({str, int})

# An expression for the value under a label.
_Read = Callable[[str], str]


class _MayNotFit(Exception):
    """A numeric aggregate has got a value such as a date or an array."""


class Combiner:
    """Its functions are compiled, and read labels where they lie instead of making a record of them."""

    def __init__(self, fold: Fold, context: Context) -> None:
        self._fold = fold
        # By key, or inside a split by path and key, in the order in which they first came.
        self._table: dict[Any, Totals] = {}
        self._is_split = False
        self._context = context
        # Totals that failed to merge in a lane would have no record to set aside. So in a job that does,
        # a firing's records stay whole from the first value on that may not fit earlier ones.
        self._sets_aside = context.rejected is not None
        self._whole: list[tuple[Path, Record]] = []
        # Only values that cannot make the fold fail are listed, so their records need not be kept.
        self._lists: dict[str, list[Any]] = {label: [] for label in fold.needs({})}
        self._harmless: dict[Any, frozenset[type]] = dict.fromkeys(key_labels(fold.key), _LISTED_KEYS)
        for of in (of for of, numeric in fold.aggregates.columns if numeric):
            self._harmless[of] = self._harmless.get(of, PLAIN) & PLAIN
        # What has been moved out of the lists.
        self._packer: Packer | None = None
        self._may_list = fold.takes_tables and bool(self._lists) and _reads_only_labels(fold)
        self._namespace = Namespace(
            table=self._table,
            find=self._table.get,
            check_key=stable_hash,
            pinned=pinned,
            number=fold.aggregates.number,
            plain=PLAIN,
            as_record=as_record,
            looks=cycle(_LOOKS),
            context=context,
            refuse=lambda record, error: context.reject(fold.failure(record, error)),
            is_listing=False,
            stop_listing=self._stop_listing,
            pack=self._pack,
            real=REAL,
            MayNotFit=_MayNotFit,
            whole=self._whole,
        )
        self._bind = self._namespace.bind
        self._define = functools.partial(self._namespace.define, "combine")
        self.add: Callable[[Record], None] = self._define(
            "r", [*self._listing(self._in_record, "return"), *self._adding("r", self._in_record)]
        )
        self._add_in_replica = self._define("r, path", self._adding("r", self._in_record, "path"))
        # Adds `r | x` for each result `x`, until the deadline. Says whether there may be more.
        self.add_results: Callable[[Record, Iterator[Any]], bool] = self._define(
            "r, results",
            [
                "for x, looks_now in zip(results, looks):",
                "    if type(x) is not dict:",
                "        if x is None: continue",
                "        x = as_record(x)",
                *indented(self._listing(self._in_result, "if not looks_now: continue")),
                "    if not is_listing:",
                *indented(self._adding("r | x", self._in_result), 2),
                "    if looks_now and context.clock() > context.deadline: return True",
                "return False",
            ],
        )

    def __bool__(self) -> bool:
        return bool(self._table or self._whole) or self._has_listed

    def item_adder(self, label: str) -> Callable[[Record, Sequence[Any]], None]:
        """A function that adds a record once for each of some items, with that item under `label`."""

        def read(name: str) -> str:
            return "x" if name == label else self._in_record(name)

        adding = self._adding(f"r | {{{self._bind(label)}: x}}", read)
        lines = [
            *self._listing(self._in_record, "return", items_under=label),
            "for x in items:",
            *indented(adding),
        ]
        return self._define("r, items", lines)

    def add_all(self, paths: list[Path], records: list[Record]) -> None:
        if any(paths):
            self._is_split, self._may_list = True, False
            for path, record in zip(paths, records, strict=True):
                self._add_in_replica(record, path)
        else:
            for record in records:
                self.add(record)

    def empty(self, size: int, lanes: int, *, to_all: bool) -> dict[int, Any]:
        """The part of each lane that needs one, or with `to_all` of every lane, in a batch of this size."""
        if not to_all and self._has_listed:
            if tables := self._fold.scatter_table(self._listed(), lanes, is_worth_it=True):
                self._packer = None
                return tables
            self._may_list = False
        was_listing = self._namespace.values["is_listing"]
        self._stop_listing()
        subtotals = self._subtotals(size)
        self._namespace.values["is_listing"] = self._may_list and (
            was_listing or len(subtotals.keys) >= _MANY_KEYS
        )
        members = members_by_lane(lanes_of(subtotals.slots(), lanes), lanes, to_all=to_all)
        parts: dict[int, Any] = {lane: subtotals.take(indices) for lane, indices in members.items()}
        for lane, rest in self._whole_parts(len(subtotals), lanes).items():
            parts[lane] = replace(parts.get(lane, Subtotals(size)), rest=rest)
        return parts

    def _whole_parts(self, first: int, lanes: int) -> dict[int, Partition]:
        if not self._whole:
            return {}
        paths, records = map(list, zip(*self._whole, strict=True))
        self._whole.clear()
        stop = first + len(records)
        batch = Partition(stop, list(range(first, stop)), paths, records=records)
        return self._fold.scatter_sound(batch, lanes, self._context, to_all=False)

    @property
    def _has_listed(self) -> bool:
        return self._packer is not None or any(self._lists.values())

    def _pack(self) -> Packer:
        from snet.state.columnar.packing import Packer

        packer = self._packer = self._packer or Packer()
        packer.length += max(map(len, self._lists.values()))
        for label, values in self._lists.items():
            packer.add(label, values, is_builtin=label in self._harmless)
            values.clear()
        return packer

    def _listed(self) -> Table:
        return self._pack().table()

    def _stop_listing(self) -> None:
        self._namespace.values["is_listing"] = False
        if self._has_listed:
            records, self._packer = self._listed().records(), None
            self.add_all([], records)

    def _subtotals(self, size: int) -> Subtotals:
        slots, count = list(self._table), len(self._table)
        paths = [slot[0] for slot in slots] if self._is_split else [()] * count
        keys = [slot[1] for slot in slots] if self._is_split else slots
        columns = list(map(list, zip(*self._table.values(), strict=True)))
        self._table.clear()
        for aggregate, column in zip(self._fold.aggregates.named.values(), columns, strict=False):
            if aggregate.kind in ("sum", "mean"):
                for total in column:
                    if len(terms := total if aggregate.kind == "sum" else total[0]) > 4:
                        condense(terms)
        return Subtotals(size, list(range(count)), paths, keys, values=columns)

    def _in_record(self, label: str) -> str:
        return f"r[{self._bind(label)}]"

    def _in_result(self, label: str) -> str:
        name = self._bind(label)
        return f"(x[{name}] if {name} in x else r[{name}])"

    def _listing(self, read: _Read, then: str, items_under: str | None = None) -> list[str]:
        """Lines that list a record's values and do `then`, or else put an end to listing."""
        if not self._may_list:
            return []
        reads, tests, appends = [], ["True"], []
        for n, (label, values) in enumerate(self._lists.items()):
            types, listed = self._harmless.get(label), self._bind(values)
            if label == items_under:
                tests += [f"{self._bind(types)}.issuperset(map(type, items))"] if types else []
                appends.append(f"{listed}.extend(items)")
                continue
            reads.append(f"listed{n} = {read(label)}")
            tests += [f"type(listed{n}) in {self._bind(types)}"] if types else []
            many = f"{listed}.extend([listed{n}] * len(items))"
            appends.append(f"{listed}.append(listed{n})" if items_under is None else many)
        attempt = [*reads, f"if not ({' and '.join(tests)}): raise KeyError"]
        lines = [
            "try:",
            *indented(attempt),
            "except KeyError: stop_listing()",
            "else:",
            *indented([*appends, f"if len({listed}) > {_PACKED_AT_ONCE}: pack()", then]),
        ]
        return ["if is_listing:", *indented(lines)]

    def _adding(self, record: str, read: _Read, path: str = "") -> list[str]:
        """Lines that add one record to its key's totals. `record` is an expression for all of it."""
        fold, aggregates = self._fold, self._fold.aggregates

        def value(of: Key | None) -> str:
            if of is None or callable(of):
                return "None" if of is None else f"{self._bind(finishing(of))}({record})"
            return read(of) if isinstance(of, str) else f"({', '.join(map(read, of))},)"

        lines = [f"slot = ({path}, {value(fold.key)})" if path else f"slot = {value(fold.key)}"]
        for n, (of, numeric) in enumerate(aggregates.columns):
            lines.append(f"value{n} = {value(of)}")
            if numeric:
                lines += [f"if type(value{n}) not in plain:"]
                lines += [f"    value{n} = number({self._bind(of)}, value{n})"]
            if numeric and self._sets_aside:
                lines += [f"    if type(value{n}) not in real: raise MayNotFit"]
        starts = ("0" if a.start is int else f"{self._bind(a.start)}()" for a in aggregates.named.values())
        statements = aggregates.statements(self._namespace)
        lines += [
            "totals = find(slot)",
            # A key that needs pinning is never found as it came.
            "if totals is None and type(slot) is not str:",
            "    check_key(slot)",
            "    totals = find(slot := pinned(slot))",
            "if totals is None:",
            f"    totals = [{', '.join(starts)}]",
            *indented(statements),
            # Only now, since a record that fails must not leave its key behind.
            "    table[slot] = totals",
            "else:",
            *indented(statements or ["pass"]),
        ]
        keeping = f"whole.append(({path or '()'}, {record}))"
        lines = [
            "try:",
            *indented(lines),
            f"except MayNotFit: {keeping}",
            f"except (Exception, SystemExit) as error: refuse({record}, error)",
        ]
        return [f"if whole: {keeping}", "else:", *indented(lines)] if self._sets_aside else lines


def _reads_only_labels(fold: Fold) -> bool:
    return not any(map(callable, (fold.key, *(aggregate.of for aggregate in fold.aggregates.named.values()))))
