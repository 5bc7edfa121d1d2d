"""A client's connection to its instance, wherever that runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

from lpel.wire.messages import Message, ToClient

Receive = Callable[[ToClient], None]
Lost = Callable[[BaseException], None]


class Link(Protocol):
    """Replies come on a thread of the link's own."""

    # Whether programs have to be pickled.
    is_remote: bool
    # Whether the instance may have other clients or other nodes. Jobs then bring their modules along.
    is_shared: bool

    def start(self, receive: Receive, lost: Lost) -> None:
        """Returns when the instance is ready. `lost` is called if it later dies."""

    def send(self, message: Message) -> None:
        """Safe from any thread, and silent once the instance is gone."""

    def close(self) -> None:
        """Leaves no process or file behind."""
