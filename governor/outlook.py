"""One job as the target governor knows it: the cores and the speed that it needs."""

from __future__ import annotations

from math import exp, inf

from governor.allowance import Allowance
from governor.costs import FEWEST_SAMPLES, Costs
from governor.jobs import Job
from governor.pacing import Pacing, plan_pacing
from governor.pools import pools_of
from governor.rate import Rate
from governor.spread import Risk, Spread
from hwmodel import Chip

# A job with no target of its own is kept about this many seconds from falling behind.
_PATIENCE = 2.0

# These times are shares of the target, so that one set of them serves every job.
_CORRECTION = 2.0
_MARGIN = 0.015
# The share of the time that a record could wait for which the queue is kept, to leave room both ways.
_QUEUE_LEVEL = 0.7
# The rise in demand that a source's credit must be able to take for half a target.
_SURGE = 1.25
# A batch jumps the queue if it would run for longer than this share of the target.
_COSTLY = 0.4
# A far costlier kind of record would most likely have shown itself within so many.
_AMBUSH = 300
# A pool of cores is enough while demand is under this share of what it can do.
_ROOMY = 0.9
# For this share of the target, records wait to learn their costs from the first few.
_PROBING = 0.15
# The queue leaves a costly record time for this share of its work at the usual speed, but keeps some slack.
_UNHURRIED, _LEAST_QUEUE = 0.8, 0.3
# Where hints tell the costly records apart, the rest give up only this share of what wariness asks.
_HINTED_WARINESS = 0.3


class Outlook:
    """Speeds are sums over cores, in which the chip's fastest core at its top frequency is 1.

    `slack` is how much longer than at top speed a record may take, and `least_slack` the same for those whose
    hints make them jump the queue. `pool` has the cores that the job may use now, and `home` those that
    its demand calls for.
    """

    def __init__(self, chip: Chip, job: Job) -> None:
        self.job = job
        self.target = self.limit = job.target or _PATIENCE
        self.costs = Costs(chip.cores)
        self.allowance = Allowance(self.target)
        self.rate = self.slack = self.least_slack = 0.0
        self._pools = pools_of(chip)
        self.pool = self.home = self._pools[-1]
        # Batches that are expected to cost more jump the queue.
        self.costly = inf
        self._chip = chip
        self._rate = Rate(self.target)
        self._worst = self._high = self._rare = self._patience = 0.0
        self._paced: Spread | None = None
        self._pacings: list[Pacing] = []

    @property
    def knows_costs(self) -> bool:
        return self.costs.depths is not None

    @property
    def demand(self) -> float:
        """The speed at which work has been arriving."""
        return self.rate * self.costs.mean

    @property
    def batch_rate(self) -> float:
        return self.demand / self.costs.per_batch if self.costs.per_batch else self.rate

    @property
    def exposure(self) -> float:
        """How many batches may be put at the mercy of one that proves far costlier than any so far."""
        if not (self.job.target and self.job.is_ordered) or self.costs.errors:
            return inf
        return 2 + self._chip.cores / 3 + self.costs.count / 100 * exp(self.costs.count / _AMBUSH)

    def learn(self, job: Job, at: float, seconds: float) -> None:
        self.job = job
        self.rate = self._rate.learn(job.arrived, seconds)
        crowd = max(self.rate, self._rate.usual)
        self.allowance.learn(job, at, crowd)
        if job.finished:
            batches = crowd * self.costs.mean / self.costs.per_batch if self.costs.per_batch else crowd
            risk = Risk(self.target - job.hold, batches * job.is_ordered, self.allowance.spend)
            self.costs.learn(job.finished, risk)

    def review(self, demand: float) -> None:
        """Work out its slack and its cores. `demand` is that of all jobs."""
        depths, errors, job = self.costs.depths, self.costs.errors, self.job
        if depths is None:
            self.slack, self.least_slack = _PROBING * self.target, _PROBING * self.target / 4
            return
        free = max(self.target - job.hold - (depths.high if errors else depths.worst), 0.0)
        margin = min(_MARGIN * self.target, 0.2 * free) + (1 - self.allowance.slack) * free * (
            _HINTED_WARINESS if errors else 1
        )
        self.limit = self.target - margin - self._chip.wake_seconds
        if not job.target:
            self._worst, self._high, self._rare = depths.worst, depths.high, depths.rare
            self.slack = self.least_slack = self._patience = self.limit
            return
        span = self.limit - job.hold
        self.costly = _COSTLY * span * self.core_speed(demand) / errors.worst if errors else inf
        most = self.costly * errors.worst if errors else inf
        self._worst, self._high, self._rare = (min(x, most) for x in (depths.worst, depths.high, depths.rare))
        self._choose_pools(demand)
        self.least_slack = span - depths.worst
        self.slack = max(span - max(self._worst, self._rare / self.home.sprint), 0.0)
        unhurried = span - _UNHURRIED * self._high / self.core_speed(demand)
        self._patience = max(min(self.slack, unhurried), _LEAST_QUEUE * self.slack)

    def needs_warm_cores(self, reaction: float) -> bool:
        """Whether its records cannot spare the time that it takes to speed a core up."""
        if not self.knows_costs or self.allowance.is_flat_out:
            return self.allowance.is_flat_out or reaction > _PROBING * self.target / 2
        slack = self.slack if self.allowance.slack < 0.5 else self.limit - self.job.hold - self._high
        return bool(self.job.target) and slack < reaction

    def core_speed(self, demand: float) -> float:
        """That of the slowest kind of core, while the chip follows demand."""
        pool = self.home
        return max(pool.crawl, min(demand / pool.capacity, 1.0) * pool.sprint)

    def _choose_pools(self, demand: float) -> None:
        """Slower cores are used if that is safe and saves energy, or if waiting for a fast one is worse."""
        home = pool = self._pools[0]
        if len(self._pools) > 1:
            waiting, limit = self.job.waiting, self.target * (1 - _MARGIN)
            left = limit - (waiting[0].age if waiting else self.job.hold)
            queued = sum([self.costs.expected(group.records, group.hint) for group in waiting])
            others = demand - self.demand
            for larger in self._pools[1:]:
                fits = self._rare <= larger.sprint * (limit - self.job.hold)
                if home is pool and demand > _ROOMY * (pool.suffices if fits else pool.capacity):
                    home = pool = larger
                    continue
                last_has = (
                    limit - waiting[-1].age - queued / max(pool.capacity - others, pool.capacity / 4)
                    if waiting
                    else inf
                )
                if self._rare <= larger.crawl * left or last_has <= max(larger.sprint * left, 0):
                    pool = larger
        self.home, self.pool = home, pool

    def steady_speed(self) -> float:
        """It follows demand, and keeps a queue that smooths it."""
        job, costs = self.job, self.costs
        if costs.depths is None:
            return 0.0
        demand, running = self.demand, self._running_work()
        queued = sum(
            [max(costs.expected(group.records, group.hint) - group.work, 0) for group in job.waiting]
        )
        level = _QUEUE_LEVEL * demand * self._patience
        level = min(level, running + costs.per_batch * self.exposure)
        if self.least_slack < self.slack:
            # Hints are seen only within the window, and a record at the source cannot jump the queue.
            seen = _QUEUE_LEVEL * job.window * costs.per_batch
            level = min(level, seen + _QUEUE_LEVEL * demand * max(self.least_slack, 0))
        steady = demand + (running + queued - level) / (_CORRECTION * self.target)
        if job.room is not None:
            # A source without a pace cannot be seen to queue, so it must not run out of credit.
            steady = max(steady, _SURGE * demand - job.room * costs.per_batch / (self.target / 2))
        return max(steady, 0.0)

    def urgent_speed(self, cores: int, turnover: float) -> float:
        """The least for each of so many `cores` at which waiting records are in time. A core comes free
        after each `turnover` of work."""
        job, costs, errors = self.job, self.costs, self.costs.errors
        if not (job.waiting and job.target and costs.depths):
            return 0.0
        limit = self.limit * self.allowance.boldness
        urgent, queued, running = 0.0, 0.0, self._running_work() / cores / 2
        scale = max(turnover / costs.per_batch, 1.0) if costs.per_batch else 1.0
        for group in job.waiting:
            queued += max(costs.expected(group.records, group.hint) - group.work, 0) * scale
            left, ahead = limit - group.age, queued / cores
            # Even the costliest must start while top speed can still save it.
            spare = left - (costs.depths.rare if errors and not group.hint else self._rare)
            urgent = max(urgent, (ahead + running + self._high) / left, ahead / spare) if spare > 0 else inf
        return urgent

    def _running_work(self) -> float:
        work, expected = 0.0, self.costs.expected
        for run in self.job.running:
            # A record that has had what was expected is still not done.
            whole = expected(run.records, run.hint)
            work += whole - run.work if run.work < 0.75 * whole else whole / 4
        return work

    def hurry(self, least: list[float], period: float) -> None:
        """Raise the `least` MHz of the job's tiles to what their records need for now."""
        chip, costs = self._chip, self.costs
        spread = costs.errors or costs.depths
        if spread is None:
            self._probe(least, period)
            return
        if spread is not self._paced:
            self._paced, self._pacings = spread, plan_pacing(chip, spread)
        tile_of, limit, pacings = chip.tile_of, self.limit - chip.voltage_change_seconds, self._pacings
        for run in self.job.running:
            tile = tile_of[run.core]
            if costs.errors:
                unit = costs.expected(run.records, run.hint) or 1e-9
                mhz = pacings[tile].mhz(run.depth / unit, (limit - run.age) / unit, period / unit)
            else:
                mhz = pacings[tile].mhz(run.depth, limit - run.age, period)
            if mhz > least[tile]:
                least[tile] = mhz

    def _probe(self, least: list[float], period: float) -> None:
        """A few records find out at top speed what records cost. The rest wait for that, but not for long."""
        chip, running = self._chip, sorted(self.job.running, key=lambda run: -run.age)
        is_overdue = bool(running) and running[0].age + period > self.job.hold + _PROBING * self.target
        for run in running if is_overdue else running[: 2 * FEWEST_SAMPLES]:
            least[chip.tile_of[run.core]] = chip.top.mhz[chip.tile_of[run.core]]
