"""The policy of Karavadara et al., "Dynamic power management for reactive stream processing on the SCC
tiled architecture" (2016)."""

from __future__ import annotations

import math

from governor.policy import Decision, GovernorError, Observation, Policy

WAITING_THRESHOLD = 3.0


class Paper(Policy):
    """Smooths overload and the count of waiting cores, and moves all islands one step at a time."""

    name = "paper"
    top_voltage = False

    def __init__(
        self,
        *,
        overload_threshold: float = 0.20,
        waiting_threshold: float | None = None,
        overload_alpha: float = 0.3,
        waiting_alpha: float = 0.3,
        period: float = Policy.period,
    ) -> None:
        if not (0 < overload_alpha <= 1 and 0 < waiting_alpha <= 1):
            raise GovernorError(f"each alpha lies in (0, 1], not {overload_alpha} and {waiting_alpha}")
        if math.isnan(overload_threshold) or math.isnan(waiting_threshold or 0):
            raise GovernorError("each threshold must be a number")
        self.overload_threshold = overload_threshold
        self.waiting_threshold = waiting_threshold
        self.overload_alpha = overload_alpha
        self.waiting_alpha = waiting_alpha
        self.period = period
        self._overload = 0.0
        self._waiting = 0.0
        self._changed_at = -math.inf
        self._service = 0.0

    def decide(self, observation: Observation) -> Decision:
        self._overload += self.overload_alpha * (observation.overload - self._overload)
        self._waiting += self.waiting_alpha * (observation.waiting_cores - self._waiting)
        self._service = max(self._service, observation.longest_service)
        mhz, reason = self._choose(observation)
        if mhz is not None and observation.chip.setting(mhz).mhz == observation.setting.mhz:
            mhz = None
        elif mhz is not None and observation.at < self._changed_at + self._settling_seconds(observation, mhz):
            mhz, reason = None, "the last change has yet to show"
        elif mhz is not None:
            self._changed_at, self._service = observation.at, observation.longest_service
        signals = {
            "overload": self._overload,
            "overload_threshold": self.overload_threshold,
            "waiting": self._waiting,
            "waiting_threshold": self._waiting_threshold(observation),
        }
        return Decision(mhz, reason, self.top_voltage, signals)

    def _choose(self, observation: Observation) -> tuple[float | None, str]:
        if self._waiting > self._waiting_threshold(observation):
            return step(observation, -1), "cores are waiting"
        if self._overload > self.overload_threshold:
            return step(observation, +1), "input outruns output"
        return None, "balanced"

    def _waiting_threshold(self, observation: Observation) -> float:
        return WAITING_THRESHOLD if self.waiting_threshold is None else self.waiting_threshold

    def _settling_seconds(self, observation: Observation, mhz: float) -> float:
        # A change shows once a record has crossed the program, and the predictor has caught up.
        return self._service + self.period / self.overload_alpha


class PaperDfs(Paper):
    """The same steps of frequency, at top voltage throughout."""

    name = "paper-dfs"
    top_voltage = True


def step(observation: Observation, steps: int) -> float:
    """The frequency so many steps from the present one, or the end of the range."""
    chip, frequencies = observation.chip, observation.chip.frequencies
    index = min(max(frequencies.index(observation.mhz) + steps, 0), len(frequencies) - 1)
    # The fastest tile rounds a frequency that only other tiles have back up to where it is.
    while steps < 0 < index and max(chip.setting(frequencies[index]).mhz) == observation.mhz:
        index -= 1
    return frequencies[index]
