"""The way to the keeper, from whichever process decides frequencies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

MAX_PACKET = 65_536
_KEEPER_LOST = "the process that sets frequencies was lost, so they were left to the host from then on"


class Reading(NamedTuple):
    """How fast a clock was asked to run, and how fast it did, in kHz."""

    clock: int
    asked: int
    running: int


class Remote:
    """Tells the keeper what to do, without waiting for it. If this goes away, the settings are put back."""

    def __init__(self, address: str) -> None:
        import socket

        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._socket.setblocking(False)
        self._readings: list[Reading] = []
        # A failure shows in `warnings`.
        self._socket.connect_ex(address)

    def set(self, khz: Sequence[int] | None) -> None:
        """A speed for each clock. None gives the machine back until the next call."""
        try:
            self._socket.send(msgspec.json.encode(khz))
        except OSError:
            # It is dead, or hundreds of settings behind.
            self.close()

    def warnings(self) -> list[str]:
        """Those that have come since the last call."""
        warnings = []
        try:
            while packet := self._socket.recv(MAX_PACKET):
                news = msgspec.json.decode(packet, type=str | list[Reading])
                if isinstance(news, str):
                    warnings.append(news)
                else:
                    self._readings = news
        except BlockingIOError:
            return warnings
        except OSError:
            pass
        return [*warnings, _KEEPER_LOST]

    def take_readings(self) -> list[Reading]:
        """The latest that came with the `warnings`, once."""
        readings, self._readings = self._readings, []
        return readings

    def close(self) -> None:
        self._socket.close()
