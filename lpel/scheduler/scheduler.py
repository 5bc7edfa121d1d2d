"""Events in, each with its time; instructions out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import exp
from typing import Any

from lpel.errors import InstanceError
from lpel.report import Status
from lpel.scheduler.books import books
from lpel.scheduler.choice import take_next
from lpel.scheduler.flow import Flow
from lpel.scheduler.frames import Frame
from lpel.scheduler.stage import Rank, Stage, Task, demand
from lpel.wire import messages as m
from lpel.wire.sealed import Sealed
from snet import StateLimit

BUDGET_SECONDS = 0.010
_MIN_BUDGET_SECONDS = 0.0005
_FIRINGS_PER_TARGET = 20
# How long the CPU time that a job has used counts against it.
_FAIRNESS_SECONDS = 0.5


class Scheduler:
    """`slowdown` is how many times longer than on the host a firing takes on the chip at top speed."""

    def __init__(self, cores: int, *, slowdown: float = 1.0, rank: Rank = demand) -> None:
        self.cores = cores
        self.flows: dict[int, Flow] = {}
        # Seconds for which each core was held by, and ran, the firings that have ended.
        self.busy = [0.0] * cores
        self.cpu = [0.0] * cores
        self.running: dict[int, tuple[Flow, Frame, float]] = {}
        self._slowdown = slowdown
        self._rank = rank
        self._idle = (1 << cores) - 1
        self._tiers: list[int] = []
        self._out: list[m.Message] = []
        self._handlers: dict[type, Callable[[Any, Flow, float], None]] = {
            m.Batch: lambda batch, flow, at: flow.admit(batch, at),
            m.Acknowledge: self._acknowledge,
            m.End: self._end,
            m.Cancel: lambda _, flow, at: self._close(flow, "cancelled", at),
            m.Failed: lambda failed, flow, at: self._close(flow, "failed", at, failed.error),
            m.Loaded: self._loaded,
            m.Dropped: self._dropped,
            m.Ask: self._ask,
        }

    @property
    def next_alarm(self) -> float | None:
        """When a `Wake` is wanted."""
        alarms = [
            min(flow.alarms.values()) for flow in self.flows.values() if flow.alarms and _is_silent(flow)
        ]
        return min(alarms) if alarms else None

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
            self._dispatch(at)
        instructions = self._out.copy()
        self._out.clear()
        return instructions

    def prefer(self, merits: Sequence[float]) -> None:
        """From now on give work to the idle core with the highest merit."""
        tiers: dict[float, int] = {}
        for core, merit in enumerate(merits):
            tiers[merit] = tiers.get(merit, 0) | 1 << core
        self._tiers = [tiers[merit] for merit in sorted(tiers, reverse=True)[:-1]]

    def check_invariants(self) -> None:
        assert not any(self._idle >> core & 1 for core in self.running), "a core is idle or running"
        for flow in self.flows.values():
            flow.check_invariants()
            assert flow.running == sum(runner is flow for runner, _, _ in self.running.values())
            for stage in flow.ready if flow.bytes <= flow.memory_limit else ():
                assert not self._idle & (-1 if stage.shared else stage.pinned_cores), "no core idles by work"

    def _handle_instance_event(self, event: m.Message, at: float) -> None:
        match event:
            case m.Submit():
                self._submit(event, at)
            case m.Wake():
                for flow in self.flows.values():
                    if flow.alarms and _is_silent(flow) and min(flow.alarms.values()) <= at:
                        flow.tick(at)
            case m.CoreJoined(core=core):
                self._idle |= 1 << core
            case m.CoreLost(core=core):
                self._lose(core, at)
            case m.GovernorFailed(error=error):
                for flow in list(self.flows.values()):
                    self._close(flow, "failed", at, error)
            case _:
                raise TypeError(f"the scheduler has no use for {event!r}")

    def _submit(self, submit: m.Submit, at: float) -> None:
        budget = (
            min(BUDGET_SECONDS, submit.latency / _FIRINGS_PER_TARGET) if submit.latency else BUDGET_SECONDS
        )
        budget = max(budget / self._slowdown, _MIN_BUDGET_SECONDS)
        flow = self.flows[submit.job] = Flow(submit, self.cores, budget, self._slowdown, self._out)
        # Where latency matters, imports and class boxes are out of the way before the first record is due.
        if submit.pace or submit.latency:
            flow.awaited = {core for core in range(self.cores) if self._idle >> core & 1}
            for core in sorted(flow.awaited):
                self._load(flow, core)
        self._progress(flow, at)

    def _load(self, flow: Flow, core: int) -> None:
        flow.loaded.add(core)
        self._out.append(m.Load(core, flow.job, flow.submit.program))

    def _loaded(self, loaded: m.Loaded, flow: Flow, at: float) -> None:
        if loaded.keeps_something:
            flow.states.setdefault(loaded.core, m.State())
        if flow.started is None:
            flow.awaited.discard(loaded.core)
            self._progress(flow, at)

    def _acknowledge(self, _: m.Acknowledge, flow: Flow, at: float) -> None:
        flow.acknowledge(at)
        if not flow.is_open:
            self._progress(flow, at)

    def _end(self, _: m.End, flow: Flow, at: float) -> None:
        flow.end(at)
        self._progress(flow, at)

    def _dropped(self, dropped: m.Dropped, flow: Flow, at: float) -> None:
        flow.awaited.discard(dropped.core)
        for node, count in dropped.held.items():
            flow.held[node] = flow.held.get(node, 0) + count
        self._progress(flow, at)

    def _ask(self, ask: m.Ask, flow: Flow, at: float) -> None:
        self._out.append(m.Accounted(flow.job, Sealed(books(flow, "running", at)), ask.with_timeline))

    def _finished(self, result: m.Result, at: float) -> None:
        core = result.core
        flow, frame, since = self.running.pop(core)
        self._idle |= 1 << core
        self.busy[core] += at - since
        self.cpu[core] += result.cpu
        flow.running -= 1
        if flow.job not in self.flows:
            return
        stage, work = flow.stages[frame.stage], frame.origin.work
        stage.cpu += result.cpu
        work[stage.index] = work.get(stage.index, 0.0) + result.cpu + result.slept
        frame.depth += result.cpu + result.slept
        flow.blank += result.blank
        flow.intended_seconds += result.intended
        flow.held_seconds += at - since
        if len(self.flows) > 1:
            flow.usage, flow.usage_at = _usage(flow, at) + at - since, at
        flow.commit(frame, core, result.pieces, at)
        if result.state is not None:
            self._note_state(flow, stage, core, result.state, at)
        if not flow.is_open and flow.job in self.flows:
            self._progress(flow, at)

    def _note_state(self, flow: Flow, stage: Stage, core: int, state: m.State, at: float) -> None:
        before = flow.states.get(core)
        flow.states[core] = state
        if state.alarm is not None:
            flow.alarms[stage.index, core] = state.alarm
        else:
            flow.alarms.pop((stage.index, core), None)
        if before is not None and state.bytes <= before.bytes:
            return
        total, limit = sum(state.bytes for state in flow.states.values()), flow.submit.state_limit
        if total > limit:
            node = max(flow.states.values(), key=lambda state: state.bytes).largest
            message = (
                f"{node} has filled the job's state: about {total / 1e6:,.1f} MB, and the limit is "
                f"{limit / 1e6:,.1f} MB. Let it forget what is old, or raise state_limit."
            )
            self._close(flow, "failed", at, Sealed(StateLimit(message)))

    def _progress(self, flow: Flow, at: float) -> None:
        """Start or end the job, if nothing else is awaited."""
        if flow.is_drained and not flow.is_closing:
            flow.awaited = set(flow.states)
            self._drop(flow)
        if flow.awaited:
            return
        if flow.is_closing:
            self._close(flow, "finished", at)
        elif flow.started is None:
            self._out.append(m.Started(flow.job, at))
            flow.start(at)

    def _drop(self, flow: Flow) -> None:
        flow.is_closing = True
        for core in sorted(flow.loaded):
            interrupts = core in self.running and self.running[core][0] is flow
            self._out.append(m.Drop(core, flow.job, interrupts))
        flow.loaded.clear()

    def _close(self, flow: Flow, status: Status, at: float, error: Sealed | None = None) -> None:
        self._drop(flow)
        del self.flows[flow.job]
        self._out.append(m.Accounted(flow.job, Sealed(books(flow, status, at)), error=error))

    def _lose(self, core: int, at: float) -> None:
        self._idle &= ~(1 << core)
        victim, frame, _ = self.running.pop(core, (None, None, at))
        for flow in list(self.flows.values()):
            flow.loaded.discard(core)
            if flow is victim and frame:
                cause = f"while it ran {flow.stages[frame.stage].name!r}"
            elif core in flow.awaited:
                cause = "while it built or closed the job's boxes"
            elif core in flow.states or any(core in stage.pinned for stage in flow.ready):
                cause = "with some of the job's state"
            else:
                continue
            message = f"core {core} died {cause}. A box may have crashed, exited or run out of memory."
            self._close(flow, "failed", at, Sealed(InstanceError(message)))

    def _dispatch(self, at: float) -> None:
        flows = [flow for flow in self.flows.values() if flow.ready]
        while flows and self._idle:
            flow = (
                flows[0]
                if len(flows) == 1
                else min(flows, key=lambda f: _usage(f, at) + f.running * f.budget)
            )
            chosen = take_next(flow, self._idle, self._tiers, self._rank)
            if chosen is not None:
                self._fire(flow, *chosen, at)
            if chosen is None or not flow.ready:
                flows.remove(flow)

    def _fire(self, flow: Flow, stage: Stage, core: int, task: Task, at: float) -> None:
        _, _, frame, resume = task
        origin = frame.origin
        self._idle ^= 1 << core
        self.running[core] = (flow, frame, at)
        flow.running += 1
        stage.firings += 1
        if origin.first_fired is None:
            origin.first_fired = at
        if core not in flow.loaded:
            self._load(flow, core)
        spare = self._idle.bit_count()
        fire = m.Fire(core, flow.job, at, stage.index, frame.parcels, flow.budget, spare + 1 if spare else 2)
        fire.resume, fire.signal = resume, frame.signal
        if frame.parts is None:
            fire.share = spare > 0 and flow.admission.records_are_heavy and not frame.is_chunk
        else:
            fire.parcels, fire.is_only_part = [frame.parts[core]], frame.is_only_part
            fire.turn, fire.arrived, fire.silence = frame.turn, origin.arrived, origin.silence
        self._out.append(fire)


def _usage(flow: Flow, at: float) -> float:
    return flow.usage * exp((flow.usage_at - at) / _FAIRNESS_SECONDS) if flow.usage else 0.0


def _is_silent(flow: Flow) -> bool:
    """Whether the source could have sent something."""
    return flow.is_open and not flow.admission.is_exhausted
