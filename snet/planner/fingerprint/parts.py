"""Finds the named parts to which each step leads, and their digests."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from snet.planner.fingerprint import variables
from snet.planner.fingerprint.values import code_in, describe
from snet.planner.fingerprint.walk import HASH_SEED as HASH_SEED
from snet.planner.fingerprint.walk import Known, Part, Walk, digest

Parts = dict[str, str]

_MAX_PASSES = 4


class Reading(NamedTuple):
    values: list[Any]
    # Whether these belong to the runtime, so that only the user's code in them counts.
    only_code: bool = False


def parts_of(roots: Mapping[str, Mapping[str, Reading]]) -> dict[str, Parts]:
    """For each root: the digests of its own parts, and of all the named parts that they lead to."""
    known = Known()
    for _ in range(_MAX_PASSES):
        walk = Walk(describe, known)
        found = {root: _read(walk, readings) for root, readings in roots.items()}
        # What was read may prove to be a cache only once all the code is known.
        codes = variables.running(walk.functions, walk.methods)
        known = Known(known.written | variables.written_by(codes), frozenset(variables.mentioned_in(codes)))
        if known.written.isdisjoint(walk.names_read) and not (walk.has_options and known != walk.known):
            break
    if walk.has_paths and walk.first_folder:
        moved = Walk(describe, replace(walk.known, folder=walk.first_folder))
        for root, parts in found.items():
            others = _read(moved, roots[root]).items()
            parts |= {part: f"{parts[part]} {other}" for part, other in others if other != parts[part]}
    return found


def is_same(before: str, now: str) -> bool:
    """A part that holds paths has a second digest, in which they count from the folder of the program."""
    return not set(before.split()).isdisjoint(now.split())


def _read(walk: Walk, readings: Mapping[str, Reading]) -> Parts:
    reached = []
    for label, reading in readings.items():
        reached.append(part := Part(label))
        for given in () if reading.only_code else reading.values:
            walk.owner.note_given(given)
        with walk.at(part=part):
            part.digest = code_in(walk, reading.values) if reading.only_code else walk.of(reading.values)
    digests, listed = defaultdict(list), set(reached)
    for part in reached:
        digests[part.label].append(part.digest)
        reached += [used for used in part.uses if used not in listed]
        listed.update(part.uses)
    return {label: digest(each) for label, each in digests.items()}
