"""Runs samples of a job's input ahead of their turn, and keeps what they leave until it comes.

A sample goes through the stateless stages only. It stops before a keyed stage or the sink, so state and
output know nothing of it until the batch with the same items is admitted and takes over its pieces.
"""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

from msgspec import Struct, field

from lpel.scheduler.frames import Frame, Origin
from lpel.scheduler.pipeline import Pipeline
from lpel.scheduler.queues import Queues
from lpel.scheduler.stage import Task
from lpel.wire.messages import Message, Piece, Result, Sample, Sampled, SampleReading, SampleReadings, Submit

# Once samples have left this much, the rest of them wait for their turn.
MAX_KEPT_BYTES = 32_000_000
# Of the time to pack a sample's totals, a batch saves this share for each item, since its keys repeat more.
_TOTALLING_SAVED = 0.6


class Cost(NamedTuple):
    """Seconds of work on the host: before the first keyed stage, and from there on."""

    front: float
    behind: float


class _Run(Struct):
    origin: Origin
    # Under the key that orders them, each with the core that gave it.
    pieces: list[tuple[tuple[int, ...], Piece, int]] = field(default_factory=list)
    bytes: int = 0
    totalling: float = 0.0
    unfinished: int = 1
    # The batch whose turn has come.
    heir: Frame | None = None


class SampleRunner:
    def __init__(
        self, submit: Submit, cores: int, queues: Queues, pipeline: Pipeline, out: list[Message]
    ) -> None:
        # How many items the source has, once that is known.
        self.items = submit.items
        # By their first item: the size of every sample, and the readings of those that have run.
        self.sizes: dict[int, int] = {}
        self.readings: dict[int, SampleReading] = {}
        # Of the samples that this run has started, and has finished.
        self.records, self.work = 0, 0.0
        # The job is being stopped, and waits for its samples so that it can save them.
        self.is_stopping = False
        # From whoever watches the job: how long it will take in all, and why that is too long.
        self.predicted: float | None = None
        self.warning = ""
        keyed, sink = [stage.index for stage in queues.stages if stage.keyed], queues.sink.index
        # Stages behind state that no batch has reached. They may get all their records when the input ends.
        behind = range(keyed[0] + 1, sink) if keyed else ()
        self.unreached = {index for index in behind if not submit.stages[index].is_empty}
        self.first_keyed = keyed[0] if keyed else sink
        self._job = submit.job
        self._queues = queues
        self._pipeline = pipeline
        self._finished: list[tuple[int, int, Cost]] = []
        self._cores = cores
        self._out = out
        # A sample is too small to show how many totals a fold gets, so that work goes by the rest.
        self._counts_onward = not submit.combines
        self._waiting: dict[int, Sample] = {}
        self._running: dict[int, _Run] = {}
        self._kept: dict[int, _Run] = {}
        self._bytes = 0
        # The size and work of the latest batches.
        self._latest: deque[tuple[int, float]] = deque(maxlen=cores + 4)
        self._batches = 0
        # A core's first firings pay for imports and cold caches, and would make a sample look costly.
        self._next_report = 2 * cores
        self._has_ended = self._owes_readings = self._has_reported = False
        for sampled in submit.resumes.ahead if submit.resumes else ():
            self._restore(sampled)

    @property
    def is_surveyed(self) -> bool:
        """Whether the first round of samples is over, or has gone as far as there is room."""
        is_busy = self._running or (self._waiting and self._has_room)
        return self._has_reported or (self.items is not None and not is_busy)

    def cost_of(self, origin: Origin) -> Cost:
        front = sum([work for stage, work in origin.work.items() if stage < self.first_keyed])
        return Cost(front, sum(origin.work.values()) - front)

    def take_finished(self) -> list[tuple[int, int, Cost]]:
        """The first item, size and cost of each other batch that has finished since the last call."""
        finished, self._finished = self._finished, []
        return finished

    def add(self, sample: Sample) -> None:
        # The client answers readings even while its source is being stopped.
        if not self._has_ended:
            self.sizes[sample.first], self._waiting[sample.first] = sample.count, sample

    def begin(self, items: int) -> None:
        self.items, self._owes_readings = items, True
        # From the end, and then ever more finely, so that however few there is room for cover the input.
        places = enumerate(sorted(self._waiting.items(), reverse=True))
        self._waiting = dict(sample for _, sample in sorted(places, key=lambda p: f"{p[0]:016b}"[::-1]))
        self.start_more()

    def admit(self, frame: Frame, at: float) -> None:
        """Queue a new batch, unless it is a sample that has run or is running."""
        first = frame.origin.first
        self._waiting.pop(first, None)
        run = self._running.get(first) or self._kept.get(first)
        if run and run.origin.count == frame.count:
            run.heir = frame
            self._hand_over(run, at)
        else:
            self._queues.share(frame)
        self.start_more()

    def note_finished(self, origin: Origin) -> None:
        if origin.first in self.sizes:
            return
        self._finished.append((origin.first, origin.count, cost := self.cost_of(origin)))
        self._latest.append((origin.count, sum(cost)))
        self.unreached -= origin.work.keys()
        self._batches += 1
        if self._batches == self._next_report:
            # The first round waits to hear that batches have grown.
            self._next_report += self._cores if self.items is None else self._batches
            self._owes_readings = True
            self._report_if_owed()

    def commit(self, frame: Frame, result: Result, pieces: list[Piece], at: float) -> None:
        run, core = self._running[frame.origin.first], result.core
        run.totalling += result.totalling
        run.unfinished -= 1
        for number, piece in enumerate(pieces):
            key = (*frame.key, number)
            if self._is_at_rest(piece) or not self._has_room:
                self._keep(run, key, piece, core)
                continue
            run.unfinished += 1
            successor = Frame(run.origin, key, piece.stage, piece.count, piece.payloads, 0)
            successor.is_chunk, successor.trail = piece.stage == frame.stage, piece.trail
            if piece.resume:
                self._queues.suspend(core, Task(key, 0, successor, 0), piece)
            else:
                self._queues.share(successor)
        if not run.unfinished:
            self.work += sum(run.origin.work.values())
            self._complete(self._running.pop(run.origin.first))
            self._hand_over(run, at)

    def lose(self, core: int, lost: set[Origin]) -> None:
        """Give up the samples of which a dead core had a part. Their items run in their turn, as any do."""
        for run in [*self._running.values(), *self._kept.values()]:
            if run.origin in lost or any(piece.resume and home == core for _, piece, home in run.pieces):
                self._give_up(run)

    def start_more(self) -> None:
        while (
            self.items is not None and self._waiting and len(self._running) < self._cores and self._has_room
        ):
            sample = self._waiting.pop(next(iter(self._waiting)))
            run = self._running[sample.first] = _Run(_origin(sample.first, sample.count))
            # Keys below those of all batches, so that samples run first.
            self._queues.share(Frame(run.origin, (-1, sample.first), 0, sample.count, [sample.payload], 0))
            self.records += sample.count
        self._report_if_owed()

    def end(self, items: int, *, is_saved: bool) -> bool:
        """The input has ended after so many items. False if samples must finish first."""
        self._has_ended = True
        self._waiting.clear()
        if self.items is None:
            self.items = items
        self.is_stopping = is_saved and bool(self._running)
        for run in [] if is_saved else [run for run in self._running.values() if not run.heir]:
            self._give_up(run)
        return not self.is_stopping

    def saved(self) -> list[Sampled]:
        """The samples whose turn has not come, for a later run of the job."""
        return [
            Sampled(
                first,
                run.origin.count,
                [piece for _, piece, _ in run.pieces],
                run.origin.work,
                run.origin.blank,
                [entry[1:] for entry in run.origin.rejected or ()],
                run.origin.surplus,
            )
            for first, run in self._kept.items()
            if not any(piece.resume for _, piece, _ in run.pieces)
        ]

    @property
    def _has_room(self) -> bool:
        return self._bytes < MAX_KEPT_BYTES

    def _is_at_rest(self, piece: Piece) -> bool:
        return piece.parts is not None or piece.stage == self._queues.sink.index

    def _report_if_owed(self) -> None:
        if self._owes_readings and not (self._running or self._waiting):
            self._owes_readings, self._has_reported = False, self.items is not None
            batches = sorted(self._latest, key=lambda batch: batch[1] / batch[0]) or [(1, 0.0)]
            self._out.append(SampleReadings(self._job, self.readings.copy(), *batches[len(batches) // 2]))

    def _keep(self, run: _Run, key: tuple[int, ...], piece: Piece, core: int) -> None:
        size = sum(map(len, [*piece.payloads, *(piece.parts or {}).values()]))
        run.pieces.append((key, piece, core))
        run.bytes += size
        self._bytes += size

    def _complete(self, run: _Run) -> None:
        origin = run.origin
        run.pieces.sort(key=lambda entry: entry[0])
        self._kept[origin.first] = run
        if all(self._is_at_rest(piece) for _, piece, _ in run.pieces):
            onward = sum(piece.count for _, piece, _ in run.pieces if piece.parts) * self._counts_onward
            front = max(self.cost_of(origin).front - _TOTALLING_SAVED * run.totalling, 0.0)
            self.readings[origin.first] = SampleReading(front / origin.count, onward / origin.count)

    def _restore(self, sampled: Sampled) -> None:
        origin = _origin(sampled.first, sampled.count)
        origin.work, origin.blank, origin.surplus = sampled.work, sampled.blank, sampled.surplus
        origin.rejected = [((-1, n), *entry) for n, entry in enumerate(sampled.rejected)]
        run = _Run(origin, unfinished=0)
        for number, piece in enumerate(sampled.pieces):
            self._keep(run, (number,), piece, 0)
        self.sizes[sampled.first] = sampled.count
        self._complete(run)

    def _hand_over(self, run: _Run, at: float) -> None:
        if run.unfinished or not run.heir:
            return
        self._forget(run)
        origin, sample = run.heir.origin, run.origin
        origin.work, origin.blank, origin.rejected = sample.work, sample.blank, sample.rejected
        origin.surplus = sample.surplus
        self._pipeline.replace(run.heir, [(piece, core) for _, piece, core in run.pieces], at)

    def _give_up(self, run: _Run) -> None:
        self._forget(run)
        run.origin.is_void = True
        self._queues.withdraw(lambda _, task: task.frame.origin is run.origin)
        if run.heir:
            self._queues.share(run.heir)

    def _forget(self, run: _Run) -> None:
        self._running.pop(run.origin.first, None)
        self._kept.pop(run.origin.first, None)
        self._bytes -= run.bytes


def _origin(first: int, count: int) -> Origin:
    return Origin(-1, count, [], 0.0, 0, {}, first, is_sample=True)
