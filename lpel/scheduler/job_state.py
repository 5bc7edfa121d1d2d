"""One job inside the scheduler: moves its frames from stage to stage, and releases them in order."""

from __future__ import annotations

from collections import deque
from heapq import heappush
from math import inf

from lpel.scheduler.admission import Admission, usual_window
from lpel.scheduler.event_time import EventTime
from lpel.scheduler.frames import Frame, Frames, Origin
from lpel.scheduler.journal import Journal
from lpel.scheduler.lanes import Lanes
from lpel.scheduler.output_buffer import OutputBuffer
from lpel.scheduler.sample_runner import SampleRunner
from lpel.scheduler.stage import Stage, Task
from lpel.wire.messages import Barrier, Batch, Checkpoint, Costs, Message, Piece, Snapshot, Submit

# What a frame costs the conductor, apart from its payloads.
_FRAME_BYTES = 600
_LANE_SECONDS = 0.0002


class JobState:
    """Instructions are appended to `out`. `slowdown` turns seconds of work into seconds at top speed."""

    # With this many attributes, Python would otherwise look each one up in a dict.
    __slots__ = (
        "_ended", "_origins", "_out", "_slowdown", "admission", "ahead", "awaited", "blank", "budget",
        "bytes", "caught_up", "cores_lost", "dropped", "ended_early", "event_time", "finished",
        "frames", "heard_at", "held", "held_seconds", "intended_seconds", "is_closing",
        "is_open", "job", "journal", "just_finished", "keepers", "keyed", "lanes",
        "latencies", "loaded", "loading", "longest_service",
        "lost_while_loading", "memory_limit", "moved_at", "outlet", "parked", "patience", "predicted",
        "ready", "records_arrived", "records_in", "running", "sink", "stages", "started", "submit", "usage",
        "usage_at", "warnings", "weight",
    )  # fmt: skip

    def __init__(
        self, submit: Submit, cores: int, alive: list[int], slowdown: float, out: list[Message]
    ) -> None:
        self.submit = submit
        self.job = submit.job
        self.budget = 0.0
        self.memory_limit = max(64_000_000, 8_000_000 * cores)
        window = usual_window(cores)
        self.outlet = OutputBuffer(submit, window, out)
        self.latencies = self.outlet.latencies
        self.frames = Frames()
        self.stages = [Stage(index, shape.name, shape.keyed) for index, shape in enumerate(submit.stages)]
        self.sink = Stage(len(self.stages), "sink", False)
        self.stages.append(self.sink)
        for stage, shape in zip(self.stages, submit.stages, strict=False):
            stage.successors = [self.stages[index] for index in shape.successors]
        self.keyed = [stage for stage in self.stages if stage.keyed]
        snapshot = submit.resumes or Snapshot()
        for stage in self.keyed:
            stage.turns = snapshot.turns.get(stage.index, 0)
        self.lanes = Lanes((submit.lanes or cores) if self.keyed else 0, alive, snapshot)
        self.event_time = EventTime(submit, len(self.lanes.homes))
        self.admission = Admission(submit, submit.window or window)
        # None if there is nothing to save, or if the state cannot be pickled.
        self.journal = Journal(submit) if self.keyed or submit.checkpoint_seconds else None
        # The stages with tasks, oldest first. A dict keeps that order, and so keeps runs repeatable.
        self.ready: dict[Stage, None] = {}
        # The keyed stages that have seen every frame so far.
        self.caught_up = deque(stage.index for stage in self.keyed)
        # By core and name: suspended work that waits, or None if its core spoke up before its result came.
        self.parked: dict[tuple[int, int], Task | None] = {}
        self.bytes = 0
        self.started: float | None = None
        self.is_open = True
        self.ended_early = False
        self.heard_at = self.moved_at = 0.0
        self.patience = 10.0

        # Cores that were sent the program, that have yet to load it, and that have something to close.
        self.loaded: set[int] = set()
        self.loading: set[int] = set()
        self.keepers: set[int] = set()
        self.awaited: set[int] = set()
        self.is_closing = False
        self.running = 0
        self.usage = self.usage_at = 0.0
        # Jobs that want more than there is share the cores in proportion to this.
        self.weight = 1.0
        self.cores_lost = self.lost_while_loading = 0

        self.held: dict[str, int] = {}
        self.records_in = self.finished = self.dropped = self.blank = 0
        # Counts what still waits at the source too, if the source can tell.
        self.records_arrived = 0
        # For the observer, which empties it.
        self.just_finished: deque[Origin] = deque(maxlen=256)
        self.longest_service = 0.0
        self.intended_seconds = self.held_seconds = 0.0

        # Only a job with a deadline has samples. Whoever watches it says when it will end, and warns.
        self.ahead = SampleRunner(self, cores, snapshot.ahead, out) if submit.deadline else None
        self.predicted: float | None = None
        self.warnings: list[str] = []

        self._out = out
        self._slowdown = slowdown
        self._origins = 0
        self._ended: tuple[str, ...] = ()

    @property
    def is_drained(self) -> bool:
        return not (self.is_open or self.frames.head) and self.outlet.is_drained

    @property
    def sink_is_behind(self) -> bool:
        return bool(self.outlet.waiting)

    def set_budget(self, seconds: float) -> None:
        self.budget = seconds
        # Cutting a batch up for the lanes takes time however small it is, and must not keep batches small.
        self.admission.budget = seconds + _LANE_SECONDS * len(self.lanes.homes)

    def start(self, at: float) -> None:
        self.started = self.heard_at = self.moved_at = at
        if self.submit.has_initialisers and not self.submit.resumes:
            self._signal(Barrier.BEGIN, at)
        self._grant(at)

    def admit(self, batch: Batch, at: float) -> None:
        size, self._ended = len(batch.payload), batch.ended
        self._origins += 1
        origin = Origin(
            self._origins, batch.count, batch.due, at, batch.payload, size, {}, self.records_in, batch.ended
        )
        origin.partitions = self.event_time.partitions = batch.partitions
        self.records_in += batch.count
        self.records_arrived = batch.arrived
        self.heard_at = at
        if self.frames.head is None:
            self.moved_at = at
        self.admission.admit(size)
        self.enter(origin, is_new=True)
        if self.journal and self.journal.wants_snapshot(size, self.lanes.bytes, at):
            self._signal(Barrier.SNAPSHOT, at)
        if self.admission.ran_out:
            self._grant(at)

    def tick(self, at: float) -> None:
        self.lanes.alarms.clear()
        # A source that has to wait is not silent.
        self._signal(Barrier.TICK, at, 0.0 if self.admission.is_exhausted else at - self.heard_at)
        self.event_time.note_tick(self._origins, at)

    def save_if_due(self, at: float) -> float:
        """Checkpoint the last records of a source that has fallen silent. Says when to ask again."""
        journal, interval = self.journal, self.submit.checkpoint_seconds
        if not (journal and interval and self.is_open and journal.snapshot.position < self.records_in):
            return inf
        if journal.wants_snapshot(0, self.lanes.bytes, at):
            self._signal(Barrier.SNAPSHOT, at)
        return at + interval

    def end(self, is_early: bool, at: float) -> None:
        is_saved = is_early and bool(self.submit.checkpoint_seconds)
        if self.ahead and not self.ahead.end(is_saved=is_saved):
            return
        self.is_open, self.ended_early = False, is_early
        if is_saved:
            self._signal(Barrier.SNAPSHOT, at)
        elif self.keyed:
            self._signal(Barrier.END, at)

    def acknowledge(self, count: int, at: float) -> None:
        was_behind = self.outlet.waiting or self.admission.is_exhausted
        self.outlet.acknowledge(count, at)
        if was_behind:
            self.moved_at = at
            self._grant(at)

    def enter(self, origin: Origin, before: Frame | None = None, *, is_new: bool = False) -> None:
        """Put an attempt at the first stage: behind all frames, or in the place of an earlier attempt."""
        payloads = [] if origin.payload is None else [origin.payload]
        size = len(origin.payload or b"") + _FRAME_BYTES
        frame = Frame(origin, (origin.number,), 0, origin.count, payloads, size, origin.signal)
        self.bytes += size
        if before:
            self.frames.insert_before(frame, before)
        else:
            self.frames.append(frame)
        if self.keyed:
            if self.journal:
                self.journal.origins.append(origin)
            if self.caught_up:
                frame.blocks, self.caught_up = self.caught_up, deque()
        if self.ahead and is_new:
            self.ahead.admit(frame, origin.arrived)
        else:
            self.queue(frame)

    def adopt(self, frame: Frame, pieces: list[tuple[Piece, int]], at: float) -> None:
        """Put what a sample left, each piece with its core, in the place of a frame that has not run."""
        for successor, (piece, core) in zip(self.frames.split(frame, len(pieces)), pieces, strict=True):
            self._place(successor, piece, core, at)
        if frame.blocks:
            self._unblock(frame)
        self._release(frame, at)
        self._grant(at)

    def queue(self, frame: Frame) -> None:
        stage = self.stages[frame.stage]
        heappush(stage.shared, (frame.key, 0, frame, frame.count, 0))
        stage.waiting += frame.count
        self.ready[stage] = None

    def pin(self, core: int, task: Task) -> None:
        stage = self.stages[task[2].stage]
        stage.pin(core, task)
        self.ready[stage] = None

    def forget_void_tasks(self) -> None:
        for stage in list(self.ready):
            stage.keep_only(lambda frame: not frame.origin.is_void)
            if not stage.shared and not stage.pinned:
                del self.ready[stage]

    def unpark(self, core: int, resume: int) -> None:
        if task := self.parked.pop((core, resume), None):
            self.pin(core, task)
        else:
            self.parked[core, resume] = None

    def commit(self, task: Task, core: int, pieces: list[Piece], at: float) -> None:
        """Put what a firing left in the place of its frame."""
        frame = task[2]
        if self.ahead and frame.origin.is_ahead:
            self.ahead.commit(frame, core, pieces, at)
            return
        if frame.parts is not None:
            if self._commit_part(frame, task[1], core, pieces):
                return
            pieces = [Piece(self.sink.index, 0, [])]
        if frame.origin.suspicion and is_to_be_singled(frame):
            for record, successor in enumerate(self._replace(frame, pieces, core, at)):
                successor.record = record
        elif len(pieces) == 1:
            self._place(frame, pieces[0], core, at)
        else:
            self._replace(frame, pieces, core, at)
        if frame.blocks:
            self._unblock(frame)
        self._release(frame, at)
        self._grant(at)

    def _signal(self, signal: Barrier, at: float, silence: float | None = None) -> None:
        self._origins += 1
        origin = Origin(self._origins, 0, [], at, None, 0, {}, self.records_in, self._ended, signal, silence)
        origin.partitions = self.event_time.partitions
        if signal == Barrier.SNAPSHOT and self.journal:
            self.journal.is_saving, origin.snapshot = True, Snapshot(self.records_in)
        self.enter(origin)

    def _suspend(self, frame: Frame, lane: int, core: int, piece: Piece) -> None:
        task = (frame.key, lane, frame, piece.count, piece.resume)
        if piece.is_parked and (core, piece.resume) not in self.parked:
            self.parked[core, piece.resume] = task
        else:
            self.parked.pop((core, piece.resume), None)
            self.pin(core, task)

    def _replace(self, frame: Frame, pieces: list[Piece], core: int, at: float) -> list[Frame]:
        successors = self.frames.split(frame, len(pieces))
        for successor, piece in zip(successors, pieces, strict=True):
            self._place(successor, piece, core, at)
        return successors

    def _place(self, frame: Frame, piece: Piece, core: int, at: float) -> None:
        size = _FRAME_BYTES
        for payload in piece.payloads:
            size += len(payload)
        frame.is_chunk = piece.stage == frame.stage
        frame.stage, frame.count, frame.payloads = piece.stage, piece.count, piece.payloads
        if piece.stage == self.sink.index:
            self._finish(frame, size, at)
        elif piece.parts is not None:
            frame.parts = piece.parts  # It is queued when its turn comes: see `_unblock`.
            frame.timeline = piece.timeline
            size += sum(map(len, piece.parts.values()))
        elif piece.resume:
            self._suspend(frame, 0, core, piece)
        else:
            self.queue(frame)
        self.bytes += size - frame.size
        frame.size = size

    def _unblock(self, frame: Frame) -> None:
        """Let each keyed stage that waited for `frame` take, in order, the frames that are ready for it."""
        blocked = frame.blocks
        while blocked and blocked[0] <= frame.stage:
            stage = self.stages[blocked.popleft()]
            later: Frame | None = frame
            while later is not None and later.stage >= stage.index:
                if later.stage == stage.index:
                    self._give_turn(stage, later)
                elif later.origin.count:
                    stage.turns += 1  # The gap tells the lanes that the source was not silent.
                later = later.next
            if later is None:
                self.caught_up.append(stage.index)
            elif later.blocks is None:
                later.blocks = deque([stage.index])
            else:
                later.blocks.append(stage.index)

    def _give_turn(self, stage: Stage, frame: Frame) -> None:
        assert frame.parts
        if snapshot := frame.origin.snapshot:
            snapshot.turns[stage.index] = stage.turns
        else:
            stage.turns += 1
        frame.turn = stage.turns
        self.event_time.take(frame)
        frame.is_only_part = len(frame.parts) == 1 and not frame.payloads
        for lane in frame.parts:
            self.pin(self.lanes.homes[lane], (frame.key, lane, frame, frame.count // len(frame.parts), 0))
        frame.count = 0

    def _commit_part(self, frame: Frame, lane: int, core: int, pieces: list[Piece]) -> bool:
        """False if that was the last part and nothing is left of the frame."""
        parts, (emitted, *suspended) = frame.parts, pieces
        assert parts
        grown = sum(map(len, emitted.payloads)) - len(parts[lane])
        parts[lane] = b""
        self.bytes += grown
        frame.size += grown
        frame.count += emitted.count
        frame.payloads += emitted.payloads
        if not suspended:
            del parts[lane]
            if parts:
                return True
        elif not emitted.payloads:
            self._suspend(frame, lane, core, suspended[0])
            return True
        else:
            _, rest = self.frames.split(frame, 2)
            rest.parts, rest.turn, rest.is_only_part = parts, frame.turn, True
            self._suspend(rest, lane, core, suspended[0])
        frame.parts = None
        if not frame.payloads and not frame.signal:
            return False
        frame.stage += 1
        self.queue(frame)
        return True

    def _finish(self, frame: Frame, size: int, at: float) -> None:
        origin = frame.origin
        self.sink.waiting += frame.count
        origin.unfinished -= 1
        if frame.depth > origin.depth:
            origin.depth = frame.depth
        if size > origin.size:
            origin.size = size
        if origin.unfinished or origin.is_counted or not origin.due:
            return
        origin.is_counted = True
        if not self.keyed:
            origin.payload = None
        self.finished += origin.count
        self.blank += origin.blank
        self.admission.finish(origin, self._heaviest(origin) if self.keyed else max(origin.work.values()), at)
        self.just_finished.append(origin)
        if self.ahead:
            self.ahead.note_finished(origin)
        if origin.first_fired is not None and at - origin.first_fired > self.longest_service:
            self.longest_service = at - origin.first_fired
        if self.submit.wants_costs:
            seconds = {stage: work * self._slowdown for stage, work in origin.work.items()}
            self._out.append(Costs(self.job, origin.first, origin.count, origin.due, seconds))

    def _heaviest(self, origin: Origin) -> float:
        """The work of a batch's longest firing. Lanes share a keyed stage's."""
        lanes = len(self.lanes.homes)
        return max(work / lanes if self.stages[stage].keyed else work for stage, work in origin.work.items())

    def _release(self, changed: Frame, at: float) -> None:
        sink = self.sink.index
        if not self.submit.ordered:
            # Even so, the frames of one batch leave in order, so that a count says which have left.
            frame: Frame | None = changed
            while frame and frame.stage == sink and not frame.origin.snapshot:
                if frame.previous and frame.previous.origin is frame.origin:
                    break
                leaving, frame = frame, frame.next
                self._let_go(leaving, at)
        while (head := self.frames.head) is not None and head.stage == sink:
            self._let_go(head, at)

    def _let_go(self, frame: Frame, at: float) -> None:
        self.frames.remove(frame)
        self.bytes -= frame.size
        self.sink.waiting -= frame.count
        self.moved_at = at
        self.outlet.release(frame, at)
        if (snapshot := frame.origin.snapshot) and self.journal:
            size = self.journal.complete(frame.origin, snapshot)
            if self.ahead and self.ended_early and snapshot.position == self.records_in:
                snapshot.ahead = self.ahead.saved()
            if self.submit.checkpoint_seconds:
                self.outlet.post(Checkpoint(self.job, snapshot), size + _FRAME_BYTES)

    def _grant(self, at: float) -> None:
        if self.is_open and not self.outlet.waiting and self.started is not None:
            if (self.lanes.alarms or self.event_time.ticks) and self.admission.is_exhausted:
                self.heard_at = at  # A source that had to wait was not silent.
            if credit := self.admission.grant(
                self.bytes + self.outlet.bytes, self.memory_limit, self.started
            ):
                self._out.append(credit)

    def check_invariants(self) -> None:
        frames = list(self.frames)
        keys = [frame.key for frame in frames]
        assert keys == sorted(set(keys)), "frames stand in input order"
        assert self.bytes == sum(frame.size for frame in frames)
        assert not any(frame.origin.is_void for frame in frames)
        in_flight = sum(origin.count for origin in {f.origin for f in frames} if not origin.is_counted)
        assert self.records_in == self.finished + self.dropped + in_flight, "the books balance"
        for stage in self.stages[:-1]:
            tasks = stage.shared + [task for tasks in stage.pinned.values() for task in tasks]
            assert stage.waiting == sum(task[3] for task in tasks)
            assert (stage in self.ready) == bool(tasks)
            assert all(frame.stage == stage.index and frame.key == key for key, _, frame, _, _ in tasks)


def is_to_be_singled(frame: Frame) -> bool:
    """Whether this is the first frame of a batch that must run record by record."""
    suspicion = frame.origin.suspicion
    return bool(suspicion and suspicion.is_careful and frame.record is None)
