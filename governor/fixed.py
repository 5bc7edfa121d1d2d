"""Policies that never move."""

from __future__ import annotations

from governor.policy import Decision, Observation, Policy


class Max(Policy):
    """Top voltage and frequency throughout: the paper's MVF."""

    name = "max"

    def decide(self, observation: Observation) -> Decision:
        return Decision(observation.chip.frequencies[-1], "always at top speed")


class Untouched(Policy):
    """For a chip whose frequency is not ours to set."""

    name = "none"
    period = 0.5

    def decide(self, observation: Observation) -> Decision:
        return Decision(None, "frequency is left to the host")
