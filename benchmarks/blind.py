"""The least energy that a governor without hints can expect on `scc`, for an ordered trace of costs.

    python -m benchmarks.blind TRACE...

Both floors know each record's cost. Here costs are drawn independently from those of the trace, and a record
shows its cost only by ending. All else is in the governor's favour: each core has a voltage of its own, no
record waits for a core, and arrivals are known. Only long records count as late, each with those that it
holds up before the next long one, so that no result counts twice. Put a price on a late result, and dynamic
programming gives each record's cheapest speeds. By duality, any price gives a lower bound.
"""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from benchmarks.governors import BASE
from hwmodel import Chip
from hwmodel.power import draw
from lpel.simulation.attainable import attainable_floor
from lpel.simulation.floor import LATE_SHARE, Floats, Load
from lpel.simulation.scenario import make_scenario

# Seconds of work between changes of speed, and the grain and the most of the time that a record may lose.
STEP, GRAIN, MOST_LOST = 0.02, 0.01, 3.0
# A record is long from these shares of the target on, and so many arrivals stand for all.
LONG, PLACES = (0.5, 0.75), 60
PRICES = np.geomspace(0.2, 50, 9)


def blind_floor(load: Load, chip: Chip, long: float) -> float:
    target, count = float(load.due[0] - load.arrive[0]), len(load.work)
    rest = draw(chip.setting(0))
    gears = [chip.setting(mhz) for mhz in chip.frequencies]
    lost = np.arange(0, MOST_LOST, GRAIN)
    places, gap = np.linspace(0, count - 1, PLACES).astype(int), np.mean(load.work > long * target)

    def late(overruns: Floats) -> Floats:
        """By place and overrun."""
        held = np.searchsorted(load.arrive, load.arrive[places, None] + overruns) - places[:, None]
        results: Floats = (1 - (1 - gap) ** held.clip(0)) / gap
        return results

    # By price, place and time lost: the joules from this depth on, weighted by the chance of getting there.
    onward = np.zeros((len(PRICES), PLACES, len(lost)))
    for depth in np.arange(0, load.work.max(), STEP)[::-1]:
        work, options = np.clip(load.work - depth, 0, STEP).mean(), []
        for gear in gears:
            speed, watts = gear.speeds[0], draw(gear).occupied[0] - rest.occupied[0]
            later = np.arange(len(lost)) + int(STEP * (1 / speed - 1) / GRAIN + 1e-6)
            options.append(onward[..., later.clip(max=len(lost) - 1)] + work * watts / speed)
        ending = np.mean((load.work > max(depth, long * target)) & (load.work <= depth + STEP))
        onward = np.min(options, axis=0) + PRICES[:, None, None] * ending * late(depth + lost - target)
    each = np.max(onward[..., 0].mean(axis=1) - PRICES * LATE_SHARE)
    return float(rest.full * load.due[-1] + count * each)


def main() -> None:
    for path in sys.argv[1:]:
        options: Any = BASE | {"spread": None, "trace": path}
        scenario = make_scenario(None, None, None, options)
        [load] = scenario.loads() or []
        blind = max(blind_floor(load, scenario.chip, long) for long in LONG)
        above = blind / attainable_floor([load], scenario.chip) - 1
        print(f"{path}: {blind:,.0f} J, {above:+.1%} on the attainable floor")


if __name__ == "__main__":
    main()
