"""A chip: cores in tiles that share a frequency, tiles in islands that share a voltage."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from numbers import Real

from msgspec import Struct


class ChipError(Exception):
    """A profile is wrong, or a chip was asked for something that it cannot do."""


class Point(Struct, frozen=True):
    """A frequency and the lowest voltage that carries it. A real processor may deliver that frequency when
    it is asked for another one."""

    mhz: float
    volts: float
    asked_mhz: float | None = None


class SleepState(Struct, frozen=True):
    """A core that has waited for `after_seconds` draws only `watts`, and takes `wake_seconds` to wake."""

    after_seconds: float
    wake_seconds: float
    watts: float


@dataclass(frozen=True)
class CoreKind:
    """One core draws `dynamic_watts`·GHz·V² + `leakage_watts`·V³, and only `idle_share` of the first
    term while it waits. `capacity` is its work per cycle, relative to other kinds."""

    name: str
    points: tuple[Point, ...]  # Slowest first.
    dynamic_watts: float
    leakage_watts: float
    idle_share: float
    capacity: float
    sleep: tuple[SleepState, ...] = ()  # Lightest first.

    def at_least(self, mhz: float) -> Point:
        """The slowest point that is as fast as `mhz`, or else the fastest. 267 means 266.67."""
        return self.points[bisect_left(self._mhz, mhz - 0.5, hi=len(self.points) - 1)]

    def waiting_watts(self, mhz: float, volts: float) -> float:
        """Of a core that has no work, but is awake."""
        return self.leakage_watts * volts**3 + self.idle_share * self.dynamic_watts * mhz / 1000 * volts**2

    def fastest_at(self, volts: float) -> float:
        carried = bisect_right(self._volts, volts)
        return self._mhz[carried - 1] if carried else 0.0

    @cached_property
    def midpoints(self) -> list[float]:
        """Halfway between each frequency and the next."""
        return [(slower + faster) / 2 for slower, faster in pairwise(self._mhz)]

    @cached_property
    def _mhz(self) -> list[float]:
        return [point.mhz for point in self.points]

    @cached_property
    def _volts(self) -> list[float]:
        return [point.volts for point in self.points]


class Tile(Struct, frozen=True):
    island: int
    kind: CoreKind
    cores: range


class Island(Struct, frozen=True):
    kind: CoreKind
    tiles: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Chip:
    """`emulated` chips are played by throttling; the other kind is the host, left alone or `controlled`."""

    name: str
    tiles: tuple[Tile, ...]
    islands: tuple[Island, ...]
    constant_watts: float
    voltage_change_seconds: float
    emulated: bool = True
    controlled: bool = False

    @property
    def is_governed(self) -> bool:
        return self.emulated or self.controlled

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Chip) and self._description == other._description)

    def __hash__(self) -> int:
        return hash(self._description)

    @cached_property
    def _description(self) -> str:
        # Text keeps its hash, and settings are looked up by theirs many times a second.
        kinds = [(island.kind, island.tiles) for island in self.islands]
        cores = [tile.cores for tile in self.tiles]
        flags = (self.emulated, self.controlled)
        return repr((self.name, kinds, cores, self.constant_watts, self.voltage_change_seconds, flags))

    @cached_property
    def cores(self) -> int:
        return sum(len(tile.cores) for tile in self.tiles)

    @cached_property
    def tile_of(self) -> tuple[int, ...]:
        """The tile of each core."""
        return tuple(index for index, tile in enumerate(self.tiles) for _ in tile.cores)

    @cached_property
    def frequencies(self) -> tuple[float, ...]:
        """Every frequency that some tile offers, slowest first."""
        return tuple(sorted({point.mhz for island in self.islands for point in island.kind.points}))

    @cached_property
    def wake_seconds(self) -> float:
        """The longest that a sleeping core takes to start work."""
        return max(
            (state.wake_seconds for island in self.islands for state in island.kind.sleep), default=0.0
        )

    @cached_property
    def top(self) -> Setting:
        return self.setting(self.frequencies[-1])

    @cached_property
    def top_speed(self) -> float:
        return max(island.kind.capacity * island.kind.points[-1].mhz for island in self.islands)

    def setting(self, mhz: float | Sequence[float], *, top_voltage: bool = False) -> Setting:
        """Run at least this fast, given for all tiles or for each, on the lowest voltages that allow it."""
        return _setting(self, tuple(mhz) if isinstance(mhz, Iterable) else mhz, top_voltage)


@dataclass(frozen=True)
class Setting:
    """A frequency for each tile and a voltage for each island. An unsafe one cannot be made."""

    chip: Chip
    mhz: tuple[float, ...]
    volts: tuple[float, ...]

    def __post_init__(self) -> None:
        for island, volts in zip(self.chip.islands, self.volts, strict=True):
            fastest = max([self.mhz[tile] for tile in island.tiles])
            if fastest > island.kind.fastest_at(volts):
                raise ChipError(f"{fastest:g} MHz is unsafe at {volts:g} V on {self.chip.name}")

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        # Of numbers only, so that it is the same in every process that this is sent to.
        return hash((self.mhz, self.volts))

    @cached_property
    def speeds(self) -> tuple[float, ...]:
        """Each core's speed, where 1 is the chip's fastest core at its top frequency."""
        chip, top = self.chip, self.chip.top_speed
        by_tile = [tile.kind.capacity * mhz / top for tile, mhz in zip(chip.tiles, self.mhz, strict=True)]
        return tuple([by_tile[tile] for tile in chip.tile_of])

    @cached_property
    def mean_mhz(self) -> float:
        return sum([self.mhz[tile] for tile in self.chip.tile_of]) / self.chip.cores


# Policies ask for the same few settings again and again.
@lru_cache(maxsize=4096)
def _setting(chip: Chip, mhz: float | tuple[float, ...], top_voltage: bool) -> Setting:
    wanted = mhz if isinstance(mhz, tuple) else (mhz,) * len(chip.tiles)
    if len(wanted) != len(chip.tiles):
        raise ChipError(f"{chip.name} has {len(chip.tiles)} tiles, but {len(wanted)} frequencies were given")
    for one in wanted:
        if not (isinstance(one, float | Real) and one >= 0):
            raise ChipError(f"a frequency is a number of MHz, not {one!r}")
    points = [tile.kind.at_least(one) for tile, one in zip(chip.tiles, wanted, strict=True)]
    volts = [
        island.kind.points[-1].volts if top_voltage else max([points[tile].volts for tile in island.tiles])
        for island in chip.islands
    ]
    return Setting(chip, tuple([point.mhz for point in points]), tuple(volts))
