"""Where a core folds a firing's records in place, so that only one total for each key has to travel."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import compress, cycle
from typing import Any

from snet.box import as_record
from snet.codegen import Path, indented
from snet.keys import key_labels, lanes_of, partition
from snet.machine import Context
from snet.net import Key
from snet.patterns import Record
from snet.state.aggregates import PLAIN, Totals
from snet.state.fold import Fold, Subtotals
from snet.state.sums import condense

# Whether to look at the clock after each of a generator's results.
_LOOKS = (*[False] * 15, True)


class Scratchpad:
    """Its functions are compiled, and read labels where they lie instead of making a record of them."""

    def __init__(self, fold: Fold, context: Context) -> None:
        self._fold = fold
        # By key, or inside a split by path and key, in the order in which they first came.
        self._table: dict[Any, Totals] = {}
        self._is_split = False
        self._names: dict[str, Any] = {
            "table": self._table,
            "find": self._table.get,
            "check_key": partition,
            "number": fold.aggregates.number,
            "plain": PLAIN,
            "as_record": as_record,
            "looks": cycle(_LOOKS),
            "context": context,
            "refuse": lambda record, error: context.reject(fold.failure(record, error)),
        }
        self.add: Callable[[Record], None] = self._define("r", self._adding("r", "r[{label}]"))
        self._add_in_replica = self._define("r, path", self._adding("r", "r[{label}]", "(path, {key})"))
        # Adds `r | x` for each result `x`, until the deadline. Says whether there may be more.
        self.add_results: Callable[[Record, Iterator[Any]], bool] = self._define(
            "r, results",
            [
                "for x, looks_now in zip(results, looks):",
                "    if type(x) is not dict:",
                "        if x is None: continue",
                "        x = as_record(x)",
                *indented(self._adding("r | x", "(x[{label}] if {label} in x else r[{label}])")),
                "    if looks_now and context.clock() > context.deadline: return True",
                "return False",
            ],
        )

    def __len__(self) -> int:
        return len(self._table)

    def item_adder(self, label: str) -> Callable[[Record, Iterable[Any]], None]:
        """A function that adds a record once for each of some items, with that item under `label`."""
        lines = self._adding(f"r | {{{self._bind(label)}: x}}", "r[{label}]", items_under=label)
        return self._define("r, items", ["for x in items:", *indented(lines)])  # type: ignore[no-any-return]

    def add_all(self, paths: list[Path], records: list[Record]) -> None:
        if any(paths):
            self._is_split = True
            for path, record in zip(paths, records, strict=True):
                self._add_in_replica(record, path)
        else:
            for record in records:
                self.add(record)

    def empty(self) -> Subtotals:
        """Take out all that was added."""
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
        return Subtotals(count, list(range(count)), paths, keys, values=columns)

    def _adding(self, record: str, read: str, slot: str = "{key}", items_under: str = "") -> list[str]:
        """Lines that add one record. `record` is an expression for all of it, and `read` for one label."""
        fold, aggregates = self._fold, self._fold.aggregates

        def label(name: str) -> str:
            return "x" if items_under and name == items_under else read.format(label=self._bind(name))

        def value(of: Key | None) -> str:
            if of is None or callable(of):
                return "None" if of is None else f"{self._bind(of)}({record})"
            return label(of) if isinstance(of, str) else f"({', '.join(map(label, key_labels(of)))},)"

        lines = [f"slot = {slot.format(key=value(fold.key))}"]
        for n, (of, numeric) in enumerate(aggregates.columns):
            lines.append(f"value{n} = {value(of)}")
            if numeric:
                lines.append(f"if type(value{n}) not in plain: value{n} = number({self._bind(of)}, value{n})")
        starts = ("0" if a.start is int else f"{self._bind(a.start)}()" for a in aggregates.named.values())
        lines += [
            "totals = find(slot)",
            "if totals is None:",
            "    if type(slot) is not str: check_key(slot)",
            f"    totals = table[slot] = [{', '.join(starts)}]",
            *aggregates.statements(self._names),
        ]
        return ["try:", *indented(lines), f"except (Exception, SystemExit) as error: refuse({record}, error)"]

    def _bind(self, value: object) -> str:
        name = f"v{len(self._names)}"
        # A dict finds its own string object quickest, and labels in code are interned.
        self._names[name] = sys.intern(value) if type(value) is str else value
        return name

    def _define(self, parameters: str, body: list[str]) -> Any:
        source = "\n".join([f"def defined({parameters}):", *indented(body)])
        exec(compile(source, "<snet fold>", "exec"), self._names)
        return self._names["defined"]


def spread(subtotals: Subtotals, size: int, lanes: int, *, to_all: bool) -> dict[int, Subtotals]:
    """The part of each lane that needs one, or with `to_all` of every lane, in a batch of this size."""
    homes = lanes_of(subtotals.slots(), lanes)
    columns: list[list[Any]] = [subtotals.positions, subtotals.paths, subtotals.keys, *subtotals.values]
    parts = {}
    for lane in range(lanes) if to_all else set(homes):
        is_here = list(map(lane.__eq__, homes))
        positions, paths, keys, *values = (list(compress(column, is_here)) for column in columns)
        parts[lane] = Subtotals(size, positions, paths, keys, values=values)
    return parts
