"""The sink of a job whose results nobody wants."""

from __future__ import annotations

from lpel.io.sink import Sink
from snet import Record


class Discard(Sink):
    """Cores send it nothing."""

    takes_any_name = True

    def __init__(self) -> None:
        self.encoder = _nothing

    @property
    def can_start_over(self) -> bool:
        return True

    def take(self, payload: bytes) -> None:
        pass


def _nothing(records: list[Record]) -> bytes:
    return b""
