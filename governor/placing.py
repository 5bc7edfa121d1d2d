"""Which cores each job gets, and in what order the jobs choose."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil

from governor.outlook import Outlook
from governor.policy import Placement
from governor.pools import cheapest_first, pools_of
from hwmodel import Setting

# A record's slack should be so many times the mean wait for a core, or else one is kept free for it.
_WAITS = 4.0
# A batch needs a fast core if, on the others, it would run for longer than this share of the target.
_HURRIED = 0.85
_FEWEST_TO_KEEP_ONE = 8


def by_urgency(outlooks: Sequence[Outlook]) -> list[Outlook]:
    def time_left(outlook: Outlook) -> float:
        return outlook.slack - (outlook.job.waiting[0].age if outlook.job.waiting else 0.0)

    return sorted(outlooks, key=time_left) if len(outlooks) > 1 else list(outlooks)


def spare_cores(outlook: Outlook, before: Sequence[Outlook], speed: float) -> int:
    """How many a job leaves idle for those `before` it, whose records cannot wait for one of its own."""
    if not before:
        return 0
    wait = outlook.costs.per_batch / speed
    needy = [other for other in before if other.job.target and other.slack < _WAITS * wait]
    return min(ceil(sum([other.batch_rate * wait for other in needy])), len(outlook.cores.pool.cores) // 4)


def placement(outlook: Outlook, setting: Setting, demand: float, rank: int, spare: int) -> Placement:
    cores, costs, job = (
        cheapest_first(outlook.cores.pool, setting, outlook.cores.fastest_first),
        outlook.costs,
        outlook.job,
    )
    if not (costs.is_hinted and job.target and outlook.appraisal):
        return Placement(cores, rank, spare, (), outlook.group_share, outlook.cores.slow)
    worst, span, speed = outlook.appraisal.stray, outlook.limit - job.hold, outlook.core_speed(demand)

    def hint_of(work: float) -> float:
        # Rounded, so that a placement does not change with every decision.
        return float(f"{(work - costs.per_record) / costs.per_hint:.2g}")

    hurried = hint_of(_HURRIED * span * speed / worst)
    fast = _fast_cores(outlook, setting, hurried)
    wait = _WAITS * costs.per_batch / speed / len(fast)
    if outlook.least_slack < wait and len(cores) >= _FEWEST_TO_KEEP_ONE:
        # One fast core is kept clear of other work: an idle one, or else the next to be free of it.
        running = {run.core: run.hint for run in job.running}
        kept = min(fast, key=lambda core: (running.get(core, -1.0) >= hurried, core in running, -core))
        cores = tuple([core for core in cores if core != kept])
    costly = [(hint_of(outlook.costly), cores), (hurried, fast)]
    if (critical := hint_of((span - wait) / worst)) > hurried:
        costly.append(
            (critical, (*fast, *(core for core in pools_of(setting.chip)[0].cores if core not in fast)))
        )
    return Placement(cores, rank, spare, tuple(costly), outlook.group_share, outlook.cores.slow)


def _fast_cores(outlook: Outlook, setting: Setting, hint: float) -> tuple[int, ...]:
    """As few islands as have room for the batches with at least this hint: each needs a high voltage."""
    chip, job, pool = setting.chip, outlook.job, pools_of(setting.chip)[0]
    needed = sum([run.hint >= hint for run in job.running]) + sum(
        [g.largest_hint >= hint for g in job.waiting]
    )
    cores: list[int] = []
    for island in pool.islands:
        cores += [core for tile in chip.islands[island].tiles for core in chip.tiles[tile].cores]
        if len(cores) > needed + 1:
            break
    return tuple(sorted(cores, key=lambda core: -setting.speeds[core]))
