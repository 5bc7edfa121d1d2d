"""To and from node agents, each of which is known by the role in its `Hello`."""

from __future__ import annotations

from lpel.wire.messages.base import Message
from lpel.wire.messages.energy import Sensed
from lpel.wire.pickled import Pickled


class AgentJoined(Message):
    agent: str
    # Empty for the agent in the conductor's own process, when the instance has just that machine.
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

    agent: str


class ToAgent(Message):
    agent: str


class Steer(ToAgent):
    """A frequency for each of its tiles, or None while no job runs."""

    mhz: list[float] | None


class Read(ToAgent):
    round: int


class Reading(Message):
    agent: str
    round: int
    sensed: Sensed
