"""An instance that sets the real frequencies of a cluster's nodes. Its chip is made of what they report."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from governor import Policy
from hwmodel import Chip, ChipError
from lpel.cluster.crew import own_node
from lpel.cluster.outpost import Outpost
from lpel.cluster.seating import Seat, Seating
from lpel.cluster.spread import ClusterLink
from lpel.cluster.steward import Survey
from lpel.errors import InstanceError


class Estate:
    """The machines that are held. `profile`, if there is one, describes each of them."""

    def __init__(self, profile: Chip | None) -> None:
        self.outposts: dict[str, Outpost] = {}
        self.seating = Seating()
        self._profile = profile

    def claim(self, node: str, cores: int) -> None:
        outpost = self.outposts[node] = Outpost(node)
        outpost.hire_steward(cores, self._profile)

    def claim_all(self, cores: Mapping[str, int]) -> dict[str, Seat]:
        """Raises unless every one of these nodes can be controlled. No setting has changed by then."""
        for node, count in cores.items():
            self.claim(node, count)
        surveys = {node: self.survey(node) for node in cores}
        first: dict[str, str] = {}
        for node, survey in surveys.items():
            if (other := first.setdefault(survey.machine or node, node)) != node:
                raise ChipError(
                    f"{self.outposts[other].name} and {self.outposts[node].name} are nodes of one machine. "
                    "Control needs one Ray node for each machine."
                )
        if refusals := [
            f"on {self.outposts[n].name}: {one.refusal}" for n, one in surveys.items() if one.refusal
        ]:
            raise ChipError("\n".join(refusals))
        return {node: self.seat(node, may_add=True) for node in cores}

    def survey(self, node: str) -> Survey:
        import ray

        outpost = self.outposts[node]
        try:
            survey: Survey = ray.get(outpost.survey)
        except ray.exceptions.RayError as error:
            raise InstanceError(f"the instance could not start on {outpost.name}: {error}") from None
        return survey

    def seat(self, node: str, *, may_add: bool) -> Seat:
        survey = self.survey(node)
        if survey.chip and (seat := self.seating.take(node, survey.chip, may_add=may_add)):
            return seat
        raise ChipError(survey.refusal or "its cores and frequencies are not those of a node that has left")

    def close(self) -> None:
        for outpost in self.outposts.values():
            outpost.close()


class ControlledLink(ClusterLink):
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
            if outpost.address is None and ray.wait([outpost.survey], timeout=0)[0]:
                try:
                    seat = self._estate.seat(node, may_add=self._grows)
                except (ChipError, InstanceError) as error:
                    self._replace(node, error, is_alive=True)
                    continue
                if seat.cores.stop > self.chip.cores:
                    self._grow(self._estate.seating.chip)
                serving += self._man(node, seat, conductor)
        for node in self._cpus.keys() - self._outposts.keys():
            if not self._failures[node]:
                self._open(node, conductor)
        return serving

    def _open(self, node: str, conductor: Any) -> list[Any]:
        if node == own_node() and not self._is_own_controlled:
            return super()._open(node, conductor)
        cpus, vacant = self._living.get(node, 0), self._estate.seating.vacant
        if (
            cores := cpus
            if self._grows
            else next((len(one.cores) for one in vacant if len(one.cores) <= cpus), 0)
        ):
            self._estate.claim(node, cores)
        return []

    def _vacate(self, node: str) -> None:
        self._estate.seating.vacate(node)

    def _man(self, node: str, seat: Seat, conductor: Any) -> list[Any]:
        outpost, cpus = self._outposts[node], self._estate.survey(node).cpus
        outpost.connect(conductor, tuple(seat.tiles))
        return [*outpost.stewarding, *outpost.crew.start_cores(outpost.address, seat.cores, False, cpus)]
