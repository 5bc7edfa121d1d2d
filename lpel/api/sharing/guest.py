"""A client's connection to an instance that it does not own. It needs no Ray."""

from __future__ import annotations

import contextlib
import os
import threading

from hwmodel import Chip
from lpel.errors import InstanceError
from lpel.wire import messages as m
from lpel.wire.link import Lost, Receive
from lpel.wire.mailbox import Mailbox

_GONE = "the instance is gone: it was stopped, or its conductor died"


class GuestLink:
    is_remote = is_shared = True

    def __init__(self, address: str) -> None:
        try:
            self._mailbox = Mailbox.connect(address)
        except OSError:
            raise InstanceError(_GONE) from None
        self._sending = threading.Lock()
        self._has_arrived = threading.Event()
        self._messages = iter(self._mailbox)
        self.send(m.Hello("guest", pid=os.getpid()))
        described = self._next()
        assert isinstance(described, m.Described)
        self.chip: Chip = described.chip.open()

    def start(self, receive: Receive, lost: Lost) -> None:
        threading.Thread(target=self._listen, args=(receive, lost), name="lpel-link", daemon=True).start()

    def send(self, message: m.Message) -> None:
        with self._sending, contextlib.suppress(OSError):
            self._mailbox.send(message)

    def answer(self) -> m.ToClient:
        """The next message that is not about the chip, for a link that was not started."""
        while isinstance(message := self._next(), m.Described):
            pass
        return message

    def await_arrival(self, seconds: float) -> None:
        """Of all that was sent, for a link that was started. It works once."""
        self.send(m.ListJobs())
        self._has_arrived.wait(seconds)

    def close(self) -> None:
        self._mailbox.close()

    def _next(self) -> m.ToClient:
        if not isinstance(message := next(self._messages, None), m.ToClient):
            raise InstanceError(_GONE)
        return message

    def _listen(self, receive: Receive, lost: Lost) -> None:
        try:
            while True:
                if type(message := self._next()) is m.Listed:
                    self._has_arrived.set()
                else:
                    receive(message)
        except Exception as error:
            self._has_arrived.set()
            lost(error)


def enquire(address: str, *requests: m.Message) -> m.ToClient:
    """The answer to the last request. With a connection of its own, it cannot be another's answer."""
    with contextlib.closing(GuestLink(address)) as link:
        for request in requests:
            link.send(request)
        return link.answer()
