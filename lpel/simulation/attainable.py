"""The attainable floor: as the fluid one, but a record runs on one core at a time.

It is a lower bound too, again by duality. A core's time is let for what it could earn by selling work at the
fluid floor's prices. Each record then rents the cheapest core time between its arrival and its due time,
and pays for the power on top. One that is large for its target has to buy speed at a higher price than the
rest. The bound is what the records pay, less all the rent that the chip could take.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from hwmodel import Chip
from hwmodel.hull import ladder
from hwmodel.power import draw, resting_watts
from lpel.simulation.floor import LATE_SHARE, Floats, Load, string_prices, sum_of_largest

# Runs of late records are tried at lengths that grow by this factor.
_GROWTH = 1.2


def attainable_floor(loads: Sequence[Load], chip: Chip, late_share: float = LATE_SHARE) -> float:
    """From time 0 until the last record is due."""
    times, prices = string_prices(loads, chip)
    # Costly records run faster than the string does, which leaves the rest a lower price.
    markets = [_Market(chip, times, np.minimum(prices, cap)) for cap in {0.0, *prices}]
    market = max(markets, key=lambda each: sum(each.paid(load, load.due).sum() for load in loads) - each.rent)
    joules = ladder(chip)[0].watts * times[-1] - market.rent
    for load in loads:
        paid = partial(market.paid, load)
        joules += paid(load.due).sum() - _most_gained(load, paid, load.may_be_late(late_share), times[-1])
    return float(joules)


class _Market:
    """Work has each of `prices` from one of `times` until the next."""

    def __init__(self, chip: Chip, times: Floats, prices: Floats) -> None:
        self._times = times
        self._bids = sorted({0.0, *(rung.price for rung in ladder(chip))})
        seconds, islands = np.diff(times), range(len(chip.islands))
        rents = np.array([_profit(chip, island, prices) for island in islands])
        self.rent = float(np.array([_cores(chip, island) for island in islands]) @ rents @ seconds)
        # For each price that a record may bid for its work: what the best core earns above its rent, so far.
        profits = np.array([_profit(chip, island, np.array(self._bids)) for island in islands])
        surplus = [np.max(profit[:, None] - rents, axis=0).clip(0) * seconds for profit in profits.T]
        self._earned = [np.concatenate([[0.0], np.cumsum(each)]) for each in surplus]

    def paid(self, load: Load, due: Floats) -> Floats:
        """The least that each record costs, if it must be done by then."""
        paid = np.zeros(len(due))
        for bid, earned in zip(self._bids, self._earned, strict=True):
            within = np.interp(due, self._times, earned) - np.interp(load.arrive, self._times, earned)
            paid = np.maximum(paid, bid * load.work - within)
        return paid


def _cores(chip: Chip, island: int) -> int:
    return sum(len(chip.tiles[tile].cores) for tile in chip.islands[island].tiles)


def _profit(chip: Chip, island: int, prices: Floats) -> Floats:
    """The most watts that one core of the island earns at each price, beyond what it draws at rest."""
    core = chip.tiles[chip.islands[island].tiles[0]].cores[0]
    resting = resting_watts(chip.setting(0))[island] / _cores(chip, island)
    settings = [chip.setting(point.mhz) for point in chip.islands[island].kind.points]
    speeds, watts = np.array(
        [(each.speeds[core], draw(each).occupied[core] - resting) for each in settings]
    ).T
    profit: Floats = np.max(prices[:, None] * speeds - watts, axis=1).clip(0)
    return profit


def _most_gained(load: Load, paid: Callable[[Floats], Floats], late: int, end: float) -> float:
    """No choice of so many late records saves more than this.

    In order, late records come in runs, and each must be done when the record after its run is due. Let a
    run's records share its gain equally. None then gets more than from the best run that it could be in.
    """
    on_time = paid(load.due)
    most = sum_of_largest(on_time - paid(load.overdue(late, end)), late)
    if not (load.is_ordered and most):
        return most
    from scipy.ndimage import maximum_filter1d

    places = np.arange(len(on_time))
    # By its last record: the gain of a run of `length`. By record: its share of the best run so far.
    gained, shares, length = np.zeros(len(places)), np.zeros(len(places)), 0
    while length < late:
        shortest, length = length + 1, min(max(int(length * _GROWTH), length + 1), late)
        sums = np.concatenate([[0.0], np.cumsum(on_time - paid(load.overdue(length, end)))])
        gained += sums[(places - shortest + 2).clip(0)] - sums[(places - length + 1).clip(0)]
        ahead = maximum_filter1d(gained / shortest, length, mode="constant", origin=-(length // 2))
        shares = np.maximum(shares, ahead)
    return min(most, sum_of_largest(shares, late))
