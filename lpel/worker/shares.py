"""A lane's outputs on their way to the core that merges them with those of the other lanes.

Pickling a record costs more than a light step does, and a pair from a join is large until the next step has
picked from it. So a lane takes its outputs through such steps itself, and sends lines if that is all the way,
or else only the labels that are needed.
"""

from __future__ import annotations

import io
import time
from collections.abc import Iterator
from itertools import chain, compress, islice, takewhile
from operator import lt
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct

from lpel.io.json_sink import JsonEncoder
from lpel.wire.messages import Cut, Piece
from lpel.wire.payloads import pack
from lpel.wire.program import Program
from lpel.wire.shared_buffer import Payload
from lpel.worker.lazy_batches import is_misspelt
from lpel.worker.output_partitioner import Elsewhere
from snet import Record
from snet.engine.codegen import Entry
from snet.engine.graph import EXIT
from snet.engine.keyed import Emitted, Rank, Share, gather, joined_ranks, merged_order
from snet.engine.machine import Context, Machine, Run, runs_of
from snet.model.labels import ALL, Labels
from snet.planner.plan import Plan

if TYPE_CHECKING:
    from snet.columns.table import Table

# Each gives at most one record for one.
_LIGHT_KINDS = ("map", "where", "select", "lookup")
_MOST_STEPS = 16
_FEWEST_RECORDS = 64
_ATTEMPTS = 3
# Steps that take longer for a record are left to all cores, and tried again after so many shares.
_LIGHT_SECONDS, _SHARES_TO_WAIT = 5e-6, 8


class Lines(Struct):
    """Outputs as the sink writes them, one to a line."""

    ranks: list[Rank]
    data: bytes

    def between(self, above: Rank, through: Rank) -> Emitted:
        lines: list[Any] = io.BytesIO(self.data).readlines()
        return Emitted(self.ranks, [Elsewhere(EXIT, ())] * len(lines), lines).between(above, through)


class SharePacker:
    """For the lanes of one keyed stage."""

    def __init__(self, plan: Plan, program: Program, context: Context, stage: int) -> None:
        nodes = plan.graph.nodes
        [operator] = plan.stages[stage].nodes
        self._title = nodes[operator].step.title
        self._context = context
        [self._first] = nodes[operator].targets
        # Dead letters keep their order only if the steps run after the merge.
        may_run_steps = program.fuse and not (program.sets_aside or context.charge)
        steps = _light_steps(plan, self._first) if may_run_steps else []
        self._machine = Machine(plan.graph, context, steps.__contains__) if steps else None
        self._last = nodes[steps[-1]].targets[0] if steps else self._first
        is_last = self._last == EXIT and stage + 2 == len(plan.stages) and not program.names_sinks
        self._encoder = program.encoder if is_last and isinstance(program.encoder, JsonEncoder) else None
        self._needed = plan.needed[self._last] if program.trims and not context.charge else ALL
        self._to_wait = 0

    @property
    def makes_lines(self) -> bool:
        return self._encoder is not None

    def prepare(self, share: Share, *, may_run_steps: bool, follows_lines: bool) -> Share | Lines:
        """Take it as far as a lane can."""
        if not isinstance(share, Emitted):
            return share
        self._to_wait -= 1
        if (follows_lines or len(share.records) >= _FEWEST_RECORDS) and not any(share.paths):
            is_through = self._machine is None
            if self._machine and may_run_steps and self._to_wait < 0:
                share, is_through = self._run(self._machine, share)
            if is_through and self._encoder and (lines := self._encoder.lines(share.records)) is not None:
                return Lines(share.ranks, lines)
            if is_through and share.records and self._needed.is_finite:
                return Emitted(share.ranks, share.paths, _trimmed(share.records, self._needed))
        return share

    def pack(self, shares: list[Any]) -> Payload:
        """One prepared share, or several that are lines."""
        if len(shares) > 1:
            shares = [
                Lines(joined_ranks([each.ranks for each in shares]), b"".join(each.data for each in shares))
            ]
        return pack(shares[0], shares[0].records if isinstance(shares[0], Emitted) else (), self._title)

    def _run(self, machine: Machine, share: Emitted) -> tuple[Emitted, bool]:
        """The share after the light steps, and whether there was time for all of it."""
        context, out = self._context, list[Record]()
        # How many had come out before each record went in.
        counts: list[int] = []

        def counting() -> Iterator[Record]:
            for record in share.records:
                counts.append(len(out))
                yield record

        stack: list[Entry] = [(self._first, (), counting())]
        seconds, began = max(len(share.records), _FEWEST_RECORDS) * _LIGHT_SECONDS, time.thread_time()
        # The time may have gone to another process.
        for _ in range(_ATTEMPTS):
            context.deadline = context.clock() + seconds
            machine.run(stack, out, [])
            if not stack or time.thread_time() - began > seconds / 2:
                break
        done, ranks = len(counts), share.ranks
        if len(out) < done:
            counts.append(len(out))
            ranks = [*compress(ranks, map(lt, counts, islice(counts, 1, None))), *ranks[done:]]
        paths: list[Any] = [Elsewhere(self._last, ())] * len(out)
        if rest := share.records[done:]:
            self._to_wait = _SHARES_TO_WAIT
        return Emitted(ranks, paths + share.paths[done:], out + rest), not rest


def merged_lines(plan: Plan, program: Program, shares: list[Any], cut: Cut | None) -> Piece | None:
    """The piece for the sink, if all shares are lines already."""
    if set(map(type, shares)) != {Lines}:
        return None
    assert isinstance(program.encoder, JsonEncoder)
    count, data = len(shares[0].ranks), shares[0].data
    if cut or len(shares) > 1:
        shares = _within(shares, cut)
        lines = list(chain.from_iterable(share.records for share in shares))
        ordered: list[Any] = [lines[index] for index in merged_order(share.ranks for share in shares)]
        count, data = len(lines), b"".join(ordered)
    return Piece(len(plan.stages), count, [program.encoder.of_lines(data)] if count else [])


def merged_table(shares: list[Any], cut: Cut | None) -> Table | None:
    """The results of all shares in order, if all are in columns."""
    if not (shares and all(hasattr(share, "merged") for share in shares)):
        return None
    return shares[0].merged(_within(shares, cut))  # type: ignore[no-any-return]


def merged_runs(node: int, shares: list[Any], cut: Cut | None) -> list[Run]:
    """The records of all shares in order. They enter `node`, unless their paths say otherwise."""
    parts = [part.as_records() for part in _within(shares, cut)]
    for share, part in zip(shares, parts, strict=True):
        if type(share) is Lines:
            # The encoder writes these as they are.
            part.records = [msgspec.Raw(line[:-1]) for line in part.records]
    paths, records = gather(parts)
    if not any(paths):
        return [(node, (), records)]
    if set(map(type, paths)) == {Elsewhere} and paths.count(paths[0]) == len(paths):
        return [(paths[0][0], paths[0][1], records)]
    return runs_of([tuple(p) if type(p) is Elsewhere else (node, p) for p in paths], records)


def _trimmed(records: list[Record], needed: Labels) -> list[Record]:
    """Without the labels that no later step reads, if the first has some."""
    labels = sorted(needed.named)
    if is_misspelt(needed, records[0]) or needed.named.issuperset(records[0]):
        return records
    return [{label: record[label] for label in labels if label in record} for record in records]


def _within(shares: list[Any], cut: Cut | None) -> list[Any]:
    above, through = (cut.above, _rank(cut.through)) if cut else ([None] * len(shares), None)
    return [share.between(_rank(rank), through) for share, rank in zip(shares, above, strict=True)]


def _light_steps(plan: Plan, first: int) -> list[int]:
    """The nodes from `first` on that a lane may run."""
    nodes, steps = plan.graph.nodes, [first]
    while nodes[steps[-1]].step.kind in _LIGHT_KINDS and len(steps) <= _MOST_STEPS:
        steps += nodes[steps[-1]].targets
    if steps.pop() == EXIT:
        return steps
    # What a map adds for a later step need not be fit to travel.
    return list(takewhile(lambda node: nodes[node].step.kind in ("where", "select"), steps))


def _rank(rank: Rank) -> Rank:
    return tuple(map(_rank, rank)) if type(rank) is list else rank
