"""Decides which cores of a controlled cluster's chip each node plays."""

from __future__ import annotations

from dataclasses import dataclass

from hwmodel import Chip
from hwmodel.linux.chip import side_by_side


@dataclass
class Seat:
    """One node's `chip`, and its numbers within the whole."""

    chip: Chip
    tiles: range
    cores: range
    node: str | None = None


class Seating:
    """A seat is never given up or renumbered. One that is vacant fits only a node of the same make."""

    def __init__(self) -> None:
        self._seats: list[Seat] = []

    @property
    def chip(self) -> Chip:
        return side_by_side([seat.chip for seat in self._seats])

    @property
    def vacant(self) -> list[Seat]:
        return [seat for seat in self._seats if seat.node is None]

    def take(self, node: str, chip: Chip, *, may_add: bool) -> Seat | None:
        seat = next((seat for seat in self.vacant if seat.chip == chip), None)
        if seat is None and may_add:
            tile = sum(len(other.tiles) for other in self._seats)
            core = sum(len(other.cores) for other in self._seats)
            seat = Seat(chip, range(tile, tile + len(chip.tiles)), range(core, core + chip.cores))
            self._seats.append(seat)
        if seat:
            seat.node = node
        return seat

    def vacate(self, node: str) -> None:
        for seat in self._seats:
            if seat.node == node:
                seat.node = None
