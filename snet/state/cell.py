"""Synchrocells: nodes that hold records until one of each kind has come."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any

from snet.engine.codegen import Code, Path
from snet.engine.storage.store import Store
from snet.model.errors import ProgramError, Refusal
from snet.model.net import Flow, Net, Step
from snet.model.patterns import ByShape, Pattern, PatternLike, Predicate, Record, Variant, any_of, as_pattern

Apply = Callable[[Path, Record], Record | None]

SPENT: tuple[()] = ()
# A deque takes 600 bytes however short it is, and a split may have a million of them.
_SHORT_QUEUE = 32


class Cell(Step):
    """One slot per pattern. It fires once, when all are full, and then passes everything on."""

    kind = "cell"
    has_state = True

    def __init__(self, patterns: Iterable[Pattern]) -> None:
        self.patterns = tuple(patterns)
        if len(self.patterns) < 2:
            raise ProgramError("a synchrocell needs at least two patterns")
        self.name = f"[| {', '.join(map(str, self.patterns))} |]"
        # What a join takes from each later slot. A Python predicate names no labels, so it gives them all.
        self._taken = [
            (slot, None if isinstance(pattern, Predicate) else sorted(pattern.labels))
            for slot, pattern in enumerate(self.patterns)
        ][1:]

    def variants(self) -> tuple[Variant, ...]:
        return tuple(pattern.labels for pattern in self.patterns)

    def settings(self) -> object:
        return [sorted(pattern.labels) for pattern in self.patterns]

    def flows(self, labels: Variant) -> Iterable[Flow]:
        yield labels, frozenset()
        if self.patterns[0].admits(labels):
            yield labels.union(*self.variants()), frozenset()

    def write(self, code: Code) -> None:
        apply = code.once(lambda: self._build(code))
        code.attempt(f"result = {code.bind(apply)}(path, r)")
        code.add(f"if result is None: {code.DROP}", "r = result")
        code.owned = False

    def _build(self, code: Code) -> Apply:
        return self._filler(self._store(code))

    def _store(self, code: Code) -> Store:
        return code.machine.store(code.node, "cells", held=_count_held)

    def _filler(self, cells: Store) -> Apply:
        candidates, count = self._candidates(), len(self.patterns)

        def apply(path: Path, record: Record) -> Record | None:
            slots = cells[path]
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
        for slot, labels in self._taken:
            record = records[slot]
            for label in record if labels is None else labels:
                joined[label] = record[label]
        return joined


class CellInStar(Cell):
    """A cell in the replicas of a star. They mostly fire in order, so one number tells which are spent."""

    def _build(self, code: Code) -> Apply:
        cells, first_unspent = self._store(code), code.machine.store(code.node, "spent")
        fill = self._filler(cells)

        def apply(path: Path, record: Record) -> Record | None:
            star = path[:-1]
            depth = first_unspent[star] or 0
            if path[-1] < depth:
                return record
            result = fill(path, record)
            if path[-1] == depth:
                while cells[path] is SPENT:
                    del cells[path]
                    depth = first_unspent[star] = depth + 1
                    path = (*star, depth)
            return result

        return apply


class CellChain(Cell):
    """A star around nothing but a cell, kept as one queue per pattern so that spent cells leave nothing.

    Every record meets the replicas in order, so each slot is full in the first so many of them. A record
    therefore lands in the first replica where one of its slots is free: its shortest queue.
    """

    def __init__(self, cell: Cell, exits: tuple[Pattern, ...]) -> None:
        super().__init__(cell.patterns)
        self.exits = exits
        self.name += f" * {', '.join(map(str, exits))}"

    def _build(self, code: Code) -> Apply:
        chains = code.machine.store(code.node, "queues", held=lambda queues: _count_held(chain(*queues)))
        candidates, leaves = self._candidates(), any_of(self.exits)

        def apply(path: Path, record: Record) -> Record | None:
            while not leaves(record):
                slots = [slot for slot, guard in candidates[tuple(record)] if guard is None or guard(record)]
                if not slots:
                    raise Refusal("would pass this record on for ever: it fits no slot and no exit.")
                queues = chains[path]
                if queues is None:
                    if len(slots) == len(self.patterns):
                        raise Refusal("would pass this record on for ever: it fits every slot but no exit.")
                    queues = chains[path] = [[] for _ in self.patterns]
                if len(slots) > 1:
                    shortest = min(len(queues[slot]) for slot in slots)
                    slots = [slot for slot in slots if len(queues[slot]) == shortest]
                for slot in slots:
                    queues[slot].append(record)
                    if len(queues[slot]) == _SHORT_QUEUE and type(queues[slot]) is list:
                        queues[slot] = deque(queues[slot])
                if not all(queues):
                    chains.latest = path
                    return None
                record = self._join([queue[0] for queue in queues])
                for queue in queues:
                    del queue[0]
                if not any(queues):
                    del chains[path]
            return record

        return apply


def _count_held(slots: Iterable[Record | None]) -> int:
    return len({id(record) for record in slots if record is not None})


def sync(*patterns: PatternLike) -> Net:
    """Hold one record for each pattern, then emit them joined, once.

    To join again and again, put a star around it: `snet.sync("a", "b").star({"a", "b"})`.
    """
    return Cell(as_pattern(pattern) for pattern in patterns)
