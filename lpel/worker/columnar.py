"""Keeps a batch in structs or columns for as far into a stage as its steps allow."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from operator import methodcaller
from typing import TYPE_CHECKING, Any

from msgspec import Struct, field
from msgspec.structs import replace

from lpel.io.block import Block, Reject
from lpel.io.chunk import Chunk
from lpel.io.sink import TableEncoder
from lpel.wire.messages import Piece
from lpel.wire.program import Program
from lpel.worker.lazy_batches import Feed, LazyReader, is_misspelt, with_lines
from lpel.worker.output_partitioner import OutputPartitioner
from snet import Record
from snet.columns.row_loop import Passage, RowLoop
from snet.columns.rows import Irregular, Rows, rows_of, table_of
from snet.engine.codegen import Code
from snet.engine.graph import EXIT
from snet.engine.machine import Machine
from snet.model.harmless import is_harmless
from snet.model.labels import ALL, Labels
from snet.planner.plan import Plan
from snet.steps.explode import Explode
from snet.steps.functions import Where

if TYPE_CHECKING:
    from snet.columns.table import Batch, Table


class Outcome(Struct):
    """What has become of a chunk, in this order."""

    pieces: list[Piece] = field(default_factory=list)
    # Records for the machine, with the places where they enter.
    runs: list[Any] = field(default_factory=list)
    # The number of its first item that is still to be run, if any.
    rest: int | None = None
    # Whether that is because the time is up.
    is_late: bool = False


class TableChunk(Chunk):
    """Results that are in columns already."""

    is_columnar = True

    def __init__(self, table: Table) -> None:
        self._table = table
        self.count = len(table)

    def table(self, needed: Labels = ALL) -> Table:
        return self._table

    def records(self, reject: Reject) -> tuple[list[Record], int]:
        return self._table.records(), 0

    def slice(self, start: int, stop: int) -> TableChunk:
        columns = {label: column[start:stop] for label, column in self._table.columns.items()}
        return TableChunk(replace(self._table, columns=columns, length=stop - start))


class ColumnPath:
    """The way from one node: through a `RowLoop`, then through the steps that take tables, which are column
    boxes, `explode` and S-Net's filters, and then if possible straight into the sink or an operator."""

    def __init__(
        self,
        plan: Plan,
        program: Program,
        partitioner: OutputPartitioner,
        stage: int,
        machine: Machine,
        start: int,
    ) -> None:
        self._plan = plan
        self._program = program
        self._partitioner = partitioner
        self._stage = stage
        self._context = machine.context
        # A simulator charges for each record at each step, and may read any label for that.
        self._loop = RowLoop(machine, start, lambda node: self._is_own(node) and not machine.context.charge)
        self._steps: dict[int, Callable[[Table], Batch | None]] = {}
        node = self._loop.end
        while self._is_own(node) and (step := _on_tables(machine, node)):
            self._steps[node] = step
            [node] = plan.graph.nodes[node].targets
        self._last = node
        following = plan.stage_of.get(node, stage)
        self._operator = plan.stages[following].operator if following < len(plan.stages) else None
        # If there is no step on the way, whole records can be had from the chunk whenever they are wanted.
        self._is_direct = node == start
        takes_tables = getattr(self._operator, "takes_tables", False)
        may_trim = takes_tables and (self._is_direct or not program.sets_aside)
        keeps_none = self._operator is not None and not self._operator.keeps_records
        self._trims = program.trims or (keeps_none and not program.sets_aside)
        self._later = (
            plan.needed[self._loop.end] if (may_trim or self._trims) and not machine.context.charge else ALL
        )
        self._is_lazy = (
            not (self._steps or machine.context.charge)
            and self._operator is not None
            and self._operator.takes_lazy_records
        )
        # Those of a chunk's labels that have to be read.
        self.needed: Labels = self._loop.needed(self._later)
        # Those that will do beside lines of JSON, for an operator that only picks some whole records.
        self._scanned = ALL
        if takes_tables and self._is_direct and not (self.needed.is_finite or machine.context.charge):
            self._scanned = self._operator.labels_beside_lines()  # type: ignore[union-attr]
        tests = [step.function for step in self._loop.steps if isinstance(step, Where)]
        self._reader: LazyReader | None = None
        if (
            self._operator
            and self._is_lazy
            and len(tests) == len(self._loop.steps)
            and all(map(is_harmless, tests))
        ):
            self._reader = LazyReader(self.needed, self._operator.scattering_labels(), tests)

    def run(self, chunk: Chunk, deadline: float) -> Outcome | None:
        """None if the chunk is better taken as whole records."""
        return self.lazily(chunk) or self._beside_lines(chunk) or self._in_rows(chunk, deadline)

    def lazily(self, block: Block) -> Outcome | None:
        """Straight to the lanes of the operator, if there is one and every item is sound."""
        if not (self._reader and self._reader.suits(block)):
            return None
        try:
            slices = self._reader.slices(block, self._slice_size())
            pieces, unfit = self._partitioner.pieces_of_lazy(self._last, slices)
        except Irregular:
            return None
        return None if unfit else Outcome(pieces)

    def _beside_lines(self, chunk: Chunk) -> Outcome | None:
        if not (self._scanned.is_finite and self._wants_tables()):
            return None
        table = with_lines(chunk, self._scanned, self._operator.gate.table_of)  # type: ignore[union-attr]
        piece = self._partitioner.piece_of_table(self._last, table) if table else None
        return Outcome([piece]) if piece else None

    def _slice_size(self) -> int:
        assert self._operator
        return self._operator.slice_size(self._program.lanes)

    def _in_rows(self, chunk: Chunk, deadline: float) -> Outcome | None:
        loop, wants_tables = self._loop, self._wants_tables()
        if not (wants_tables or loop.steps or (self._trims and self.needed.is_finite)):
            return None
        takes_table = wants_tables and loop.only_selects
        prefers_table = takes_table and (chunk.is_columnar or (self._steps and not self.needed.is_finite))
        slices = None if prefers_table else chunk.rows(self.needed)
        if slices is not None:
            return self._through_loop(chunk, slices, deadline)
        if not (takes_table or chunk.is_columnar) or (table := chunk.table(self.needed)) is None:
            return None
        if takes_table:
            selected = loop.selected(table)
            return None if selected is None else self._from_table(selected)
        return self._through_loop(chunk, rows_of(table, self.needed), deadline)

    def _wants_tables(self) -> bool:
        # No file gives the lists that `explode` needs.
        if self._steps:
            return not self._explodes(self._loop.end)
        if self._last == EXIT:
            return isinstance(self._program.encoder, TableEncoder)
        return getattr(self._operator, "wants_tables", getattr(self._operator, "takes_tables", False))

    def _through_loop(self, chunk: Chunk, slices: Iterable[Rows], deadline: float) -> Outcome | None:
        passage = Passage(self._loop, slices, self._later, deadline)
        first = next(outputs := iter(passage), None)
        outcome: Outcome | None = Outcome()
        if first is not None:
            outcome = self._from_rows(chain([first], outputs), passage)
        if outcome is None or passage.is_complete:
            return outcome
        outcome.rest, outcome.is_late = passage.taken, passage.is_late
        if passage.stop:
            records, _ = chunk.counted().slice(passage.taken - 1, passage.taken).records(self._context.reject)
            resumed = (self._loop.resume(record | passage.stopped_values, passage.stop) for record in records)
            outcome.runs += filter(None, resumed)
        return outcome

    def _from_rows(self, slices: Iterable[Rows], passage: Passage) -> Outcome | None:
        end, encoder = self._loop.end, self._program.encoder
        if end == EXIT and isinstance(encoder, TableEncoder):
            payload = encoder.encode_rows(slices)
            return Outcome([Piece(self._plan.stage_of[EXIT], passage.given, [payload])])
        if self._wants_tables():
            gate = None if self._steps else getattr(self._operator, "gate", None)
            return self._from_table(gate.table_of(slices) if gate else table_of(slices))
        if self._is_lazy:
            return self._from_feed(Feed(slices))
        return self._from_records(end, list(chain.from_iterable(map(Rows.records, slices))))

    def _from_feed(self, feed: Feed) -> Outcome | None:
        if self._is_direct and is_misspelt(self._later, feed.labels):
            return None
        pieces, unfit = self._partitioner.pieces_of_lazy(
            self._last, slices := feed.slices(self._slice_size())
        )
        if not unfit:
            return Outcome(pieces)
        if self._is_direct:
            return None
        return Outcome(pieces + self._from_records(self._last, list(chain(unfit, *slices))).pieces)

    def _from_table(self, table: Table) -> Outcome | None:
        node = self._loop.end
        batch: Batch = table
        while node in self._steps and not isinstance(batch, list):
            if (result := self._steps[node](batch)) is None:
                break
            batch, [node] = result, self._plan.graph.nodes[node].targets
            if not isinstance(batch, list) and not self._explodes(node):
                batch = batch.without_nested_arrays()
        if isinstance(batch, list):
            return self._from_records(node, batch)
        if piece := self._partitioner.piece_of_table(node, batch):
            return Outcome([piece])
        if self._is_direct and self.needed != ALL and not self._program.trims:
            return None
        return self._from_records(node, batch.records())

    def _from_records(self, node: int, records: list[Any]) -> Outcome:
        if self._plan.stage_of.get(node, self._stage) == self._stage:
            return Outcome(runs=[(node, (), records)])
        places = [] if node == EXIT else [(node, ())] * len(records)
        return Outcome([self._partitioner.piece(self._stage, records, places, to_all=False)])

    def _is_own(self, node: int) -> bool:
        return self._plan.stage_of.get(node) == self._stage

    def _explodes(self, node: int) -> bool:
        return isinstance(self._plan.graph.nodes[node].step, Explode)


def _on_tables(machine: Machine, node: int) -> Callable[[Table], Batch | None] | None:
    step = machine.graph.nodes[node].step
    # A grouped box is slow enough to need the machine, which stops between groups when time is up.
    if step.gathers and not step.group:
        return step.calls(Code(machine, node)).on_table  # type: ignore[attr-defined,no-any-return]
    if isinstance(step, Explode):
        return methodcaller("exploded", step.label)
    return partial(_filtered, step) if step.kind == "filter" else None


def _filtered(step: object, table: Table) -> Batch | None:
    from snet.lang.column_filters import filtered

    return filtered(step, table)  # type: ignore[arg-type]
