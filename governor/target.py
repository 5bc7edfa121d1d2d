"""The least energy that keeps every job's p99 under its target."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import inf

from governor.ema import Ema
from governor.gears import Neighbours
from governor.jobs import Job
from governor.outlook import Outlook
from governor.placing import by_urgency, placement
from governor.plan import Plan, period_of
from governor.policy import Decision, Observation, Policy
from governor.savings import Savings

_FIRST_PERIOD = 0.01
# How often to look at the company that batches have.
_PERIODS_PER_LOOK = 2
# Savings are judged once so many batches have shown what they cost, and over so many targets.
_SETTLED, _SAVINGS_OVER = 50, 200


class Target(Policy):
    """The chip as a whole follows demand, and keeps a queue that smooths it. It runs faster if the queue is
    getting old, and a single tile does if its record is. With no target to meet, `ema` decides."""

    name = "target"
    sees_jobs = True
    # Until it has looked for the first time, the chip is at top speed.
    period = _FIRST_PERIOD

    def __init__(self) -> None:
        self._ema = Ema()
        self._outlooks: dict[int, Outlook] = {}
        self._neighbours = Neighbours()
        self._savings = Savings()
        self._next_look = -inf

    def decide(self, observation: Observation) -> Decision:
        if not any(job.target for job in observation.jobs):
            if self.period == _FIRST_PERIOD and not self._outlooks:
                self.period = self._ema.period
                return Decision(None, "it is too early to tell")
            self.period = self._ema.period
            return self._without_target(observation)
        self._learn(observation, observation.jobs)
        return self._serve(observation, 0.0)

    def _learn(self, observation: Observation, jobs: Sequence[Job]) -> float:
        """Gives the speed at which work arrives for those of these jobs that are not held back."""
        known, self._outlooks = self._outlooks, {}
        company, caution = self._neighbours.company, self._savings.caution
        for job in jobs:
            outlook = self._outlooks[job.number] = known.get(job.number) or Outlook(observation.chip, job)
            outlook.learn(job, observation.at, observation.seconds, company, caution)
        return sum([self._outlooks[job.number].demand for job in jobs if not job.is_held_back])

    def _serve(self, observation: Observation, besides: float) -> Decision:
        """For the jobs that were last learnt of, with so much speed `besides` for any others."""
        chip, outlooks = observation.chip, list(self._outlooks.values())
        demand = sum([outlook.demand for outlook in outlooks]) + besides
        for outlook in outlooks:
            outlook.review(demand)
        self.period = period_of(outlooks)
        if any(outlook.allowance.is_hopeless for outlook in outlooks):
            cause = "because the sink was behind" if observation.sink_waiting else "even at top speed"
            warning = f"at times a target could not be met, {cause}"
            return Decision(inf, "the target cannot be met", warning=warning)
        if any(outlook.job.is_held_back for outlook in outlooks):
            return Decision(inf, "the source is waiting")
        # Beside a job with a deadline, the jobs' weights say whose turn it is.
        outlooks = outlooks if besides else by_urgency(outlooks)
        plan = Plan(observation, outlooks, besides, self.period)
        if observation.at >= self._next_look:
            self._next_look = observation.at + _PERIODS_PER_LOOK * self.period
            self._neighbours.note(chip, [need for outlook in outlooks for need in outlook.needs])
            if not besides:
                self._note_savings(observation, outlooks, demand)
        setting, placements = plan.setting, {}
        for rank, (outlook, spare) in enumerate(zip(outlooks, plan.spares, strict=True)):
            if outlook.appraisal:
                placements[outlook.job.number] = placement(
                    outlook, setting, demand, 0 if besides else rank, spare
                )
        rests = setting.mhz == observation.setting.mhz and not (any(observation.busy) or plan.is_crowded)
        return Decision(setting.mhz, plan.reason, rests=rests, placements=placements, prompt=plan.prompt)

    def _note_savings(self, observation: Observation, outlooks: list[Outlook], demand: float) -> None:
        sprint = longest = 0.0
        for outlook in outlooks:
            if (depths := outlook.costs.depths) and outlook.costs.count >= _SETTLED:
                sprint, longest = max(sprint, depths.dear / outlook.target), max(longest, outlook.target)
        if longest:
            self._savings.note(observation.chip, observation.at, demand, sprint, _SAVINGS_OVER * longest)

    def _without_target(self, observation: Observation) -> Decision:
        warning = "the governor 'target' had no latency target to meet, so it followed the rule of 'ema'"
        return replace(self._ema.decide(observation), warning=warning)
