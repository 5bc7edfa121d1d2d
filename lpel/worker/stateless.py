"""Runs a job's stateless stages on one core."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Generator
from itertools import count, pairwise
from math import inf
from typing import Any

from msgspec.structs import replace

from lpel.io.block import Block
from lpel.io.chunk import Chunk, pack_chunk, unpack_input
from lpel.io.named_files import NamedFile
from lpel.wire.messages import Barrier, Digest, Fire, Piece, Result, Trail
from lpel.wire.payloads import pack, unpack
from lpel.wire.program import Program
from lpel.worker.columnar import ColumnPath, Outcome, TableChunk
from lpel.worker.dead_letters import kills_cores
from lpel.worker.digests import Tally, not_repeatable
from lpel.worker.output_partitioner import OutputPartitioner
from lpel.worker.shares import merged_lines, merged_runs, merged_table
from lpel.worker.suspended import FirstFiring, RecordingClock, Suspended
from lpel.worker.varying import varies
from snet import Record
from snet.engine.codegen import Entry, Place
from snet.engine.machine import Context, Machine, Run, has_generator, require_bounded
from snet.engine.routers import Start
from snet.model.errors import Refusal
from snet.model.labels import ALL
from snet.planner.plan import Plan

_MAX_DRAWN = 16_384
# A generator that is under way when the time is up gets this share of the budget to end in. One that would
# not give the same again gets much more.
_GRACE, _VARYING_GRACE = 0.25, 25
# Only a job that is alone has longer firings. Its splits get more time, as on a busy machine they may need:
# to hand the rest of one back, a core has to count and copy it.
_LONG_BUDGET_SECONDS, _SPLIT_GRACE = 0.04, 2


class StatelessStages:
    def __init__(self, plan: Plan, program: Program, context: Context) -> None:
        self._partitioner = OutputPartitioner(plan, program, context)
        self._plan = plan
        self._program = program
        self._recovers = program.saves
        self._context = context
        self._clock = context.clock
        # A simulation has a clock of its own, and must not depend on the host.
        self._cpu_seconds = context.clock if context.charge else time.thread_time
        self._machines: dict[int, Machine] = {}
        # By stage, and the node at which they start.
        self._paths: dict[tuple[int, int], ColumnPath] = {}
        # For the stages in which a generator may be lost with its core.
        self._clocks: dict[int, RecordingClock] = {}
        self._varying: dict[int, list[int]] = {}
        self._suspended: dict[int, Suspended] = {}
        self._names = count(1)

    def prepare(self) -> None:
        """Compile the stages and build the class boxes, so that no firing is charged for it."""
        for index, stage in enumerate(self._plan.stages):
            if not (stage.operator or stage.allotment):
                self.prepare_stage(index)

    def prepare_stage(self, index: int) -> None:
        nodes, stage = self._plan.graph.nodes, self._plan.stages[index]
        if self._recovers and any(nodes[n].step.kind not in ("map", "where", "filter") for n in stage.nodes):
            self._clocks[index] = RecordingClock(self._clock)
            self._context.clock = self._clocks[index].read
        # Totals leave with a firing's records, so not if those may go round an unfused loop first.
        goes_back = min(self._plan.successors(index), default=index) < index
        combiner = None if goes_back else self._partitioner.combiners.get(index + 1)
        machine = self._machines[index] = self._plan.machine(index, self._context, combiner)
        for node in stage.nodes[:1] if index else [self._plan.graph.entry]:
            machine.run([(node, (), iter(()))], [], [])
        self._context.clock = self._clock

    def fire(self, fire: Fire, result: Result) -> None:
        if fire.singles or (fire.is_poison and not fire.trail):
            self._isolate(fire, result)
        elif (clock := self._clocks.get(fire.stage)) is None:
            self._fire(fire, result)
        else:
            self._context.clock = clock.read
            try:
                self._fire(fire, result)
            finally:
                self._context.clock = self._clock
                clock.stop()

    def _fire(self, fire: Fire, result: Result) -> None:
        out: list[Record] = []
        places: list[Place] = []
        first_firing = None
        after: list[Run] = []
        if fire.trail:
            work = self._retrace(fire, fire.trail)
        elif fire.resume:
            work = self._suspended.pop(fire.resume)
        elif (
            (runs := self._begin(fire, result, self._clock() + fire.budget))
            or not result.pieces
            or fire.barrier
        ):
            work = Suspended(_stack_of(runs), None)
        else:
            return
        clock = self._clocks.get(fire.stage)
        if work.drawn:
            self._context.deadline = self._clock() + fire.budget
            before = self._draw(fire.stage, work, _MAX_DRAWN)
        else:
            if clock:
                clock.record()
            before, after = self._run(fire.stage, work, fire.budget, fire.share, out, places)
            if clock and work.stack:
                readings, title = clock.readings(), self._generator_title(work)
                outputs = self._tally_first(fire.stage, work, out, before, None)
                first_firing = pack(FirstFiring(readings, fire.budget, fire.share, outputs, title), (), title)
        rest = self._chunks(fire, before) if before else []
        if work.stack:
            require_bounded(len(work.stack), self._plan.graph.nodes[work.stack[-1][0]].step)
            self._suspended[name := next(self._names)] = work
            trail = Trail(first_firing, work.drawn.digest, work.abandoned) if work.drawn else None
            rest.append(Piece(fire.stage, 1, [], resume=name, trail=trail))
        rest += self._chunks(fire, after) if after else ()
        began = self._cpu_seconds() if self._partitioner.combiners.get(fire.stage + 1) else None
        if out or not rest or began is not None:
            to_all = fire.barrier >= Barrier.TICK and not rest
            result.pieces.append(self._partitioner.piece(fire.stage, out, places, to_all=to_all))
        if began is not None:
            result.totalling = self._cpu_seconds() - began
        result.pieces += rest

    def _run(
        self, stage: int, work: Suspended, budget: float, share: bool, out: list[Record], places: list[Place]
    ) -> tuple[list[Run], list[Run]]:
        """Run until the time is up. Gives the records that are left before and after what stays in `work`."""
        machine, context = self._machines[stage], self._context
        context.deadline = context.clock() + budget
        machine.run(work.stack, out, places, until_several=share)
        if not work.stack:
            return [], []
        most = _MAX_DRAWN
        if stage in self._clocks and has_generator(work.stack):
            is_varying = any(node > work.stack[-1][0] for node in self._varying_nodes(stage))
            most *= 8 if is_varying else 1
            grace = budget * (_VARYING_GRACE if is_varying else _GRACE)
            context.deadline = max(context.deadline, context.clock() + grace)
        before, work.stack, after = machine.hand_back(work.stack, most)
        return before, after

    def _draw(self, stage: int, work: Suspended, most: int) -> list[Run]:
        assert work.drawn
        runs, work.stack, _ = self._machines[stage].hand_back(work.stack, most)
        for _, _, records in runs:
            work.drawn.add(records)
        return runs

    def _tally_first(
        self, stage: int, work: Suspended, out: list[Record], before: list[Run], trail: Trail | None
    ) -> Digest:
        """Begin to count what is drawn. Gives the digest of the rest of what a first firing has left."""
        title = self._generator_title(work)
        work.drawn = Tally(title, trail.drawn if trail else None)
        for _, _, records in before:
            work.drawn.add(records)
        # What later steps add to the generator's records may well differ.
        varying = self._varying_nodes(stage)
        if varying and max(varying) <= work.stack[-1][0]:
            return Digest()
        outputs = Tally(title)
        outputs.add(out)
        return outputs.digest

    def _retrace(self, fire: Fire, trail: Trail) -> Suspended:
        """Bring the generators that were lost with a core to where they stopped, and give nothing."""
        first: FirstFiring = unpack(trail.first_firing)
        # It decides whether the batch goes in columns.
        fire = replace(fire, share=first.share)
        runs, clock = self._begin(fire, Result(fire.core, []), inf), self._clocks[fire.stage]
        work = Suspended(_stack_of(runs), None, trail.abandoned)
        out: list[Record] = []
        clock.play(first.readings)
        before, _ = self._run(fire.stage, work, first.budget, first.share, out, [])
        clock.stop()
        if combiner := self._partitioner.combiners.get(fire.stage + 1):
            combiner.empty(0, 1, to_all=False)
        if not work.stack or self._tally_first(fire.stage, work, out, before, trail) != first.outputs:
            raise not_repeatable(first.title)
        assert work.drawn
        self._context.deadline = inf
        for number, drawn in enumerate([*trail.abandoned, trail.drawn.count]):
            while work.stack and work.drawn.count < drawn:
                self._draw(fire.stage, work, min(drawn - work.drawn.count, _MAX_DRAWN))
            if number < len(trail.abandoned):
                self._abandon(fire.stage, work)
        work.drawn.end(was_complete=True)
        if self._context.rejected:
            self._context.rejected.clear()
        if fire.is_poison:
            work.abandoned = (*work.abandoned, work.drawn.count)
            self._abandon(fire.stage, work)
        return work

    def _abandon(self, stage: int, work: Suspended) -> None:
        """End the innermost generator with an error, so that its step rejects the record that began it."""
        error = kills_cores(self._plan.name(stage), None)
        generator = work.stack.pop()[2] if work.stack else None
        with contextlib.suppress(StopIteration):
            with contextlib.suppress(Refusal):
                if isinstance(generator, Generator):
                    generator.throw(Refusal("kills its core whenever it gets this record."))
            self._context.reject(error)

    def _generator_title(self, work: Suspended) -> str:
        """The step whose outputs are on top of the stack."""
        nodes, target = self._plan.graph.nodes, work.stack[-1][0]
        makers = [node.step for node in nodes[1:] if target in node.targets and not node.step.is_router]
        return " or ".join(step.title for step in makers) or nodes[target].step.title

    def _varying_nodes(self, stage: int) -> list[int]:
        """Nodes are numbered from the exit upstream."""
        if stage not in self._varying:
            nodes = self._plan.graph.nodes
            self._varying[stage] = [n for n in self._plan.stages[stage].nodes if varies(nodes[n].step)]
        return self._varying[stage]

    def _isolate(self, fire: Fire, result: Result) -> None:
        """Cut a frame that kills cores into single records, or reject the one that it has."""
        runs = self._runs(list(map(unpack_input, fire.payloads)), fire, result)
        records = [record for _, _, records in runs for record in records]
        if fire.singles:
            result.pieces += self._partitioner.chunks(fire.stage, runs, ways=len(records))
        else:
            self._context.reject(kills_cores(self._plan.name(fire.stage), records[0]))
        if not result.pieces:
            result.pieces.append(
                self._partitioner.piece(fire.stage, [], [], to_all=fire.barrier >= Barrier.TICK)
            )

    def _begin(self, fire: Fire, result: Result, deadline: float) -> list[Run]:
        """As `_runs`, but what can go in columns does so first, and its pieces are put in `result`."""
        began = time.monotonic()
        contents = list(map(unpack_input, fire.payloads))
        if contents and isinstance(contents[0], Chunk) and isinstance(contents[0].shared_file(), NamedFile):
            result.fetching = time.monotonic() - began
            deadline += result.fetching
        # Only a later stage gets the shares of lanes.
        if fire.stage and (piece := merged_lines(self._plan, self._program, contents, fire.cut)):
            result.pieces.append(piece)
            return []
        if fire.stage and (table := merged_table(contents, fire.cut)):
            return self._in_columns(fire, result, self._after_operator(fire), TableChunk(table), deadline)
        if not (contents and isinstance(block := contents[0], Block)):
            return self._runs(contents, fire, result)
        entry = self._plan.graph.entry
        if each := block.each_record(self._context.reject):
            return [(entry, (), each)]  # type: ignore[list-item]
        if not isinstance(block, Chunk):
            if not fire.share and (outcome := self._path(fire.stage, entry).lazily(block)):
                result.pieces += outcome.pieces
                return []
            needed = self._plan.needed[entry] if self._program.trims and not self._context.charge else ALL
            records, result.blank = block.trimmed_records(needed, self._context.reject)
            return [(entry, (), records)]
        if len(chunks := block.unpacked()) > 1:
            result.pieces += map(self._piece_of_input, chunks)
            result.surplus = block.surplus
            return []
        runs = self._in_columns(fire, result, entry, chunks[0], deadline)
        result.surplus = block.surplus
        return runs

    def _in_columns(self, fire: Fire, result: Result, node: int, chunk: Chunk, deadline: float) -> list[Run]:
        """Take a chunk from `node` as far as it goes in columns. Gives the records that are left to run."""
        if fire.budget > _LONG_BUDGET_SECONDS and chunk.shared_file():
            deadline += _SPLIT_GRACE * fire.budget
        outcome = None if fire.share else self._path(fire.stage, node).run(chunk, deadline)
        outcome = outcome or Outcome(rest=0)
        result.pieces += outcome.pieces
        if outcome.rest is None:
            return outcome.runs
        rest = chunk.after(outcome.rest)
        if outcome.is_late and fire.stage == 0:
            result.pieces += self._chunks(fire, outcome.runs)
            ways = min(fire.ways, rest.count)
            cuts = pairwise(rest.count * way // ways for way in range(ways + 1))
            result.pieces += (self._piece_of_input(rest.slice(*cut)) for cut in cuts)
            return []
        records, result.blank = rest.records(self._context.reject)
        runs = [*outcome.runs, (node, (), records)]
        if not outcome.is_late:
            return runs
        # A replay could not tell where the time was up, so nothing may be suspended after that.
        result.pieces += self._chunks(fire, runs)
        return []

    def _path(self, stage: int, node: int) -> ColumnPath:
        if (key := (stage, node)) not in self._paths:
            machine = self._machines[stage]
            self._paths[key] = ColumnPath(self._plan, self._program, self._partitioner, stage, machine, node)
        return self._paths[key]

    def _piece_of_input(self, chunk: Chunk) -> Piece:
        return Piece(0, chunk.count, [pack_chunk(chunk, "the source")])

    def _runs(self, contents: list[Any], fire: Fire, result: Result) -> list[Run]:
        """The records in a firing's payloads, with the places where they enter."""
        graph = self._plan.graph
        if not contents:
            begins = fire.barrier == Barrier.BEGIN and fire.stage == 0
            return [(start, (), [Start()]) for start in graph.starts] if begins else []
        match contents[0]:
            case Block() as block:
                records, result.blank = block.records(self._context.reject)
                result.surplus = block.surplus
                return [(graph.entry, (), records)]
            case list() as runs:
                return runs
        return merged_runs(self._after_operator(fire), contents, fire.cut)

    def _after_operator(self, fire: Fire) -> int:
        [node] = self._plan.graph.nodes[self._plan.stages[fire.stage - 1].nodes[0]].targets
        return node

    def _chunks(self, fire: Fire, runs: list[Run]) -> list[Piece]:
        if not runs:
            return []
        steps = (self._plan.graph.nodes[node].step for node in self._plan.stages[fire.stage].nodes)
        size = max((step.group[0] for step in steps if step.group), default=1)
        return list(self._partitioner.chunks(fire.stage, runs, fire.ways, size))


def _stack_of(runs: list[Run]) -> list[Entry]:
    return [(node, path, iter(records)) for node, path, records in reversed(runs)]
