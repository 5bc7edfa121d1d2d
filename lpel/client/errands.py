"""Sends the errands of a job's sinks to its cores."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

from lpel.errors import Cancelled
from lpel.io.errands import Declined, Errand, Errands, Kept, Outcome
from lpel.wire import messages as m
from lpel.wire.payloads import as_bytes, as_payload, pack, unpack
from lpel.wire.shared_buffer import Payload


class JobErrands(Errands):
    """`wake` has the sinks' thread call their `on_idle`. Any thread may call it, `hear` and `close`."""

    def __init__(
        self, job: int, cores: int, send: Callable[[m.Message], None], wake: Callable[[], None]
    ) -> None:
        self.most = cores
        # From the job's first delivery until it is dismissed. At other times the client runs them.
        self.has_cores = False
        self._job = job
        self._send = send
        self._wake = wake
        self._numbers = count()
        self._answers: dict[int, queue.SimpleQueue[Payload | None]] = {}
        self._timers: list[threading.Timer] = []
        self._is_closed = False

    def start(self, errand: Errand, payloads: Sequence[Payload | Kept]) -> Outcome:
        if not self.has_cores:
            return super().start(errand, payloads)
        answer = self._answers[number := next(self._numbers)] = queue.SimpleQueue()
        if self._is_closed:
            answer.put(None)
        own = [as_payload(as_bytes(payload)) for payload in payloads if not isinstance(payload, Kept)]
        pickled = pack(errand, (), "an errand")
        self._send(m.RunErrand(self._job, number, [pickled, *own], len(payloads) - len(own)))

        def result() -> Any:
            if (packed := answer.get()) is None:
                raise Cancelled("the job has ended")
            found = unpack(packed)
            return errand.run(found.payloads) if isinstance(found, Declined) else found

        return Outcome(result, lambda: not answer.empty())

    def wake_in(self, seconds: float) -> None:
        timer = threading.Timer(seconds, self._wake)
        timer.name, timer.daemon = "lpel-roll", True
        self._timers = [*filter(threading.Timer.is_alive, self._timers), timer]
        timer.start()
        if self._is_closed:
            timer.cancel()

    def want_checkpoint(self) -> None:
        self._send(m.WantCheckpoint(self._job))

    def hear(self, done: m.ErrandDone) -> None:
        self._answers.pop(done.number).put(done.answer)
        self._wake()

    def close(self) -> None:
        self._is_closed = True
        for answer in list(self._answers.values()):
            answer.put(None)
        for timer in self._timers:
            timer.cancel()
