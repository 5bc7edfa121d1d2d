"""Moves the frames of one job from stage to stage, and releases them in order."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

from lpel.scheduler.event_time import EventTime
from lpel.scheduler.frames import FRAME_BYTES, Frame, Frames, Origin
from lpel.scheduler.lanes import Lanes
from lpel.scheduler.merge import Merge, Merged
from lpel.scheduler.output_buffer import OutputBuffer
from lpel.scheduler.queues import Queues
from lpel.scheduler.stage import Stage, Task
from lpel.wire.messages import Barrier, Piece, Slice, State, Submit
from lpel.wire.shared_buffer import Payload


class Pipeline:
    """`on_finished` is told of each batch whose last frame has reached the sink, and of the time."""

    def __init__(
        self,
        submit: Submit,
        queues: Queues,
        lanes: Lanes,
        event_time: EventTime,
        output: OutputBuffer,
        on_finished: Callable[[Origin, float], None],
    ) -> None:
        self.frames = Frames()
        self.bytes = 0
        # When a frame last left.
        self.released_at = 0.0
        # The job was stopped before the end of its input.
        self.is_stopped = False
        self._is_ordered, self._entry_stage = submit.ordered, submit.entry_stage
        self._ways = [min(shape.takes_turns, len(lanes.homes)) for shape in submit.stages]
        self._queues = queues
        self._sink = queues.sink
        self._lanes = lanes
        self._event_time = event_time
        self._output = output
        self._on_finished = on_finished
        keyed = [stage for stage in queues.stages if stage.keyed]
        for stage in keyed:
            stage.turns = submit.resumes.turns.get(stage.index, 0) if submit.resumes else 0
        # The keyed stages that have seen every frame so far.
        self._caught_up = deque(stage.index for stage in keyed)

    def enter(self, origin: Origin, payloads: list[Payload], barrier: Barrier = Barrier.NONE) -> Frame:
        """A new frame at the first stage, behind all others. It has yet to be queued."""
        stage = 0 if barrier else self._entry_stage
        frame = Frame(
            origin, (origin.number,), stage, origin.count, payloads, origin.size + FRAME_BYTES, barrier
        )
        self.bytes += frame.size
        self.frames.append(frame)
        if self._caught_up:
            frame.blocks, self._caught_up = self._caught_up, deque()
        return frame

    def commit(self, frame: Frame, core: int, pieces: list[Piece], at: float) -> None:
        """Put what a stateless firing left in the place of its frame."""
        if len(pieces) > 1:
            self.replace(frame, [(piece, core) for piece in pieces], at)
            return
        self._place(frame, pieces[0], core, at)
        if frame.blocks or frame.stage == self._sink.index:
            self._go_on(frame, at)

    def replace(self, frame: Frame, pieces: list[tuple[Piece, int]], at: float) -> None:
        """As `commit`, for pieces that each have their own core."""
        successors = self.frames.split(frame, len(pieces))
        for successor, (piece, core) in zip(successors, pieces, strict=True):
            self._place(successor, piece, core, at)
        self._go_on(successors[0], at)

    def single_out(self, frame: Frame, pieces: list[Piece], at: float) -> None:
        """As `commit`, for a frame that has been cut into single records."""
        successors = self.frames.split(frame, len(pieces))
        for successor, piece in zip(successors, pieces, strict=True):
            self._place(successor, piece, 0, at)
            successor.is_single = successor.is_chunk
        self._go_on(successors[0], at)

    def commit_part(self, task: Task, state: State, suspended: list[Piece], at: float) -> None:
        """Take what a lane has given, and pass on as much of the frame's output as is in order."""
        frame, lanes = task.frame, self._lanes
        if not lanes.note(task, state, is_finished=not suspended):
            return
        if frame.origin.snapshot:
            frame.origin.snapshot.states.setdefault(frame.stage, {})[task.lane] = state.saved
        slices, state.slices = state.slices, []
        if suspended:
            assert frame.merge
            self._merge(task, slices, state, at, is_last=False)
            lanes.suspend(task, suspended[0], is_ahead=task.lane in frame.merge.lanes_ahead(lanes.room))
            return
        finished: Task | None = task
        while finished:
            following = lanes.finish(finished)
            self._merge(finished, slices, state, at, is_last=True)
            finished, slices = following, []

    def check_invariants(self) -> None:
        frames = list(self.frames)
        keys = [frame.key for frame in frames]
        assert keys == sorted(set(keys)), "frames stand in input order"
        assert self.bytes == sum(frame.size for frame in frames)
        for stage in self._queues.stages[:-1]:
            tasks = stage.shared + [task for tasks in stage.pinned.values() for task in tasks]
            assert (stage in self._queues.ready) == bool(tasks)
            tasks += [task for lane in self._lanes.all if lane.stage == stage.index for task in lane.queue]
            assert stage.waiting == sum(task.count for task in tasks)
            assert all(task.frame.stage == stage.index for task in tasks)

    def _merge(self, task: Task, slices: list[Slice], state: State, at: float, *, is_last: bool) -> None:
        frame = task.frame
        merge = frame.merge
        assert merge
        self._event_time.note(frame, task.lane, state)
        merge.add(task.lane, slices, is_last=is_last)
        grown = sum([len(each.payload) for each in slices]) - (len(task.payload) if is_last else 0)
        self.resize(frame, frame.size + grown)
        merged = merge.take()
        if merge.is_finished:
            frame.merge = frame.marks = frame.timeline = None
            if merged or frame.barrier:
                self._pass_on(frame, merged or Merged([], 0, None, 0))
            else:
                self.commit(frame, 0, [Piece(self._sink.index, 0, [])], at)
        elif merged:
            self.resize(frame, frame.size - merged.freed)
            self._pass_on(self.frames.split(frame, 2)[0], merged)
            self._lanes.release(frame, merge.lanes_ahead(self._lanes.room))

    def _pass_on(self, frame: Frame, merged: Merged) -> None:
        self._place(frame, Piece(frame.stage + 1, merged.count, merged.payloads, cut=merged.cut), 0, 0.0)

    def resize(self, frame: Frame, size: int) -> None:
        self.bytes += size - frame.size
        frame.size = size

    def _place(self, frame: Frame, piece: Piece, core: int, at: float) -> None:
        size = FRAME_BYTES
        for payload in piece.payloads:
            size += len(payload)
        frame.is_chunk = piece.stage == frame.stage
        frame.stage, frame.count, frame.payloads = piece.stage, piece.count, piece.payloads
        frame.cut, frame.trail = piece.cut, piece.trail
        if frame.deaths or frame.is_single:
            frame.deaths, frame.is_single = 0, False
        if piece.stage == self._sink.index:
            self._finish(frame, size, at)
        elif piece.parts is not None:
            # It waits for its turn: see `_unblock`.
            frame.parts, frame.timeline = piece.parts, piece.timeline
            size += sum(map(len, piece.parts.values()))
        elif piece.resume:
            self._queues.suspend(core, Task(frame.key, 0, frame, 0), piece)
        else:
            self._queues.share(frame)
        self.bytes += size - frame.size
        frame.size = size

    def _finish(self, frame: Frame, size: int, at: float) -> None:
        origin = frame.origin
        self._sink.waiting += frame.count
        origin.unfinished -= 1
        if frame.depth > origin.depth:
            origin.depth = frame.depth
        if size > origin.size:
            origin.size = size
        if origin.due and not origin.unfinished:
            self._on_finished(origin, at)

    def _go_on(self, changed: Frame, at: float) -> None:
        """Let all go on that waited for this frame."""
        if changed.blocks:
            self._unblock(changed, changed.blocks)
        sink = self._sink.index
        if not self._is_ordered:
            # Even so, the frames of one batch leave in order.
            frame: Frame | None = changed
            while frame and frame.stage == sink and not frame.origin.snapshot:
                if frame.previous and frame.previous.origin is frame.origin:
                    break
                leaving, frame = frame, frame.next
                self._release(leaving, at)
        while (head := self.frames.head) is not None and head.stage == sink:
            self._release(head, at)

    def _unblock(self, frame: Frame, blocked: deque[int]) -> None:
        """Let each keyed stage that waited for `frame` take, in order, the frames that are ready for it."""
        while blocked and blocked[0] <= frame.stage:
            stage = self._queues.stages[blocked.popleft()]
            later: Frame | None = frame
            while later is not None and later.stage >= stage.index:
                if later.stage == stage.index:
                    self._give_turn(stage, later)
                later = later.next
            if later is None:
                self._caught_up.append(stage.index)
            elif later.blocks is None:
                later.blocks = deque([stage.index])
            else:
                later.blocks.append(stage.index)

    def _give_turn(self, stage: Stage, frame: Frame) -> None:
        if snapshot := frame.origin.snapshot:
            snapshot.turns[stage.index] = stage.turns
        else:
            stage.turns += 1
        frame.turn = stage.turns
        self._event_time.take(frame)
        assert frame.parts
        if (ways := self._ways[stage.index]) > 1 and not frame.barrier:
            frame.parts = {frame.turn % ways: frame.parts[0]}
        frame.merge = Merge(frame.parts, frame.payloads)
        self._lanes.add(frame, frame.parts, stopped=self.is_stopped)
        frame.parts, frame.payloads = None, []

    def _release(self, frame: Frame, at: float) -> None:
        self.frames.remove(frame)
        self.bytes -= frame.size
        self._sink.waiting -= frame.count
        self.released_at = at
        self._output.release(frame, at)
