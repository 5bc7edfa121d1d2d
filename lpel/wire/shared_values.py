"""How the data of `snet.shared` travels: as a descriptor within a node, and once to each other node."""

from __future__ import annotations

from lpel.wire import messages as m
from lpel.wire.shared_buffer import Payload
from snet.model.frozen import Frozen, known


def received(payloads: dict[str, Payload]) -> list[Frozen]:
    """For as long as these are held, pickles that name them can be opened."""
    return [known(id) or Frozen(id, payload) for id, payload in payloads.items()]


class NodeValues:
    """The values of the last job that each core of another node has loaded.

    Both ends of the tunnel hold one, and see the same messages in the same order.
    """

    def __init__(self) -> None:
        self._by_channel: dict[int, list[Frozen]] = {}

    def leave(self, channel: int, message: m.Message | None) -> None:
        """Leave out the values that the node has."""
        if isinstance(message, m.Load) and message.program:
            there = {each.id for values in self._by_channel.values() for each in values}
            values = self._by_channel[channel] = received(message.shared)
            message.shared = {each.id: None if each.id in there else each.data for each in values}
        elif message is None:
            self._by_channel.pop(channel, None)

    def arrive(self, channel: int, message: m.Message | None) -> None:
        if isinstance(message, m.Load) and message.program:
            values = self._by_channel[channel] = received(message.shared)
            message.shared = {each.id: each.data for each in values}
        elif message is None:
            self._by_channel.pop(channel, None)
