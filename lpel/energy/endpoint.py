"""Beside the meter: asks the conductor for its counts when a scrape comes, and adds the meter's totals."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from lpel.energy.metering import Metering
from lpel.metrics.series import Samples
from lpel.wire.messages import Counted, Expose, Message, Scrape, ToEndpoint

if TYPE_CHECKING:
    from concurrent.futures import Future

# Under Prometheus's default scrape timeout, so that it is told why.
_ANSWER_SECONDS = 9.0


class Endpoint:
    """Does nothing until it is lent a port. `ask` must be safe from any thread."""

    def __init__(self, ask: Callable[[Message], None]) -> None:
        self._ask = ask
        self._lock = threading.Lock()
        self._answer: Future[Samples] | None = None

    def handle(self, message: ToEndpoint, metering: Metering) -> None:
        if isinstance(message, Expose):
            from lpel.metrics.server import Server

            metering.keep_totals()
            import socket

            Server(socket.socket(fileno=os.dup(message.listener.descriptor)), self._gather)
        elif isinstance(message, Counted):
            with self._lock:
                answer, self._answer = self._answer, None
            if answer:
                answer.set_result(message.samples.open() | metering.samples())

    def _gather(self) -> Samples:
        # Scrapes that overlap share one request, so a busy conductor is never asked twice.
        with self._lock:
            answer = self._answer
            if is_first := answer is None:
                from concurrent.futures import Future

                answer = self._answer = Future()
        if is_first:
            self._ask(Scrape())
        assert answer
        return answer.result(_ANSWER_SECONDS)
