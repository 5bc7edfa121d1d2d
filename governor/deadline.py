"""The least energy that finishes every job by its deadline."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from itertools import accumulate
from math import inf

from governor.ema import Ema
from governor.jobs import Due, Remaining
from governor.policy import Decision, GovernorError, Observation
from governor.pools import pools_of
from governor.target import Target
from hwmodel import Chip
from hwmodel.hull import ladder, thriftiest

_PERIODS_PER_DEADLINE, _CLOSER = 200, 10
_SHORTEST_PERIOD, _LONGEST_PERIOD = 0.01, 0.5
# Plans also end early by the time for which any host may stall, or this one has, if that is not long.
_STALL_SECONDS, _STALL_SHARE, _SEEN_STALL_SHARE = 0.05, 0.01, 0.04
# So much of a deadline may pass at the thriftiest speed before costs are known.
_UNHURRIED_SHARE = 0.005
# A change of voltage wastes time, so the chip slows down only with this much to spare.
_SPARE = 1.005


def period_for(dues: Iterable[Due]) -> float:
    """Shorter while a job waits for its first plan, and as its deadline comes near."""
    seconds = min(
        min(due.seconds, _CLOSER * abs(due.left)) / (1 if due.remaining else _CLOSER) for due in dues
    )
    return min(max(seconds / _PERIODS_PER_DEADLINE, _SHORTEST_PERIOD), _LONGEST_PERIOD)


class Deadline(Target):
    """Spreads the work that is left over the time that is left. Other jobs are served as by `target`.

    It takes the first rung of the hull that is fast enough. That gains time until the rung below will do, so
    the two are mixed, faster first. `idle_watts` is what the machine draws once its jobs are done: the less
    that is, the more it pays to finish early. Plans end early by `margin`, a share of the deadline.
    """

    name = "deadline"

    def __init__(self, idle_watts: float = 0.0, margin: float = 0.003) -> None:
        super().__init__()
        if not idle_watts >= 0:
            raise GovernorError(f"idle_watts must be 0 or more, not {idle_watts!r}")
        if not 0 <= margin < 1:
            raise GovernorError(f"margin is a share of the deadline, from 0 to under 1, not {margin!r}")
        self.idle_watts = idle_watts
        self.margin = margin
        self._speed = inf

    def decide(self, observation: Observation) -> Decision:
        dues = {job.number: job.due for job in observation.jobs if job.due}
        if not dues:
            return self._without_deadline(observation)
        dues = dict(sorted(dues.items(), key=lambda entry: entry[1].left))
        chip, period = observation.chip, period_for(dues.values())
        others = [job for job in observation.jobs if not job.due]
        top = max(ladder(chip)[-1].speed - self._learn(observation, others), 1e-9)
        # Other jobs keep the chip on anyway, so beside them nothing is gained by finishing early.
        slowest = 0.0 if others else thriftiest(chip, self.idle_watts).speed
        speed, reason = _needed(list(dues.values()), chip, top, slowest, period, self.margin)
        finishes = _finishes(dues, chip, min(speed, top))
        if not others:
            self.period = period
            return Decision(self._rung(chip, speed, slowest), reason, finishes=finishes)
        decision = self._serve(observation, speed)
        self.period = min(self.period, period)
        # If the others have asked for top speed, there is no telling how much of it they will use.
        return (
            decision
            if decision.mhz == inf
            else replace(decision, reason=reason, finishes=finishes, rests=False)
        )

    def _without_deadline(self, observation: Observation) -> Decision:
        warning = "the governor 'deadline' had no deadline to meet, so it followed 'target' or 'ema'"
        return replace(super().decide(observation), warning=warning)

    def _without_target(self, observation: Observation) -> Decision:
        return self._ema.decide(observation)

    def _rung(self, chip: Chip, speed: float, slowest: float) -> tuple[float, ...]:
        mixer = pools_of(chip)[-1].mixer
        if speed > slowest and mixer.rung(speed * _SPARE) == mixer.rung(self._speed):
            speed *= _SPARE
        self._speed = speed
        return mixer.rung(speed)


class Default(Deadline):
    """`deadline` while a job has a deadline, else `target` while one has a latency target, and else `ema`."""

    name = Ema.name

    def decide(self, observation: Observation) -> Decision:
        if any(job.due for job in observation.jobs):
            self.name = Deadline.name
        else:
            self.name = Target.name if any(job.target for job in observation.jobs) else Ema.name
        return super().decide(observation)

    def _without_deadline(self, observation: Observation) -> Decision:
        return Target.decide(self, observation)


def _needed(
    dues: list[Due], chip: Chip, top: float, slowest: float, period: float, margin: float
) -> tuple[float, str]:
    """Jobs run by their deadlines, so each needs a speed for itself and all before it."""
    if any(due.is_hopeless for due in dues):
        return inf, "the deadline cannot be met"
    speed = likely = most = 0.0
    for due in dues:
        if due.remaining is None:
            is_early = due.seconds - due.left + period <= _UNHURRIED_SHARE * due.seconds
            speed = max(speed, thriftiest(chip, 0.0).speed if is_early else inf)
            continue
        likely, most = likely + due.remaining.work, most + due.remaining.most
        seconds = due.left - _margin_seconds(due, margin) - _tail_seconds(due.remaining, chip)
        # Whatever this period is spent on, top speed must still be enough if the estimates are low.
        if most >= top * (seconds - period - chip.voltage_change_seconds):
            return inf, "there is no time to spare"
        speed = max(speed, likely / seconds)
    if not all(due.remaining for due in dues):
        return max(speed, slowest), "costs are not known yet"
    return (
        (speed, "on course for the deadline") if speed > slowest else (slowest, "finishing early is cheapest")
    )


def _margin_seconds(due: Due, margin: float) -> float:
    seen = min(due.remaining.stall if due.remaining else 0.0, _SEEN_STALL_SHARE * due.seconds)
    return margin * due.seconds + max(min(_STALL_SECONDS, _STALL_SHARE * due.seconds), seen)


def _tail_seconds(remaining: Remaining, chip: Chip) -> float:
    """The last work may fall to the slowest core."""
    return remaining.tail / min(chip.top.speeds)


def _finishes(dues: dict[int, Due], chip: Chip, speed: float) -> dict[int, float]:
    """A hopeless job shares the cores with the rest, which leaves no plan to tell of."""
    known = {job: due.remaining for job, due in dues.items() if due.remaining}
    if not speed or any(due.is_hopeless for due in dues.values()):
        return {}
    totals = accumulate(remaining.work for remaining in known.values())
    return {
        job: work / speed + _tail_seconds(remaining, chip) / 2
        for (job, remaining), work in zip(known.items(), totals, strict=True)
    }
