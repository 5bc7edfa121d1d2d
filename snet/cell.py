"""Synchrocells: nodes that hold records until one of each kind has come."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from snet.codegen import Code, Path
from snet.errors import ProgramError, Refusal
from snet.net import Flow, Net, Step
from snet.patterns import ByShape, Pattern, PatternLike, Record, Variant, any_of, as_pattern
from snet.store import Store

Apply = Callable[[Path, Record], Record | None]


class Cell(Step):
    """One slot per pattern. It fires once, when all are full, and then passes everything on."""

    kind = "cell"
    has_state = True

    def __init__(self, patterns: Iterable[Pattern]) -> None:
        self.patterns = tuple(patterns)
        if len(self.patterns) < 2:
            raise ProgramError("a synchrocell needs at least two patterns")
        self.name = f"[| {', '.join(map(str, self.patterns))} |]"

    def variants(self) -> tuple[Variant, ...]:
        return tuple(pattern.labels for pattern in self.patterns)

    def flows(self, labels: Variant) -> Iterable[Flow]:
        yield labels, frozenset()
        if self.patterns[0].admits(labels):
            yield labels.union(*self.variants()), frozenset()

    def write(self, code: Code) -> None:
        apply = code.once(lambda: self._build(code.machine.store(code.node, self._held)))
        code.attempt(f"result = {code.bind(apply)}(path, r)")
        code.add(f"if result is None: {code.DROP}", "r = result")
        code.owned = False

    def _build(self, store: Store) -> Apply:
        cells, candidates, count = store.entries, self._candidates(), len(self.patterns)

        def apply(path: Path, record: Record) -> Record | None:
            slots = cells.get(path)
            if slots is SPENT:
                return record
            filled = False
            for slot, guard in candidates[tuple(record)]:
                if (slots is None or slots[slot] is None) and (guard is None or guard(record)):
                    if slots is None:
                        slots = cells[path] = [None] * count
                    slots[slot] = record
                    filled = True
            if slots is None or not filled:
                return record
            if None in slots:
                return None
            cells[path] = SPENT
            return self._join(slots)

        return apply

    def _candidates(self) -> ByShape[list[tuple[int, Any]]]:
        numbered = list(enumerate(self.patterns))
        return ByShape(lambda shape: [(slot, p.guard) for slot, p in numbered if p.admits(shape)])

    def _join(self, records: list[Record]) -> Record:
        joined = records[0].copy()
        for slot in range(1, len(records)):
            record = records[slot]
            # A Python predicate names no labels, so its record is taken whole.
            pattern = self.patterns[slot]
            for label in sorted(pattern.labels) if type(pattern) is Pattern else record:
                joined[label] = record[label]
        return joined

    def _held(self, slots: Any) -> int:
        return len({id(record) for record in slots if record is not None})


SPENT: tuple[()] = ()


class CellChain(Cell):
    """A star around nothing but a cell, kept as one queue per pattern so that spent cells leave nothing.

    Every record meets the replicas in order, so each slot is full in the first so many of them. A record
    therefore lands in the first replica where one of its slots is free: its shortest queue.
    """

    def __init__(self, cell: Cell, exits: tuple[Pattern, ...]) -> None:
        super().__init__(cell.patterns)
        self.exits = exits
        self.name += f" * {', '.join(map(str, exits))}"

    def _build(self, store: Store) -> Apply:
        chains, candidates, leaves = store.entries, self._candidates(), any_of(self.exits)

        def apply(path: Path, record: Record) -> Record | None:
            while not leaves(record):
                slots = [slot for slot, guard in candidates[tuple(record)] if guard is None or guard(record)]
                if not slots:
                    raise Refusal("would pass this record on for ever: it fits no slot and no exit.")
                queues = chains.get(path)
                if queues is None:
                    queues = chains[path] = [deque() for _ in self.patterns]
                if len(slots) > 1:
                    shortest = min(len(queues[slot]) for slot in slots)
                    slots = [slot for slot in slots if len(queues[slot]) == shortest]
                for slot in slots:
                    queues[slot].append(record)
                if not all(queues):
                    return None
                record = self._join([queue.popleft() for queue in queues])
                if not any(queues):
                    del chains[path]
            return record

        return apply

    def _held(self, slots: Any) -> int:
        return len({id(record) for queue in slots for record in queue})


def sync(*patterns: PatternLike) -> Net:
    """Hold one record for each pattern, then emit them joined, once.

    To join again and again, put a star around it: `snet.sync("a", "b").star({"a", "b"})`.
    """
    return Cell(as_pattern(pattern) for pattern in patterns)
