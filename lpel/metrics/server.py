"""HTTP for scrapers. prometheus-client's own server wakes twice a second; this one sleeps in `accept`."""

from __future__ import annotations

import contextlib
import socket
import threading
from collections.abc import Callable, Iterator
from http import HTTPStatus
from typing import Any

from prometheus_client import CollectorRegistry, Metric, MetricsHandler

from lpel.metrics.exposition import families
from lpel.metrics.series import Samples

_MAX_CONNECTIONS = 32
_PATHS = ("/", "/metrics")


class _Handler(MetricsHandler):
    # For a client that connects and then says nothing.
    timeout = 10

    def do_GET(self) -> None:
        if self.path.partition("?")[0] not in _PATHS:
            self.send_error(HTTPStatus.NOT_FOUND, explain="The metrics are at /metrics")
            return
        try:
            super().do_GET()
        except TimeoutError:
            self.send_error(HTTPStatus.SERVICE_UNAVAILABLE, "The conductor did not answer")


class Server:
    """Serves until the listener is shut down. `gather` is called on each request's thread."""

    def __init__(self, listener: socket.socket, gather: Callable[[], Samples]) -> None:
        listener.setblocking(True)  # Whatever `socket.setdefaulttimeout` was told.
        self._listener = listener
        self._gather = gather
        self._room = threading.Semaphore(_MAX_CONNECTIONS)
        registry = CollectorRegistry()
        registry.register(self)
        self._handler = _Handler.factory(registry)
        threading.Thread(target=self._accept, name="lpel-metrics", daemon=True).start()

    def describe(self) -> Iterator[Metric]:
        return families({})

    def collect(self) -> Iterator[Metric]:
        return families(self._gather())

    def _accept(self) -> None:
        with self._listener, contextlib.suppress(OSError):
            while True:
                # A client may give up while it waits its turn.
                with contextlib.suppress(ConnectionError):
                    client = self._listener.accept()
                    self._room.acquire()
                    threading.Thread(target=self._answer, args=client, daemon=True).start()

    def _answer(self, connection: socket.socket, peer: Any) -> None:
        try:
            with connection, contextlib.suppress(OSError):
                self._handler(connection, peer, self)
        finally:
            self._room.release()
