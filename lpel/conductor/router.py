"""Takes each message to its recipient, in the same way whether that is a process or an object."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lpel.conductor.clients import REQUESTS, Clients, Peer
from lpel.conductor.conductor import Conductor
from lpel.conductor.meter_log import MeterLog
from lpel.conductor.references import References
from lpel.conductor.runtime_cpu import RuntimeCpu
from lpel.energy.agent import NodeAgent
from lpel.energy.site import Site
from lpel.wire import messages as m
from lpel.wire.pickled import Pickled

_NEEDED = {"owner", "governor", "meter"}
_OWN_AGENT = "agent"
_ROLES: dict[type[m.Message], str] = {
    m.ToCore: "core",
    m.ToClient: "client",
    m.ToGovernor: "governor",
    m.ToMeter: "meter",
    m.ToEndpoint: "endpoint",
    m.ToAgent: "agent",
}
_RECIPIENTS = {kind: role for base, role in _ROLES.items() for kind in m.kinds_of(base)}


class Router:
    """A peer's `post` must not call back. With a `site`, this machine's node agent runs right here.

    A meter that may die needs a `meter_log`. The CPU time of the processes `daemons` counts as the runtime's.
    """

    def __init__(
        self,
        conductor: Conductor,
        site: Site | None = None,
        meter_log: MeterLog | None = None,
        daemons: Sequence[int] = (),
    ) -> None:
        self.conductor = conductor
        # Cores by their number, and the others by their role.
        self._peers: dict[int | str, Peer] = {}
        self._guests: set[Peer] = set()
        self.clients = Clients(lambda event: self.step(event, self._now))
        self._meter_log = meter_log
        self._runtime_cpu = RuntimeCpu(daemons)
        self._references = References()
        self._lost_cores: set[int] = set()
        self._is_ready = False
        self._now = 0.0
        self._handlers: dict[type, Callable[[Any, Peer], None]] = {
            **dict.fromkeys(m.kinds_of(m.ToClient), lambda message, _: self.clients.tell(message)),
            **dict.fromkeys(REQUESTS, self.clients.handle),
            m.Reported: self._hear_report,
            m.Grown: self._grow,
            m.Attach: self._pass_to_core,
            m.Copied: lambda copied, _: self._references.copied(copied),
        }
        if meter_log:
            self._handlers[m.MeterSaved] = lambda saved, _: meter_log.shorten(saved)
        self._agent = NodeAgent(site) if site else None
        if site:
            tiles = tuple(range(len(conductor.chip.tiles))) if site.keeper else ()
            self.step(m.AgentJoined(_OWN_AGENT, "", "", None if site.sensors else "no sensors", tiles), 0.0)

    def hear(self, message: m.Message, sender: Peer, now: float) -> None:
        if handler := self._handlers.get(type(message)):
            self._now = now
            handler(message, sender)
        else:
            if sender.hello.node and type(message) is m.Result:
                self._references.adopt(message)
            self.step(message, now)
        if self._references.depots:
            self._tell_depots()

    def step(self, event: m.Message, now: float) -> None:
        """Give the conductor an event, and deliver what it answers."""
        instruction: Any
        reading = None
        for instruction in self.conductor.step(event, now):
            place: int | str = _RECIPIENTS[type(instruction)]
            if place == "core":
                place = instruction.core
            elif place == "client":
                self.clients.tell(instruction)
                continue
            elif place == "meter" and self._meter_log:
                self._runtime_cpu.note(instruction)
                self._meter_log.messages.append(instruction)
            elif place == "endpoint":
                place = "meter"
            elif place == "agent" and self._agent:
                reading = self._agent.handle(instruction) or reading
            elif place == "agent":
                place = instruction.agent
            if peer := self._peers.get(place):
                peer.post(instruction)
        if reading:
            self.step(reading, now)

    def holder_of(self, hello: m.Hello) -> Peer | None:
        """The peer that has this place so far. It must leave before another joins."""
        return self._peers.get(_place(hello))

    def join(self, peer: Peer, now: float) -> None:
        hello, chip = peer.hello, self.conductor.chip
        if hello.role == "guest":
            self._guests.add(peer)
            peer.post(m.Described(0, Pickled(chip), self.conductor.scheduler.remote_budget is None))
            return
        self._peers[_place(hello)] = peer
        if hello.pid and hello.role.startswith(("governor", "meter", "agent")):
            self._runtime_cpu.watch(hello.pid)
        if hello.role == "core":
            if hello.core in self._lost_cores:
                peer.post(m.Replacing(hello.core))
            self.step(m.CoreJoined(hello.core, hello.node), now)
        elif hello.node:
            self._references.join(hello.node)
            self._tell_depots()
        elif hello.role == "governor":
            self.step(m.GovernorJoined(), now)
        elif hello.role == "meter" and (log := self._meter_log):
            if log.state:
                peer.post(log.state)
            self.step(m.MeterJoined(), now)
            for message in log.replay():
                peer.post(message)
        if not self._is_ready and self._peers.keys() >= {*_NEEDED, *range(chip.cores)}:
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
            self._lost_cores.add(hello.core)
            self.step(m.CoreLost(hello.core), now)
        elif hello.node:
            self._references.lose(hello.node)
            self._tell_depots()
        elif hello.role == "governor":
            self.step(m.GovernorLost(), now)

    def tell_every_client(self, message: m.Message) -> None:
        for client in filter(None, (self._peers.get("owner"), *self._guests)):
            client.post(message)

    def close(self) -> None:
        if self._agent:
            self._agent.close()

    def _tell_depots(self) -> None:
        for order in self._references.take():
            if depot := self._peers.get(m.depot_role(order.node)):
                depot.post(order)

    def _hear_report(self, reported: m.Reported, meter: Peer) -> None:
        if reported.is_final:
            self._references.end(reported.job)
        if not self._meter_log or self._meter_log.is_news():
            self.clients.tell(reported)

    def _pass_to_core(self, message: m.ToCore, client: Peer) -> None:
        if core := self._peers.get(message.core):
            core.post(message)

    def _grow(self, grown: m.Grown, owner: Peer) -> None:
        self.step(grown, self._now)
        self.tell_every_client(m.Described(0, grown.chip))


def _place(hello: m.Hello) -> int | str:
    return hello.core if hello.role == "core" else hello.role
