"""The way to an instance that another process owns. It needs no Ray."""

from __future__ import annotations

import contextlib
import os

from hwmodel import Chip
from lpel.errors import InstanceError
from lpel.wire import messages as m
from lpel.wire.link import GONE
from lpel.wire.mailbox import Mailbox


class Guest:
    """An engine that starts nothing. It has joined once it is made, and knows the instance's chip."""

    is_remote = is_shared = True

    def __init__(self, address: str) -> None:
        self.address = address
        try:
            self._mailbox = Mailbox.connect(address)
        except OSError:
            raise InstanceError(GONE) from None
        self._messages = iter(self._mailbox)
        described = self._exchange(m.Hello("guest", pid=os.getpid()))
        assert isinstance(described, m.Described)
        self.chip: Chip = described.chip.open()
        self.is_local = described.is_local

    def start(self) -> Mailbox:
        return self._mailbox

    def close(self) -> None:
        self._mailbox.close()

    def ask(self, *requests: m.Message) -> m.ToClient:
        """The next message that is not about the chip, for a guest that was not started."""
        answer = self._exchange(*requests)
        while isinstance(answer, m.Described):
            answer = self._exchange()
        return answer

    def _exchange(self, *requests: m.Message) -> m.ToClient:
        with contextlib.suppress(OSError):
            for request in requests:
                self._mailbox.send(request)
        if not isinstance(message := next(self._messages, None), m.ToClient):
            raise InstanceError(GONE)
        return message


def enquire(address: str, *requests: m.Message) -> m.ToClient:
    """The answer to the last request. With a connection of its own, it cannot be another's answer."""
    with contextlib.closing(Guest(address)) as guest:
        return guest.ask(*requests)
