"""Conductor, governor, meter and cores in one object, moved on by whoever owns the clock."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from heapq import heapify, heappop, heappush
from typing import Any, Protocol

from governor import Policy
from hwmodel import Chip
from hwmodel.throttle import Throttle
from lpel.conductor.host import conductor_at
from lpel.energy.endpoint import Endpoint
from lpel.energy.governing import Governing
from lpel.energy.metering import Metering
from lpel.energy.site import Site
from lpel.wire import messages as m


class Core(Protocol):
    """Like a `Worker`, but its results say what they cost."""

    def load(self, load: m.Load) -> m.Message: ...
    def fire(self, fire: m.Fire) -> tuple[m.Result, m.Failed | None]: ...
    def drop(self, drop: m.Drop) -> m.Message: ...


class LocalInstance:
    """A firing runs at once, and its result is kept back for as long as the chip would have taken.

    Call `send` for each message of a client, and `advance` whenever the clock reaches `next_time`.
    `to_client` may return the client's answer.
    """

    def __init__(
        self,
        chip: Chip,
        policy: Policy,
        slowdown: float,
        cores: Sequence[Core],
        to_client: Callable[[m.ToClient], m.Message | None],
        endpoint: Endpoint | None = None,
        *,
        site: Site | None = None,
    ) -> None:
        self.conductor = conductor_at(site, chip, policy.period, slowdown)
        self._governing = Governing(policy)
        self._metering = Metering(chip, policy.name, slowdown)
        self._endpoint = endpoint
        self._cores = cores
        self._to_client = to_client
        self._throttles = [Throttle(self.conductor.speed(core)) for core in range(chip.cores)]
        self._events: deque[m.Message] = deque()
        # When each running firing ends, its core, when it began, and its result.
        self._held: list[tuple[float, int, float, m.Result]] = []
        self._ends_have_moved = False

    @property
    def next_time(self) -> float:
        wake, held = self.conductor.next_wake, self._held
        return held[0][0] if held and held[0][0] < wake else wake

    def send(self, message: m.Message, now: float) -> None:
        self._events.append(message)
        self._settle(now)

    def advance(self, now: float) -> None:
        while self._held and self._held[0][0] <= now:
            _, core, began, result = heappop(self._held)
            until = self._throttles[core].release(now)
            if self.conductor.chip.emulated:
                result.intended = until - began
            self._events.append(result)
        if self.conductor.next_wake <= now:
            self._events.append(m.Wake())
        self._settle(now)

    def _settle(self, now: float) -> None:
        events, step = self._events, self.conductor.step
        while events:
            for instruction in step(events.popleft(), now):
                if type(instruction) is m.Fire:
                    self._fire(instruction)
                else:
                    self._carry_out(instruction)
        if self._ends_have_moved:
            self._retime()

    def _carry_out(self, instruction: Any) -> None:
        if isinstance(instruction, m.ToClient):
            if answer := self._to_client(instruction):
                self._events.append(answer)
        elif isinstance(instruction, m.ToMeter):
            if reported := self._metering.handle(instruction):
                self._carry_out(reported)
        elif isinstance(instruction, m.Speed):
            self._change_speed(instruction)
        elif isinstance(instruction, m.Load):
            self._events.append(self._cores[instruction.core].load(instruction))
        elif isinstance(instruction, m.Drop):
            self._events.append(self._cores[instruction.core].drop(instruction))
        elif self._endpoint and isinstance(instruction, m.ToEndpoint):
            self._endpoint.handle(instruction, self._metering)
        else:
            self._events.append(self._governing.handle(instruction))

    def _fire(self, fire: m.Fire) -> None:
        began, throttle = fire.at, self._throttles[fire.core]
        result, failed = self._cores[fire.core].fire(fire)
        if failed:
            self._events.append(failed)
        throttle.hold(began, result.cpu, result.slept)
        heappush(self._held, (throttle.wake, fire.core, began, result))

    def _change_speed(self, speed: m.Speed) -> None:
        self._throttles[speed.core].change(speed.at, speed.speed)
        self._ends_have_moved = True

    def _retime(self) -> None:
        self._held = [
            (self._throttles[core].wake, core, began, result) for _, core, began, result in self._held
        ]
        heapify(self._held)
        self._ends_have_moved = False
