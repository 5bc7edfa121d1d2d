"""How much of a job's target goes to forming groups, and how much is left for running them slowly."""

from __future__ import annotations

from governor.appraisal import Appraisal
from governor.jobs import Grouping
from governor.pools import Pool

_SHARES = [step / 20 for step in range(1, 18)]
# Where all cores are kept busy, a batch waits for one for this share of the time that it then runs.
_QUEUEING = 0.25
# The model knows little of shares that are far from the present one, and too large a one may be late.
_STEP_UP, _STEP_DOWN = 0.05, 0.1


def next_share(
    grouping: Grouping, appraisal: Appraisal, pool: Pool, target: float, rate: float, others: float
) -> float:
    """A step towards the share with the least modelled power, at this `rate` beside `others`' demand.

    A larger group has fewer calls to pay for, which lets the whole chip go slower. But it leaves less time,
    so its own core has to go faster, and it is more likely to be late.
    """
    per_call, per_row = grouping.per_call, grouping.per_row

    def watts(share: float) -> float:
        # The oldest record waits for as long as the share leaves, unless the group is full before that.
        room = max(share * target - per_call - per_row, 0.0)
        rows = min(1 + rate * room / (1 + rate * per_row), grouping.size)
        work, wait = per_call + per_row * rows, (rows - 1) / rate
        demand = others + work * rate / rows
        crowding = min(demand / (pool.crawl * len(pool.cores)), 1.0)
        left = (target - wait) / (1 + _QUEUEING * crowding**8)
        haste = appraisal.haste(pool, work, left, demand / pool.capacity)
        return pool.mixer.watts(demand) + haste * rate / rows

    best = min(_SHARES, key=lambda share: (round(watts(share), 6), abs(share - grouping.share)))
    step = min(max(best - grouping.share, -_STEP_DOWN), _STEP_UP)
    return round(grouping.share + step, 3)
