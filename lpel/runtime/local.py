"""Conductor, governor, meter and cores in one object, moved on by whoever owns the clock."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from heapq import heapify, heappop, heappush
from typing import Any, Protocol

from governor import Policy
from hwmodel import Chip
from hwmodel.throttle import Throttle
from lpel.conductor.clients import Peer
from lpel.conductor.conductor import Conductor
from lpel.conductor.router import Router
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
        self.conductor = Conductor(chip, policy.period, slowdown)
        self.router = Router(self.conductor, site)
        self._governing = Governing(policy)
        self._cores = cores
        self._to_client = to_client
        self._throttles = [Throttle(1.0) for _ in cores]
        self._events: deque[m.Message] = deque()
        # When each running firing ends, its core, when it began, and its result.
        self._held: list[tuple[float, int, float, m.Result]] = []
        self._ends_have_moved = False
        self._owner = Peer(m.Hello("owner"), self._tell_client)
        self.metering = Metering(chip, policy.name, slowdown)
        self._endpoint = endpoint
        for peer in (
            self._owner,
            Peer(m.Hello("governor"), self._ask_governor),
            Peer(m.Hello("meter"), self._tell_meter),
            *(Peer(m.Hello("core", core), self.tell_core) for core in range(chip.cores)),
        ):
            self.router.join(peer, 0.0)

    @property
    def next_time(self) -> float:
        wake, held = self.conductor.next_wake, self._held
        return held[0][0] if held and held[0][0] < wake else wake

    def send(self, message: m.Message, now: float) -> None:
        self._events.append(message)
        self._settle(now)

    def advance(self, now: float) -> None:
        held, ended, is_due = self._held, [], self.conductor.next_wake <= now
        while held and held[0][0] <= now:
            ended.append(heappop(held))
        for _, core, began, result in ended:
            until = self._throttles[core].release(now)
            if self.conductor.chip.emulated:
                result.intended = until - began
            self.router.step(result, now)
        if is_due:
            self.router.step(m.Wake(), now)
        self._settle(now)

    def tell_core(self, message: Any) -> None:
        core = message.core
        if type(message) is m.Fire:
            result, failed = self._cores[core].fire(message)
            if failed:
                self._events.append(failed)
            throttle = self._throttles[core]
            throttle.hold(message.at, result.cpu, result.slept)
            heappush(self._held, (throttle.wake, core, message.at, result))
        elif type(message) is m.Speed:
            self._throttles[core].change(message.at, message.speed)
            self._ends_have_moved = True
        elif type(message) is m.Load:
            self._events.append(self._cores[core].load(message))
        else:
            self._events.append(self._cores[core].drop(message))

    def _tell_client(self, message: m.Message) -> None:
        if isinstance(message, m.ToClient) and (answer := self._to_client(message)):
            self._events.append(answer)

    def _tell_meter(self, message: m.Message) -> None:
        if self._endpoint and isinstance(message, m.ToEndpoint):
            self._endpoint.handle(message, self.metering)
        elif reported := self.metering.handle(message):
            self._events.append(reported)

    def _ask_governor(self, observed: m.Message) -> None:
        self._events.append(self._governing.handle(observed))

    def _settle(self, now: float) -> None:
        events, hear = self._events, self.router.hear
        while events:
            hear(events.popleft(), self._owner, now)
        if self._ends_have_moved:
            self._retime()

    def _retime(self) -> None:
        self._held = [
            (self._throttles[core].wake, core, began, result) for _, core, began, result in self._held
        ]
        heapify(self._held)
        self._ends_have_moved = False
