"""Reads a chip from a TOML profile."""

from __future__ import annotations

import dataclasses
import os
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from hwmodel.chip import Chip, ChipError, CoreKind, Island, Point, SleepState, Tile
from hwmodel.linux.cpus import usable_count
from hwmodel.linux.tree import system_root

MAX_CORES = 4096
MAX_PROFILE_BYTES = 1_000_000

_PROFILES = Path(__file__).with_name("profiles")

_Positive = Annotated[float, Meta(gt=0, lt=1e9)]
_Amount = Annotated[float, Meta(ge=0, lt=1e9)]
_Count = Annotated[int, Meta(ge=1, le=MAX_CORES)]


class _Point(msgspec.Struct, forbid_unknown_fields=True):
    mhz: _Positive
    volts: _Positive
    divider: _Count = 1
    asked_mhz: _Positive | None = None


class _Sleep(msgspec.Struct, forbid_unknown_fields=True):
    after_seconds: _Amount
    wake_seconds: Annotated[float, Meta(ge=0, le=1)]
    watts: _Amount


class _Kind(msgspec.Struct, forbid_unknown_fields=True):
    points: Annotated[list[_Point], Meta(min_length=1)]
    dynamic_watts: _Amount
    leakage_watts: _Amount = 0
    watts_are_for_cores: _Count = 1
    idle_share: Annotated[float, Meta(ge=0, le=1)] = 1
    capacity: _Positive = 1
    sleep: Annotated[list[_Sleep], Meta(max_length=16)] = []


class _Island(msgspec.Struct, forbid_unknown_fields=True):
    kind: str
    tiles: Annotated[list[int], Meta(min_length=1)]
    cores_per_tile: _Count = 1


class _Profile(msgspec.Struct, forbid_unknown_fields=True):
    format: Literal[1]
    name: Annotated[str, Meta(min_length=1)]
    kinds: dict[str, _Kind]
    islands: Annotated[list[_Island], Meta(min_length=1)]
    constant_watts: _Amount = 0
    voltage_change_seconds: _Amount = 0


def chip_names() -> list[str]:
    return sorted(path.stem for path in _PROFILES.glob("*.toml"))


def load_chip(
    chip: str | os.PathLike[str] | Chip = "host", *, cores: int | None = None, cluster_cpus: int | None = None
) -> Chip:
    """The chip of this name, or the one described by the profile at this path.

    `cores` is for the host alone, which by default has one for each CPU that this process may use, or
    for each of `cluster_cpus`.
    """
    if chip == "host":
        cpus = usable_cpus() if cluster_cpus is None else cluster_cpus
        if cores is not None and not 1 <= cores <= cpus:
            owner = "this process may use" if cluster_cpus is None else "the cluster offers"
            raise ChipError(f"cores={cores!r}, but {owner} 1 to {cpus} CPUs")
        return _host(cores or cpus)
    if cores is not None:
        raise ChipError("cores= is for the host; any other chip has the cores that its profile gives it")
    if isinstance(chip, Chip):
        return chip
    if chip in chip_names():
        return _read(_PROFILES / f"{chip}.toml")
    if not os.path.isfile(chip):
        import difflib

        guesses = difflib.get_close_matches(str(chip).lower(), chip_names(), n=1)
        raise ChipError(
            f"unknown chip {str(chip)!r}{f' (did you mean {guesses[0]!r}?)' if guesses else ''}. "
            f"Choose one of {', '.join(chip_names())}, or give the path of a TOML profile."
        )
    return _read(Path(chip))


def usable_cpus() -> int:
    return usable_count(system_root())


def _host(cores: int) -> Chip:
    one = _read(_PROFILES / "host.toml")
    kind = one.islands[0].kind
    return dataclasses.replace(
        one,
        tiles=tuple(Tile(core, kind, range(core, core + 1)) for core in range(cores)),
        islands=tuple(Island(kind, (core,)) for core in range(cores)),
        emulated=False,
    )


def _read(path: Path) -> Chip:
    try:
        if path.stat().st_size > MAX_PROFILE_BYTES:
            raise ChipError(f"it is larger than {MAX_PROFILE_BYTES:,} bytes")
        return _build(msgspec.toml.decode(path.read_text(encoding="utf-8-sig"), type=_Profile))
    except (msgspec.DecodeError, ChipError, OSError, UnicodeError, RecursionError) as error:
        raise ChipError(f"bad chip profile {path}: {error}") from None


def _build(profile: _Profile) -> Chip:
    kinds = {name: _build_kind(name, kind) for name, kind in profile.kinds.items()}
    for island in profile.islands:
        if island.kind not in kinds:
            raise ChipError(f"an island is of kind {island.kind!r}, but [kinds] has only {', '.join(kinds)}")
    homes = sorted((tile, index) for index, island in enumerate(profile.islands) for tile in island.tiles)
    if [tile for tile, _ in homes] != list(range(len(homes))):
        raise ChipError(f"the islands must list each of the tiles 0 to {len(homes) - 1} exactly once")
    bounds = [0, *accumulate(profile.islands[island].cores_per_tile for _, island in homes)]
    if bounds[-1] > MAX_CORES:
        raise ChipError(f"it has {bounds[-1]:,} cores, and the limit is {MAX_CORES:,}")
    islands = tuple(Island(kinds[island.kind], tuple(island.tiles)) for island in profile.islands)
    tiles = tuple(
        Tile(island, islands[island].kind, range(*bounds[tile : tile + 2])) for tile, island in homes
    )
    return Chip(profile.name, tiles, islands, profile.constant_watts, profile.voltage_change_seconds)


def _build_kind(name: str, kind: _Kind) -> CoreKind:
    points = sorted(
        (Point(point.mhz / point.divider, point.volts, point.asked_mhz) for point in kind.points),
        key=lambda p: p.mhz,
    )
    for slower, faster in pairwise(points):
        if slower.mhz == faster.mhz:
            raise ChipError(f"kind {name!r} lists {slower.mhz:g} MHz twice")
        if slower.volts > faster.volts:
            raise ChipError(
                f"kind {name!r} needs more volts at {slower.mhz:g} MHz than at {faster.mhz:g} MHz"
            )
    share = kind.watts_are_for_cores
    sleep = sorted(
        (SleepState(state.after_seconds, state.wake_seconds, state.watts / share) for state in kind.sleep),
        key=lambda state: state.after_seconds,
    )
    built = CoreKind(
        name,
        tuple(points),
        kind.dynamic_watts / share,
        kind.leakage_watts / share,
        kind.idle_share,
        kind.capacity,
        tuple(sleep),
    )
    watts = [built.waiting_watts(points[0].mhz, points[0].volts), *(state.watts for state in sleep)]
    for lighter, deeper in pairwise(watts):
        if deeper > lighter:
            raise ChipError(
                f"kind {name!r} draws {deeper:g} W a core in a sleep state, but only {lighter:g} W before it"
            )
    return built
