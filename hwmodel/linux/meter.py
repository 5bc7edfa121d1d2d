"""Follows one machine's sensors, and says how much energy it has used."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence

from msgspec import Struct, structs

from hwmodel.linux.sensors import Sensor
from hwmodel.linux.tree import explain

# More than one package or board draws. It bounds how soon a counter can wrap, and how far it can jump.
_MOST_WATTS = 2000.0
# For a counter that gives no range: 32 bits in RAPL's finest unit.
_LEAST_RANGE_JOULES = 65_536.0
# The slowest that a working counter is brought up to date.
_REFRESH_SECONDS = 2.0
_GAUGE_SECONDS = 0.1


class Measurement(Struct, frozen=True):
    """For up to `blind_seconds` the sensors in `gaps` gave nothing usable, and their mean power stands in."""

    joules: dict[str, float]
    blind_seconds: float = 0.0
    fault: str | None = None
    gaps: tuple[str, ...] = ()
    seconds: float = 0.0
    # Of several machines: which are left out, and why.
    omission: str | None = None

    def part(self, share: float) -> Measurement:
        joules = {sensor: joules * share for sensor, joules in self.joules.items()}
        return structs.replace(
            self, joules=joules, blind_seconds=self.blind_seconds * share, seconds=self.seconds * share
        )


class MachineMeter:
    """Between `start` and `stop` a thread reads the sensors, so that no wrap is missed however seldom
    `take` is called. At other times nothing runs."""

    def __init__(self, sensors: Sequence[Sensor], clock: Callable[[], float] = time.monotonic) -> None:
        self._sensors = sensors
        self._clock = clock
        self._lock = threading.Lock()
        self._tracks: list[_Track] = []
        self._stopped = threading.Event()
        self._since = 0.0

    def start(self) -> None:
        """Count from now."""
        self.stop()
        now, self._stopped = self._clock(), threading.Event()
        self._tracks = [(_Counter if one.kind == "counter" else _Gauge)(one, now) for one in self._sensors]
        self._since = now
        work = (self._tracks, self._stopped)
        threading.Thread(target=self._follow, args=work, name="lpel-sensors", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def take(self) -> Measurement:
        """What was used since `start`, or since the last call."""
        with self._lock:
            now = self._clock()
            seconds, self._since = now - self._since, now
            for track in self._tracks:
                track.advance(now)
            worst = max(self._tracks, key=lambda track: track.blind_seconds)
            joules = {track.sensor.name: track.joules for track in self._tracks}
            gaps = tuple(track.sensor.name for track in self._tracks if track.blind_seconds)
            taken = Measurement(joules, worst.blind_seconds, worst.fault if gaps else None, gaps, seconds)
            for track in self._tracks:
                track.joules = track.blind_seconds = 0.0
        return taken

    def _follow(self, tracks: list[_Track], stopped: threading.Event) -> None:
        while not stopped.wait(min(track.interval for track in tracks)):
            with self._lock:
                for track in tracks:
                    track.advance(self._clock())
            for track in tracks:
                track.refresh()


class _Blind(Exception):
    """The energy of a span is not known."""


class _Track:
    interval: float

    def __init__(self, sensor: Sensor, now: float) -> None:
        self.sensor = sensor
        self.joules = self.blind_seconds = 0.0
        self.fault: str | None = None
        self._at = now
        self._seen_joules = self._seen_seconds = 0.0

    def advance(self, now: float) -> None:
        seconds, self._at = now - self._at, now
        try:
            joules = self._used_in(seconds)
        except _Blind as blind:
            self.fault = f"{self.sensor.name} {blind}"
            self.blind_seconds += seconds
            joules = seconds * self._seen_joules / self._seen_seconds if self._seen_seconds else 0.0
        else:
            self._seen_joules += joules
            self._seen_seconds += seconds
        self.joules += joules

    def refresh(self) -> None:
        """Do what is too slow for `advance`, on which the caller of `take` waits."""

    def _used_in(self, seconds: float) -> float:
        raise NotImplementedError

    def _read(self) -> float | str:
        """The sensor's value, or why there is none."""
        try:
            return self.sensor.read()
        except OSError as error:
            return f"could not be read ({explain(error)})"


class _Counter(_Track):
    def __init__(self, sensor: Sensor, now: float) -> None:
        super().__init__(sensor, now)
        self._range = sensor.wraps_at / 1e6 if sensor.wraps_at else None
        self._shortest_lap = (self._range or _LEAST_RANGE_JOULES) / _MOST_WATTS
        self.interval = min(max(self._shortest_lap / 4, 0.01), 1.0)
        self._value = self._read()
        self._still_seconds = 0.0

    def _used_in(self, seconds: float) -> float:
        before = self._value
        after = self._value = self._read()
        if isinstance(before, str) or isinstance(after, str):
            raise _Blind(after if isinstance(after, str) else before)
        if seconds >= self._shortest_lap:
            raise _Blind(f"was not read for {seconds:.0f} s, in which it could have wrapped twice")
        joules = after - before
        if joules < 0:
            if self._range is None:
                raise _Blind("wrapped, and does not give its range")
            joules += self._range
        if not 0 <= joules <= _MOST_WATTS * (seconds + _REFRESH_SECONDS):
            raise _Blind("jumped, or was reset")
        self._still_seconds = 0.0 if joules else self._still_seconds + seconds
        if self._still_seconds > _REFRESH_SECONDS:
            raise _Blind("stood still")
        return joules


class _Gauge(_Track):
    """A reading crosses a slow bus or goes through firmware, so the latest is held until the next."""

    interval = _GAUGE_SECONDS

    def __init__(self, sensor: Sensor, now: float) -> None:
        super().__init__(sensor, now)
        self.refresh()

    def refresh(self) -> None:
        self._watts = self._read()

    def _used_in(self, seconds: float) -> float:
        if isinstance(watts := self._watts, str):
            raise _Blind(watts)
        if not 0 < watts <= 10 * _MOST_WATTS:
            raise _Blind(f"read {watts:g} W")
        return watts * seconds
