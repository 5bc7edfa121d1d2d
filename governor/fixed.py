"""Policies that never move."""

from __future__ import annotations

from governor.policy import Decision, Observation, Policy


class Max(Policy):
    """Top voltage and frequency throughout: the paper's MVF."""

    name = "max"

    def decide(self, observation: Observation) -> Decision:
        return Decision(observation.chip.frequencies[-1], "always at top speed")


class Fixed(Policy):
    """One frequency throughout, on the lowest voltage that carries it."""

    def __init__(self, mhz: float) -> None:
        self.mhz = mhz

    @property
    def name(self) -> str:
        return f"fixed {self.mhz:.0f} MHz"

    def decide(self, observation: Observation) -> Decision:
        return Decision(self.mhz, "always at one speed")


class Untouched(Policy):
    """For a chip whose frequency is not ours to set."""

    name = "none"
    period = 0.5

    def decide(self, observation: Observation) -> Decision:
        is_quiet = not observation.offered and not observation.backlog
        return Decision(None, "frequency is left to the host", rests=is_quiet)
