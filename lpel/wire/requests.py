"""One request and its answer, on a connection of their own."""

from __future__ import annotations

import contextlib
import socket
import threading
from collections.abc import Callable, Iterator

from lpel.errors import InstanceError
from lpel.wire import messages as m
from lpel.wire.link import GONE
from lpel.wire.mailbox import Mailbox, listening_at
from lpel.wire.pickled import Pickled

Ask = Callable[[m.Message], m.Message]


def request(address: str, message: m.Message) -> m.Message:
    """The answer, which may be `Refused`."""
    with contextlib.suppress(OSError), contextlib.closing(Mailbox.connect(address)) as mailbox:
        mailbox.send(message)
        for answer in mailbox:
            return answer
    return m.Refused(Pickled(InstanceError(GONE)))


def accepted(answer: m.Message) -> m.Message:
    if isinstance(answer, m.Refused):
        raise answer.error.open()
    return answer


@contextlib.contextmanager
def answering(address: str, answer: Ask) -> Iterator[None]:
    """Each request has a thread of its own. What `answer` raises goes back as a refusal."""

    def serve(connection: socket.socket) -> None:
        with contextlib.closing(Mailbox(connection)) as mailbox, contextlib.suppress(OSError):
            for message in mailbox:
                try:
                    reply = answer(message)
                except Exception as error:
                    reply = m.Refused(Pickled(error))
                mailbox.send(reply)

    def accept() -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=serve, args=listener.accept()[:1], daemon=True).start()

    with listening_at(address) as listener:
        threading.Thread(target=accept, name="lpel-requests", daemon=True).start()
        yield
