"""Keeps the watermark of each timed stage, and says which lanes must hear that it has moved, and when."""

from __future__ import annotations

from math import inf

from lpel.scheduler.frames import Frame
from lpel.wire.messages import Barrier, State, Submit
from snet.state.partitions import ONE_PARTITION
from snet.state.watermark import Arrival, Watermark

# What falls due within this time is closed by one tick.
_TICK_SECONDS = 0.02


class _TimedStage:
    def __init__(self, watermark: Watermark, lanes: int, *, is_resumed: bool) -> None:
        self.watermark = watermark
        # By lane: the event time of its next timer, as it last said.
        self.due = [inf] * lanes
        # The lanes that have parts to finish, and so may have earlier timers, each with the turn of its last.
        self.busy: dict[int, int] = {}
        self.has_begun = False
        # Its mark when later stages last heard what it holds back.
        self.passed_on = -inf
        # When its lanes are to emit the totals that have changed. Only they know whether saved ones have.
        self.emits_at = -inf if is_resumed and watermark.rules.emit_every else inf


class EventTime:
    """Time that passes without a record is a tick, which runs through the job in order."""

    def __init__(self, submit: Submit, lanes: int) -> None:
        self._submit = submit
        self._rules = {n: shape.rules for n, shape in enumerate(submit.stages) if shape.rules}
        self._last_stage = max(self._rules, default=-1)
        # A replay's results must not depend on the clock, unless its steps go by arrival.
        self.ticks = any(r.by_arrival or r.follows or r.is_live or r.emit_every for r in self._rules.values())
        # Of the last batch.
        self.partitions = ONE_PARTITION
        self._ticked_at = -_TICK_SECONDS
        # The number of the last tick, until it has reached the last timed stage.
        self._ticking: int | None = None
        saved = submit.resumes.watermarks if submit.resumes else {}
        self._stages = {
            n: _TimedStage(Watermark(rules, saved.get(n)), lanes, is_resumed=bool(submit.resumes))
            for n, rules in self._rules.items()
        }
        # By tick, stage and lane.
        self._holds: dict[int, dict[int, dict[int, tuple[float, float]]]] = {}

    @property
    def watermarks(self) -> dict[int, Watermark]:
        return {n: stage.watermark for n, stage in self._stages.items()}

    def take(self, frame: Frame) -> None:
        """Give a frame whose turn has come its marks, and an empty part for each lane that they concern."""
        stage, origin = self._stages.get(frame.stage), frame.origin
        if stage is None:
            return
        watermark = stage.watermark
        assert frame.parts is not None
        if origin.snapshot:
            origin.snapshot.watermarks[frame.stage] = watermark.save()
            return
        at, through = origin.arrived + self._submit.epoch, origin.first + origin.count
        arrival = Arrival(origin.number, at, origin.partitions, through)
        frame.marks = marks = watermark.advance(frame.timeline, arrival)
        if (emit_every := watermark.rules.emit_every) and frame.count:
            stage.emits_at = min(stage.emits_at, origin.arrived + emit_every)
        if frame.barrier == Barrier.TICK:
            if origin.arrived >= stage.emits_at:
                marks.emits_changes, stage.emits_at = True, inf
            watermark.tick(marks, arrival, origin.silence or 0.0, self._hold(origin.number, watermark))
            stage.passed_on = watermark.mark
            if frame.stage == self._last_stage:
                self._holds.pop(origin.number, None)
                self._ticking = None if self._ticking == origin.number else self._ticking
        if marks.values or not stage.has_begun:
            for lane, due in enumerate(stage.due):
                if due <= watermark.mark or lane in stage.busy or not stage.has_begun:
                    frame.parts.setdefault(lane, b"")
        stage.has_begun = True
        stage.busy |= dict.fromkeys(frame.parts, frame.turn)

    def note(self, frame: Frame, lane: int, state: State) -> None:
        """Hear from a lane that has had a firing."""
        stage = self._stages.get(frame.stage)
        if stage is None or state.due is None or frame.origin.snapshot:
            return
        stage.due[lane] = state.due
        if stage.busy.get(lane) == frame.turn:
            del stage.busy[lane]
        if state.holds and frame.barrier == Barrier.TICK:
            self._holds.setdefault(frame.origin.number, {}).setdefault(frame.stage, {})[lane] = state.holds

    def start_over(self, lanes: int) -> None:
        """There are now so many lanes, and each has yet to say which timers it has."""
        for stage in self._stages.values():
            stage.due, stage.busy, stage.has_begun = [inf] * lanes, {}, False

    def note_tick(self, number: int, at: float) -> None:
        self._ticking, self._ticked_at = number, at

    def alarm(self) -> float:
        """When the next tick is wanted, by the scheduler's clock."""
        if not self.ticks or self._ticking is not None:
            return inf
        alarm = inf
        for stage in self._stages.values():
            watermark = stage.watermark
            if watermark.seen and not stage.has_begun:
                return self._ticked_at + _TICK_SECONDS  # Only its lanes know what was saved.
            # A lane whose timer has been passed is at work on it, and will speak again.
            due = min((due for due in stage.due if due > watermark.mark), default=inf)
            alarm = min(alarm, stage.emits_at, watermark.alarm(due, self.partitions) - self._submit.epoch)
            if due < inf and self._may_pass_on(watermark, due):
                alarm = -inf
        return max(alarm, self._ticked_at + _TICK_SECONDS)

    def _may_pass_on(self, watermark: Watermark, due: float) -> bool:
        """Whether a stage that this one follows has moved since the last tick, far enough to matter."""
        for earlier in map(self._stages.__getitem__, watermark.rules.follows):
            mark, rules = earlier.watermark.mark, earlier.watermark.rules
            if (mark > earlier.passed_on and mark + rules.grain >= due) or self._may_pass_on(
                earlier.watermark, due - rules.grain
            ):
                return True
        return False

    def _hold(self, tick: int, watermark: Watermark) -> float:
        rules, holds = watermark.rules, self._holds.get(tick, {})
        lanes = (held for stage in rules.follows for held in holds[stage].values())
        return min((end if rules.follows_ends else start for start, end in lanes), default=inf)
