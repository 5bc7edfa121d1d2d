"""The conductor of a cluster's real machines, which it reaches through their stewards. It is still pure."""

from __future__ import annotations

from hwmodel import Chip
from lpel.conductor.host import RealConductor
from lpel.conductor.rounds import Rounds
from lpel.conductor.view import View
from lpel.wire import messages as m
from lpel.wire.pickled import Pickled


class ClusterConductor(RealConductor):
    def __init__(self, chip: Chip, period: float, slowdown: float) -> None:
        super().__init__(chip, period, slowdown)
        self._rounds = Rounds()
        self._told: dict[str, list[float] | None] = {}
        # A steward's first message may be overtaken by the news of its loss.
        self._lost: set[str] = set()
        # What the governor is shown, while a controlled chip lacks some of its nodes.
        self._view: View | None = None

    @property
    def next_wake(self) -> float:
        return min(super().next_wake, self._rounds.deadline)

    def step(self, event: m.Message, at: float) -> list[m.Message]:
        if type(event) is m.Reading:
            self._rounds.hear(event)
            return self._pass_on([], at)
        if type(event) is m.AgentJoined:
            return self._join(event)
        if type(event) is m.AgentLost:
            return self._lose(event.steward, at)
        return self._pass_on(super().step(event, at), at)

    def grow(self, grown: m.Grown, at: float) -> list[m.Message]:
        out = super().grow(grown, at)
        self.scheduler.prefer(self._setting.speeds)
        self._review()
        return self._pass_on(out, at)

    def _pass_on(self, instructions: list[m.Message], at: float) -> list[m.Message]:
        # In this order, so that a job's last reading is taken before the sensors rest.
        out = self._rounds.pass_on(instructions, at)
        return out + self._steer() if self._has_new_setting() else out

    def _join(self, member: m.AgentJoined) -> list[m.Message]:
        """The answer tells the steward that its node's cores may start."""
        if member.steward in self._lost:
            return []
        self._rounds.join(member)
        self._review()
        return self._steer()

    def _lose(self, steward: str, at: float) -> list[m.Message]:
        self._lost.add(steward)
        if steward not in self._rounds.members:
            return []
        self._rounds.leave(steward)
        out = self._pass_on(self._meter(at), at)
        self._review()
        return out

    def _steer(self) -> list[m.Message]:
        setting, before = self._applied, self._told
        self._told = {
            steward: [setting.mhz[tile] for tile in member.tiles] if setting else None
            for steward, member in self._rounds.members.items()
        }
        return [
            m.Steer(steward, mhz) for steward, mhz in self._told.items() if before.get(steward, ()) != mhz
        ]

    def _review(self) -> None:
        """The governor starts afresh on the tiles that there are now. An answer under way is dropped."""
        if not self.chip.controlled:
            return
        present = [(one.tiles, one.chip.open()) for one in self._rounds.members.values() if one.chip]
        is_partial = 0 < sum(len(tiles) for tiles, _ in present) < len(self.chip.tiles)
        self._view = View(self.chip, present) if is_partial else None
        self._is_first_observation = True

    def _observe(self, at: float) -> list[m.Message]:
        out = super()._observe(at)
        if self._view and out and type(observed := out[-1]) is m.Observed:
            observed.observation = Pickled(self._view.narrow(observed.observation.open()))
        return out

    def _decided(self, decided: m.Decided, at: float) -> list[m.Message]:
        if self._view and decided.setting and not self._is_first_observation:
            decided.setting = Pickled(self._view.widen(decided.setting.open()))
        return super()._decided(decided, at)
