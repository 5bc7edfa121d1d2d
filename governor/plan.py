"""The frequencies that the target governor's jobs need until it looks again."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil, inf
from operator import attrgetter, gt

from governor.outlook import Outlook
from governor.placing import spare_cores
from governor.policy import Observation
from governor.pools import cheapest_first, pools_of

_PERIODS_PER_TARGET, _PERIODS_PER_SLACK, _PERIODS_PER_BATCH = 10, 4, 8
_PROMPTS_PER_PERIOD = 8
_SHORTEST_PROMPT, _SHORTEST_PERIOD, _LONGEST_PERIOD = 0.002, 0.005, 1.0

_CAPACITY = attrgetter("capacity")


def period_of(outlooks: Sequence[Outlook]) -> float:
    """Short enough to speed a record up before it has lost its slack, or has held up too many others."""
    period = _LONGEST_PERIOD
    for outlook in outlooks:
        if outlook.job.target:
            period = min(period, outlook.target / _PERIODS_PER_TARGET)
            finest = outlook.costs.per_batch / _PERIODS_PER_BATCH
            if outlook.batch_rate:
                period = min(period, outlook.exposure / outlook.batch_rate)
            period = min(period, max(outlook.slack / _PERIODS_PER_SLACK, finest))
    return max(period, _SHORTEST_PERIOD)


class Plan:
    """For these jobs, most urgent first, with so much speed `besides` for any others.

    `spares` says how many cores each leaves idle for those before it.
    """

    def __init__(
        self, observation: Observation, outlooks: list[Outlook], besides: float, period: float
    ) -> None:
        self._chip = chip = observation.chip
        self._outlooks, self._period = outlooks, period
        self._busy = {run.core for job in observation.jobs for run in job.running}
        home = pools_of(chip)[-1] if besides else max([outlook.home for outlook in outlooks], key=_CAPACITY)
        steady = sum([outlook.steady_speed() for outlook in outlooks])
        steady = steady + besides if besides else home.mixer.nearest_corner(steady)
        working = max(steady, home.crawl * len(home.cores))
        self.spares = [
            spare_cores(outlook, outlooks[:rank], working) for rank, outlook in enumerate(outlooks)
        ]
        self._least = list(home.mixer.slowest)
        urgent = max(map(self._hurry, range(len(outlooks))))
        if is_flat_out := any(outlook.allowance.is_flat_out for outlook in outlooks):
            urgent = inf
        mixer = (pools_of(chip)[-1] if urgent > home.capacity else home).mixer
        base = mixer.rung(max(steady, urgent))
        self.mhz = mixer.mix(max(steady, urgent), self._least)
        is_hurried = any(map(gt, self._least, base))
        has_idle_cores = len(self._busy) < len(home.cores)
        self.prompt = self._prompt(may_slow_down=is_hurried or (has_idle_cores and base != mixer.slowest))
        if len(self._busy) < chip.cores and not besides:
            self._rest_idle_tiles(mixer.slowest)
        if is_flat_out:
            self.reason = "too many records were late"
        elif not all(outlook.knows_costs for outlook in outlooks):
            self.reason = "costs are not known yet"
        elif urgent > steady:
            self.reason = "the queue is getting old"
        else:
            self.reason = "a record is getting old" if is_hurried else "following demand"

    def _hurry(self, rank: int) -> float:
        """Speed up the tiles that this job needs faster. Gives the speed that it needs of the whole chip."""
        outlook, chip, least = self._outlooks[rank], self._chip, self._least
        job, cores = outlook.job, outlook.pool.cores
        if job.target or not outlook.knows_costs:
            outlook.hurry(least, self._period)
        if not job.waiting:
            return 0.0
        speed = outlook.urgent_speed(len(job.running) or 1, 0.0)
        # With hints, one core may be kept for costly records.
        if len(cores) - len(self._busy.intersection(cores)) > self.spares[rank] + bool(outlook.costs.errors):
            # A queue beside idle cores waits for particular ones, and only those need to hurry.
            for tile in {chip.tile_of[run.core] for run in job.running}:
                kind = chip.tiles[tile].kind
                least[tile] = max(least[tile], kind.at_least(speed * chip.top_speed / kind.capacity).mhz)
            return 0.0
        if rank == 0 and len(job.running) < len(cores):
            # It gets every core that comes free.
            turnover = max([each.costs.per_batch for each in self._outlooks if each.job.running], default=0.0)
            speed = min(speed if job.running else inf, outlook.urgent_speed(len(cores), turnover))
        return speed * len(cores)

    def _prompt(self, *, may_slow_down: bool) -> float | None:
        """How soon to look again when work starts or ends, if that is worth it."""
        prompt = inf
        for outlook in self._outlooks:
            if outlook.job.target:
                prompt = min(prompt, outlook.least_slack / _PERIODS_PER_SLACK)
            if may_slow_down:
                finest = outlook.costs.per_batch / _PERIODS_PER_BATCH
                prompt = min(prompt, max(finest, self._period / _PROMPTS_PER_PERIOD))
        return max(prompt, _SHORTEST_PROMPT) if prompt < self._period else None

    def _rest_idle_tiles(self, slowest: Sequence[float]) -> None:
        """Only those idle cores keep their speed that will get work before the next decision."""
        chip, mhz, seconds = self._chip, self.mhz, self.prompt or self._period
        setting, awake = chip.setting(mhz), {chip.tile_of[core] for core in self._busy}
        reaction = chip.voltage_change_seconds + seconds / 2
        for outlook in self._outlooks:
            idle = [chip.tile_of[c] for c in cheapest_first(outlook.pool, setting) if c not in self._busy]
            coming = outlook.batch_rate * seconds + len(outlook.job.waiting)
            awake.update(idle[: round(coming)])
            if outlook.needs_warm_cores(reaction):
                for tile in idle[: ceil(2 * (coming + outlook.batch_rate * reaction)) or 1]:
                    awake.add(tile)
                    mhz[tile] = chip.top.mhz[tile]
        self.mhz = [one if tile in awake else slowest[tile] for tile, one in enumerate(mhz)]
