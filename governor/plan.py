"""The frequencies that the target governor's jobs need until it looks again."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from math import ceil, inf
from operator import attrgetter, gt

from governor.outlook import Outlook
from governor.placing import spare_cores
from governor.policy import Observation
from governor.pools import cheapest_first, pools_of
from hwmodel import Setting
from hwmodel.power import draw

_PERIODS_PER_TARGET, _PERIODS_PER_SLACK, _PERIODS_PER_BATCH = 10, 4, 8
_PROMPTS_PER_PERIOD = 8
# The share of the power that may go to waste for want of looking sooner.
_WASTE = 0.008
_SHORTEST_PROMPT, _SHORTEST_PERIOD, _LONGEST_PERIOD = 0.002, 0.005, 1.0

_CAPACITY = attrgetter("capacity")


def period_of(outlooks: Sequence[Outlook]) -> float:
    """Short enough to speed a record up before it has lost its slack, or has held up too many others."""
    period = _LONGEST_PERIOD
    for outlook in outlooks:
        if outlook.job.target:
            period = min(period, outlook.target / _PERIODS_PER_TARGET)
            finest = outlook.costs.per_batch / _PERIODS_PER_BATCH
            period = min(period, max(outlook.slack / _PERIODS_PER_SLACK, finest))
    return max(period, _SHORTEST_PERIOD)


class Plan:
    """For these jobs, most urgent first, with so much speed `besides` for any others.

    `setting` has them. `spares` says how many cores each leaves idle for those before it.
    """

    def __init__(
        self, observation: Observation, outlooks: list[Outlook], besides: float, period: float
    ) -> None:
        self._chip = chip = observation.chip
        self._outlooks, self._period = outlooks, period
        self._busy = {run.core for job in observation.jobs for run in job.running}
        home = (
            pools_of(chip)[-1]
            if besides
            else max([outlook.cores.home for outlook in outlooks], key=_CAPACITY)
        )
        speeds = [outlook.steady_speeds() for outlook in outlooks]
        steady, eager = sum([speed for speed, _ in speeds]), sum([speed for _, speed in speeds])
        # A queue saves energy only by moving work to a time when it is cheaper.
        steady = max(steady, min(eager, home.mixer.cheap))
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
        self.setting = chip.setting(mixer.mix(max(steady, urgent), self._least))
        # What the chip could go back to when some work ends.
        calm = mixer.slowest if len(self._busy) < len(home.cores) else base
        self.prompt = self._prompt(_saving(self.setting, calm) * working / len(home.cores))
        self.is_crowded = any(outlook.is_crowded for outlook in outlooks)
        if len(self._busy) < chip.cores and not (besides or self.is_crowded):
            self._rest_idle_tiles(mixer.slowest)
        if is_flat_out:
            self.reason = "too many records were late"
        elif not all(outlook.appraisal for outlook in outlooks):
            self.reason = "costs are not known yet"
        elif self.is_crowded:
            self.reason = "arrivals may bunch"
        elif urgent > steady:
            self.reason = "the queue is getting old"
        else:
            self.reason = "a record is getting old" if any(map(gt, self._least, base)) else "following demand"

    def _hurry(self, rank: int) -> float:
        """Speed up the tiles that this job needs faster. Gives the speed that it needs of the whole chip."""
        outlook, chip, least = self._outlooks[rank], self._chip, self._least
        job, cores = outlook.job, outlook.cores.pool.cores
        if job.target or not outlook.appraisal:
            outlook.hurry(least, self._period)
        if outlook.is_crowded:
            return inf
        if not job.waiting:
            return 0.0
        speed = outlook.urgent_speed(len(job.running) or 1, 0.0)
        # With hints, one core may be kept for costly records.
        if len(cores) - len(self._busy.intersection(cores)) > self.spares[rank] + outlook.costs.is_hinted:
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

    def _prompt(self, waste: float) -> float | None:
        """How soon to look again when work starts or ends, if that is worth it.

        Looking only after as long as a batch takes at top speed would `waste` about this share of the power.
        """
        prompt = inf
        for outlook in self._outlooks:
            if outlook.job.target:
                prompt = min(prompt, outlook.least_slack / _PERIODS_PER_SLACK)
            if waste > 0:
                finest = outlook.costs.per_batch * max(_WASTE / waste, 1 / _PERIODS_PER_BATCH)
                prompt = min(prompt, max(finest, self._period / _PROMPTS_PER_PERIOD))
        return max(prompt, _SHORTEST_PROMPT) if prompt < self._period else None

    def _rest_idle_tiles(self, slowest: Sequence[float]) -> None:
        """Only those idle cores keep their speed that will get work before the next decision."""
        chip, mhz, seconds = self._chip, list(self.setting.mhz), self.prompt or self._period
        tile_of, reaction = chip.tile_of, chip.voltage_change_seconds + seconds / 2
        resting = {tile for tile, is_fast in enumerate(map(gt, mhz, slowest)) if is_fast}
        resting.difference_update([tile_of[core] for core in self._busy])
        for outlook in self._outlooks:
            if not ((needs_warm := outlook.needs_warm_cores(reaction)) or resting):
                continue
            _, pool, fastest_first, _ = outlook.cores
            idle = [
                tile_of[c] for c in cheapest_first(pool, self.setting, fastest_first) if c not in self._busy
            ]
            coming = outlook.batch_rate * seconds + len(outlook.job.waiting)
            resting.difference_update(idle[: round(coming)])
            if needs_warm:
                # As a last resort, all are ready for a burst.
                is_all = outlook.allowance.is_flat_out and outlook.slack < reaction
                for tile in (
                    idle if is_all else idle[: ceil(2 * (coming + outlook.batch_rate * reaction)) or 1]
                ):
                    resting.discard(tile)
                    mhz[tile] = chip.top.mhz[tile]
        for tile in resting:
            mhz[tile] = slowest[tile]
        if tuple(mhz) != self.setting.mhz:
            self.setting = chip.setting(mhz)


@lru_cache(maxsize=4096)
def _saving(setting: Setting, mhz: tuple[float, ...]) -> float:
    """The share of the power that these frequencies would save."""
    return 1 - draw(setting.chip.setting(mhz)).full / (draw(setting).full or 1.0)
