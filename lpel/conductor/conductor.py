"""The centre of an instance: the scheduler, the chip's regulator, the node agents and the governor's beat.

Like the scheduler it is pure, so every engine and the simulator drive this one class.
"""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from operator import sub
from typing import TYPE_CHECKING, Any

from governor import Placement
from governor.jobs import Due
from hwmodel import Chip, Setting
from hwmodel.regulator import Regulator
from lpel.conductor.view import View
from lpel.energy.ceilings import Ceilings
from lpel.energy.observer import Observer, busy_seconds
from lpel.energy.sleep import Sleep
from lpel.energy.timeline import ROW_SECONDS
from lpel.scheduler import Scheduler
from lpel.scheduler.choice import place
from lpel.scheduler.faults import culprit, explained
from lpel.scheduler.usage import Usage
from lpel.wire import messages as m
from lpel.wire.pickled import Pickled

if TYPE_CHECKING:
    from lpel.conductor.agents import Agents
    from lpel.conductor.census import Census
    from lpel.deadline.deadlines import Deadlines

_ACCOUNTS = (m.Started, m.Accounted)
_WORK = (m.Batch, m.Result, m.Returned)
# With no frequency to steer, observations only feed the timeline. Where every job has a target, and they keep
# less than so many cores busy, one would cost as much as their work, and is made only after this long.
_LIGHT_CORES, _LIGHT_PERIOD_SECONDS = 0.1, 4.0


class Conductor:
    """`period` is the governor's. With no job running, nothing is observed or metered."""

    def __init__(self, chip: Chip, period: float, slowdown: float) -> None:
        self.chip = chip
        self.scheduler = Scheduler(chip.cores, slowdown=slowdown)
        self.scheduler.contains_faults, self.scheduler.is_governed = True, chip.is_governed
        self._period = self._first_period = period
        self._slowdown = slowdown
        self._regulator = Regulator(chip.top)
        self._observer: Observer | None = None
        self._ceilings = Ceilings(chip)
        self._run_at(chip.top)
        self._sleep = Sleep.of(chip)
        self._placements: dict[int, Placement] = {}
        # Cores that cannot take work, with a bit each.
        self._lost = 0
        # From when on the governor wants to hear of work that starts or ends, and whether some has.
        self._prompt_at, self._has_news = inf, False
        # Whether the last period was light. If so, work after this time brings the next observation along.
        self._was_light, self._rides_from = False, inf
        self._deadlines: Deadlines | None = None
        self._next_observation = inf
        self._is_first_observation = True
        self._is_undecided = self._is_resting = False
        self._sees_jobs = True
        self._metered_at = 0.0
        self._metered_work = [0.0] * chip.cores
        self._census: Census | None = None
        self._usage = Usage(self.scheduler, counts_waits=chip.emulated)
        # None while nothing real is measured or controlled.
        self._agents: Agents | None = None
        # What the governor is shown, while a controlled chip lacks some of its nodes.
        self._view: View | None = None
        # Of jobs on which something other than the scheduler has raised during this step.
        self._failures: list[m.Failed] = []
        # They wait for a lease to come back, so that their counts are complete.
        self._scrapes: list[m.Message] = []
        # The scheduler gets every other event.
        self._handlers: dict[type, Callable[[Any, float], list[m.Message]]] = {
            m.Decided: self._decided,
            m.Grown: self._grow,
            **dict.fromkeys((m.GovernorLost, m.GovernorJoined), self._replace_governor),
            **dict.fromkeys((m.Expose, m.Served, m.Scrape, m.MeterJoined), self._serve_endpoint),
            **dict.fromkeys((m.AgentJoined, m.AgentLost, m.Reading), self._hear_of_agent),
        }

    @property
    def next_wake(self) -> float:
        """When to send a `Wake`, or infinity."""
        change, alarm = self._regulator.next_change, self.scheduler.next_alarm
        # There is nothing to see until a lease comes back.
        observation = inf if self.scheduler.loan else self._next_observation
        wake = observation if change is None or change > observation else change
        if self._agents:
            alarm = min(alarm, self._agents.rounds.deadline)
        return wake if alarm > wake else alarm

    def speed(self, core: int) -> float:
        """Seconds of the host's CPU time that this core works off per second."""
        return self._setting.speeds[core] / self._slowdown if self.chip.emulated else 1.0

    def step(self, event: m.Message, at: float) -> list[m.Message]:
        if self._census:
            self._census.note(event)
        if handler := self._handlers.get(type(event)):
            out = handler(event, at)
        elif self._is_resting and not (self._prompt_at < inf and type(event) is m.Batch):
            # Any event may bring work. The rest is observed apart, so as not to dilute the next period.
            out = self._observe(at) + self._schedule(event, at)
        else:
            out = self._schedule(event, at)
        while self._failures:
            out += self._schedule(self._failures.pop(), at)
        while self._scrapes and not self.scheduler.loan:
            out += self._serve_endpoint(self._scrapes.pop(), at)
        if self._agents:
            out = self._agents.pass_on(out, self._setting if self._observer else None, at)
        return out

    def _schedule(self, event: m.Message, at: float) -> list[m.Message]:
        sleep = self._sleep
        if sleep and type(event) is m.Result:
            sleep.note_result(event, at)
        out = self.scheduler.step(event, at)
        if sleep:
            sleep.note_firings(out, self.scheduler.running, at)
        for instruction in out:
            if type(instruction) in _ACCOUNTS:
                out = self._around_accounts(out, at)
                break
        if type(event) in _WORK:
            self._has_news = True
            if self._prompt_at < self._next_observation:
                self._next_observation = max(self._prompt_at, at)
            elif at >= self._rides_from or (self.scheduler.loan and at >= self._next_observation):
                out += self._observe(at)
        elif type(event) is m.Wake:
            out += self._wake(at)
        elif type(event) is m.GovernorFailed:
            self._is_undecided = False
        elif type(event) is m.CoreJoined or type(event) is m.CoreLost:
            self._lost |= 1 << event.core
            if type(event) is m.CoreJoined:
                self._lost ^= 1 << event.core
                out.insert(0, m.Speed(event.core, at, self.speed(event.core)))
            out += self._place(self._placements, at) if self._placements else ()
        return out

    def _grow(self, grown: m.Grown, at: float) -> list[m.Message]:
        """Nodes have brought more cores. The whole chip starts again from top speed."""
        out = self._meter(at)
        self.chip = chip = grown.chip.open()
        self._regulator = Regulator(chip.top)
        self._metered_work += [0.0] * (chip.cores - self.scheduler.cores)
        self.scheduler.grow(chip.cores)
        self._ceilings = Ceilings(chip)
        self._run_at(chip.top)
        if self._observer:
            self._observer.grow()
        self._review()
        return [*out, grown]

    def _hear_of_agent(self, event: m.AgentJoined | m.AgentLost | m.Reading, at: float) -> list[m.Message]:
        from lpel.conductor.agents import Agents

        agents = self._agents = self._agents or Agents()
        if isinstance(event, m.Reading):
            agents.rounds.hear(event)
            self._note_clocks(event, agents, at)
            return []
        if isinstance(event, m.AgentJoined):
            out = agents.join(event)
        else:
            agents.lose(event.agent)
            out = self._meter(at)
        self._review()
        return out

    def _note_clocks(self, reading: m.Reading, agents: Agents, at: float) -> None:
        """If a real clock proves slower or faster than was thought, the governor starts afresh."""
        if (member := agents.rounds.members.get(reading.agent)) and not self._view:
            for clock, asked, running in reading.sensed.clocks:
                if self._ceilings.note(
                    member.tiles[clock], asked / 1000, running / 1000, self.scheduler.cpu, at
                ):
                    self._is_first_observation = True
                    self._run_at(self._setting)

    def _review(self) -> None:
        """The governor starts afresh on the tiles that there are now. An answer under way is dropped."""
        if self._agents and self.chip.controlled:
            self._view, self._is_first_observation = self._agents.view_of(self.chip), True
            self._ceilings = Ceilings(self.chip)
            self._run_at(self._setting)

    def _around_accounts(self, instructions: list[m.Message], at: float) -> list[m.Message]:
        """Bring the meter up to date before a job starts or reports, and idle when the last has ended."""
        out = self._meter(at) + instructions
        if self._census:
            try:
                self._census.note_accounts(instructions, at)
            except Exception as fault:
                self._blame(fault)
        self._usage.follow_jobs()
        self._follow_deadlines(at)
        is_running = any(job.started is not None for job in self.scheduler.jobs.values())
        if is_running and self._observer is None:
            self._observer, self._is_first_observation = Observer(self.scheduler, self._slowdown, at), True
            self._period, self._sees_jobs = self._first_period, True
            deadlines = [job.submit.deadline for job in self.scheduler.jobs.values()]
            if dues := [Due(deadline, deadline) for deadline in deadlines if deadline]:
                from governor.deadline import period_for

                self._period = min(self._period, period_for(dues))
            self._next_observation = at + self._period
        elif not is_running and self._observer:
            self._observer, self._next_observation, self._is_resting = None, inf, False
            self._prompt_at, self._rides_from, self._placements = inf, inf, {}
            # The next job starts at top speed: too fast costs little, and too slow costs its latency.
            self._regulator.request(self.chip.top, at)
            out += self._follow_regulator(at)
        elif self._observer and (self._sees_jobs or self._was_light) and m.Started in map(type, instructions):
            # The new job's target may be much shorter than the present period.
            out += self._observe(at)
        return out

    def _follow_deadlines(self, at: float) -> None:
        if any(job.samples for job in self.scheduler.jobs.values()):
            from lpel.deadline.deadlines import Deadlines

            self._deadlines = self._deadlines or Deadlines(self.scheduler, self._slowdown, at)
        elif self._deadlines:
            self._deadlines = None
            self.scheduler.weigh({})

    def _serve_endpoint(self, event: m.Message, at: float) -> list[m.Message]:
        if type(event) is m.Expose:
            from lpel.conductor.census import Census

            self._census = Census(self.scheduler, event, at)
        if self._census is None:
            return []
        if type(event) is m.Scrape and self.scheduler.loan:
            self._scrapes.append(event)
            return self.scheduler.recall()
        if type(event) is m.Scrape:
            try:
                samples = self._census.samples(self._setting, at)
            except Exception as fault:
                self._blame(fault)
                samples = {}
            return [*self._meter(at), m.Counted(Pickled(samples))]
        return [] if type(event) is m.Served else [self._census.expose]

    def _wake(self, at: float) -> list[m.Message]:
        out: list[m.Message] = []
        if self._regulator.next_change is not None:
            self._regulator.advance(at)
            out += self._follow_regulator(at)
        return out + self._observe(at) if at >= self._next_observation and not self.scheduler.loan else out

    def _observe(self, at: float) -> list[m.Message]:
        self._next_observation, self._is_resting = at + self._period, False
        self._prompt_at, self._has_news, self._rides_from = inf, False, inf
        out: list[m.Message] = []
        try:
            out += self._deadlines.update(self._delivered, at) if self._deadlines else ()
            # A slow policy is asked less often, rather than about the past.
            if self._is_undecided or self._observer is None or at == self._observer.since:
                return out
            dues = self._deadlines.dues if self._deadlines else {}
            if self._sees_jobs:
                self._observer.note_work(self._delivered, at)
            setting = self._ceilings.delivered(self._regulator.target)
            observation = self._observer.observe(setting, at, dues, with_jobs=self._sees_jobs)
        except Exception as fault:
            self._blame(fault)
            return out
        self._was_light = not self.chip.is_governed and sum(observation.busy) < _LIGHT_CORES
        if self._view:
            observation = self._view.narrow(observation)
        observed = m.Observed(Pickled(observation), self._is_first_observation)
        self._is_undecided, self._is_first_observation = True, False
        return [*out, *(self._meter(at) if at - self._metered_at >= ROW_SECONDS else ()), observed]

    def _blame(self, fault: Exception) -> None:
        """Let the job fail on which this was raised. A fault that is no job's ends the instance."""
        if (job := culprit(fault)) is None:
            raise fault
        self._failures.append(m.Failed(job.number, explained(fault)))

    def _decided(self, decided: m.Decided, at: float) -> list[m.Message]:
        self._is_undecided = False
        # The answer may be about jobs that have all ended.
        if self._observer is None or self._is_first_observation:
            return []
        self._period, self._sees_jobs = decided.period, decided.sees_jobs
        self._is_resting = decided.rests and not any(
            job.pipeline.frames.head for job in self.scheduler.jobs.values()
        )
        self._next_observation = inf if self._is_resting else self._observer.since + self._period
        if self._was_light and not (self._is_resting or self._deadlines):
            self._observe_in_passing(self._observer.since)
        if decided.prompt:
            self._prompt_at = self._observer.since + decided.prompt
            if self._has_news:
                self._next_observation = min(self._next_observation, self._prompt_at)
        if self._deadlines:
            self._deadlines.note_plans(decided.finishes)
        out: list[m.Message] = [m.Governed(decided)]
        if decided.setting is not None:
            setting = decided.setting.open()
            self._regulator.request(
                self._view.widen(setting) if self._view else self._ceilings.to_ask(setting), at
            )
            out += self._follow_regulator(at)
        placements = decided.placements.open() if decided.placements else {}
        if self._view:
            placements = {job: self._view.widen_placement(each) for job, each in placements.items()}
        return out + self._place(placements, at) if placements != self._placements else out

    def _observe_in_passing(self, since: float) -> None:
        targets = [job.submit.latency or 0.0 for job in self.scheduler.jobs.values()]
        if targets and all(targets):
            self._rides_from = since + _LIGHT_PERIOD_SECONDS
            # By then any record that was being held has come.
            self._next_observation = self._rides_from + min(targets)

    def _place(self, placements: dict[int, Placement], at: float) -> list[m.Message]:
        self._placements = placements
        place(self.scheduler.jobs, placements, (1 << self.scheduler.cores) - 1 & ~self._lost)
        # Work may have been waiting for a core that it can now have.
        return self._schedule(m.Wake(), at)

    def _replace_governor(self, event: m.Message, at: float) -> list[m.Message]:
        """Without a governor the chip runs at top speed. A new one starts afresh."""
        self._is_undecided, self._is_first_observation = type(event) is m.GovernorLost, True
        self._regulator.request(self.chip.top, at)
        out = self._follow_regulator(at) + (self._observe(at) if self._is_resting else [])
        return out + self._place({}, at) if self._placements else out

    def _follow_regulator(self, at: float) -> list[m.Message]:
        before, after = self._setting, self._regulator.setting
        if after is before or (after.mhz, after.volts) == (before.mhz, before.volts):
            return []
        out = self._meter(at)
        if self._observer and self._sees_jobs:
            self._observer.note_work(self._delivered, at)
        self._run_at(after)
        if after.mhz != before.mhz:
            speeds = enumerate(zip(before.speeds, after.speeds, strict=True))
            out += [m.Speed(core, at, self.speed(core)) for core, (old, new) in speeds if new != old]
        return out

    def _run_at(self, setting: Setting) -> None:
        self._setting, self._delivered = setting, self._ceilings.delivered(setting)
        self.scheduler.prefer(self._delivered.speeds)
        if self.chip.controlled:
            self.scheduler.real_speeds = self._delivered.speeds

    def _meter(self, at: float) -> list[m.Message]:
        if at == self._metered_at:
            return []
        # A real CPU that a box puts to sleep draws no more than an idle one.
        work = busy_seconds(self.scheduler, at) if self.chip.emulated else self.scheduler.cpu.copy()
        worked = list(map(sub, work, self._metered_work))
        latencies = {job: state.output.latencies.take_recent() for job, state in self.scheduler.jobs.items()}
        spent = m.Spent(
            at - self._metered_at, Pickled(self._setting), worked, self._usage.take(at), latencies
        )
        if self._sleep:
            spent.asleep = self._sleep.take(at)
        self._metered_at, self._metered_work = at, work
        return [spent] if self._observer else []
