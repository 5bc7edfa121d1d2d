"""The acknowledgements that a subscriber owes, and which messages are repeats. No I/O."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

# So many acknowledged messages are remembered, in case their acknowledgements were lost.
REMEMBERED = 4096


@dataclass(slots=True, eq=False)
class Receipt:
    packet: int
    digest: int
    # A message can be acknowledged only on a connection on which it has come.
    connection: int
    is_safe: bool = False
    is_acknowledged: bool = False


class Receipts:
    """After a reconnection, a broker sends what is unacknowledged again, under the same packet ids.

    It may give an acknowledged message's id to a new one, though, and a sensor may send the same value twice.
    So an acknowledged message is recognised only while the broker is seen to go through all its ids in turn.
    """

    def __init__(self) -> None:
        self.connection = 0
        self._by_packet: dict[int, Receipt] = {}
        self._remembered: deque[Receipt] = deque()
        self._reuses_ids = False

    def begin_connection(self, *, has_session: bool) -> None:
        self.connection += 1
        if not has_session:
            self._by_packet.clear()

    def repeated(self, packet: int, digest: int, *, is_marked_as_repeat: bool) -> Receipt | None:
        """The receipt of this message, if it has come before."""
        earlier = self._by_packet.get(packet)
        if earlier is None or earlier.digest != digest:
            return None
        if earlier.is_acknowledged and (self._reuses_ids or not is_marked_as_repeat):
            return None
        earlier.connection, earlier.is_acknowledged = self.connection, False
        return earlier

    def add(self, packet: int, digest: int) -> Receipt:
        self._reuses_ids |= packet in self._by_packet
        self._by_packet[packet] = receipt = Receipt(packet, digest, self.connection)
        return receipt

    def settle(self, safe: Iterable[Receipt], *, is_connected: bool) -> list[int]:
        """The packets to acknowledge now. The others will come again."""
        packets = []
        for receipt in safe:
            receipt.is_safe = True
            is_current = (
                receipt.connection == self.connection and self._by_packet.get(receipt.packet) is receipt
            )
            if is_connected and is_current and not receipt.is_acknowledged:
                receipt.is_acknowledged = True
                self._remembered.append(receipt)
                packets.append(receipt.packet)
        while len(self._remembered) > REMEMBERED:
            oldest = self._remembered.popleft()
            if oldest.is_acknowledged and self._by_packet.get(oldest.packet) is oldest:
                del self._by_packet[oldest.packet]
        return packets
