"""How much of the chip one job with a deadline still needs."""

from __future__ import annotations

from collections.abc import Mapping
from math import exp, sqrt

from governor.jobs import InputPart, Remaining
from lpel.deadline.estimate import Begun, Estimate, Left
from lpel.deadline.taper import taper_of
from lpel.scheduler.frames import Origin
from lpel.scheduler.job_state import JobState
from lpel.scheduler.sample_runner import Cost

# To give out what a step has held back until the input ends takes about so long a byte, mostly on one core.
_SECONDS_PER_HELD_BYTE = 1e-8
# So many bytes of a lane's totals may only be waiting to be merged, which takes this share of that time.
_UNMERGED_BYTES, _MERGING_SHARE = 4_000_000, 0.1
# Nothing shows what the steps after a fold will cost. Time is kept for so much of the job's other work.
_UNREACHED_SHARE = 0.3
# Of the last batch: while one core does the rest, the others are still finishing theirs.
_LONELY_SHARE = 2 / 3
# For each lane: about what a fold's small last batches cost beyond their items.
_FOLD_TAPER_SECONDS = 0.02
# Rates are averaged over about this share of the time that the job has run.
_MEMORY = 0.25
_LOWEST_YIELD = 0.001
# A job's first moments, with small batches and cold caches, make it look slower than it is.
_SETTLING_SECONDS = 0.7


class Forecast:
    """Work is in seconds on the chip's fastest core at top frequency; `slowdown` turns the host's into that.

    No job turns all of the chip's speed into work: cores wait for messages, for the source or for each other.
    So the work that is left is divided by the share that has been had lately, the job's yield.
    """

    def __init__(self, job: JobState, slowdown: float) -> None:
        assert job.samples
        self._job = job
        self._samples = job.samples
        self._slowdown = slowdown
        self._estimate: Estimate | None = None
        self._finished_work = self._work = 0.0
        # Sums over the recent past.
        self._done = self._offered = self._seconds = 0.0
        self._lag = self._worst_lag = 0.0
        # The work that the end of the input is expected to set off, and the seconds since it came.
        self._ending_work = self._ending_seconds = 0.0

    @property
    def recent_speed(self) -> float:
        """Of the chip's speed, what the job has had to itself."""
        return self._offered / self._seconds if self._seconds else 0.0

    def update(
        self, seconds: float, speed: float, running: Mapping[Origin, float], elapsed: float
    ) -> Remaining | None:
        """The job has had `speed` for these seconds. `running` has the work so far of its firings."""
        samples, begun = self._samples, self._begun(running)
        if self._estimate is None and samples.is_surveyed:
            assert samples.items is not None
            self._estimate, seconds = Estimate(samples.items, has_samples=bool(samples.sizes)), 0.0
        if self._estimate is None:
            return None
        kept = exp(-seconds / (_MEMORY * elapsed))
        self._estimate.cut_at(samples.sizes)
        for first, count, cost in samples.take_finished():
            self._estimate.note(first, count, cost)
            self._finished_work += cost.front + cost.behind
        work = self._finished_work + samples.work + sum(sum(batch.cost) for batch in begun)
        work = work * self._slowdown + sum(done for origin, done in running.items() if origin.is_sample)
        # Until now the cores were loading the program, which says nothing of the rest.
        if seconds:
            if speed and self._done > 0 and elapsed > _SETTLING_SECONDS:
                usual_seconds = (work - self._work) / speed * self._offered / self._done
                self._lag = max(self._lag + seconds - usual_seconds, 0.0)
                self._worst_lag = max(self._worst_lag, self._lag)
            self._done = self._done * kept + work - self._work
            self._offered = self._offered * kept + speed * seconds
            self._seconds = self._seconds * kept + seconds
        self._work = work
        self._expect_ending(seconds)
        left = self._estimate.left(samples.readings, begun)
        return left and self._remaining(left, elapsed)

    def _begun(self, running: Mapping[Origin, float]) -> list[Begun]:
        samples, frames = self._samples, list(self._job.pipeline.frames)
        in_front = {frame.origin for frame in frames if frame.stage < samples.first_keyed}
        begun = []
        for origin in dict.fromkeys(frame.origin for frame in frames):
            if origin.count and origin.unfinished and origin.first not in samples.sizes:
                (front, behind), more = samples.cost_of(origin), running.get(origin, 0.0) / self._slowdown
                cost = Cost(front + more, behind) if origin in in_front else Cost(front, behind + more)
                begun.append(Begun(origin.first, origin.count, cost, origin not in in_front))
        return begun

    @property
    def _position(self) -> float:
        return min(self._job.counts.finished / (self._samples.items or 1), 1.0)

    def _expect_ending(self, seconds: float) -> None:
        job, position = self._job, max(self._position, 0.1)
        if position == 1:
            self._ending_seconds += seconds
        held = 0.0
        for lane in job.lanes.all:
            kind, size = job.submit.stages[lane.stage].holds_back, lane.state.bytes
            if kind == "values":
                held += size / position
            elif kind == "totals":
                # Their keys may go on growing with the input, or stop early.
                held += (size - (1 - _MERGING_SHARE) * min(size, _UNMERGED_BYTES)) / sqrt(position)
        work = held * _SECONDS_PER_HELD_BYTE * self._slowdown
        # State is gone before its results are out. An ending that overruns may go on for as long again.
        self._ending_work = max(work, self._ending_work, self._ending_seconds) if position == 1 else work

    def _remaining(self, left: Left, elapsed: float) -> Remaining:
        job, slowdown = self._job, self._slowdown
        yielded = max(self._done / self._offered, _LOWEST_YIELD) if self._offered else 1.0
        taper = min(_FOLD_TAPER_SECONDS * len(job.lanes.homes), left.likely) if job.submit.combines else 0.0
        least, likely, most = (
            work * slowdown / yielded for work in (left.least, left.likely + taper, left.most + taper)
        )
        items = sum(items for items, _ in left.blocks)
        last_batch = min(left.last_item * items * taper_of(job.submit).last_share, job.share.budget)
        if self._samples.unreached:
            most += _UNREACHED_SHARE * sum(work for _, work in left.blocks) * slowdown / yielded
        return Remaining(
            work=likely,
            least=least * elapsed / (elapsed + _SETTLING_SECONDS),
            most=most,
            tail=(left.last_item + _LONELY_SHARE * last_batch) * slowdown + self._ending_work,
            stall=self._worst_lag,
            position=self._position,
            blocks=[InputPart(size / items, work * slowdown / yielded) for size, work in left.blocks],
        )
