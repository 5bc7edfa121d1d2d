"""Takes each message to its recipient, in the same way whether that is a process or an object."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lpel.conductor.clients import REQUESTS, Clients, Peer
from lpel.conductor.conductor import Conductor
from lpel.conductor.meter_log import MeterLog
from lpel.energy.agent import NodeAgent
from lpel.energy.site import Site
from lpel.wire import messages as m
from lpel.wire.pickled import Pickled

_NEEDED = {"owner", "governor", "meter"}
_OWN_AGENT = "agent"


class Router:
    """A peer's `post` must not call back. With a `site`, this machine's node agent runs right here."""

    def __init__(self, conductor: Conductor, site: Site | None = None) -> None:
        self.conductor = conductor
        # Cores by their number, and the others by their role.
        self._peers: dict[int | str, Peer] = {}
        self._guests: set[Peer] = set()
        self.clients = Clients(self._step)
        self._meter_log = MeterLog()
        self._is_ready = False
        self._now = 0.0
        self._handlers: dict[type, Callable[[Any, Peer], None]] = {
            **dict.fromkeys(REQUESTS, self.clients.handle),
            m.MeterSaved: lambda saved, _: self._meter_log.shorten(saved),
            m.Reported: self._hear_report,
            m.Grown: self._grow,
        }
        self._agent = NodeAgent(site) if site else None
        if site:
            tiles = tuple(range(len(conductor.chip.tiles))) if site.keeper else ()
            self._step(m.AgentJoined(_OWN_AGENT, "", "", None if site.sensors else "no sensors", tiles))

    def hear(self, message: m.Message, sender: Peer, now: float) -> None:
        self._now = now
        if handler := self._handlers.get(type(message)):
            handler(message, sender)
        elif isinstance(message, m.ToClient):
            self.clients.tell(message)
        else:
            self._step(message)

    def step(self, event: m.Message, now: float) -> None:
        """For an event that no peer has sent."""
        self._now = now
        self._step(event)

    def holder_of(self, hello: m.Hello) -> Peer | None:
        """The peer that has this place so far. It must leave before another joins."""
        return self._peers.get(_place(hello))

    def join(self, peer: Peer, now: float) -> None:
        self._now, hello, chip = now, peer.hello, self.conductor.chip
        if hello.role == "guest":
            self._guests.add(peer)
            peer.post(m.Described(0, Pickled(chip)))
            return
        self._peers[_place(hello)] = peer
        if hello.role == "core":
            self._step(m.CoreJoined(hello.core))
        elif hello.role == "governor":
            self._step(m.GovernorJoined())
        elif hello.role == "meter":
            if self._meter_log.state:
                peer.post(self._meter_log.state)
            self._step(m.MeterJoined())
            for message in self._meter_log.replay():
                peer.post(message)
        if (
            not self._is_ready
            and self._peers.keys() >= _NEEDED
            and self._peers.keys() >= {*range(chip.cores)}
        ):
            self._is_ready = True
            self._peers["owner"].post(m.Ready())

    def leave(self, peer: Peer, now: float) -> None:
        self._now, hello = now, peer.hello
        if hello.role == "guest":
            self._guests.remove(peer)
            self.clients.leave(peer)
            return
        del self._peers[_place(hello)]
        if hello.role == "core":
            self._step(m.CoreLost(hello.core))
        elif hello.role == "governor":
            self._step(m.GovernorLost())

    def tell_every_client(self, message: m.Message) -> None:
        for client in filter(None, (self._peers.get("owner"), *self._guests)):
            client.post(message)

    def close(self) -> None:
        if self._agent:
            self._agent.close()

    def _hear_report(self, reported: m.Reported, meter: Peer) -> None:
        if self._meter_log.is_news():
            self.clients.tell(reported)

    def _grow(self, grown: m.Grown, owner: Peer) -> None:
        self._step(grown)
        self.tell_every_client(m.Described(0, grown.chip))

    def _step(self, event: m.Message) -> None:
        place: int | str
        reading = None
        for instruction in self.conductor.step(event, self._now):
            if isinstance(instruction, m.ToCore):
                place = instruction.core
            elif isinstance(instruction, m.ToClient):
                self.clients.tell(instruction)
                continue
            elif isinstance(instruction, m.ToMeter):
                self._meter_log.messages.append(instruction)
                place = "meter"
            elif isinstance(instruction, m.ToGovernor):
                place = "governor"
            elif not isinstance(instruction, m.ToAgent):
                place = "meter"
            elif self._agent:
                reading = self._agent.handle(instruction) or reading
                continue
            else:
                place = instruction.agent
            if peer := self._peers.get(place):
                peer.post(instruction)
        if reading:
            self._step(reading)


def _place(hello: m.Hello) -> int | str:
    return hello.core if hello.role == "core" else hello.role
