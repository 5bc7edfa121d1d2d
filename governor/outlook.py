"""One job as the target governor knows it, and the speed that the job needs."""

from __future__ import annotations

from math import ceil, exp, expm1, inf

from governor.costs import Costs, Spread
from governor.jobs import Job
from governor.pacing import Pacing, plan_pacing
from hwmodel import Chip

ALLOWED_LATE = 0.01
# A job with no target of its own is kept about this many seconds from falling behind.
_PATIENCE = 2.0
_RECORDS_REMEMBERED = 10_000
# The fewest records that one misjudgement is taken to make late.
_SHORTEST_RUN = 8

# These times are shares of the target, so that one set of them serves every job.
_RATE_MEMORY = 0.25
_CORRECTION = 2.0
_AIM, _BOLDEST, _WARIEST = 0.98, 1.05, 0.6
# The share of the time that a record could wait for which the queue is kept, to leave room both ways.
_QUEUE_LEVEL = 0.65
# The rise in demand that a source's credit must be able to take for half a target.
_SURGE = 1.25


class Outlook:
    """Speeds are sums over cores, in which the chip's fastest core at its top frequency is 1."""

    def __init__(self, chip: Chip, job: Job) -> None:
        self._chip = chip
        self._job = job
        self._target = job.target or _PATIENCE
        self._costs = Costs()
        self._rate = self._rate_weight = 0.0
        self._released = self._late = 0.0
        self._limit = self._target
        self._paced: Spread | None = None
        self._pacings: list[Pacing] = []
        self._fastest_first = sorted(range(chip.cores), key=lambda core: -chip.top.speeds[core])

    @property
    def late_share(self) -> float:
        return self._late / self._released if self._late else 0.0

    @property
    def knows_costs(self) -> bool:
        return self._costs.spread is not None

    @property
    def demand(self) -> float:
        """The speed at which work has been arriving."""
        return self._rate * self._costs.mean

    def learn(self, job: Job, seconds: float) -> None:
        self._job = job
        weight = -expm1(-seconds / (self._target * _RATE_MEMORY))
        self._rate_weight += weight * (1 - self._rate_weight)
        self._rate += weight / self._rate_weight * (job.arrived / seconds - self._rate)
        kept = exp(-job.released / _RECORDS_REMEMBERED)
        self._released, self._late = self._released * kept + job.released, self._late * kept + job.late
        if job.finished:
            self._costs.learn(job.finished, self._rate, self._target)
        self._limit = self._target * self._aim() - self._chip.voltage_change_seconds

    def _aim(self) -> float:
        """Bolder while late records are well within what p99 allows, and warier as they use it up."""
        used = self.late_share / ALLOWED_LATE
        if used > 0.5:
            return max(_AIM + (_WARIEST - _AIM) * (used - 0.5) * 2, _WARIEST)
        # A misjudgement makes a run of records late, so there must be room for a run.
        run = max(self._rate * self._target / 4, _SHORTEST_RUN)
        room = (0.5 - used) * ALLOWED_LATE * self._released / run
        return _AIM + (_BOLDEST - _AIM) * min(room, 1)

    def speeds(self) -> tuple[float, float]:
        """The speed that follows demand, and the least for each core at which waiting records are in time."""
        job, mean, spread, limit = self._job, self._costs.mean, self._costs.spread, self._limit
        if spread is None:
            return 0.0, 0.0
        backlog = 0.0
        for run in job.running:
            # A record that has had its mean is still not done.
            expected = run.records * mean
            backlog += expected - run.work if run.work < 0.75 * expected else expected / 4
        # Records wait for the cores that their job has now, which are few if they wait for keyed state.
        cores, urgent = len(job.running) or 1, 0.0
        for group in job.waiting:
            backlog += max(group.records * mean - group.work, 0)
            left, ahead = limit - group.age, backlog / cores
            # Even the costliest must start while top speed can still save it.
            spare = left - spread.worst
            urgent = max(urgent, (ahead + spread.high) / left, ahead / spare) if spare > 0 else inf
        demand = self.demand
        level = _QUEUE_LEVEL * demand * max(limit - spread.worst, 0)
        steady = demand + (backlog - level) / (_CORRECTION * self._target)
        if job.room is not None:
            # A source without a pace cannot be seen to queue, so it must not run out of credit.
            steady = max(steady, _SURGE * demand - job.room * self._costs.per_batch / (self._target / 2))
        return steady, urgent if job.target else 0.0

    def hurry(self, least: list[float], period: float, speed: float) -> None:
        """Raise the `least` MHz of the job's tiles to `speed`, and to what their records need for now."""
        chip, tops, running, spread = self._chip, self._chip.top.mhz, self._job.running, self._costs.spread
        if spread is not self._paced and spread is not None:
            self._paced, self._pacings = spread, plan_pacing(chip, spread)
        for run in running:
            tile = chip.tile_of[run.core]
            mhz = self._pacings[tile].mhz(run.depth, self._limit - run.age, period) if spread else tops[tile]
            if speed:
                kind = chip.tiles[tile].kind
                mhz = max(mhz, kind.at_least(speed * chip.top_speed / kind.capacity).mhz)
            if mhz > least[tile]:
                least[tile] = mhz
        # Where not even one period can be spared, cores must be fast before records reach them.
        if spread is None or spread.worst > self._limit - period:
            for core in self._fastest_first[: len(running) + ceil(3 * self._rate * period) + 1]:
                least[chip.tile_of[core]] = tops[chip.tile_of[core]]
