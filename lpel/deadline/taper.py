"""Towards the end of a job with a deadline, batches shrink so that unequal cores end together."""

from __future__ import annotations

from typing import NamedTuple

from lpel.wire.messages import Submit


class Taper(NamedTuple):
    batches_per_core: int
    # Of the input: the size at which they stop shrinking.
    last_share: float

    def most(self, position: int, items: int, cores: int) -> int:
        """The largest batch that may start at this one of so many items."""
        return max((items - position) // (self.batches_per_core * cores), int(items * self.last_share) + 1)


def taper_of(submit: Submit) -> Taper:
    """A fold sends totals for each batch, so its small batches are dear."""
    return Taper(2, 0.001) if submit.combines else Taper(3, 0.0005)
