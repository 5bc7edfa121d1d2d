"""Input that is parsed on the cores, so that the client only has to cut it up."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from snet import Record


@dataclass(slots=True)
class Block:
    """`count` whole lines of the file `name`, in UTF-8, starting with line number `first`."""

    parse: Callable[[Block], list[Record]]
    name: str
    first: int
    count: int
    data: bytes

    def records(self) -> list[Record]:
        return self.parse(self)
