"""An instance on one thread of the caller's process, for debuggers and unit tests."""

from __future__ import annotations

import contextlib
import queue
import threading
import time
from math import inf

from governor import Policy
from hwmodel import Chip
from hwmodel.linux.cpus import pin
from hwmodel.throttle import host_slowdown
from lpel.energy.endpoint import Endpoint
from lpel.energy.site import Site
from lpel.runtime.local import LocalInstance
from lpel.wire.link import Lost, Receive
from lpel.wire.messages import Message, Stop
from lpel.worker.stopwatch import TimedWorker

# A box cannot be interrupted in this process, so one that never returns is left behind.
_STOPPING_SECONDS = 1.0


class InlineLink:
    is_remote = is_shared = False

    def __init__(self, chip: Chip, policy: Policy, site: Site | None = None) -> None:
        self._chip = chip
        self._policy = policy
        self._site = site
        self._inbox: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None

    def start(self, receive: Receive, lost: Lost) -> None:
        self._thread = threading.Thread(target=self._serve, args=(receive, lost), name="lpel", daemon=True)
        self._thread.start()

    def send(self, message: Message) -> None:
        self._inbox.put(message)

    def close(self) -> None:
        self._inbox.put(Stop())
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join(_STOPPING_SECONDS)

    def _serve(self, receive: Receive, lost: Lost) -> None:
        chip = self._chip
        cores = [TimedWorker(notify=self.send) for _ in range(chip.cores)]
        if self._site and self._site.cpus:
            pin(0, self._site.cpus)
        instance = None
        try:
            slowdown = host_slowdown(chip, 1)
            instance = LocalInstance(
                chip, self._policy, slowdown, cores, receive, Endpoint(self.send), site=self._site
            )
            while True:
                instance.advance(time.monotonic())
                wait = max(instance.next_time - time.monotonic(), 0)
                with contextlib.suppress(queue.Empty):
                    message = self._inbox.get(timeout=None if wait == inf else wait)
                    # Take what has queued up before the next firings, which may be long.
                    for message in [message, *(self._inbox.get() for _ in range(self._inbox.qsize()))]:  # noqa: B020
                        if isinstance(message, Stop):
                            return
                        instance.send(message, time.monotonic())
        except BaseException as error:
            lost(error)
        finally:
            if instance:
                instance.conductor.close()
            for core in cores:
                core.close()
