"""The least energy that keeps every job's p99 under its target."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import inf

from governor.ema import Ema
from governor.jobs import Job
from governor.mixing import Mixer
from governor.outlook import ALLOWED_LATE, Outlook
from governor.policy import Decision, Observation, Policy
from hwmodel import Chip

_PERIODS_PER_TARGET = 10
_SHORTEST_PERIOD, _LONGEST_PERIOD = 0.005, 1.0


class Target(Policy):
    """The chip as a whole follows demand, and keeps a queue that smooths it. It runs faster if the queue is
    getting old, and a single tile does if its record is. With no target to meet, `ema` decides."""

    name = "target"
    sees_jobs = True

    def __init__(self) -> None:
        self._ema = Ema()
        self._mixer: Mixer | None = None
        self._outlooks: dict[int, Outlook] = {}
        self._missing_since = inf
        self._hopeless_until = -inf

    def decide(self, observation: Observation) -> Decision:
        if not any(job.target for job in observation.jobs):
            self.period = self._ema.period
            return self._without_target(observation)
        self._learn(observation, observation.jobs)
        return self._serve(observation, observation.jobs, 0.0)

    def _learn(self, observation: Observation, jobs: Sequence[Job]) -> float:
        """Gives the speed at which work arrives for those of these jobs that are not held back."""
        known, self._outlooks = self._outlooks, {}
        for job in jobs:
            outlook = self._outlooks[job.number] = known.get(job.number) or Outlook(observation.chip, job)
            outlook.learn(job, observation.seconds)
        return sum([self._outlooks[job.number].demand for job in jobs if not job.is_held_back])

    def _serve(self, observation: Observation, jobs: Sequence[Job], besides: float) -> Decision:
        """For the jobs that were last learnt of, with so much speed `besides` for any others."""
        period = min([job.target / _PERIODS_PER_TARGET for job in jobs if job.target], default=inf)
        self.period = min(max(period, _SHORTEST_PERIOD), _LONGEST_PERIOD)
        if missing := [job for job in jobs if self._outlooks[job.number].late_share > ALLOWED_LATE]:
            return self._recover(observation, missing)
        self._missing_since = inf
        if any(job.is_held_back for job in jobs):
            return Decision(inf, "the source is waiting")
        return self._plan(observation, jobs, besides)

    def _mixer_for(self, chip: Chip) -> Mixer:
        self._mixer = self._mixer or Mixer(chip)
        return self._mixer

    def _without_target(self, observation: Observation) -> Decision:
        warning = "the governor 'target' had no latency target to meet, so it followed the rule of 'ema'"
        return replace(self._ema.decide(observation), warning=warning)

    def _recover(self, observation: Observation, missing: list[Job]) -> Decision:
        self._missing_since = min(self._missing_since, observation.at)
        at_top = observation.at - self._missing_since
        # By now, what is late has had top speed from the moment it arrived.
        if any(job.late and job.target and at_top > 2 * job.target for job in missing):
            self._hopeless_until = observation.at + max(job.target or 0.0 for job in missing)
        if observation.at > self._hopeless_until:
            return Decision(inf, "too many records were late")
        cause = "because the sink was behind" if observation.sink_waiting else "even at top speed"
        warning = f"at times a target could not be met, {cause}"
        return Decision(inf, "the target cannot be met", warning=warning)

    def _plan(self, observation: Observation, jobs: Sequence[Job], besides: float) -> Decision:
        chip, outlooks = observation.chip, self._outlooks.values()
        mixer = self._mixer_for(chip)
        least = list(mixer.slowest)
        steady = urgent = 0.0
        # A queue beside idle cores waits for particular ones, and only those need to hurry.
        is_full = sum(len(job.running) for job in observation.jobs) == chip.cores
        for job, outlook in zip(jobs, outlooks, strict=True):
            follows, needs = outlook.speeds()
            steady += max(follows, 0)
            if is_full:
                urgent = max(urgent, needs * chip.cores)
            if job.target or not outlook.knows_costs:
                outlook.hurry(least, self.period, 0.0 if is_full else needs)
        steady = steady + besides if besides else mixer.nearest_corner(steady)
        mhz = mixer.mix(max(steady, urgent), least)
        if not all(outlook.knows_costs for outlook in outlooks):
            reason = "costs are not known yet"
        elif urgent > steady:
            reason = "the queue is getting old"
        elif mhz != mixer.rung(steady):
            reason = "a record is getting old"
        else:
            reason = "following demand"
        return Decision(mhz, reason, rests=mhz == observation.setting.mhz and not any(observation.busy))
