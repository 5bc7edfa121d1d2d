"""The conductor's dealings with node agents. One machine is a cluster of one agent."""

from __future__ import annotations

from hwmodel import Chip, Setting
from lpel.conductor.rounds import Rounds
from lpel.conductor.view import View
from lpel.wire import messages as m


class Agents:
    """Readings travel as messages, so a meter that replays them counts each joule once."""

    def __init__(self) -> None:
        self.rounds = Rounds()
        self._setting: Setting | None = None
        self._told: dict[str, list[float] | None] = {}
        # An agent's first message may be overtaken by the news of its loss.
        self._lost: set[str] = set()

    def join(self, member: m.AgentJoined) -> list[m.Message]:
        """The answer tells the agent that its node's cores may start."""
        if member.agent in self._lost:
            return []
        self.rounds.join(member)
        return self._steer()

    def lose(self, agent: str) -> None:
        self._lost.add(agent)
        self.rounds.leave(agent)

    def pass_on(self, instructions: list[m.Message], setting: Setting | None, at: float) -> list[m.Message]:
        """What may be sent now, with the agents' orders. There is no `setting` while no job runs."""
        # In this order, so that a job's last reading is taken before the sensors rest.
        out = self.rounds.pass_on(instructions, at)
        if setting is not self._setting:
            self._setting = setting
            out += self._steer()
        return out

    def view_of(self, chip: Chip) -> View | None:
        """What the governor is to be shown, if this controlled chip lacks some of its nodes."""
        members = self.rounds.members.items()
        present = [
            (one.tiles, one.chip.open()) for agent, one in members if one.chip and agent not in self._lost
        ]
        return View(chip, present) if 0 < sum(len(tiles) for tiles, _ in present) < len(chip.tiles) else None

    def _steer(self) -> list[m.Message]:
        setting, before = self._setting, self._told
        self._told = {
            agent: [setting.mhz[tile] for tile in member.tiles] if setting else None
            for agent, member in self.rounds.members.items()
        }
        return [m.Steer(agent, mhz) for agent, mhz in self._told.items() if before.get(agent, ()) != mhz]
