"""The engine that runs an instance on one thread of the caller's process, for debuggers and unit tests."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Self

from governor import Policy
from hwmodel import Chip
from hwmodel.linux.cpus import pin
from hwmodel.throttle import host_slowdown
from lpel.energy.endpoint import Endpoint
from lpel.energy.site import Site
from lpel.runtime.local import LocalInstance
from lpel.wire.inbox import Inbox
from lpel.wire.messages import Fire, Message, Stop, ToClient
from lpel.worker.cpu_ledger import CpuLedger
from lpel.worker.leased import LeasedWorker, answer_to

# A box cannot be interrupted in this process, so one that never returns is left behind.
_STOPPING_SECONDS = 1.0


class InlineEngine:
    """It is its own connection, and the instance runs on the thread that listens."""

    is_remote = is_shared = False
    is_local = True
    address = ""

    def __init__(self, chip: Chip, policy: Policy, site: Site | None = None) -> None:
        self._chip = chip
        self._policy = policy
        self._site = site
        self._inbox = Inbox[Message]()
        self._thread: threading.Thread | None = None

    def start(self) -> Self:
        return self

    def send(self, message: Message) -> None:
        self._inbox.put(message)

    def close(self) -> None:
        self._inbox.put(Stop())
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join(_STOPPING_SECONDS)

    def listen(self, receive: Callable[[Message], None]) -> None:
        self._thread, chip = threading.current_thread(), self._chip

        def notify(message: Message) -> None:
            return receive(message) if isinstance(message, ToClient) else self.send(message)

        if self._site and self._site.cpus:
            pin(0, self._site.cpus)
        make_worker = partial(
            LeasedWorker, notify=notify, ledger=CpuLedger(is_shared=True), is_emulated=chip.emulated
        )
        with contextlib.ExitStack() as cleanup:
            cores = [cleanup.enter_context(contextlib.closing(make_worker())) for _ in range(chip.cores)]
            instance = LocalInstance(
                chip,
                self._policy,
                host_slowdown(chip, 1),
                cores,
                receive,
                Endpoint(self.send),
                site=self._site,
            )
            cleanup.callback(instance.router.close)
            waiting = self._inbox.items
            while True:
                instance.advance(time.monotonic())
                until = instance.next_time
                # Under a lease, the rest of the instance has nothing to do.
                while self._inbox.wait(until) and type(fire := waiting[0]) is Fire:
                    waiting.popleft()
                    receive(answer_to(fire, cores[fire.core].fire(fire)[0]))
                # Take what has queued up before the next firings, which may be long.
                for _ in range(len(waiting)):
                    if type(waiting[0]) is Fire:
                        break
                    if isinstance(message := waiting.popleft(), Stop):
                        return
                    instance.send(message, time.monotonic())
