"""One job inside the scheduler: moves its frames from stage to stage, and releases them in order."""

from __future__ import annotations

from collections import deque
from heapq import heappush

from lpel.scheduler.admission import Admission
from lpel.scheduler.frames import Frame, Frames, Origin
from lpel.scheduler.latency import Latencies
from lpel.scheduler.stage import Stage
from lpel.wire.messages import Batch, Costs, Deliver, Message, Piece, Signal, State, Submit

# What a frame costs the conductor, apart from its parcels.
_FRAME_BYTES = 600


class Flow:
    """Instructions are appended to `out`. `slowdown` turns seconds of work into seconds at top speed."""

    def __init__(
        self, submit: Submit, cores: int, budget: float, slowdown: float, out: list[Message]
    ) -> None:
        self.submit = submit
        self.job = submit.job
        self.budget = budget
        self.memory_limit = max(64_000_000, 8_000_000 * cores)
        self.admission = Admission(submit.job, 4 * cores + 4, budget)
        self.frames = Frames()
        self.stages = [Stage(index, shape.name, shape.keyed) for index, shape in enumerate(submit.stages)]
        self.sink = Stage(len(self.stages), "sink", False)
        self.stages.append(self.sink)
        for stage, shape in zip(self.stages, submit.stages, strict=False):
            stage.successors = [self.stages[index] for index in shape.successors]
        # The stages with tasks, oldest first. A dict keeps that order, and so keeps runs repeatable.
        self.ready: dict[Stage, None] = {}
        self.bytes = 0
        self.started: float | None = None
        self.is_open = True
        self.heard_at = 0.0

        self.loaded: set[int] = set()
        self.awaited: set[int] = set()
        self.is_closing = False
        self.running = 0
        self.usage = self.usage_at = 0.0
        self.states: dict[int, State] = {}
        self.held: dict[str, int] = {}
        self.alarms: dict[tuple[int, int], float] = {}

        self.records_in = self.records_out = self.finished = self.blank = 0
        self.latencies = Latencies(submit.latency)
        # For the observer, which empties it.
        self.just_finished: deque[Origin] = deque(maxlen=256)
        self.longest_service = 0.0
        self.intended_seconds = self.held_seconds = 0.0

        self._out = out
        self._slowdown = slowdown
        self._origins = 0
        self._has_keyed_stages = any(shape.keyed for shape in submit.stages)
        # The keyed stages that have seen every frame so far.
        self._caught_up = deque(stage.index for stage in self.stages if stage.keyed)
        self._deliverable: deque[Frame] = deque()
        self._unacknowledged: deque[int] = deque()

    @property
    def is_drained(self) -> bool:
        return not (self.is_open or self.frames.head or self._deliverable)

    @property
    def sink_is_behind(self) -> bool:
        return bool(self._deliverable)

    def start(self, at: float) -> None:
        self.started = self.heard_at = at
        if self.submit.has_initialisers:
            self._enter(Origin(0, [], at, 0, {}), [], Signal.BEGIN)
        self._grant(at)

    def admit(self, batch: Batch, at: float) -> None:
        origin = Origin(batch.count, batch.due, at, len(batch.parcel), {}, self.records_in)
        self.records_in += batch.count
        self.heard_at = at
        self.admission.admit(origin.size)
        self._enter(origin, [batch.parcel], Signal.NONE)
        if self.admission.ran_out:
            self._grant(at)

    def tick(self, at: float) -> None:
        self.alarms.clear()
        self._enter(Origin(0, [], at, 0, {}, silence=at - self.heard_at), [], Signal.TICK)

    def end(self, at: float) -> None:
        self.is_open = False
        if self._has_keyed_stages:
            self._enter(Origin(0, [], at, 0, {}), [], Signal.END)

    def acknowledge(self, at: float) -> None:
        self.bytes -= self._unacknowledged.popleft()
        self._deliver(at)

    def commit(self, frame: Frame, core: int, pieces: list[Piece], at: float) -> None:
        """Put what a firing of `frame` left in its place."""
        if frame.parts is not None:
            if self._commit_part(frame, frame.parts, core, pieces):
                return
            pieces = [Piece(self.sink.index, 0, [])]
        if len(pieces) == 1:
            self._place(frame, pieces[0], core, at)
        else:
            for successor, piece in zip(self.frames.split(frame, len(pieces)), pieces, strict=True):
                self._place(successor, piece, core, at)
        if frame.blocks:
            self._unblock(frame)
        if self.submit.ordered:
            frames, sink = self.frames, self.sink.index
            while (head := frames.head) is not None and head.stage == sink:
                frames.remove(head)
                self._deliverable.append(head)
        else:
            self._release_unordered(frame, len(pieces))
        self._deliver(at)

    def _enter(self, origin: Origin, parcels: list[bytes], signal: Signal) -> None:
        self._origins += 1
        frame = Frame(origin, (self._origins,), 0, origin.count, parcels, origin.size + _FRAME_BYTES, signal)
        self.bytes += frame.size
        self.frames.append(frame)
        if self._caught_up:
            frame.blocks, self._caught_up = self._caught_up, deque()
        self._queue(frame)

    def _queue(self, frame: Frame) -> None:
        stage = self.stages[frame.stage]
        heappush(stage.shared, (frame.key, frame.count, frame, 0))
        stage.waiting += frame.count
        self.ready[stage] = None

    def _pin(self, frame: Frame, core: int, count: int, resume: int = 0) -> None:
        stage = self.stages[frame.stage]
        stage.pin(core, (frame.key, count, frame, resume))
        self.ready[stage] = None

    def _place(self, frame: Frame, piece: Piece, core: int, at: float) -> None:
        size = _FRAME_BYTES + sum(map(len, piece.parcels))
        frame.is_chunk = frame.is_chunk or piece.stage == frame.stage
        frame.stage, frame.count, frame.parcels = piece.stage, piece.count, piece.parcels
        if piece.stage == self.sink.index:
            self._finish(frame, size, at)
        elif piece.parts is not None:
            frame.parts = piece.parts  # It is queued when its turn comes: see `_unblock`.
            size += sum(map(len, piece.parts.values()))
        elif piece.resume:
            self._pin(frame, core, piece.count, piece.resume)
        else:
            self._queue(frame)
        self.bytes += size - frame.size
        frame.size = size

    def _unblock(self, frame: Frame) -> None:
        """Let each keyed stage that waited for `frame` take, in order, the frames that are ready for it."""
        blocked = frame.blocks
        while blocked and blocked[0] <= frame.stage:
            stage = self.stages[blocked.popleft()]
            later: Frame | None = frame
            while later is not None and later.stage >= stage.index:
                if later.stage == stage.index and later.parts is not None:
                    stage.turns += 1
                    later.turn, later.is_only_part = stage.turns, len(later.parts) == 1 and not later.parcels
                    for core in later.parts:
                        self._pin(later, core, later.count // len(later.parts))
                    later.count = 0
                later = later.next
            if later is None:
                self._caught_up.append(stage.index)
            elif later.blocks is None:
                later.blocks = deque([stage.index])
            else:
                later.blocks.append(stage.index)

    def _commit_part(self, frame: Frame, parts: dict[int, bytes], core: int, pieces: list[Piece]) -> bool:
        """False if that was the last part and nothing is left of the frame."""
        emitted, *suspended = pieces
        grown = sum(map(len, emitted.parcels)) - len(parts[core])
        parts[core] = b""
        self.bytes += grown
        frame.size += grown
        frame.count += emitted.count
        frame.parcels += emitted.parcels
        if not suspended:
            del parts[core]
            if parts:
                return True
        elif not emitted.parcels:
            self._pin(frame, core, 1, suspended[0].resume)
            return True
        else:
            _, rest = self.frames.split(frame, 2)
            rest.parts, rest.turn, rest.is_only_part = parts, frame.turn, True
            self._pin(rest, core, 1, suspended[0].resume)
        frame.parts = None
        if not frame.parcels and not frame.signal:
            return False
        frame.stage += 1
        self._queue(frame)
        return True

    def _finish(self, frame: Frame, size: int, at: float) -> None:
        origin = frame.origin
        self.sink.waiting += frame.count
        origin.unfinished -= 1
        if frame.depth > origin.depth:
            origin.depth = frame.depth
        if size > origin.size:
            origin.size = size
        if origin.unfinished or not origin.due:
            return
        self.finished += origin.count
        self.admission.finish(origin)
        self.just_finished.append(origin)
        if origin.first_fired is not None and at - origin.first_fired > self.longest_service:
            self.longest_service = at - origin.first_fired
        if self.submit.wants_costs:
            seconds = {stage: work * self._slowdown for stage, work in origin.work.items()}
            self._out.append(Costs(self.job, origin.first, origin.count, origin.due, seconds))

    def _release_unordered(self, first: Frame, count: int) -> None:
        frame: Frame | None = first
        for _ in range(count):
            assert frame is not None
            candidate = frame
            frame = frame.next
            if candidate.stage == self.sink.index:
                self.frames.remove(candidate)
                self._deliverable.append(candidate)

    def _deliver(self, at: float) -> None:
        deliverable, unacknowledged = self._deliverable, self._unacknowledged
        while deliverable and len(unacknowledged) < self.admission.window:
            frame = deliverable.popleft()
            if frame.count:
                self.sink.waiting -= frame.count
                self.records_out += frame.count
                unacknowledged.append(frame.size)
                self._out.append(Deliver(self.job, frame.count, frame.parcels[0]))
            else:
                self.bytes -= frame.size
            origin = frame.origin
            origin.unreleased -= 1
            if not origin.unreleased:
                for due in origin.due:
                    self.latencies.add(at - due, origin.count / len(origin.due))
        self._grant(at)

    def _grant(self, at: float) -> None:
        if self.is_open and not self._deliverable and self.started is not None:
            if self.alarms and self.admission.is_exhausted:
                self.heard_at = at  # A source that had to wait was not silent.
            if credit := self.admission.grant(self.memory_limit - self.bytes, self.started):
                self._out.append(credit)

    def may_exceed_memory(self) -> bool:
        """Whether only running the oldest frame can free memory."""
        return not self._deliverable and not self._unacknowledged

    def check_invariants(self) -> None:
        frames = list(self.frames)
        keys = [frame.key for frame in frames]
        assert keys == sorted(set(keys)), "frames stand in input order"
        assert self.bytes == sum(f.size for f in [*frames, *self._deliverable]) + sum(self._unacknowledged)
        origins = {frame.origin for frame in frames if frame.origin.unfinished}
        assert self.records_in == self.finished + sum(origin.count for origin in origins), "the books balance"
        for stage in self.stages[:-1]:
            tasks = stage.shared + [task for tasks in stage.pinned.values() for task in tasks]
            assert stage.waiting == sum(count for _, count, _, _ in tasks)
            assert (stage in self.ready) == bool(tasks)
            assert all(frame.stage == stage.index and frame.key == key for key, _, frame, _ in tasks)
