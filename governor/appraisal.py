"""What a job's batches are expected to cost, in energy and lateness, by where and when they start."""

from __future__ import annotations

from collections.abc import Mapping
from math import inf
from typing import NamedTuple

from governor.costs import Costs
from governor.gears import ALONE, Company, gears_of
from governor.jobs import Job
from governor.pacing import Pacing
from governor.pools import Pool, pool_by_tile, pools_of
from governor.spread import Spread
from hwmodel import Chip

# Once a run of late results has used up the allowance, a longer one is no worse. So of the batches that come
# within one target, no more than so many count as held up.
_MOST_FOLLOWERS = 300
# Time is pressing once a whole target of it is worth the energy of so many batches at top speed.
_PRESSING = 1.5
# A pool of cores is enough while demand is under this share of what it can do.
_ROOMY = 0.9
# A slower kind of core has the first turn only if it saves this share.
_WORTHWHILE = 0.05


class Risk(NamedTuple):
    """A late batch is `worth` so many times the energy of a costly one at top speed. While it overruns, it
    holds up so many `followers` a second."""

    worth: float
    followers: float


class Cores(NamedTuple):
    """`pool` has those that a job may use now, and `home` those that its demand calls for."""

    home: Pool
    pool: Pool
    fastest_first: bool = False
    # Those that take the newest of the batches that wait.
    slow: tuple[int, ...] = ()


class Appraisal:
    """It holds for as long as costs, risk and company stay much the same.

    A batch must start while top speed can still do `rare` work. With hints, it may cost `stray` times as
    much as they say. `by_tile` paces the batches that run.
    """

    def __init__(
        self, chip: Chip, costs: Costs, target: float, risk: Risk, company: Mapping[str, Company]
    ) -> None:
        assert costs.depths
        self._chip, self._pools, self._company, self._risk = chip, pools_of(chip), company, risk
        self._depths = depths = costs.depths
        self._slow = tuple(sorted(set(self._pools[-1].cores) - set(self._pools[0].cores)))
        self._size, self._target = costs.per_batch, target
        self._top_joules = gears_of(chip, self._pools[0].tile).joules[-1]
        followers = risk.followers / (1 + risk.followers * target / _MOST_FOLLOWERS)
        pressing = _PRESSING * self._size * self._top_joules / target
        pacings = self._pacings = self._pace(depths, followers)
        self.rare, self.stray = max(pacings[self._pools[0]].schedule(pressing).reach, depths.high), 1.0
        if costs.errors:
            pacings = self._pace(costs.errors, followers * self._size)
            self.stray = max(pacings[self._pools[0]].schedule(pressing).reach, costs.errors.high)
        self.by_tile = [pacings[pool] for pool in pool_by_tile(chip)]

    def _pace(self, spread: Spread, followers: float) -> dict[Pool, Pacing]:
        """By pool, on its slowest kind of core."""
        chip, late_joules, pacings = self._chip, self._risk.worth * spread.dear * self._top_joules, {}
        for pool in self._pools:
            gears = gears_of(chip, pool.tile, self._company.get(chip.tiles[pool.tile].kind.name, ALONE))
            pacings[pool] = Pacing(gears, spread, late_joules, followers)
        return pacings

    def holds_for(self, costs: Costs, risk: Risk, company: Mapping[str, Company]) -> bool:
        worth, followers = self._risk
        return (
            costs.depths is self._depths
            and 0.7 * worth <= risk.worth <= 1.4 * worth
            and 0.7 * followers <= risk.followers <= 1.4 * followers
            and company == self._company
        )

    def choose_cores(self, job: Job, limit: float, queued: float, own: float, demand: float) -> Cores:
        """Slower cores are used if a batch costs less there than it would add by waiting for a faster one.

        Of all `demand`, this much is the job's `own`, and it has so much work `queued`.
        """
        home = pool = self._pools[0]
        fast, span, fastest_first = self._pacings[home], limit - job.hold, False
        at_best, cheapest = fast.within(span).joules, fast.gears.joules[0]
        is_split = self._splits_queue(job, limit)
        for larger in self._pools[1:]:
            slow = self._pacings[larger]
            needed = max(demand, min(demand / _ROOMY + queued / self._target, pool.capacity))
            relief = self._size * (pool.mixer.price(needed) - cheapest)
            surcharge = slow.within(span).joules - at_best
            fastest_first |= surcharge > self._size * (slow.gears.joules[0] - (1 - _WORTHWHILE) * cheapest)
            pays = surcharge < relief
            is_home = home is pool and pays and demand > _ROOMY * pool.suffices
            if job.waiting:
                ahead = queued / max(pool.capacity - demand + own, pool.capacity / 4)
                if_kept = fast.within(limit - job.waiting[-1].age - ahead).joules
                age = _newest_age(job) if is_split else job.waiting[0].age
                pays = slow.within(limit - age).joules < if_kept + relief
            if pays:
                home, pool = larger if is_home else home, larger
        return Cores(home, pool, fastest_first, self._slow if is_split else ())

    def _splits_queue(self, job: Job, limit: float) -> bool:
        """The oldest batches are left to the fastest cores, unless the job gets none of those or is late."""
        return not job.waiting or (
            job.waiting[0].age < limit and any(run.core not in self._slow for run in job.running)
        )

    def weigh_waiting(self, job: Job, span: float, wait: float, effort: float) -> tuple[float, float]:
        """If batches `wait` for so much of their `span`, and cores run at this share of their top speed: the
        joules that this adds to each, and the share of the results that costs like those seen make late."""
        depths, shares = self._depths, {self._pools[0]: 1.0}
        if len(self._pools) > 1 and job.running:
            tile_of, pools, shares = self._chip.tile_of, pool_by_tile(self._chip), {}
            for run in job.running:
                pool = pools[tile_of[run.core]]
                shares[pool] = shares.get(pool, 0.0) + pool.sprint
        added = late = total = 0.0
        for pool, share in shares.items():
            pacing, speed = self._pacings[pool], effort * pool.sprint
            waited = wait if pool is self._pools[0] else min(wait, _newest_age(job))
            reach, _, joules = pacing.within(span - waited, speed)
            if waited:
                added += share * (joules - pacing.within(span, speed).joules)
            late += share * depths.seen_late(max(reach, depths.high), self._risk.followers / pool.sprint)
            total += share
        return max(added, 0.0) / total, late / total

    def haste(self, pool: Pool, work: float, seconds: float, effort: float) -> float:
        """The joules that it adds to have only so much time, for batches of this mean `work` on cores that
        run at this share of their top speed anyway."""
        added = before = 0.0
        for kind in self._pools[: self._pools.index(pool) + 1]:
            pacing, speed = self.by_tile[kind.tile], effort * kind.sprint
            scale = work / pacing.spread.mean
            joules = pacing.within(seconds / scale, speed).joules - pacing.within(inf, speed).joules
            added, before = added + (kind.capacity - before) * scale * joules, kind.capacity
        return added / before

    def late_at_top_speed(self, seconds: float) -> float:
        """The share of the results, by the costs that have been seen, if batches have so much time."""
        return self._depths.seen_late(seconds, self._risk.followers)


def _newest_age(job: Job) -> float:
    """Of the batches that a core could take."""
    return min([group.age for group in job.waiting if not group.is_at_source], default=0.0)
