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
from lpel.cluster.janitor import private_folder
from lpel.cluster.private_ray import ray_running
from lpel.errors import InstanceError, PicklingError
from lpel.host.site import Site
from lpel.link import Lost, Receive
from lpel.program import module_paths
from lpel.wire.mailbox import Mailbox
from lpel.wire.messages import Hello, Message, Stop, ToClient
from lpel.wire.sealed import Sealed

# How long class boxes have to close when the instance stops.
_CLOSING_SECONDS = 2.0
# Ray starts such an actor again when it dies, and makes the same call on it.
_RESTARTED = {"max_restarts": -1, "max_task_retries": -1}


class RayLink:
    is_remote = True
    _mailbox: Mailbox

    def __init__(self, chip: Chip, policy: Policy, site: Site | None = None) -> None:
        self._chip = chip
        self._policy = policy
        self._site = site
        try:
            self._pickled_policy = Sealed(policy).pickled()
        except Exception as error:
            raise PicklingError(f"the governor {policy.name!r} cannot be pickled: {error}") from None
        self._cleanup = contextlib.ExitStack()
        self._sending = threading.Lock()
        self._serving: list[Any] = []
        self._is_closing = False

    def start(self, receive: Receive, lost: Lost) -> None:
        self._cleanup.enter_context(ray_running(actors=self._chip.cores + 3))
        folder = self._cleanup.enter_context(private_folder())
        address = self._start_actors(os.path.join(folder, "conductor"))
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
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)

        def start(kind: type, count: int = 1, **options: int) -> list[Any]:
            remote: Any = ray.remote(num_cpus=0, scheduling_strategy=here, **options)(kind)  # type: ignore[call-overload]
            handles = [remote.remote() for _ in range(count)]
            for handle in handles:
                self._cleanup.callback(lambda handle=handle: ray.is_initialized() and ray.kill(handle))  # type: ignore[misc]
            return handles

        chip, slowdown = self._chip, host_slowdown(self._chip, usable_cpus())
        [conductor] = start(actors.Conductor)
        # The others are given this future, so Ray holds them back until the conductor is listening.
        address = conductor.listen.remote(path, chip, self._policy.period, slowdown, self._site)
        cores = start(actors.Core, chip.cores, **_RESTARTED)
        [governor], [meter] = start(actors.Governor, **_RESTARTED), start(actors.Meter, **_RESTARTED)
        self._serving = [
            conductor.serve.remote(),
            governor.serve.remote(address, self._pickled_policy, module_paths()),
            meter.serve.remote(address, chip, self._policy.name, slowdown),
            *(core.serve.remote(address, number, chip.emulated) for number, core in enumerate(cores)),
        ]
        return address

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
