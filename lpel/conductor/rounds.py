"""Gathers the readings of an instance's machines, and holds the meter's messages back until they are in.

A report thus covers its job's own time on every machine, to within the time that a message takes.
"""

from __future__ import annotations

from collections import Counter, deque
from math import inf

from msgspec import Struct, field

from hwmodel.linux.meter import Measurement
from lpel.wire import messages as m

# On a cluster each round costs two Ray calls for each node. An agent in this process is read every span.
_ROUND_SECONDS = 0.5
# Within the time that the metrics endpoint waits for its counts.
_PATIENCE_SECONDS = 5.0
_HELD = (m.ToMeter, m.Counted)
_AWAITED_BY_SOMEONE = (m.Started, m.Accounted, m.Counted)
_NODES_NAMED = 3


class _Round(Struct):
    number: int
    messages: list[m.Message] = field(default_factory=list)
    seconds: float = 0.0
    deadline: float = inf
    members: list[m.AgentJoined] = field(default_factory=list)
    awaited: set[str] = field(default_factory=set)
    readings: dict[str, m.Sensed] = field(default_factory=dict)


class _Machine(Struct):
    """It goes by the name of its first node. The rest is what has been read of it so far."""

    name: str
    joules: Counter[str] = field(default_factory=Counter)
    seconds: float = 0.0

    def read(self, measurement: Measurement, seconds: float) -> Measurement:
        prefix = self.name and f"{self.name}/"
        joules = {prefix + sensor: one for sensor, one in measurement.joules.items()}
        self.joules.update(joules)
        self.seconds += seconds
        fault = measurement.fault and prefix + measurement.fault
        gaps = tuple(prefix + sensor for sensor in measurement.gaps)
        return Measurement(joules, measurement.blind_seconds, fault, gaps)

    def guess(self, seconds: float) -> Measurement:
        joules = {sensor: one * seconds / self.seconds for sensor, one in self.joules.items()}
        return Measurement(joules, seconds, f"{self.name} left, or did not answer", tuple(joules))


class Rounds:
    def __init__(self) -> None:
        self.members: dict[str, m.AgentJoined] = {}
        self._machines: dict[str, _Machine] = {}
        self._open = _Round(0)
        self._closed: deque[_Round] = deque()
        # Agents whose next reading begins where their machine's last one ended.
        self._in_step: set[str] = set()
        self._leaving: set[str] = set()
        self._round_seconds = _ROUND_SECONDS

    @property
    def deadline(self) -> float:
        """When `pass_on` stops waiting for a reading."""
        return self._closed[0].deadline if self._closed else inf

    def join(self, member: m.AgentJoined) -> None:
        if all(other.machine != member.machine or other.obstacle for other in self.members.values()):
            self._in_step.add(member.agent)
        self.members[member.agent] = member
        self._round_seconds = _ROUND_SECONDS if member.node else 0.0
        self._machines.setdefault(member.machine, _Machine(member.node))

    def leave(self, agent: str) -> None:
        """Its machine counts up to the next `pass_on`."""
        if agent in self.members:
            self._leaving.add(agent)
        for waiting in self._closed:
            waiting.awaited.discard(agent)

    def hear(self, reading: m.Reading) -> None:
        for waiting in self._closed:
            if waiting.number == reading.round:
                waiting.readings[reading.agent] = reading.sensed
                waiting.awaited.discard(reading.agent)

    def pass_on(self, instructions: list[m.Message], at: float) -> list[m.Message]:
        """What may be sent now, of these and of earlier ones."""
        out, is_due = [], bool(self._leaving)
        for instruction in instructions:
            if not isinstance(instruction, _HELD):
                out.append(instruction)
                continue
            self._open.messages.append(instruction)
            if type(instruction) is m.Spent:
                self._open.seconds += instruction.seconds
            is_due = (
                is_due
                or self._open.seconds >= self._round_seconds
                or type(instruction) in _AWAITED_BY_SOMEONE
            )
        if is_due:
            out += self._close(at)
        while self._closed and not (self._closed[0].awaited and at < self.deadline):
            out += self._release(self._closed.popleft())
        return out

    def _close(self, at: float) -> list[m.Read]:
        closing, self._open = self._open, _Round(self._open.number + 1)
        self._closed.append(closing)
        if closing.seconds:
            closing.members, closing.deadline = list(self.members.values()), at + _PATIENCE_SECONDS
        while self._leaving:
            del self.members[self._leaving.pop()]
        closing.awaited = {
            member.agent
            for member in closing.members
            if member.agent in self.members and (member.tiles or not member.obstacle)
        }
        return [m.Read(agent, closing.number) for agent in sorted(closing.awaited)]

    def _release(self, done: _Round) -> list[m.Message]:
        """Each span gets its share of the round's energy."""
        measurement = self._add_up(done)
        self._in_step -= {member.agent for member in done.members}
        self._in_step |= done.readings.keys()
        warnings = [
            f"on {member.node}, {warning}" if member.node else warning
            for member in done.members
            if (sensed := done.readings.get(member.agent))
            for warning in sensed.warnings
        ]
        out: list[m.Message] = []
        for message in done.messages:
            if type(message) is m.Spent:
                out.append(m.Sensed(measurement.part(message.seconds / done.seconds), warnings))
            out.append(message)
        return out

    def _add_up(self, done: _Round) -> Measurement:
        """One reading for each machine, however many nodes it has."""
        read: dict[str, Measurement | None] = {}
        for member in done.members:
            if not (member.obstacle or read.get(member.machine)):
                sensed = done.readings.get(member.agent) if member.agent in self._in_step else None
                read[member.machine] = sensed.measurement if sensed else None
        parts = [
            self._machines[key].read(one, done.seconds) if one else self._machines[key].guess(done.seconds)
            for key, one in read.items()
        ]
        worst = max(parts, key=lambda part: part.blind_seconds, default=Measurement({}))
        return Measurement(
            {sensor: joules for part in parts for sensor, joules in part.joules.items()},
            worst.blind_seconds,
            worst.fault,
            tuple(sensor for part in parts for sensor in part.gaps),
            done.seconds,
            _omission([member for member in done.members if member.machine not in read]),
        )


def _omission(unmeasured: list[m.AgentJoined]) -> str | None:
    if not unmeasured:
        return None
    named = "; ".join(f"on {member.node}, {member.obstacle}" for member in unmeasured[:_NODES_NAMED])
    more = len(unmeasured) - _NODES_NAMED
    return named + (f"; and {more} more cannot be measured" if more > 0 else "")
