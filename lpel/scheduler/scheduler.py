"""Events in, each with its time; instructions out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import exp, inf
from typing import Any

from lpel.errors import InstanceError
from lpel.report import Status
from lpel.scheduler.books import books, waiting_for
from lpel.scheduler.choice import take_next
from lpel.scheduler.frames import Frame
from lpel.scheduler.job_state import JobState, is_to_be_singled
from lpel.scheduler.recovery import Unrecoverable, recover, roll_back
from lpel.scheduler.stage import Rank, Stage, Task, demand
from lpel.wire import messages as m
from lpel.wire.pickled import Pickled
from snet import StateLimit

BUDGET_SECONDS = 0.010
# For a job that has the cores to itself, and neither a pace nor a target.
_BULK_BUDGET_SECONDS = 0.040
# A firing before a fold sends a total for each key, so long ones send less. They grow with the job's age,
# which keeps a short job from ending with one core at work.
_FOLDING_BUDGET_SECONDS = 0.5
_FOLDING_SHARE_OF_AGE = 0.5
_MIN_BUDGET_SECONDS = 0.0005
_FIRINGS_PER_TARGET = 20
# A remote core waits for a round trip after each firing, so short ones cost it much of its time.
_REMOTE_FIRINGS_PER_TARGET = 8
# How long the CPU time that a job has used counts against it.
_FAIRNESS_SECONDS = 0.5
# A source that is held back is not silent, so its alarms are put off by this much.
_ALARM_DELAY_SECONDS = 0.1


class Scheduler:
    """`slowdown` is how many times longer than on the host a firing takes on the chip at top speed."""

    def __init__(self, cores: int, *, slowdown: float = 1.0, rank: Rank = demand) -> None:
        self.cores = cores
        # Where cores are far away: the budget of all firings, unless some job needs shorter ones.
        self.remote_budget: float | None = None
        self.flows: dict[int, JobState] = {}
        # Seconds for which each core was held by, and ran, the firings that have ended.
        self.busy = [0.0] * cores
        self.cpu = [0.0] * cores
        # Of cores whose frequency is real, so that CPU time on them is worth less work when they are slow.
        self.real_speeds: Sequence[float] = ()
        self.running: dict[int, tuple[JobState, Frame, float]] = {}
        # When a `Wake` is wanted. It may prove to be too early.
        self.next_alarm = inf
        self._slowdown = slowdown
        self._rank = rank
        self._alive = list(range(cores))
        self._idle = (1 << cores) - 1
        self._tasks: dict[int, Task] = {}
        self._tiers: list[int] = []
        self._out: list[m.Message] = []
        self._handlers: dict[type, Callable[[Any, JobState, float], None]] = {
            m.Batch: self._admit,
            m.Sample: self._sample,
            m.Surveyed: self._surveyed,
            m.Acknowledge: self._acknowledge,
            m.Shed: self._shed,
            m.End: self._end,
            m.Cancel: lambda _, flow, at: self._close(flow, "cancelled", at),
            m.Failed: lambda failed, flow, at: self._close(flow, "failed", at, failed.error),
            m.Loaded: self._loaded,
            m.Unparked: lambda unparked, flow, at: flow.unpark(unparked.core, unparked.resume),
            m.Dropped: self._dropped,
            m.Ask: self._ask,
        }

    def step(self, event: Any, at: float) -> list[m.Message]:
        kind = type(event)
        if kind is m.Result:
            self._finished(event, at)
        elif handler := self._handlers.get(kind):
            # A job that has failed or was cancelled may still be spoken of.
            if flow := self.flows.get(event.job):
                handler(event, flow, at)
        else:
            self._handle_instance_event(event, at)
        if self._idle:
            for flow in self.flows.values():
                if flow.ready:
                    self._dispatch(at)
                    break
        instructions = self._out.copy()
        self._out.clear()
        return instructions

    @property
    def living_cores(self) -> int:
        return len(self._alive)

    def prefer(self, merits: Sequence[float]) -> None:
        """From now on give work to the idle core with the highest merit."""
        tiers: dict[float, int] = {}
        for core, merit in enumerate(merits):
            tiers[merit] = tiers.get(merit, 0) | 1 << core
        self._tiers = [tiers[merit] for merit in sorted(tiers, reverse=True)[:-1]]

    def grow(self, cores: int) -> None:
        """Make room for so many cores in all. Each gets work once it has joined."""
        added, self.cores = [0.0] * (cores - self.cores), cores
        self.busy += added
        self.cpu += added

    def check_invariants(self) -> None:
        idle = {core for core in range(self.cores) if self._idle >> core & 1}
        assert sorted([*idle, *self.running]) == self._alive, "a living core is idle or running"
        for flow in self.flows.values():
            flow.check_invariants()
            assert flow.running == sum(runner is flow for runner, _, _ in self.running.values())
            for stage in flow.ready if flow.bytes + flow.outlet.bytes <= flow.memory_limit else ():
                assert not self._idle & (-1 if stage.shared else stage.pinned_cores), "no core idles by work"

    def _handle_instance_event(self, event: m.Message, at: float) -> None:
        if type(event) is m.Wake:
            if at >= self.next_alarm:
                self.next_alarm = min([inf, *(self._wake(flow, at) for flow in self.flows.values())])
            return
        match event:
            case m.Submit():
                self._submit(event, at)
            case m.CoreJoined(core=core):
                self._join(core)
            case m.CoreLost(core=core):
                self._lose(core, at)
            case m.GovernorFailed(error=error):
                for flow in list(self.flows.values()):
                    self._close(flow, "failed", at, error)
            case _:
                raise TypeError(f"the scheduler has no use for {event!r}")

    def _submit(self, submit: m.Submit, at: float) -> None:
        flow = self.flows[submit.job] = JobState(submit, self.cores, self._alive, self._slowdown, self._out)
        self._set_budgets()
        # Where latency matters, imports and class boxes are out of the way before the first record is due.
        if submit.pace or submit.latency:
            flow.awaited = {core for core in self._alive if core not in self.running}
            for core in sorted(flow.awaited):
                self._load(flow, core)
        self._progress(flow, at)

    def _set_budgets(self) -> None:
        is_urgent = any(flow.submit.latency or flow.submit.pace for flow in self.flows.values())
        for flow in self.flows.values():
            submit = flow.submit
            if self.remote_budget:
                budget = min(self.remote_budget, *map(_longest_remote_budget, self.flows.values()))
            elif submit.latency:
                budget = min(BUDGET_SECONDS, submit.latency / _FIRINGS_PER_TARGET)
            else:
                budget = BUDGET_SECONDS if submit.pace or len(self.flows) > 1 else _BULK_BUDGET_SECONDS
            if submit.combines and flow.started is not None and not is_urgent and len(self.flows) == 1:
                age = flow.heard_at - flow.started
                budget = max(budget, min(age * _FOLDING_SHARE_OF_AGE, _FOLDING_BUDGET_SECONDS))
            flow.set_budget(max(budget / self._slowdown, _MIN_BUDGET_SECONDS))

    def _load(self, flow: JobState, core: int) -> None:
        contents = (None, {}) if core in flow.loaded else (flow.submit.program, flow.submit.shared)
        self._out.append(m.Load(core, flow.job, *contents))
        flow.loaded.add(core)
        flow.loading.add(core)

    def _loaded(self, loaded: m.Loaded, flow: JobState, at: float) -> None:
        flow.loading.discard(loaded.core)
        flow.lost_while_loading = 0
        if loaded.keeps_something:
            flow.keepers.add(loaded.core)
        if flow.started is None:
            flow.awaited.discard(loaded.core)
            self._progress(flow, at)

    def _admit(self, batch: m.Batch, flow: JobState, at: float) -> None:
        flow.admit(batch, at)
        if flow.submit.combines and len(self.flows) == 1:
            self._set_budgets()
        wait = min(flow.patience, flow.submit.checkpoint_seconds or inf)
        self.next_alarm = min(self.next_alarm, at + wait, flow.event_time.alarm())

    def _sample(self, sample: m.Sample, flow: JobState, at: float) -> None:
        assert flow.ahead
        flow.ahead.add(sample)

    def _surveyed(self, surveyed: m.Surveyed, flow: JobState, at: float) -> None:
        assert flow.ahead
        flow.ahead.begin(surveyed.items)

    def _shed(self, shed: m.Shed, flow: JobState, at: float) -> None:
        flow.records_in += shed.count
        flow.dropped += shed.count

    def _acknowledge(self, acknowledge: m.Acknowledge, flow: JobState, at: float) -> None:
        flow.acknowledge(acknowledge.count, at)
        if not flow.is_open:
            self._progress(flow, at)

    def _end(self, end: m.End, flow: JobState, at: float) -> None:
        flow.end(end.is_early, at)
        self._progress(flow, at)

    def _dropped(self, dropped: m.Dropped, flow: JobState, at: float) -> None:
        flow.awaited.discard(dropped.core)
        if not (flow.ended_early and flow.submit.checkpoint_seconds):
            for node, count in dropped.held.items():
                flow.held[node] = flow.held.get(node, 0) + count
        self._progress(flow, at)

    def _ask(self, ask: m.Ask, flow: JobState, at: float) -> None:
        report = books(flow, "running", self.running, at)
        self._out.append(m.Accounted(flow.job, Pickled(report), ask.with_timeline))

    def _wake(self, flow: JobState, at: float) -> float:
        """See to a job's alarms and whether it has stalled, and say when to look again."""
        alarm = min(flow.lanes.alarms.values(), default=inf) if flow.is_open else inf
        if alarm <= at and flow.admission.is_exhausted:
            alarm = at + _ALARM_DELAY_SECONDS
        elif alarm <= at:
            flow.tick(at)
            alarm = inf
        if flow.is_open and flow.started is not None:
            if flow.event_time.alarm() <= at:
                flow.tick(at)
            alarm = min(alarm, flow.event_time.alarm())
        alarm = min(alarm, flow.save_if_due(at))
        if not (flow.frames.head or flow.sink_is_behind):
            return alarm
        if at >= flow.moved_at + flow.patience:
            cause = waiting_for(flow, self.running, at)
            text = f"has given nothing for {at - flow.moved_at:.0f} s: it waits for {cause}"
            self._out.append(m.Printed(flow.job, f"lpel: the job {flow.submit.name!r} {text}\n"))
            flow.patience = 6 * (at - flow.moved_at)
        return min(alarm, flow.moved_at + flow.patience)

    def _finished(self, result: m.Result, at: float) -> None:
        core = result.core
        if core not in self.running:
            return  # A core given up for lost may still answer.
        flow, frame, since = self.running.pop(core)
        self._idle |= 1 << core
        self.busy[core] += at - since
        self.cpu[core] += result.cpu
        flow.running -= 1
        stage, origin, task = flow.stages[frame.stage], frame.origin, self._tasks.pop(core)
        stage.cpu += result.cpu
        stage.busy += at - since
        if origin.is_void or flow.is_closing:
            return
        work = (result.cpu * self.real_speeds[core] if self.real_speeds else result.cpu) + result.slept
        origin.work[stage.index] = origin.work.get(stage.index, 0.0) + work
        frame.depth += work
        origin.blank = origin.blank or result.blank
        flow.intended_seconds += result.intended
        flow.held_seconds += at - since
        if len(self.flows) > 1:
            flow.usage, flow.usage_at = _usage(flow, at) + at - since, at
        if result.rejected:
            origin.rejected = origin.rejected or []
            origin.rejected.append((frame.key, *result.rejected))
        if result.state is not None:
            self._note_state(flow, task, core, result.state, at)
            if flow.is_closing:
                return
        flow.commit(task, core, result.pieces, at)
        if not flow.is_open:
            self._progress(flow, at)

    def _note_state(self, flow: JobState, task: Task, core: int, state: m.State, at: float) -> None:
        _, lane, frame, _, _ = task
        flow.keepers.add(core)
        if snapshot := frame.origin.snapshot:
            snapshot.states.setdefault(frame.stage, {})[lane] = state.saved
            if state.saved is None:
                flow.journal = None
            state.saved = None
        flow.lanes.note(frame.stage, lane, state)
        flow.event_time.note(frame, lane, state)
        self.next_alarm = min(self.next_alarm, flow.event_time.alarm() if flow.is_open else inf)
        if state.alarm is not None:
            self.next_alarm = min(self.next_alarm, state.alarm)
        if flow.lanes.bytes > flow.submit.state_limit:
            node = max(flow.lanes.states.values(), key=lambda state: state.bytes).largest
            message = (
                f"{node} has filled the job's state: about {flow.lanes.bytes / 1e6:,.1f} MB, and the limit "
                f"is {flow.submit.state_limit / 1e6:,.1f} MB. Let it forget old keys, or raise state_limit."
            )
            self._close(flow, "failed", at, Pickled(StateLimit(message)))

    def _progress(self, flow: JobState, at: float) -> None:
        """Start or end the job, if nothing else is awaited."""
        if flow.started is None and not flow.awaited:
            self._out.append(m.Started(flow.job, at))
            flow.start(at)
            self.next_alarm = min(self.next_alarm, flow.event_time.alarm())
        if flow.started is not None and flow.is_drained and not flow.is_closing:
            flow.awaited = set(flow.keepers)
            self._drop(flow)
        if flow.is_closing and not flow.awaited:
            self._close(flow, "stopped" if flow.ended_early else "finished", at)

    def _drop(self, flow: JobState, *, is_aborted: bool = False) -> None:
        flow.is_closing = True
        for core in sorted(flow.loaded):
            interrupts = core in self.running and self.running[core][0] is flow
            self._out.append(m.Drop(core, flow.job, interrupts, flow.lanes.generation, is_aborted))
        flow.loaded.clear()

    def _close(self, flow: JobState, status: Status, at: float, error: Pickled | None = None) -> None:
        self._drop(flow, is_aborted=status in ("cancelled", "failed"))
        del self.flows[flow.job]
        self._set_budgets()
        self._out.append(m.Accounted(flow.job, Pickled(books(flow, status, self.running, at)), error=error))

    def _join(self, core: int) -> None:
        if core not in self._alive:
            self._alive = sorted([*self._alive, core])
            self._idle |= 1 << core
        for flow in self.flows.values():
            lanes = flow.lanes
            if flow.journal and not flow.is_closing and lanes.spread(self._alive) != lanes.homes:
                roll_back(flow, self._alive)

    def _lose(self, core: int, at: float) -> None:
        self._alive = [other for other in self._alive if other != core]
        self._idle &= ~(1 << core)
        victim, task = None, self._tasks.pop(core, None)
        if task:
            victim, _, since = self.running.pop(core)
            victim.running -= 1
            self.busy[core] += at - since
        for flow in list(self.flows.values()):
            try:
                recover(flow, core, task if flow is victim else None, self._alive, self.cores)
                if flow.ahead:
                    flow.ahead.go_on(at)
            except Unrecoverable as cause:
                self._close(flow, "failed", at, Pickled(InstanceError(str(cause))))
            else:
                self._progress(flow, at)

    def _dispatch(self, at: float) -> None:
        flows = [flow for flow in self.flows.values() if flow.ready]
        while flows and self._idle:
            flow = (
                flows[0]
                if len(flows) == 1
                else min(flows, key=lambda f: (_usage(f, at) + f.running * f.budget) / f.weight)
            )
            chosen = take_next(flow, self._idle, self._tiers, self._rank)
            if chosen is not None:
                self._fire(flow, *chosen, at)
            if chosen is None or not flow.ready:
                flows.remove(flow)

    def _fire(self, flow: JobState, stage: Stage, core: int, task: Task, at: float) -> None:
        _, lane, frame, _, resume = task
        origin = frame.origin
        self._idle ^= 1 << core
        self.running[core], self._tasks[core] = (flow, frame, at), task
        flow.running += 1
        stage.firings += 1
        if origin.first_fired is None:
            origin.first_fired = at
        # A suspect must not be blamed for a core that was dead already, so that core has to answer first.
        if core not in flow.loaded or origin.suspicion:
            self._load(flow, core)
        spare = self._idle.bit_count()
        share = spare > 0 and flow.admission.records_are_heavy and (resume > 0 or not frame.is_chunk)
        fire = m.Fire(
            core, flow.job, at, stage.index, frame.payloads, flow.budget, spare + 1 if spare else 2, share,
            resume, frame.signal, origin.is_raw,
        )  # fmt: skip
        if frame.parts is not None:
            fire.payloads, fire.visit = [frame.parts[lane]], _visit(flow, frame, lane)
        elif origin.suspicion:
            fire.singles = is_to_be_singled(frame)
            if frame.record is not None:
                fire.poison = origin.suspicion.poisoned.get(frame.record, "")
        self._out.append(fire)


def _longest_remote_budget(flow: JobState) -> float:
    """That this job can bear, in its own firings and in those that it waits behind."""
    if flow.submit.latency:
        return flow.submit.latency / _REMOTE_FIRINGS_PER_TARGET
    return _BULK_BUDGET_SECONDS if flow.submit.pace else inf


def _visit(flow: JobState, frame: Frame, lane: int) -> m.Visit:
    origin, lanes, saved = frame.origin, flow.lanes, flow.lanes.take_saved(frame.stage, lane)
    return m.Visit(
        lane,
        lanes.generation,
        saved,
        frame.is_only_part,
        frame.turn,
        origin.arrived,
        origin.silence,
        origin.ended,
        frame.marks,
        flow.ended_early,
    )


def _usage(flow: JobState, at: float) -> float:
    return flow.usage * exp((flow.usage_at - at) / _FAIRNESS_SECONDS) if flow.usage else 0.0
