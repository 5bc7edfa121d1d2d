"""The relay of a node's cores. It has the node's depot, and swaps payloads for references as they pass."""

from __future__ import annotations

import contextlib
import functools
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

from lpel.cluster.actor_group import ActorGroup, own_node
from lpel.cluster.calls import in_pieces, piece_count
from lpel.cluster.depot import Depot
from lpel.cluster.node_gpus import NodeGpus, ReservedGpus
from lpel.cluster.private_ray import daemons_of
from lpel.cluster.tunnel import END_OPTIONS, Gateway, Relay, open_tunnel
from lpel.cluster.tunnel_cpu import clocks
from lpel.errors import PayloadsLost
from lpel.runtime.hub import allow_many_files
from lpel.wire import messages as m
from lpel.wire.mailbox import Mailbox
from lpel.wire.pickled import Pickled
from lpel.wire.shared_buffer import keep_freed_memory

# Besides serving and carrying, its threads answer other depots. None of those calls waits for anything.
_OPTIONS = END_OPTIONS | {"max_concurrency": 8}
# While a core has more at hand, its result waits for this share of a firing's budget, to go with the next.
_WAITING_SHARE, _LONGEST_WAIT_SECONDS = 0.1, 0.02


class RelayHandle:
    """Its futures are those of `open_tunnel`. On the conductor's own node there is nothing `beside`."""

    def __init__(
        self, there: ActorGroup, beside: ActorGroup | None, conductor: Any, instance: str, node: int
    ) -> None:
        [relay] = there.start(NodeRelay, name=_name(instance, node), **_OPTIONS)
        self._relay = self._gateway = relay
        if beside:
            self._gateway, address, self.ends = open_tunnel(relay, beside, conductor)
        else:
            address, self.ends = relay.open_at_home.remote(conductor), [relay.serve.remote()]
        self.address = relay.open_depot.remote(address, instance, node)

    def lead_to(self, conductor: Any) -> None:
        """The one before has gone."""
        self.address = self._relay.join.remote(self._gateway.lead_to.remote(conductor))


class NodeRelay(Relay):
    def __init__(self) -> None:
        super().__init__()
        allow_many_files()
        keep_freed_memory()
        self._is_home = False
        self._gpus = NodeGpus(ReservedGpus())
        # By channel: the job, budget and route of each firing that has yet to be answered.
        self._fired: defaultdict[int, deque[tuple[int, float, m.Route | None]]] = defaultdict(deque)

    def open_at_home(self, conductor: str) -> str:
        self._is_home, gateway = True, Gateway(self._faults)
        self._gateway = gateway
        gateway.begin(conductor, self.deliver)
        return self.begin(gateway.deliver)

    def lead_to(self, conductor: str) -> None:
        self._gateway.lead_to(conductor)

    def open_depot(self, address: str, instance: str, node: int) -> str:
        self._depot = Depot(node, functools.partial(_call, instance), is_home=self._is_home)
        self._address = address
        if not self._is_home:
            clocks.watch(*daemons_of(own_node()))
        return self.join(None)

    def join(self, gateway_is_open: None) -> str:
        self._depot.clear()
        self._gpus.forget_cores()
        self._spawn(self._obey, Mailbox.connect(self._address))
        return self._address

    def answer(self, method: str, count: int, *pieces: bytes) -> bytes | list[bytes]:
        """Call the depot for another node, and give the answer in so many pieces."""
        answer: bytes = getattr(self._depot, method)(b"".join(pieces))
        return in_pieces(answer, count) if count > 1 else answer

    def _obey(self, mailbox: Mailbox) -> None:
        with contextlib.closing(mailbox), contextlib.suppress(ConnectionError):
            mailbox.send(m.Hello(m.depot_role(self._depot.node), node=self._depot.node))
            for order in mailbox:
                for answer in self._depot.handle(order):
                    mailbox.send(answer)

    def _before_writing(self, number: int, message: m.Message) -> bool:
        if isinstance(message, m.Fire):
            try:
                self._depot.fill_in(message)
            except PayloadsLost as error:
                # All that this core has yet to answer is of that job, so the order no longer matters.
                self._outbox.put((number, m.Failed(message.job, Pickled(error))))
                self._outbox.put((number, m.Result(message.core, [])))
                return False
            self._fired[number].append((message.job, message.budget, message.route))
            message.route = None
        elif isinstance(message, m.Load) and message.gpus:
            self._gpus.give(message)
        elif isinstance(message, m.Drop):
            self._gpus.withdraw(message.job)
        elif isinstance(message, m.SpareGpus):
            self._gpus.withdraw(message.job, message.core)
            return False
        return True

    def _patience(self, number: int, message: m.Message | None) -> float:
        if self._is_home or not isinstance(message, m.Result):
            return 0.0
        # Another thread may take the last one at any time.
        with contextlib.suppress(IndexError):
            return min(self._fired[number][0][1] * _WAITING_SHARE, _LONGEST_WAIT_SECONDS)
        return 0.0

    def _after_reading(self, number: int, message: m.Message) -> None:
        if isinstance(message, m.Result):
            job, _, route = self._fired[number].popleft()
            if route:
                self._depot.take_out(job, route, message)
        elif isinstance(message, m.Hello) and message.role == "core":
            message.node = self._depot.node
            self._gpus.join(message.core)
        elif isinstance(message, m.AgentJoined):
            clocks.watch(self._channels[number].pid)


def _name(instance: str, node: int) -> str:
    return f"lpel-{instance}-{node}"


@functools.cache
def _relay_of(instance: str, node: int) -> Any:
    import ray

    return ray.get_actor(_name(instance, node))


def _call(instance: str, node: int, method: str, pickled: bytes, size: int) -> Callable[[float], bytes]:
    import ray

    count, futures = piece_count(size), None
    with contextlib.suppress(ValueError, ray.exceptions.RayError):
        call = _relay_of(instance, node).answer
        arguments = method, count, *in_pieces(pickled)
        futures = (
            call.options(num_returns=count).remote(*arguments) if count > 1 else [call.remote(*arguments)]
        )

    def answer(seconds: float) -> bytes:
        if futures is None:
            raise ConnectionError
        try:
            return b"".join(ray.get(futures, timeout=seconds))
        except ray.exceptions.RayError as error:
            raise ConnectionError from error

    return answer
