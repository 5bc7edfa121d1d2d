"""To and from the agents of a cluster's nodes, each of which is known by the role in its `Hello`."""

from __future__ import annotations

from lpel.wire.messages.base import Message
from lpel.wire.messages.energy import Sensed
from lpel.wire.pickled import Pickled


class AgentJoined(Message):
    steward: str
    node: str
    # The same for all nodes that share one machine.
    machine: str
    # Why it has no sensors.
    obstacle: str | None = None
    # The tiles whose frequencies it sets, and they as a chip.
    tiles: tuple[int, ...] = ()
    chip: Pickled | None = None


class AgentLost(Message):
    """From the owner, once the node's cores have gone too."""

    steward: str


class ToAgent(Message):
    steward: str


class Steer(ToAgent):
    """A frequency for each of its tiles, or None while no job runs."""

    mhz: list[float] | None


class Read(ToAgent):
    round: int


class Reading(Message):
    steward: str
    round: int
    sensed: Sensed
