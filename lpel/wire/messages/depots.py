"""To and from depots, which keep payloads on the nodes of a cluster. Each goes by the number of its node."""

from __future__ import annotations

from lpel.wire.messages.base import Message


def depot_role(node: int) -> str:
    return f"depot {node}"


class ToDepot(Message):
    node: int


class Depots(ToDepot):
    """The nodes that have one now."""

    nodes: list[int]


class Forget(ToDepot):
    keys: list[int]
    # All of this job is to go too.
    job: int | None = None


class Copy(ToDepot):
    """The other copy of these payloads was lost with its node."""

    keys: list[int]


class Copied(Message):
    keys: list[int]
    # The node that has them now.
    to: int
