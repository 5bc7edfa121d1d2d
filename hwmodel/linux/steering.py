"""Holds cpufreq policies at the frequencies asked for, and notices when they do not stay there."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec import structs

from hwmodel.linux import custody
from hwmodel.linux.cpufreq import FrequencyPolicy, State, read_state, running_khz, write_state
from hwmodel.linux.remote import Reading
from hwmodel.linux.tree import explain

# The kernel applies new limits from a work queue.
_SETTLING_SECONDS = 0.02
# A policy that is found wrong so many times running is given up, rather than fought over.
_STRIKES = 3
# A policy that runs so many times faster than it was set, at as many checks, has not taken the setting.
_TOO_FAST = 1.25


@dataclass
class _Held:
    policy: FrequencyPolicy
    found: State
    wanted: State
    has_obeyed: bool = False
    strikes: int = 0
    times_too_fast: int = 0
    # The speed that was asked for, and since when.
    speed: int = 0
    since: float = 0.0


class Steering:
    """The caller has the machine's lock. `warn` is told of each kind of trouble once between releases."""

    def __init__(self, root: Path, policies: Sequence[FrequencyPolicy], warn: Callable[[str], None]) -> None:
        self.is_engaged = False
        self._root = root
        # Each policy that is written, with the number of its clock.
        self._policies = [
            (clock, structs.replace(policy, name=name))
            for clock, policy in enumerate(policies)
            for name in (policy.name, *policy.tied)
        ]
        self._warn = warn
        self._held: dict[str, _Held] = {}
        self._warned: set[str] = set()

    def set(self, speeds: Sequence[int]) -> None:
        """One speed in kHz for each clock."""
        if not self.is_engaged:
            self._engage()
        for clock, policy in self._policies:
            one = policy.frequency_for(speeds[clock])
            if (held := self._held.get(policy.name)) and policy.state_at(one, held.found) != held.wanted:
                present, held.wanted = held.wanted, policy.state_at(one, held.found)
                held.times_too_fast, held.since = 0, time.monotonic()
                with self._tolerating(policy):
                    write_state(self._root, policy.name, held.wanted, present)
            if held:
                held.speed = speeds[clock]

    def readings(self) -> list[Reading]:
        """Of the clocks that have had time to reach their settings, if the kernel tells."""
        readings: dict[int, Reading] = {}
        for clock, policy in self._policies:
            held = self._held.get(policy.name)
            if held and time.monotonic() > held.since + _SETTLING_SECONDS:
                running = running_khz(self._root, policy.name)
                # Many drivers only show what they were asked for, which may stand for another speed.
                running = held.speed if running == policy.frequency_for(held.speed) else running
                if running and (clock not in readings or running > readings[clock].running):
                    readings[clock] = Reading(clock, held.speed, running)
        return list(readings.values())

    def check(self) -> None:
        """Read every policy back, and set again those that are wrong."""
        if suspects := [held for held in self._held.values() if self._deviation(held)]:
            time.sleep(_SETTLING_SECONDS)
        for held in suspects:
            if present := self._deviation(held):
                self._correct(held, present)
        for held in self._held.values():
            if not held.strikes:
                self._check_speed(held)

    def release(self) -> None:
        """Give the machine back as it was found."""
        if self.is_engaged:
            custody.restore(self._root)
        self.is_engaged, self._held, self._warned = False, {}, set()

    def _engage(self) -> None:
        # What could not be put back last time is still the state to return to.
        saved = custody.saved_states(self._root)
        for _, policy in self._policies:
            with self._tolerating(policy):
                present = read_state(self._root, policy.name)
                self._held[policy.name] = _Held(policy, saved.setdefault(policy.name, present), present)
        custody.save_states(self._root, saved)
        self.is_engaged = True

    def _deviation(self, held: _Held) -> State | None:
        with self._tolerating(held.policy):
            if not (present := read_state(self._root, held.policy.name)).matches(held.wanted):
                return present
            held.has_obeyed, held.strikes = True, 0
        return None

    def _check_speed(self, held: _Held) -> None:
        """Some drivers show new limits and never pass them on. Setting them again would not help."""
        name, wanted = held.policy.name, held.wanted.speed or held.wanted.highest
        running = running_khz(self._root, name)
        # No setting is faster than the top one, which may mean boost.
        is_too_fast = running > _TOO_FAST * wanted and wanted < held.policy.frequencies[-1]
        held.times_too_fast = held.times_too_fast + 1 if is_too_fast else 0
        if held.times_too_fast == _STRIKES:
            seen = f"{name} was set to {wanted / 1000:g} MHz, but runs at {running / 1000:g} MHz"
            cause = f"{held.policy.driver} ignores writes, or it shares a clock with a faster CPU"
            self._tell("too fast", f"{seen}: {cause}")

    def _correct(self, held: _Held, present: State) -> None:
        name = held.policy.name
        seen = f"{name} was set to {held.wanted}, but shows {present}"
        held.strikes += 1
        if held.strikes == _STRIKES:
            del self._held[name]
            held.wanted = held.found
            cause = f"{held.policy.driver} ignores writes, or a power daemon or thermal limit undoes them"
            self._tell("given up", f"{seen}: {cause}. It is left to the host.")
        elif held.has_obeyed:
            self._tell("changed", f"{seen}: something else changes it. `lpel doctor` names power daemons.")
        with self._tolerating(held.policy):
            write_state(self._root, name, held.wanted, present, force=True)

    @contextlib.contextmanager
    def _tolerating(self, policy: FrequencyPolicy) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._tell("failed", f"{policy.name} is offline or refused a setting ({explain(error)})")

    def _tell(self, kind: str, warning: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            self._warn(warning)
