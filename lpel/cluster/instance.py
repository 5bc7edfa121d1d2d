"""Starts the actors of an instance, and is its owner's link to them."""

from __future__ import annotations

import contextlib
import os
import select
import threading
from typing import Any

from governor import Policy
from hwmodel import Chip
from hwmodel.profile import usable_cpus
from hwmodel.throttle import host_slowdown
from lpel.cluster import actors
from lpel.cluster.actor_group import RESTARTED, ActorGroup, own_node
from lpel.cluster.private_ray import ray_running
from lpel.energy.site import Site
from lpel.errors import InstanceError, PicklingError
from lpel.runtime.janitor import private_folder
from lpel.wire.link import Lost, Receive
from lpel.wire.mailbox import Mailbox
from lpel.wire.messages import Hello, Message, Stop, ToClient
from lpel.wire.pickled import Pickled
from lpel.wire.program import module_paths

# How long class boxes have to close when the instance stops.
_CLOSING_SECONDS = 2.0


class RayLink:
    is_remote = True
    is_shared = False
    # The conductor's socket.
    path: str
    _remote_budget: float | None = None
    _mailbox: Mailbox

    def __init__(self, chip: Chip, policy: Policy, site: Site | None = None) -> None:
        self.chip = chip
        self._policy = policy
        self._site = site
        try:
            self._pickled_policy = Pickled(policy).pickled()
        except Exception as error:
            raise PicklingError(f"the governor {policy.name!r} cannot be pickled: {error}") from None
        self._cleanup = contextlib.ExitStack()
        self._sending = threading.Lock()
        self._serving: list[Any] = []
        self._is_closing = False

    def start(self, receive: Receive, lost: Lost) -> None:
        self._cleanup.enter_context(ray_running(actors=self.chip.cores + 3))
        folder = self._cleanup.enter_context(private_folder())
        self.path = os.path.join(folder, "conductor")
        address = self._start_actors(self.path)
        self._mailbox = Mailbox.connect(self._get(address))
        self._cleanup.callback(self._stop)
        self.send(Hello("owner", pid=os.getpid()))
        self._await_ready()
        threading.Thread(target=self._listen, args=(receive, lost), name="lpel-link", daemon=True).start()

    def send(self, message: Message) -> None:
        with self._sending, contextlib.suppress(OSError):
            self._mailbox.send(message)

    def close(self) -> None:
        self._is_closing = True
        self._cleanup.close()

    def _start_actors(self, path: str) -> Any:
        self._crew = self._cleanup.enter_context(contextlib.closing(ActorGroup(own_node())))
        start, chip, slowdown = self._crew.start, self.chip, self._slowdown()
        [conductor] = start(actors.Conductor)
        # The others are given this future, so Ray holds them back until the conductor is listening.
        address = conductor.listen.remote(
            path, chip, self._policy.period, slowdown, self._remote_budget, self._site
        )
        [governor], [meter] = start(actors.Governor, **RESTARTED), start(actors.Meter, **RESTARTED)
        self._serving = [
            conductor.serve.remote(),
            governor.serve.remote(address, self._pickled_policy, module_paths()),
            meter.serve.remote(address, chip, self._policy.name, slowdown),
            *self._start_cores(address),
        ]
        return address

    def _slowdown(self) -> float:
        return host_slowdown(self.chip, usable_cpus())

    def _start_cores(self, address: Any) -> list[Any]:
        return self._crew.start_cores(address, range(self.chip.cores), self.chip.emulated)

    def _await_ready(self) -> None:
        import ray

        # No actor ends before it is told to, unless it could not start.
        while not select.select([self._mailbox.socket], [], [], 0.2)[0]:
            for ended in ray.wait(self._serving, timeout=0)[0]:
                self._get(ended)
        if next(iter(self._mailbox), None) is None:
            raise InstanceError("the conductor died while the instance started")

    def _get(self, future: Any) -> Any:
        import ray

        try:
            return ray.get(future)
        except ray.exceptions.RayError as error:
            raise InstanceError(f"the instance could not start: {error}") from None

    def _listen(self, receive: Receive, lost: Lost) -> None:
        try:
            for message in self._mailbox:
                assert isinstance(message, ToClient)
                receive(message)
        except Exception as error:
            lost(error)
        if not self._is_closing:
            lost(InstanceError(f"the instance is gone: its conductor died{self._conductors_last_words()}"))

    def _conductors_last_words(self) -> str:
        import ray

        try:
            ray.get(self._serving[0], timeout=0.5)
        except ray.exceptions.RayTaskError as error:
            return f"\n{error}"
        except Exception:
            pass  # It was killed, or Ray went with it.
        return ""

    def _stop(self) -> None:
        import ray

        self.send(Stop())
        if ray.is_initialized():
            ray.wait(self._serving, num_returns=len(self._serving), timeout=_CLOSING_SECONDS)
        self._mailbox.close()
