"""Keys: reading them from records, and spreading them over key groups and lanes."""

from __future__ import annotations

import contextlib
import functools
import zlib
from collections.abc import Callable, Hashable, Sequence
from operator import eq, itemgetter
from typing import Any

from snet.model.callables import finishing
from snet.model.errors import Error, ProgramError, Refusal, brief, missing_label
from snet.model.net import Key, Step
from snet.model.patterns import Record, name_of
from snet.model.stable_hash import stable_hash
from snet.model.zoned import unpinned

# The first key group of a range, and the one after its last.
KeyGroups = tuple[int, int]

# Checkpoints depend on these two. The first is a prime, so that keys at any regular distance fill all groups.
GROUPS = 5039
# The golden section of it, which takes neighbouring numbers to groups that are far apart.
_STRIDE = 3114
ALL_GROUPS: KeyGroups = (0, GROUPS)
# If every so many keys have repeats among them, hashing each key only once is quicker.
_SAMPLE_STRIDE = 8


def key_function(key: Key | None) -> Callable[[Record], Hashable]:
    if key is None:
        return lambda record: None
    if isinstance(key, str):
        return itemgetter(key)
    if callable(key):
        return finishing(key)
    return itemgetter(*key) if len(key) > 1 else lambda record: (record[key[0]],)


def key_labels(key: Key | None) -> tuple[str, ...]:
    """The labels that a key reads, as far as can be known."""
    return (key,) if isinstance(key, str) else () if key is None or callable(key) else tuple(key)


def key_name(key: Key | None) -> str:
    return name_of(key) if callable(key) else ", ".join(key_labels(key))


def keyed_name(name: str, key: Key | None) -> str:
    return name if key is None else f"{name} by {key_name(key)}"


def key_outputs(key: Key | None) -> tuple[str, ...]:
    """The labels under which a result shows its key."""
    return ("key",) if callable(key) else key_labels(key)


def key_fields(key: Key | None, value: Any) -> Record:
    if key is None:
        return {}
    if type(value) is not str:
        value = unpinned(value)
    if isinstance(key, str):
        return {key: value}
    return dict(zip(key_outputs(key), (value,) if callable(key) else value, strict=True))


def require_comparable(*keys: Key) -> None:
    if not any(map(callable, keys)) and len({len(key_labels(k)) * isinstance(k, tuple) for k in keys}) > 1:
        raise ProgramError(f"the keys {keys[0]!r} and {keys[1]!r} of a join can never be equal")


def key_failure(step: Step, key: Key | None, record: Any) -> Error | None:
    """The error to show if it is the key of `record` that made `step` fail."""
    if record is None:
        return None
    for label in key_labels(key):
        if label not in record:
            return missing_label(step.title, step.name, label, record)
    try:
        value = key_function(key)(record)
    except Exception:
        return None
    try:
        hash(value)
    except TypeError:
        return Step.failure(step, record, Refusal(f"cannot use {brief(value)} as a key: it is not hashable."))
    return None


def groups_of_lane(lane: int, lanes: int) -> KeyGroups:
    """Each lane has one range, so on another number of lanes it takes over from a few neighbours only."""
    return -(-lane * GROUPS // lanes), -(-(lane + 1) * GROUPS // lanes)


def overlap(some: Sequence[int], others: Sequence[int]) -> bool:
    return some[0] < others[1] and others[0] < some[1]


def narrowed(limits: tuple[int, ...], groups: KeyGroups | None) -> tuple[int, ...] | None:
    """The key groups that are in both, or None if there are none. What is empty or None stands for all."""
    if not (limits and groups):
        return groups or limits
    return (max(groups[0], limits[0]), min(groups[1], limits[1])) if overlap(groups, limits) else None


def lanes_of(keys: Sequence[Hashable], lanes: int) -> list[int]:
    """The lane that each key belongs to. Raises TypeError for one that is not hashable."""
    homes, sample = _homes(lanes), keys[::_SAMPLE_STRIDE]
    if len(set(sample)) < 0.9 * len(sample):
        distinct = list(set(keys))
        return list(map(dict(zip(distinct, lanes_of(distinct, lanes), strict=True)).__getitem__, keys))
    return [homes[code % GROUPS] for code in hashes_of(keys)]


def are_in(keys: Sequence[Hashable], groups: Sequence[int]) -> list[bool]:
    first, stop = groups
    return [first <= group < stop for group in lanes_of(keys, GROUPS)]


@functools.lru_cache(8)
def _homes(lanes: int) -> list[int]:
    return [code * _STRIDE % GROUPS * lanes // GROUPS for code in range(GROUPS)]


def hashes_of(keys: Sequence[Any]) -> list[int]:
    """`stable_hash` of each key. The usual keys need no call to Python code."""
    kinds = set(map(type, keys))
    if kinds == {int} or (kinds <= {int, float} and all(map(eq, keys, keys))):
        return list(map(hash, keys))
    if kinds == {str}:
        with contextlib.suppress(UnicodeError):
            return list(map(zlib.crc32, map(str.encode, keys)))
    if kinds == {tuple} and len(set(map(len, keys))) == 1 and keys[0]:
        members = (hashes_of(list(map(itemgetter(n), keys))) for n in range(len(keys[0])))
        return list(map(hash, zip(*members, strict=True)))
    hashes = {key: stable_hash(key) for key in set(keys)}
    return list(map(hashes.__getitem__, keys))
