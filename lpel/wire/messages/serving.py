"""Requests to `lpel serve` itself, which outlives its conductors. It also answers for their jobs."""

from __future__ import annotations

from msgspec import Struct

from lpel.wire.messages.base import Message
from lpel.wire.pickled import Pickled


class Locate(Message):
    pass


class Located(Message):
    """Of the conductor that is running now."""

    mailbox: str
    metrics_url: str | None


class Node(Struct):
    """A node of a cluster. It has another `id` once it has been restarted."""

    id: str
    host: str
    address: str


class Detach(Message):
    name: str
    # The real path of the job's checkpoint folder.
    checkpoint: str | None
    # Where its files are, unless that is the server's node.
    node: Node | None
    package: bytes


class StopServing(Message):
    is_forced: bool


class Refused(Message):
    error: Pickled
