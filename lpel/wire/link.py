"""A client's link to its instance, and the engine behind it."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Protocol

from lpel.errors import InstanceError
from lpel.wire import messages as m

GONE = "the instance is gone: it was stopped, or its conductor died"


class Connection(Protocol):
    def send(self, message: m.Message) -> None:
        """Safe from any thread."""

    def listen(self, receive: Callable[[m.Message], None]) -> None:
        """Hand over each of the conductor's messages, until there will be no more."""


class Engine(Protocol):
    """Starts the conductor, cores, governor and meter of an instance, or finds them running."""

    # Whether programs have to be pickled.
    is_remote: bool
    # Whether the instance may have other clients or other nodes. Jobs then bring their modules along.
    is_shared: bool
    # Whether a descriptor of this process reaches every core.
    is_local: bool
    # The conductor's socket, once it has started. An inline instance has none.
    address: str

    def start(self) -> Connection:
        """Returns when the instance is ready."""

    def close(self) -> None:
        """Leaves no process or file behind, even if the start has failed."""


class Link:
    """Replies come on a thread of the link's own."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.is_remote, self.is_shared = engine.is_remote, engine.is_shared
        self._has_arrived = threading.Event()
        self._last_words = ""

    def start(self, receive: Callable[[m.ToClient], None], lost: Callable[[BaseException], None]) -> None:
        """Returns when the instance is ready. `lost` is called when it has gone."""
        self._receive = receive
        self._connection = self.engine.start()
        threading.Thread(target=self._listen, args=(lost,), name="lpel-link", daemon=True).start()

    def send(self, message: m.Message) -> None:
        """Safe from any thread, and silent once the instance is gone."""
        try:  # noqa: SIM105 - this runs for every batch
            self._connection.send(message)
        except OSError:
            pass

    def await_arrival(self, seconds: float) -> None:
        """Wait until the conductor has heard all that was sent. It works once."""
        self.send(m.ListJobs())
        self._has_arrived.wait(seconds)

    def close(self) -> None:
        self.engine.close()

    def _listen(self, lost: Callable[[BaseException], None]) -> None:
        try:
            self._connection.listen(self._hear)
            lost(InstanceError(GONE + self._last_words))
        except BaseException as error:
            lost(error)
        finally:
            self._has_arrived.set()

    def _hear(self, message: m.Message) -> None:
        if type(message) is m.Listed:
            self._has_arrived.set()
        elif type(message) is m.Crashed:
            self._last_words = f"\n{message.traceback}"
        elif isinstance(message, m.ToClient):
            self._receive(message)
