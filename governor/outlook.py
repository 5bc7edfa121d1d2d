"""One job as the target governor knows it: the cores and the speed that it needs."""

from __future__ import annotations

from collections.abc import Mapping
from math import inf, sqrt

from governor.allowance import ALLOWED_LATE, Allowance
from governor.appraisal import Appraisal, Cores, Risk
from governor.bunching import Bunching
from governor.costs import FEWEST_SAMPLES, Costs
from governor.gears import Company
from governor.grouping import next_share
from governor.jobs import Job
from governor.policy import GROUP_SHARE
from governor.pools import pools_of
from governor.rate import Rate
from hwmodel import Chip

# A job with no target of its own is kept about this many seconds from falling behind.
_PATIENCE = 2.0

# Shares of the target: what is kept in hand, and how far beyond it an unseen cost may be.
_MARGIN, _BEYOND = 0.015, 0.1
# The queue is kept at this share of the time that a batch could wait, and a departure is made up in so many
# times that time. It is never taken to be under this share of the slack or, for making up, of the target.
_QUEUE_LEVEL, _CORRECTION, _LEAST_PATIENCE = 0.7, 2.0, 0.3
# Where a queue saves nothing, it has this level, and is made up in this share of the target.
_SHORT_LEVEL, _BRISK = 0.05, 0.5
# For its first so many batches, an ordered job waits for about so many times the longest that it may expect.
_YOUTH, _YOUNG_WAIT = 1000, 2
# Demand that is above its lasting mean is likely to fall. The queue takes up this share of the difference.
_REVERSION = 0.5
# Power is about quadratic in speed, so the speed that is worth adding goes with the root of what waiting
# costs. Some of that is normal.
_PUSH, _USUAL_STRAIN = 2.0, 0.0225
# The share of the allowance that may go to batches which find their core slow.
_COLD_SHARE = 0.15
# The rise in demand that a source's credit must be able to take for half a target.
_SURGE = 1.25
# A batch jumps the queue if it would run for longer than this share of the target.
_COSTLY = 0.4
# The share of the target that groups get is chosen afresh after so many batches.
_REGROUPING = 8
# For this share of the target, records wait to learn their costs from the first few.
_PROBING = 0.15
# A job whose demand is under this share of the usual has paused, and no bunch of arrivals is expected.
_PAUSED = 0.02


class Outlook:
    """Speeds are sums over cores, in which the chip's fastest core at its top frequency is 1.

    `demand` is the speed at which work has been arriving. `slack` is how much longer than at top speed a
    batch may take, and `least_slack` the same for those whose hints make them jump the queue.
    """

    def __init__(self, chip: Chip, job: Job) -> None:
        self.job = job
        self.target = self.limit = job.target or _PATIENCE
        self.costs = Costs(chip.cores, (1 + _BEYOND) * self.target)
        self.allowance = Allowance(self.target)
        # None until costs are known.
        self.appraisal: Appraisal | None = None
        self.demand = self.batch_rate = self.slack = self.least_slack = 0.0
        self._has_kinds = len(pools := pools_of(chip)) > 1
        self.cores = Cores(pools[-1], pools[-1])
        # Batches that are expected to cost more jump the queue.
        self.costly = inf
        # The tile of each running batch, and the MHz that it needs.
        self.needs: list[tuple[int, float]] = []
        self.group_share, self._ungrouped = GROUP_SHARE, 0
        # Whether any further delay would leave too little time for a bunch of arrivals.
        self.is_crowded = False
        self._chip, self._whole = chip, pools[-1]
        self._rate, self._bunching = Rate(self.target), Bunching(self.target)
        self._queued = self._high = self._rare = self._patience = self._strain = 0.0

    def learn(
        self, job: Job, at: float, seconds: float, company: Mapping[str, Company], caution: float
    ) -> None:
        self.job, self.needs, costs = job, [], self.costs
        rate = self._rate.learn(job.arrived, seconds)
        self._bunching.learn(job.arrived, seconds)
        crowd = max(rate, self._rate.usual)
        # Only a tail of costs brings the mishaps that caution guards against.
        spread = costs.errors or costs.depths
        self.allowance.learn(job, at, crowd, caution if spread and spread.has_tail else 1.0)
        if job.finished:
            costs.learn(job.finished, job.grouping)
        costs.notice(job.running)
        batches = costs.mean / costs.per_batch if costs.per_batch else 1.0
        self.demand, self.batch_rate, self._queued = rate * costs.mean, rate * batches, 0.0
        for group in job.waiting:
            self._queued += max(costs.expected(group.records, group.hint) - group.work, 0)
        if costs.depths:
            risk = Risk(self.allowance.worth, crowd * batches * job.is_ordered)
            if not (self.appraisal and self.appraisal.holds_for(costs, risk, company)):
                self.appraisal = Appraisal(self._chip, costs, self.target, risk, company)

    def review(self, demand: float) -> None:
        """Work out its slack and its cores. `demand` is that of all jobs."""
        appraisal, depths, job = self.appraisal, self.costs.depths, self.job
        if not (appraisal and depths):
            self.slack, self.least_slack = _PROBING * self.target, _PROBING * self.target / 4
            return
        free = max(self.target - job.hold - depths.high, 0.0)
        self.limit = self.target - min(_MARGIN * self.target, 0.2 * free) - self._chip.wake_seconds
        if not job.target:
            self.slack = self.least_slack = self._patience = self.limit
            return
        if self._has_kinds:
            self.cores = appraisal.choose_cores(job, self.limit, self._queued, self.demand, demand)
        self._ungrouped += len(job.finished)
        if job.grouping and self._ungrouped >= _REGROUPING and self._rate.usual:
            self._ungrouped, others, rate = 0, demand - self.demand, self._rate.usual
            self.group_share = next_share(job.grouping, appraisal, self.cores.home, self.limit, rate, others)
        span, speed = self.limit - job.hold, self.core_speed(demand)
        self._high, self._rare, self.costly, self._strain = depths.high, appraisal.rare, inf, 0.0
        if self.costs.is_hinted:
            most = _COSTLY * span * speed
            self._high, self._rare, self.costly = (
                min(self._high, most),
                min(self._rare, most),
                most / appraisal.stray,
            )
        elif job.waiting or job.finished:
            self._weigh_waiting(appraisal, span, speed)
        self.least_slack, self.slack = span - appraisal.rare, max(span - self._rare, 0.0)
        patience = max(span - self._high / speed, _LEAST_PATIENCE * self.slack)
        self._patience, self.is_crowded = min(patience, self.slack), False
        # Gathering records into groups evens their arrivals out.
        if not (job.grouping or job.hold):
            self._allow_for_bunches(span, demand - self.demand)

    def _allow_for_bunches(self, span: float, others: float) -> None:
        usual = self._rate.usual * self.costs.mean
        if self.demand > _PAUSED * usual:
            wait = self._bunching.wait(self._whole, self.costs, max(self.demand, usual), others)
            free = span - self._high - wait
            self.is_crowded = wait > 0 and free < self._queued / self._whole.capacity
            self._patience = min(self._patience, max(free, 0.0))

    def _weigh_waiting(self, appraisal: Appraisal, span: float, speed: float) -> None:
        home, wait = self.cores.home, self._queued / self.demand if self.demand else 0.0
        added, late = appraisal.weigh_waiting(self.job, span, wait, speed / home.sprint)
        self._strain = added / (self.costs.per_batch * home.mixer.top_price + 1e-12)
        self.allowance.foresee(len(self.job.finished), late, appraisal.late_at_top_speed(span))

    def needs_warm_cores(self, reaction: float) -> bool:
        """Whether its records cannot spare the time that it takes to speed a core up."""
        if not self.appraisal or self.allowance.is_flat_out:
            return self.allowance.is_flat_out or reaction > _PROBING * self.target / 2
        if not self.job.target or self.slack >= reaction:
            return False
        late, span = self.appraisal.late_at_top_speed, self.limit - self.job.hold
        return late(span - reaction) - late(self.target) > _COLD_SHARE * ALLOWED_LATE

    def core_speed(self, demand: float) -> float:
        """That of the slowest kind of core, while the chip follows demand."""
        pool = self.cores.home
        return max(pool.crawl, min(demand / pool.capacity, 1.0) * pool.sprint)

    def steady_speeds(self) -> tuple[float, float]:
        """Both follow demand. The first keeps a queue that smooths it, and the second only as much of one as
        keeps the cores busy."""
        job, costs, demand, patience, target = self.job, self.costs, self.demand, self._patience, self.target
        if not costs.depths:
            return 0.0, 0.0
        level = _QUEUE_LEVEL * demand * patience
        if self.least_slack < self.slack:
            # Hints are seen only within the window, and a record at the source cannot jump the queue.
            level = min(
                level, _QUEUE_LEVEL * (job.window * costs.per_batch + demand * max(self.least_slack, 0))
            )
        surplus = self._running_work() + self._queued - level
        steady = demand + surplus / (_CORRECTION * max(patience, _LEAST_PATIENCE * target))
        steady -= _REVERSION * (demand - self._rate.lasting * costs.mean) * patience / target
        if self._strain:
            steady += _PUSH * demand * (sqrt(self._strain + _USUAL_STRAIN) - sqrt(_USUAL_STRAIN))
        if job.room is not None:
            # A source without a pace cannot be seen to queue, so it must not run out of credit.
            steady = max(steady, _SURGE * demand - job.room * costs.per_batch / (target / 2))
        eager = demand + (self._queued - _SHORT_LEVEL * demand * patience) / (_BRISK * target)
        if costs.count < _YOUTH and job.is_ordered and job.target and not costs.errors:
            # The first batch of a far costlier kind must not find its time used up.
            wait = (_YOUNG_WAIT * costs.depths.unheard_of) / (1 - (costs.count / _YOUTH) ** 3)
            steady = max(steady, eager - demand * wait / (_BRISK * target))
        return max(steady, 0.0), eager

    def urgent_speed(self, cores: int, turnover: float) -> float:
        """The least for each of so many `cores` at which waiting records are in time. A core comes free
        after each `turnover` of work."""
        job, costs = self.job, self.costs
        if not (job.waiting and job.target and self.appraisal):
            return 0.0
        urgent, queued, running = 0.0, 0.0, self._running_work() / cores / 2
        scale = max(turnover / costs.per_batch, 1.0) if costs.per_batch else 1.0
        for group in job.waiting:
            queued += max(costs.expected(group.records, group.hint) - group.work, 0) * scale
            left, ahead = self.limit - group.age, queued / cores
            # Even the costliest must start while top speed can still save it.
            spare = left - (self.appraisal.rare if costs.is_hinted and not group.hint else self._rare)
            urgent = max(urgent, (ahead + running + self._high) / left, ahead / spare) if spare > 0 else inf
        return urgent

    def _running_work(self) -> float:
        work, costs, has_units = 0.0, self.costs, self.costs.errors is not None
        for run in self.job.running:
            # A record that has had what was expected is still not done.
            whole = costs.unit(run.records, run.hint) if has_units else costs.mean * run.records
            work += whole - run.work if run.work < 0.75 * whole else whole / 4
        return work

    def hurry(self, least: list[float], period: float) -> None:
        """Raise the `least` MHz of the job's tiles to what their records need for now."""
        chip, costs = self._chip, self.costs
        if not self.appraisal:
            self._probe(least, period)
            return
        tile_of, limit, pacings = chip.tile_of, self.limit, self.appraisal.by_tile
        ramp = chip.voltage_change_seconds
        for run in self.job.running:
            tile = tile_of[run.core]
            if costs.errors:
                unit = costs.unit(run.records, run.hint)
                mhz = pacings[tile].mhz(
                    run.depth / unit, (limit - run.age) / unit, period / unit, ramp / unit
                )
            else:
                mhz = pacings[tile].mhz(run.depth, limit - run.age, period, ramp)
            self.needs.append((tile, mhz))
            if mhz > least[tile]:
                least[tile] = mhz

    def _probe(self, least: list[float], period: float) -> None:
        """A few records find out at top speed what records cost. The rest wait for that, but not for long."""
        chip, running = self._chip, sorted(self.job.running, key=lambda run: -run.age)
        is_overdue = bool(running) and running[0].age + period > self.job.hold + _PROBING * self.target
        for run in running if is_overdue else running[: 2 * FEWEST_SAMPLES]:
            least[chip.tile_of[run.core]] = chip.top.mhz[chip.tile_of[run.core]]
