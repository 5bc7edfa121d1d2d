"""The engine that runs an instance in Ray actors."""

from __future__ import annotations

import contextlib
import os
from typing import Any

from lpel.cluster import actors
from lpel.cluster.actor_group import RESTARTED, ActorGroup, own_node
from lpel.cluster.private_ray import ray_running
from lpel.errors import InstanceError
from lpel.runtime.janitor import private_folder
from lpel.runtime.setup import CLOSING_SECONDS, Setup, await_ready
from lpel.wire.mailbox import Mailbox
from lpel.wire.messages import Message, Stop


class RayEngine:
    is_remote = True
    is_shared = False
    address: str

    def __init__(self, setup: Setup) -> None:
        self.chip = setup.chip
        self._setup = setup
        self._cleanup = contextlib.ExitStack()
        self._serving: list[Any] = []

    def start(self) -> Mailbox:
        self._cleanup.enter_context(ray_running(actors=self.chip.cores + 3))
        folder = self._cleanup.enter_context(private_folder())
        self.address = os.path.join(folder, "conductor")
        self._mailbox = Mailbox.connect(self._get(self._start_actors()))
        self._cleanup.callback(self._stop)
        await_ready(self._mailbox, self._check)
        return self._mailbox

    def close(self) -> None:
        self._cleanup.close()

    def _send(self, message: Message) -> None:
        with contextlib.suppress(OSError):
            self._mailbox.send(message)

    def _start_actors(self) -> Any:
        self._crew = self._cleanup.enter_context(contextlib.closing(ActorGroup(own_node())))
        start = self._crew.start
        [conductor] = start(actors.Conductor)
        # The others are given this future, so Ray holds them back until the conductor is listening.
        address = conductor.listen.remote(self.address)
        [governor], [meter] = start(actors.Governor, **RESTARTED), start(actors.Meter, **RESTARTED)
        self._serving = [
            conductor.serve.remote(self._setup),
            governor.serve.remote(address, self._setup),
            meter.serve.remote(address, self._setup),
            *self._start_cores(address),
        ]
        return address

    def _start_cores(self, address: Any) -> list[Any]:
        return self._crew.start_cores(address, range(self.chip.cores), self.chip.emulated)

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
            raise InstanceError(f"the instance could not start: {error}") from None

    def _stop(self) -> None:
        import ray

        self._send(Stop())
        if ray.is_initialized():
            ray.wait(self._serving, num_returns=len(self._serving), timeout=CLOSING_SECONDS)
        self._mailbox.close()
