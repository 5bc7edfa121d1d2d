"""Describes a machine as a chip: each clock is an island of one tile."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

from msgspec import structs

from hwmodel.chip import Chip, ChipError, CoreKind, Island, Point, Tile
from hwmodel.linux.cpufreq import FrequencyPolicy
from hwmodel.linux.discovery import fastest_policies
from hwmodel.linux.remedies import ControlError
from hwmodel.profile import load_chip

# Assumed, as a share of the top voltage: Linux does not give voltages.
_LOWEST_VOLTS = 0.65


def discovered_chip(root: Path, cores: int) -> Chip:
    """The host, left alone. Without cpufreq, each CPU is an island with one operating point."""
    try:
        return _assumed_chip(fastest_policies(root, cores))
    except ControlError:
        return load_chip("host", cluster_cpus=cores)


def controlled_chip(policies: Sequence[FrequencyPolicy], profile: Chip | None = None) -> Chip:
    """Its speeds and power model are those of a calibrated `profile`, if there is one."""
    chip = _assumed_chip(policies)
    if profile:
        chip = _laid_out(profile, policies, _calibrated_kinds(policies, profile))
    return dataclasses.replace(chip, emulated=False, controlled=True)


def calibrated(policies: Sequence[FrequencyPolicy], profile: Chip) -> list[FrequencyPolicy]:
    """With the operating points of this profile, and the speeds that were measured at them."""
    return [
        structs.replace(
            policy, frequencies=_asked(kind), speeds=tuple(round(point.mhz * 1000) for point in kind.points)
        )
        for policy, kind in zip(policies, _calibrated_kinds(policies, profile), strict=True)
    ]


def side_by_side(chips: Sequence[Chip]) -> Chip:
    """Several machines as one chip."""
    tiles: list[Tile] = []
    islands: list[Island] = []
    for chip in chips:
        core, tile, island = tiles[-1].cores.stop if tiles else 0, len(tiles), len(islands)
        for one in chip.tiles:
            tiles.append(
                Tile(island + one.island, one.kind, range(core + one.cores.start, core + one.cores.stop))
            )
        islands += [Island(one.kind, tuple(tile + own for own in one.tiles)) for one in chip.islands]
    watts = sum(chip.constant_watts for chip in chips)
    return dataclasses.replace(chips[0], tiles=tuple(tiles), islands=tuple(islands), constant_watts=watts)


def _assumed_chip(policies: Sequence[FrequencyPolicy]) -> Chip:
    """With the host's power model, spread over the frequencies."""
    host = load_chip("host", cores=1)
    return _laid_out(host, policies, [_assumed_kind(policy, host.islands[0].kind) for policy in policies])


def _laid_out(model: Chip, policies: Sequence[FrequencyPolicy], kinds: Sequence[CoreKind]) -> Chip:
    bounds = [0, *accumulate(len(policy.cpus) for policy in policies)]
    return dataclasses.replace(
        model,
        tiles=tuple(Tile(index, kind, range(*bounds[index : index + 2])) for index, kind in enumerate(kinds)),
        islands=tuple(Island(kind, (index,)) for index, kind in enumerate(kinds)),
    )


def _assumed_kind(policy: FrequencyPolicy, flat: CoreKind) -> CoreKind:
    lowest, highest = policy.speeds[0], policy.speeds[-1]
    points = tuple(
        Point(khz / 1000, 1 - (1 - _LOWEST_VOLTS) * (highest - khz) / max(highest - lowest, 1))
        for khz in policy.speeds
    )
    return dataclasses.replace(
        flat,
        name=f"{highest / 1000:g} MHz",
        points=points,
        dynamic_watts=flat.dynamic_watts * flat.points[-1].mhz / points[-1].mhz,
        capacity=policy.capacity,
    )


def _calibrated_kinds(policies: Sequence[FrequencyPolicy], profile: Chip) -> list[CoreKind]:
    """Calibration names a kind after the first policy that has it, and may leave points out."""
    kinds = list(dict.fromkeys(tile.kind for tile in profile.tiles))
    # By the frequencies and capacity of a policy, which are what tells kinds apart.
    found: dict[object, CoreKind] = {}
    for policy in policies:
        named = [kind for kind in kinds if kind.name in (policy.name, *policy.tied)]
        fitting = [kind for kind in named + kinds if set(_asked(kind)) <= set(policy.frequencies)]
        if fitting:
            found.setdefault((policy.frequencies, policy.capacity), fitting[0])
        if not fitting or profile.cores != sum(len(each.cpus) for each in policies):
            raise ChipError(
                f"control=True drives this machine, but the chip {profile.name!r} has other cores or "
                "frequencies. Leave the chip out, or give a profile that `lpel calibrate` made here."
            )
    return [found[policy.frequencies, policy.capacity] for policy in policies]


def _asked(kind: CoreKind) -> tuple[int, ...]:
    return tuple(round((point.asked_mhz or point.mhz) * 1000) for point in kind.points)
