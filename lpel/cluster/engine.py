"""The engine that runs an instance's cores as Ray actors, on this machine or on the nodes of a cluster."""

from __future__ import annotations

import contextlib
import logging
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from governor import choose_policy
from governor.choice import GovernorLike
from hwmodel import Chip
from lpel.client.options import ChipLike
from lpel.cluster.actor_group import own_node
from lpel.cluster.actors import CoreActors
from lpel.cluster.joining import cluster_joined
from lpel.cluster.nodes import Nodes
from lpel.cluster.private_ray import daemons, daemons_of, ray_running
from lpel.errors import InstanceError
from lpel.runtime.processes import ProcessEngine
from lpel.runtime.setup import CLOSING_SECONDS, Setup
from lpel.wire.link import Connection
from lpel.wire.messages import Crashed, Message, Vacant

# A core on another node idles for a round trip through Ray, some 3 ms, after each firing.
_REMOTE_BUDGET_SECONDS = 0.1
_WATCH_SECONDS = 0.5

_kept: ContextVar[Nodes] = ContextVar("kept")


class RayEngine:
    """The cores run on this node, unless `nodes` place them.

    The conductor, governor and meter are a supervisor's children, as on the other engine. They never call
    Ray, a worker would take a second longer to start, and only a parent is told that a process has frozen.
    """

    is_remote = True
    address: str

    def __init__(self, setup: Setup, nodes: Nodes | None = None) -> None:
        self.is_shared, self.is_local = nodes is not None, nodes is None
        self._setup = setup
        self._nodes = nodes
        self._cleanup = contextlib.ExitStack()
        # Futures of the actors' ends.
        self._serving: list[Any] = []
        self._is_ready = False
        # The conductor's latest, until the nodes' watcher takes it.
        self._vacant: deque[Vacant] = deque(maxlen=1)
        # Held while the link's thread calls Ray, which it must not do once the instance is closing.
        self._looking = threading.Lock()
        self._is_closing = False

    def start(self) -> Connection:
        setup = self._setup
        self._is_private = self._cleanup.enter_context(ray_running(actors=setup.chip.cores))
        setup.daemons = daemons() if self._is_private else daemons_of(own_node())
        setup.has_actors = True
        self._here = self._cleanup.enter_context(contextlib.closing(CoreActors(own_node())))
        if self._nodes:
            self._cleanup.callback(self._nodes.vacate)
        self._cleanup.callback(self._await_ends)
        centre = self._cleanup.enter_context(contextlib.closing(ProcessEngine(setup)))
        self._mailbox = centre.start(self)
        self._is_ready = True
        if self._nodes:
            self._watch(self._nodes)
        return self

    def send(self, message: Message) -> None:
        self._mailbox.send(message)

    def listen(self, receive: Callable[[Message], None]) -> None:
        for message in self._mailbox:
            if type(message) is not Vacant:
                receive(message)
            elif self._nodes:
                self._vacant.append(message)
            else:
                with self._looking:
                    if not self._is_closing and (fault := self._here.fault(message)):
                        self._tell(Crashed(f"It had to stop, because {fault}"))

    def close(self) -> None:
        with self._looking:
            self._is_closing = True
        self._cleanup.close()

    def start_cores(self, conductor: str) -> None:
        self.address, chip = conductor, self._setup.chip
        if self._nodes:
            self._serving = self._nodes.start(conductor)
        else:
            self._serving = self._here.start(
                conductor, range(chip.cores), chip.emulated, self._setup.cpus, self._is_private
            )

    def look(self, vacant: Vacant) -> None:
        if fault := self._here.fault(vacant):
            raise InstanceError(f"the instance could not start: {fault}")
        for handle in self._nodes.handles.values() if self._nodes else ():
            if fault := handle.cores.fault(vacant):
                raise InstanceError(f"the instance could not start on {handle.name}: {fault}")

    def check(self) -> None:
        import ray

        # No actor ends before it is told to, unless it could not start.
        for ended in ray.wait(self._serving, timeout=0)[0]:
            self._get(ended)

    def _get(self, future: Any) -> Any:
        import ray

        try:
            return ray.get(future)
        except ray.exceptions.RayError as error:
            for handle in self._nodes.handles.values() if self._nodes else ():
                if fault := handle.fault():
                    raise InstanceError(f"the instance could not start on {handle.name}: {fault}") from None
            raise InstanceError(f"the instance could not start: {error}") from None

    def _watch(self, nodes: Nodes) -> None:
        import ray

        # A node without cores is not waited for otherwise.
        for handle in nodes.handles.values():
            if isinstance(handle.address, ray.ObjectRef):
                self._get(handle.address)
            handle.has_opened = True
        nodes.have_opened = True
        is_over = threading.Event()

        def follow() -> None:
            while not is_over.wait(_WATCH_SECONDS):
                vacant = self._vacant.pop() if self._vacant else Vacant({})
                try:
                    if started := nodes.follow(self.address, self._tell, vacant):
                        _, running = ray.wait(self._serving, num_returns=len(self._serving), timeout=0)
                        self._serving = running + started
                except Exception as error:
                    logging.getLogger("lpel").warning("lpel: cannot follow the cluster's nodes: %s", error)

        watcher = threading.Thread(target=follow, name="lpel-nodes", daemon=True)
        watcher.start()
        # However long it takes: a call that came after Ray's shutdown would start a Ray that is not private.
        self._cleanup.callback(watcher.join)
        self._cleanup.callback(is_over.set)

    def _tell(self, message: Message) -> None:
        with contextlib.suppress(OSError):
            self._mailbox.send(message)

    def _await_ends(self) -> None:
        """Cores end once the conductor has, and close their class boxes first."""
        import ray

        if self._is_ready and ray.is_initialized():
            ray.wait(self._serving, num_returns=len(self._serving), timeout=CLOSING_SECONDS)


@contextlib.contextmanager
def nodes_kept(address: str) -> Iterator[None]:
    """Instances that are launched in this block, one after another, need only their cores started anew."""
    with _joined(address) as nodes:
        token = _kept.set(nodes)
        try:
            yield
        finally:
            _kept.reset(token)


@contextlib.contextmanager
def cluster_engine(
    address: str, chip: ChipLike, cores: int | None, governor: GovernorLike, *, control: bool
) -> Iterator[tuple[Chip, RayEngine]]:
    """Inside the block this process has joined the cluster, whose nodes decide what the chip is."""
    with contextlib.ExitStack() as held:
        nodes = _kept.get(None) or held.enter_context(_joined(address))
        nodes.plan(chip, cores, control=control)
        setup = Setup.of(nodes.chip, choose_policy(governor, nodes.chip), nodes.slowdown)
        setup.remote_budget = _REMOTE_BUDGET_SECONDS
        yield nodes.chip, RayEngine(setup, nodes)


@contextlib.contextmanager
def _joined(address: str) -> Iterator[Nodes]:
    with cluster_joined(address), contextlib.closing(Nodes()) as nodes:
        yield nodes
