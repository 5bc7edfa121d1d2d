"""An instance that sets the real frequencies of a cluster's nodes. Its chip is made of what they report."""

from __future__ import annotations

from typing import Any

from governor import Policy
from hwmodel import ChipError
from lpel.cluster.actor_group import own_node
from lpel.cluster.estate import Estate
from lpel.cluster.seating import Seat
from lpel.cluster.spread import ClusterEngine
from lpel.errors import InstanceError


class ControlledEngine(ClusterEngine):
    """A node gets its cores only once its steward holds the machine."""

    def __init__(
        self, estate: Estate, seats: dict[str, Seat], policy: Policy, cpus: dict[str, int], *, grows: bool
    ) -> None:
        super().__init__(estate.seating.chip, policy, cpus, grows=grows)
        self._estate, self._outposts = estate, estate.outposts
        self._first_seats = seats
        self._is_own_controlled = own_node() in seats

    def _start_cores(self, address: Any) -> list[Any]:
        self._cleanup.callback(self._close_outposts)
        serving = [end for node, seat in self._first_seats.items() for end in self._man(node, seat, address)]
        return serving + self._open_own(address)

    def _fill(self, conductor: Any) -> list[Any]:
        import ray

        serving = []
        for node, outpost in list(self._outposts.items()):
            if outpost.address is not None:
                continue
            if not (self._grows or self._estate.seating.vacant):
                # Another spare was quicker.
                self._outposts.pop(node).close()
            elif ray.wait([outpost.survey], timeout=0)[0]:
                try:
                    seat = self._estate.seat(node, may_add=self._grows)
                except (ChipError, InstanceError) as error:
                    self._replace(node, error, is_alive=True)
                    continue
                if seat.cores.stop > self.chip.cores:
                    self._grow(self._estate.seating.chip)
                serving += self._man(node, seat, conductor)
        for node in self._living.keys() - self._outposts.keys():
            if not self._is_given_up(node):
                self._open(node, conductor)
        return serving

    def _open(self, node: str, conductor: Any) -> list[Any]:
        if node == own_node() and not self._is_own_controlled:
            return super()._open(node, conductor)
        cpus = self._living.get(node, 0)
        fitting = [len(seat.cores) for seat in self._estate.seating.vacant if len(seat.cores) <= cpus]
        if cores := cpus if self._grows else max(fitting, default=0):
            self._estate.claim(node, cores)
        return []

    def _vacate(self, node: str) -> None:
        self._estate.seating.vacate(node)

    def _man(self, node: str, seat: Seat, conductor: Any) -> list[Any]:
        outpost, cpus = self._outposts[node], self._estate.survey(node).cpus
        outpost.connect(conductor, tuple(seat.tiles))
        return [*outpost.stewarding, *outpost.crew.start_cores(outpost.address, seat.cores, False, cpus)]
