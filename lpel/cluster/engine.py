"""The engine that runs an instance in Ray actors, on this machine or on the nodes of a cluster."""

from __future__ import annotations

import contextlib
import logging
import os
import threading
from collections.abc import Iterator
from typing import Any

from governor import choose_policy
from governor.choice import GovernorLike
from hwmodel import Chip
from lpel.client.options import ChipLike
from lpel.cluster import actors
from lpel.cluster.actor_group import RESTARTED, ActorGroup, own_node
from lpel.cluster.joining import cluster_joined
from lpel.cluster.nodes import Nodes
from lpel.cluster.private_ray import daemons, ray_running
from lpel.errors import InstanceError
from lpel.runtime.janitor import private_folder
from lpel.runtime.setup import CLOSING_SECONDS, Setup, await_ready
from lpel.wire.mailbox import Mailbox
from lpel.wire.messages import Message, Stop

# A core on another node idles for a round trip through Ray, some 3 ms, after each firing.
_REMOTE_BUDGET_SECONDS = 0.1
_WATCH_SECONDS = 0.5


class RayEngine:
    """The conductor, governor and meter run on this node. So do the cores, unless `nodes` place them."""

    is_remote = True
    address: str

    def __init__(self, setup: Setup, nodes: Nodes | None = None) -> None:
        self.is_shared, self.is_local = nodes is not None, nodes is None
        self._setup = setup
        self._nodes = nodes
        self._cleanup = contextlib.ExitStack()
        # Futures of the actors' ends.
        self._serving: list[Any] = []

    def start(self) -> Mailbox:
        is_private = self._cleanup.enter_context(ray_running(actors=self._setup.chip.cores + 3))
        self.address = os.path.join(self._cleanup.enter_context(private_folder()), "conductor")
        self._mailbox = Mailbox.connect(self._get(self._start_actors(is_private)))
        self._cleanup.callback(self._stop)
        await_ready(self._mailbox, self._check)
        if self._nodes:
            self._watch(self._nodes)
        return self._mailbox

    def close(self) -> None:
        self._cleanup.close()

    def _start_actors(self, is_private: bool) -> Any:
        setup = self._setup
        setup.daemons = daemons() if is_private else ()
        here = self._cleanup.enter_context(contextlib.closing(ActorGroup(own_node())))
        [conductor] = here.start(actors.Conductor)
        # The others are given this future, so Ray holds them back until the conductor is listening.
        address = conductor.listen.remote(self.address)
        self._serving.append(conductor.serve.remote(setup))
        for role in (actors.Governor, actors.Meter):
            self._serving.append(here.start(role, **RESTARTED)[0].serve.remote(address, setup))
        if self._nodes:
            self._cleanup.callback(self._nodes.close)
            self._serving += self._nodes.start(address)
        else:
            cores, emulated = range(setup.chip.cores), setup.chip.emulated
            self._serving += actors.start_cores(here, address, cores, emulated, setup.cpus, is_private)
        return address

    def _check(self) -> None:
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
            self._get(handle.address)
            handle.has_opened = True
        is_over = threading.Event()

        def follow() -> None:
            while not is_over.wait(_WATCH_SECONDS):
                try:
                    if started := nodes.follow(self.address, self._send):
                        _, running = ray.wait(self._serving, num_returns=len(self._serving), timeout=0)
                        self._serving = running + started
                except Exception as error:
                    logging.getLogger("lpel").warning("lpel: cannot follow the cluster's nodes: %s", error)

        watcher = threading.Thread(target=follow, name="lpel-nodes", daemon=True)
        watcher.start()
        self._cleanup.callback(watcher.join, 10 * _WATCH_SECONDS)
        self._cleanup.callback(is_over.set)

    def _send(self, message: Message) -> None:
        with contextlib.suppress(OSError):
            self._mailbox.send(message)

    def _stop(self) -> None:
        import ray

        self._send(Stop())
        if ray.is_initialized():
            ray.wait(self._serving, num_returns=len(self._serving), timeout=CLOSING_SECONDS)
        self._mailbox.close()


@contextlib.contextmanager
def cluster_engine(
    address: str, chip: ChipLike, cores: int | None, governor: GovernorLike, *, control: bool
) -> Iterator[tuple[Chip, RayEngine]]:
    """Inside the block this process has joined the cluster, whose nodes decide what the chip is."""
    with cluster_joined(address), contextlib.closing(Nodes()) as nodes:
        nodes.plan(chip, cores, control=control)
        setup = Setup.of(nodes.chip, choose_policy(governor, nodes.chip), nodes.slowdown)
        setup.remote_budget = _REMOTE_BUDGET_SECONDS
        yield nodes.chip, RayEngine(setup, nodes)
