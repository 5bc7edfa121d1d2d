"""Makes a fast host core keep the pace of a slow emulated one."""

from __future__ import annotations

from hwmodel.chip import Chip

# Lateness beyond this is not paid back: the host fell behind, and the report should show it.
_MAX_DEBT_SECONDS = 0.02


def host_slowdown(chip: Chip, host_cpus: int) -> float:
    """The constant that fits the whole emulated chip, at top speed, into half of the host."""
    return max(1.0, sum(chip.top.speeds) / (host_cpus / 2)) if chip.emulated else 1.0


class Throttle:
    """Says how long a firing holds its core. `speed` is CPU seconds of work done per second.

    Work is counted rather than time, so that a change of speed applies in the middle of a firing.
    """

    def __init__(self, speed: float) -> None:
        self.speed = speed
        self._work = 0.0
        self._since = 0.0
        self._debt = 0.0

    @property
    def until(self) -> float:
        """When the firing ends if the speed stays as it is."""
        return self._since + self._work / self.speed

    @property
    def wake(self) -> float:
        """When to stop sleeping: early by as much as the last sleeps were late."""
        return self._since + self._work / self.speed - self._debt

    def hold(self, started: float, cpu_seconds: float, slept_seconds: float = 0.0) -> None:
        """A firing that began at `started` has run. Time that it slept is not stretched."""
        self._since = started + slept_seconds
        self._work = cpu_seconds

    def change(self, at: float, speed: float) -> None:
        if at > self._since:
            done = min(self._work, (at - self._since) * self.speed)
            self._since += done / self.speed
            self._work -= done
        self.speed = speed

    def release(self, now: float) -> float:
        """End the firing, and say when it was meant to end."""
        until = self.until
        debt = self._debt + now - until
        self._debt = 0.0 if debt < 0 else debt if debt < _MAX_DEBT_SECONDS else _MAX_DEBT_SECONDS
        self._work = 0.0
        return until
