"""A job as the user gave it, checked and made ready to send."""

from __future__ import annotations

import math
import os
import sys
import time
from collections.abc import AsyncIterable, Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING

from hwmodel import Chip
from lpel.client.affinity import is_tied_to_this_thread
from lpel.client.hints import HINTED_WINDOW, Hints
from lpel.client.input import describe_input
from lpel.client.options import JobOptions, job_settings
from lpel.client.outputs import Outputs
from lpel.client.pacer import Pacer
from lpel.client.sender import Sender
from lpel.errors import OptionError
from lpel.io.given import as_source
from lpel.io.routing import Sinks, encoder_of, sinks_by_role
from lpel.io.source import Reader
from lpel.scheduler.admission import usual_window
from lpel.scheduler.rescaling import first_lanes
from lpel.wire.messages import Message, Submit
from lpel.wire.pickled import Pickled
from lpel.wire.program import Program, pickled_net, stage_shapes, steps_of
from snet import Net, Record
from snet.model.net import Identity
from snet.planner.event_time import use_input
from snet.planner.plan import Plan
from snet.steps.to import sink_names

if TYPE_CHECKING:
    from lpel.deadline.sampling import Sampling

# The most batches that are let in to keep a box's calls going.
_MAX_EXTRA_WINDOW = 256
# So many dicts would not stay in the CPU's cache, but columns do, and so do records that are folded at once.
_MAX_COLUMN_BATCH = 262_144
# A batch costs a firing on every lane, which pays only if it has about so many records.
_RECORDS_PER_LANE = 1024
# What saves CPU time on more input than this would only delay the end of a job with less.
_LARGE_INPUT_BYTES = 16_000_000
_STATE_BYTES_PER_CORE = 128_000_000
# Where lanes are few, they cannot use the memory of the nodes that have none.
_MOST_LANE_BYTES = 1_000_000_000
# How much state that cannot go to disk a core may have, unless the user has set a limit.
_UNSPILLED_BYTES = 2_000_000_000


class Submission:
    """Making one raises every error that can be found without an instance."""

    def __init__(
        self,
        net: Net,
        source: Iterable[Record] | AsyncIterable[Record],
        sink: Sinks | None,
        options: JobOptions,
        *,
        travels: bool,
    ) -> None:
        self.settings = settings = job_settings(options)
        self.again = partial(Submission, net, source, sink, options, travels=travels)
        # See `Submit`. A deadline counts from the first run, which began so long ago.
        self.stays_on_nodes, self.seconds_gone = False, 0.0
        # Whether this run may yet be given up for one on cores, and the CPU time of one that was.
        self.is_trial, self.cpu_gone = False, 0.0
        self.plan = Plan(net, fuse=settings.fuse)
        self.source = as_source(source)
        self._sink_names = sink_names(net)
        self.sinks = sinks_by_role(sink, self._sink_names)
        self.source_is_tied = is_tied_to_this_thread(source)
        self.sink_is_tied = is_tied_to_this_thread([sink, settings.errors])
        self.overflow = settings.overflow or self.source.overflow
        if self.overflow != "block" and not (self.source.live or settings.pace):
            raise OptionError(
                f"overflow={self.overflow!r} is for a live or paced source. A file or list is read faster "
                "than any program runs, so nearly all of it would be dropped."
            )
        self.hints = None if settings.cost is None else Hints(settings.cost)
        self.sampling = self._sampling()
        self._input = describe_input(self.plan, self.source, is_paced=settings.pace is not None)
        use_input(self.plan, self._input)
        self._stages = stage_shapes(self.plan)
        self._given_net = net
        self._travels = travels
        self._net = pickled_net(net) if travels else Pickled(net)
        self._groups = [step.group for step in steps_of(net) if step.group]
        self._given_waits = [step.group[1] for step in steps_of(net) if step.group and step.limits_wait]
        self._concurrency = sum(step.concurrency for step in steps_of(net))
        self._acknowledges_in_order = self.source.acknowledges and not settings.checkpoint
        self._wants_progress = self._acknowledges_in_order or self.source.follows_batches
        if self._acknowledges_in_order:
            self._require_nothing_held_back()
        self.outputs = Outputs(self.sinks, settings, self.plan, self._stages, self.source, travels=travels)
        self.sinks = {role: self.outputs.sinks[role] for role in self.sinks}
        checkpointer = self.outputs.checkpointer
        self.skipped = checkpointer.position if checkpointer and not self.outputs.were_finished else 0
        if self.outputs.were_finished:
            self._leave_nothing_to_do()

    @property
    def to_skip(self) -> int:
        """Known once `message` has been called."""
        return self.outputs.checkpointer.to_skip if self.outputs.checkpointer else 0

    @property
    def counts_exactly(self) -> bool:
        """Groups and a recorded trace go by numbers of items, which for a split are guesses."""
        has_groups = any(node.step.group or node.step.concurrency for node in self.plan.graph.nodes)
        return has_groups or bool(self.settings.record)

    @property
    def _samples_by_offset(self) -> bool:
        has_lines = getattr(self.source, "format", None) in ("text", "jsonl", "csv", "tsv")
        return bool(self.sampling) and has_lines and not (self.counts_exactly or self.hints)

    @property
    def is_bulk(self) -> bool:
        """Whether it has large files to read, and nothing to do but finish."""
        is_timed = self.settings.pace or self.settings.latency or self.settings.deadline
        return not is_timed and self.source.stored_bytes() >= _LARGE_INPUT_BYTES

    @property
    def can_go_back(self) -> bool:
        """Whether a second run, from its checkpoint or its start, would make up exactly for a failed one."""
        sinks = self.outputs.sinks.values()
        if not self.sinks or self.source_is_tied or self.sink_is_tied or self.overflow != "block":
            return False
        if self.settings.checkpoint:
            return all(sink.is_provisional or sink.idempotent for sink in sinks)
        return all(sink.can_start_over for sink in sinks) and self.source.stored_bytes() > 0

    def message(self, cores: int, *, with_modules: bool = False, on_cluster: bool = False) -> Submit:
        settings, checkpointer = self.settings, self.outputs.checkpointer
        lanes, limit = cores, settings.state_limit
        # A job with a deadline cannot get more lanes later.
        if on_cluster and not settings.deadline:
            lanes = min(cores, first_lanes(combines=self.plan.begins_with_combining))
        memory = settings.state_memory or min(_STATE_BYTES_PER_CORE * max(cores, 2), _MOST_LANE_BYTES * lanes)
        # State is smaller on disk, so it goes there before it reaches the limit.
        lane_memory = min(memory, limit / 2 if limit else memory) / lanes
        program = Program(
            self._net,
            lanes,
            fuse=settings.fuse,
            encoder=encoder_of(self.sinks),
            names_sinks=bool(self._sink_names),
            keeps_output=self._travels and self.outputs.may_be_kept,
            summariser=self.outputs.writer.summariser if self.outputs.writer else None,
            input=self._input,
            sets_aside=settings.errors is not None,
            # No core can be lost where nothing travels.
            saves=self._travels or checkpointer is not None,
            checkpoint_seconds=settings.checkpoint_every if checkpointer else None,
            lane_memory=lane_memory,
            lane_memory_limit=math.inf if limit else lane_memory + _UNSPILLED_BYTES,
        )
        if with_modules:
            from lpel.wire.modules.gathering import gather_modules

            program.modules = gather_modules(self._given_net)
        names = (
            shape.name for shape, stage in zip(self._stages, self.plan.stages, strict=True) if stage.nodes
        )
        # Records that queue inside the job are no longer the latest.
        window = (
            cores if self.overflow == "latest" else usual_window(cores) * (HINTED_WINDOW if self.hints else 1)
        )
        if self.is_trial:
            # Each of the first batches has one record, and one thread has no use for a queue.
            window = 2
        submit = Submit(
            job=int.from_bytes(os.urandom(6)),
            name=settings.name or next(names, "[]"),
            program=Pickled(program),
            stages=self._stages,
            has_initialisers=bool(self.plan.graph.starts),
            ordered=settings.ordered or checkpointer is not None or self._acknowledges_in_order,
            latency=settings.latency,
            pace=settings.pace,
            state_limit=limit or sys.maxsize,
            wants_costs=self.outputs.recorder is not None,
            lanes=lanes,
            window=window + min(self._concurrency, _MAX_EXTRA_WINDOW),
            smallest_batch=max((size for size, _ in self._groups), default=1),
            checkpoint_seconds=settings.checkpoint_every if checkpointer else None,
            resumes=checkpointer.snapshot(lanes, by_offset=self._samples_by_offset) if checkpointer else None,
            recovers=program.saves,
            stays_on_nodes=self.stays_on_nodes,
            loads_first=self.source.waits_for_boxes,
            wants_progress=self._wants_progress,
            has_errands=self._travels and bool(self.outputs.folders),
            keeps_output=program.keeps_output,
            sinks=self._sink_names,
            deadline=settings.deadline and max(settings.deadline - self.seconds_gone, 0.001),
            items=self.sampling.items(self.skipped) if self.sampling else None,
            epoch=time.time() - time.monotonic(),
        )
        if self._travels:
            submit.shared = {each.id: each.data for each in program.shared.values()}
        submit.largest_batch = self.source.largest_batch or submit.largest_batch
        submit.entry_stage = self._entry_stage()
        submit.combines = self.plan.begins_with_combining
        submit.gathers = any(node.step.gathers for node in self.plan.graph.nodes)
        if (is_bulk := self.is_bulk) and not (self._groups or self._concurrency):
            submit.bulk_bytes, submit.is_bulk_on_cluster = self.source.stored_bytes(), on_cluster
        submit.converts_files = is_bulk and program.encoder is not None and len(self._stages) == 1
        if submit.combines or submit.gathers or submit.converts_files:
            submit.largest_batch = _MAX_COLUMN_BATCH
        if any(stage.keyed for stage in self._stages):
            submit.largest_batch = max(submit.largest_batch, _RECORDS_PER_LANE * cores)
        if self._concurrency:
            # Waiting costs no CPU time, so nothing else would keep these batches small.
            ways = min(max(shape.takes_turns for shape in self._stages), lanes)
            submit.largest_batch = max(self._concurrency // max(ways, 4), 1)
        return submit

    def open_reader(self) -> Reader:
        checkpointer = self.outputs.checkpointer
        return checkpointer.open_reader(self.source) if checkpointer else self.source.open()

    def sender(self, submit: Submit, reader: Reader, chip: Chip, send: Callable[[Message], None]) -> Sender:
        if self.sampling:
            start = self.outputs.checkpointer.bookmark if self.outputs.checkpointer else None
            reader = self.sampling.around(reader, submit, chip.cores, send, start)
        sender = Sender(submit.job, reader, self.pacer(submit), self.plan.graph.entry, send)
        if submit.wants_costs or (submit.latency and chip.is_governed):
            sender.hints = self.hints
        return sender

    def pacer(self, submit: Submit) -> Pacer:
        stalls = self._wants_progress and self.source.awaits_acknowledgement
        # A box's default wait gives way to what a target can spare.
        waits = self._given_waits if submit.latency and not stalls else [wait for _, wait in self._groups]
        pacer = Pacer(submit, min(waits, default=None), self.overflow)
        if stalls:
            pacer.spend_no_slack()
        return pacer

    def _sampling(self) -> Sampling | None:
        if not self.settings.deadline:
            return None
        from lpel.deadline.sampling import Sampling

        return Sampling(self.source, self.overflow)

    def _entry_stage(self) -> int:
        """A box that limits its copies has a stage of its own, even if it comes first."""
        first, *later = self.plan.stages
        is_first = (
            later and later[0].allotment and later[0].nodes == [self.plan.graph.entry] and not first.nodes
        )
        # Samples and recorded costs begin at the first stage.
        may_skip = self.source.packs_records and not (self.settings.deadline or self.settings.record)
        return 1 if is_first and may_skip else 0

    def _require_nothing_held_back(self) -> None:
        if any(stage.keyed for stage in self._stages):
            holder = "the program's state"
        elif any(sink and sink.is_provisional for sink in (*self.sinks.values(), self.settings.errors)):
            holder = "an unfinished file"
        else:
            return
        raise OptionError(
            f"the broker forgets what this job acknowledges, so a failure would lose what is in {holder}. "
            "Pass checkpoint= or --checkpoint, or read without client_id or group."
        )

    def _leave_nothing_to_do(self) -> None:
        self.plan, self.source, self._net = Plan(Identity()), as_source([]), Pickled(Identity())
        self.sampling = self._sampling()
        self._stages = stage_shapes(self.plan)
