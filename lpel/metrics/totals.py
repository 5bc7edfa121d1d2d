"""The meter's part of a scrape: energy, and what the governor has decided. Saved with the meter."""

from __future__ import annotations

from collections import Counter
from itertools import zip_longest
from typing import NamedTuple

from hwmodel import Chip, Setting
from hwmodel.linux.meter import Measurement
from hwmodel.meter import Meter
from lpel.metrics.labels import OTHER, Vocabulary, label
from lpel.metrics.series import Key, Samples
from lpel.wire.messages import Decided, Governed, Message, Sensed, Spent, Started

MAX_REASONS = 50
MAX_SIGNALS = 20
# A policy may change its name, as the default one does.
_MAX_GOVERNORS = 5
_POWER_SECONDS = 1.0
_MEASURED, _MODELLED = "measured", "modelled"


class _Reading(NamedTuple):
    seconds: float
    joules: tuple[float, ...]


class Totals:
    """`meter` is the instance's own, and is only read."""

    def __init__(self, chip: Chip, governor: str, meter: Meter) -> None:
        self._chip = chip
        self._governor = label(governor)
        self._meter = meter
        self._joules_at_top = 0.0
        self._measured: dict[str, float] = {}
        self._joules = {_MODELLED: 0.0}
        # Of the span that comes next.
        self._measurement: Measurement | None = None
        self._seconds = 0.0
        self._older = self._newer = self._read()
        self._governors = Vocabulary(_MAX_GOVERNORS)
        self._reasons = Vocabulary(MAX_REASONS)
        self._signal_names = Vocabulary(MAX_SIGNALS)
        self._decisions: Counter[Key] = Counter()
        self._latest: tuple[Key, dict[str, float]] | None = None

    def note(self, message: Message, *, is_running: bool) -> None:
        """Call this before the meter is given the same message."""
        if type(message) is Spent:
            self._note_span(message)
        elif type(message) is Governed:
            self._note_decision(message.decided)
        elif type(message) is Sensed and message.measurement:
            self._measurement = message.measurement
            for sensor, joules in message.measurement.joules.items():
                if sensor not in message.measurement.gaps:
                    self._measured[sensor] = self._measured.get(sensor, 0.0) + joules
        elif type(message) is Started and not is_running:
            self._older = self._newer = self._read()
            self._latest = None

    def _note_span(self, spent: Spent) -> None:
        setting: Setting = spent.setting.open()
        self._joules_at_top += _joules_at_top_speed(spent, setting)
        seen, self._measurement = self._measurement, None
        if seen and seen.joules and not (seen.blind_seconds or seen.omission):
            self._joules[_MEASURED] = self._joules.get(_MEASURED, 0.0) + sum(seen.joules.values())
        else:
            self._joules[_MODELLED] += _modelled_joules(spent.seconds, setting, spent.worked, spent.asleep)
        if self._seconds - self._newer.seconds >= _POWER_SECONDS:
            self._older, self._newer = self._newer, self._read()
        self._seconds += spent.seconds

    def _note_decision(self, decided: Decided) -> None:
        labels = self._governors.admit(decided.governor) + self._reasons.admit(decided.reason)
        self._decisions[labels] += 1
        self._latest = (labels, decided.signals)

    def samples(self, *, is_running: bool) -> Samples:
        samples: Samples = {("governor_decisions_total", *key): n for key, n in self._decisions.items()}
        samples["top_speed_energy_joules_total", _MODELLED] = self._joules_at_top
        for energy, joules in self._joules.items():
            samples["energy_joules_total", energy] = joules
        for sensor, joules in self._measured.items():
            samples["sensor_energy_joules_total", label(sensor), _MEASURED] = joules
        seconds = self._seconds - self._older.seconds
        readings = zip_longest(self._meter.joules, self._older.joules, fillvalue=0.0)
        for island, (joules, before) in enumerate(readings):
            samples["island_energy_joules_total", str(island), _MODELLED] = joules
            if is_running and seconds:
                samples["island_power_watts", str(island), _MODELLED] = (joules - before) / seconds
        governor = self._governor
        if is_running and self._latest:
            (governor, reason), signals = self._latest
            samples["governor_last_decision_info", governor, reason] = 1
            for name, value in signals.items():
                # Counts can be added up under one name, but levels cannot.
                if (labels := self._signal_names.admit(name)) != (OTHER,):
                    samples["governor_signal", *labels] = value
        samples["instance_info", label(self._chip.name), governor] = 1
        return samples

    def _read(self) -> _Reading:
        return _Reading(self._seconds, tuple(self._meter.joules))


def _joules_at_top_speed(spent: Spent, setting: Setting) -> float:
    """Each core does its work sooner, and waits for the rest of the span."""
    top = setting.chip.top
    speeds = zip(spent.worked, setting.speeds, top.speeds, strict=True)
    work = [worked * speed / fastest for worked, speed, fastest in speeds]
    # A core that can sleep does so for the time that it gains.
    asleep = [
        [*states[:-1], states[-1] + before - after] if states else states
        for states, before, after in zip(spent.asleep, spent.worked, work, strict=False)
    ]
    return _modelled_joules(spent.seconds, top, work, asleep)


def _modelled_joules(
    seconds: float, setting: Setting, worked: list[float], asleep: list[list[float]]
) -> float:
    meter = Meter(setting.chip)
    meter.add(seconds, setting, worked, asleep)
    return sum(meter.joules)
