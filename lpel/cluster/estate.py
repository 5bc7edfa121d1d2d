"""Takes hold of the machines whose frequencies an instance on a cluster sets."""

from __future__ import annotations

from collections.abc import Mapping

from hwmodel import Chip, ChipError
from lpel.cluster.node_agent import Survey
from lpel.cluster.node_handle import NodeHandle
from lpel.cluster.seating import Seat, Seating
from lpel.errors import InstanceError


class Estate:
    """The machines that are held. `profile`, if there is one, describes each of them."""

    def __init__(self, profile: Chip | None) -> None:
        self.outposts: dict[str, NodeHandle] = {}
        self.seating = Seating()
        self._profile = profile

    def claim(self, node: str, cores: int) -> None:
        outpost = self.outposts[node] = NodeHandle(node)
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
        if refused := [node for node in cores if surveys[node].refusal]:
            lines = [f"on {self.outposts[node].name}: {surveys[node].refusal}" for node in refused]
            raise ChipError("\n".join(lines))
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
