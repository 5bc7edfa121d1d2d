"""One job inside the scheduler: takes its input in, and holds the parts that see to the rest."""

from __future__ import annotations

import weakref
from functools import partial
from math import inf

from lpel.scheduler.accounts import Cores, Counts, Share
from lpel.scheduler.admission import Admission, usual_window
from lpel.scheduler.checkpoints import Checkpoints
from lpel.scheduler.errands import Errands
from lpel.scheduler.event_time import EventTime
from lpel.scheduler.frames import FRAME_BYTES, Origin
from lpel.scheduler.hosts import Hosts
from lpel.scheduler.lanes import Lanes
from lpel.scheduler.leases import Lightness, is_leasable
from lpel.scheduler.output_buffer import OutputBuffer
from lpel.scheduler.pipeline import Pipeline
from lpel.scheduler.queues import Queues
from lpel.scheduler.rescaling import Rescaling
from lpel.scheduler.sample_runner import SampleRunner
from lpel.scheduler.slack import Slack
from lpel.scheduler.unread import UnreadFrames
from lpel.wire.messages import Barrier, Batch, Checkpoint, Costs, Message, Snapshot, Submit

_LANE_SECONDS = 0.0002


class JobState:
    """Instructions are appended to `out`. `slowdown` turns seconds of work into seconds at top speed.

    Only this package changes a job. Others read it, or go through the `Scheduler`.
    """

    def __init__(
        self,
        submit: Submit,
        cores: int,
        alive: list[int],
        slowdown: float,
        out: list[Message],
        is_governed: bool,
    ) -> None:
        self.submit = submit
        self.number = submit.job
        self.counts, self.share, self.cores = Counts(), Share(), Cores()
        window, lanes = usual_window(cores), submit.lanes or cores
        lanes *= any(shape.keyed for shape in submit.stages)
        self.queues = Queues(submit.stages)
        self.hosts = Hosts(self.queues.stages, submit.stages)
        self.slack = Slack(submit, self.queues.stages[:-1], slowdown, is_governed=is_governed)
        self.admission = Admission(submit, submit.window or window, cores, lanes, self.slack)
        # Without a cycle, an ended job's payloads are freed at once, and need not wait for the collector.
        weak = weakref.proxy(self)
        self.output = OutputBuffer(submit, window, out, partial(JobState._checkpoint, weak))
        self.errands = Errands(submit, self.queues, self.output, out)
        self.lanes = Lanes(submit, lanes, alive, self.queues, self.output)
        self.event_time = EventTime(submit, lanes)
        self.pipeline = Pipeline(
            submit, self.queues, self.lanes, self.event_time, self.output, partial(JobState._finish, weak)
        )
        self._rescaling = Rescaling(self.queues, self.lanes, self.event_time, combines=submit.combines)
        self.unread = UnreadFrames(self.number, self.pipeline, self.queues, out)
        self.samples = None
        if submit.deadline:
            self.samples = SampleRunner(submit, cores, self.queues, self.pipeline, out)
        # A governor has to see each firing as it happens.
        self.lightness = Lightness(submit) if is_leasable(submit) and not is_governed else None
        self.wants_lease = False
        self.started: float | None = None
        # Its input has yet to end, and its cores have been told to drop it.
        self.is_open, self.is_closing = True, False
        # How long a core took to get its last split from a server.
        self.fetching = 0.0
        # When its source last sent something.
        self.heard_at = 0.0
        # For how long it may give nothing before it says why.
        self.patience = 10.0
        self._waits_since = 0.0
        self.checkpoints: Checkpoints | None = None
        self._out = out
        self._slowdown = slowdown
        self._origins = 0

    @property
    def is_drained(self) -> bool:
        return not (self.is_open or self.pipeline.frames.head) and self.output.is_drained

    @property
    def is_full(self) -> bool:
        return self.pipeline.bytes + self.output.bytes > self.admission.memory_limit

    @property
    def moved_at(self) -> float:
        """Since when it has had work and given nothing."""
        return max(self._waits_since, self.pipeline.released_at)

    def set_budget(self, seconds: float, gathered: float = 0.0) -> None:
        """Batches are sized for firings of `seconds`. Those that were held back may take `gathered`."""
        self.share.budget = max(seconds, gathered)
        self.admission.gathered_budget = gathered
        # Cutting a batch up for the lanes takes time however small it is, and must not keep batches small.
        self.admission.budget = seconds + _LANE_SECONDS * len(self.lanes.homes)

    def start(self, at: float) -> None:
        self.started = self.heard_at = self._waits_since = at
        if interval := self.submit.checkpoint_seconds:
            self.checkpoints = Checkpoints(interval, len(self.lanes.homes), at)
        if self.submit.has_initialisers and not self.submit.resumes:
            self._send_barrier(Barrier.BEGIN, at)
        self.grant(at)

    def admit(self, batch: Batch, at: float) -> None:
        size, counts, count = len(batch.payload), self.counts, batch.count
        self._origins += 1
        origin = Origin(self._origins, count, batch.due, at, size, {}, counts.came_in, batch.partitions)
        self.event_time.partitions, origin.hint = batch.partitions, batch.hint
        counts.came_in += count
        counts.arrived, self.wants_lease = batch.arrived, batch.wants_lease
        self.heard_at = at
        if self.pipeline.frames.head is None:
            self._waits_since = at
            self.slack.note_delay(batch.delay)
        self.admission.admit(size)
        frame = self.pipeline.enter(origin, [batch.payload])
        if self.samples:
            self.samples.admit(frame, at)
        else:
            self._rescaling.share(frame)
            if self.lanes.are_few:
                self._rescaling.review(at - (self.started or 0.0))
        if self._rescaling.is_due:
            self._rescaling.begin(self._send_barrier(Barrier.SNAPSHOT, at))
        elif self.checkpoints and self.checkpoints.is_due(at) and not self.output.is_bypassed:
            self._send_barrier(Barrier.SNAPSHOT, at)
        if self.admission.ran_out or self.samples:
            self.grant(at)

    def use(self, alive: list[int]) -> None:
        """A core has joined."""
        if self.is_closing:
            return
        self.lanes.join(alive)
        # What samples have left is cut for the lanes that there are.
        if self.admission.grow(len(alive)) and not self.samples:
            self._rescaling.note_growth()

    def shed(self, count: int) -> None:
        self.counts.came_in += count
        self.counts.dropped += count

    def wake(self, at: float) -> float:
        """Let time pass in the steps, and checkpoint the last records of a silent source. Says when again."""
        if not self.is_open or self.started is None:
            return inf
        if self.event_time.alarm() <= at:
            # A source that has to wait is not silent.
            self._send_barrier(Barrier.TICK, at, 0.0 if self.admission.is_exhausted else at - self.heard_at)
            self.event_time.note_tick(self._origins, at)
        checkpoints = self.checkpoints
        if not (checkpoints and checkpoints.is_behind(self.counts.came_in)):
            return self.event_time.alarm()
        if checkpoints.is_due(at):
            self._send_barrier(Barrier.SNAPSHOT, at)
        return min(self.event_time.alarm(), at + checkpoints.interval)

    def want_checkpoint(self) -> None:
        if self.checkpoints:
            self.checkpoints.is_wanted = True

    def end(self, is_early: bool, at: float) -> None:
        is_saved = is_early and self.checkpoints is not None
        if self.samples and not self.samples.end(self.counts.came_in, is_saved=is_saved):
            return
        self.is_open, self.pipeline.is_stopped = False, is_early
        if is_saved:
            self._send_barrier(Barrier.SNAPSHOT, at)
        elif self.lanes.all:
            self._send_barrier(Barrier.END, at)

    def follow_samples(self, at: float) -> None:
        """After a sample has ended, in whichever way."""
        assert self.samples
        if self.samples.is_stopping:
            self.end(True, at)
        self.samples.start_more()

    def acknowledge(self, count: int, at: float) -> None:
        was_behind = self.output.waiting or self.admission.is_exhausted
        self.output.acknowledge(count, at)
        if was_behind:
            self._waits_since = at
            self.grant(at)

    def grant(self, at: float) -> None:
        """Give the source more credit, if there is room."""
        if self.is_open and not self.output.waiting and self.started is not None:
            if self.event_time.ticks and self.admission.is_exhausted:
                self.heard_at = at  # A source that had to wait was not silent.
            if credit := self.admission.grant(self.pipeline.bytes + self.output.bytes, self.started):
                self._out.append(credit)

    def check_invariants(self) -> None:
        self.pipeline.check_invariants()
        unfinished = {frame.origin for frame in self.pipeline.frames if frame.origin.unfinished}
        assert self.counts.in_flight == sum(origin.count for origin in unfinished), "the books balance"

    def _send_barrier(self, barrier: Barrier, at: float, silence: float | None = None) -> Origin:
        self._origins += 1
        position = self.counts.came_in
        origin = Origin(self._origins, 0, [], at, 0, {}, position, self.event_time.partitions, silence)
        if barrier == Barrier.SNAPSHOT:
            origin.snapshot = Snapshot(position)
            if self.checkpoints:
                self.checkpoints.begin()
        self._rescaling.share(self.pipeline.enter(origin, [], barrier))
        return origin

    def _finish(self, origin: Origin, at: float) -> None:
        self.counts.finish(origin, at)
        work, stages = origin.work, self.queues.stages
        if origin.fetching:
            # A request for few records takes nearly as long as one for many, and must not keep batches small.
            work, self.fetching = work | {0: work[0] - origin.fetching}, origin.fetching
        if lanes := len(self.lanes.homes):
            # Lanes share a keyed stage's work.
            longest = max(seconds / lanes if stages[n].keyed else seconds for n, seconds in work.items())
        else:
            longest = max(work.values())
        if self.slack.is_spent:
            self.slack.learn(origin, at)
        self.admission.finish(origin, longest)
        if self.samples:
            self.samples.note_finished(origin)
        if self.submit.wants_costs:
            costs = {stage: seconds * self._slowdown for stage, seconds in origin.work.items()}
            self._out.append(Costs(self.number, origin.first, origin.count, origin.due, costs, origin.hint))

    def _checkpoint(self, barrier: Origin) -> None:
        """Every lane has saved its state, and all that came before `barrier` has left."""
        snapshot = barrier.snapshot
        assert snapshot
        self._rescaling.complete(barrier)
        if not self.checkpoints:
            return
        self.checkpoints.complete(barrier)
        if self.samples and self.pipeline.is_stopped and snapshot.position == self.counts.came_in:
            snapshot.ahead = self.samples.saved()
        size = sum(len(saved) for lanes in snapshot.states.values() for saved in lanes.values())
        self.output.post(Checkpoint(self.number, snapshot), size + FRAME_BYTES)
