"""Keys: reading them from records, and spreading them over partitions."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import enum
import functools
import uuid
import zlib
from collections.abc import Callable, Hashable, Sequence
from numbers import Number
from operator import itemgetter
from types import FunctionType
from typing import Any

from snet.model.errors import Error, Refusal, brief, missing_label
from snet.model.net import Key, Step
from snet.model.patterns import Record, name_of

PARTITIONS = 5040  # Divides evenly among most core counts.

_COPYING_METHODS = ("__eq__", "__reduce__", "__reduce_ex__")


def key_function(key: Key | None) -> Callable[[Record], Hashable]:
    if key is None:
        return lambda record: None
    if isinstance(key, str):
        return itemgetter(key)
    if callable(key):
        return key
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
    if isinstance(key, str):
        return {key: value}
    return dict(zip(key_outputs(key), (value,) if callable(key) else value, strict=True))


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


def lanes_of(keys: Sequence[Hashable], lanes: int) -> list[int]:
    """The lane that each key belongs to. Raises TypeError for one that is not hashable."""
    if set(map(type, keys)) == {str}:
        # As `partition` does, but with no call to Python code.
        with contextlib.suppress(UnicodeError):
            texts: Any = keys
            return [code % PARTITIONS % lanes for code in map(zlib.crc32, map(str.encode, texts))]
    homes = {key: partition(key) % lanes for key in set(keys)}
    return list(map(homes.__getitem__, keys))


def partition(key: Any) -> int:
    """The same in every process, and the same for keys that a dict takes as one, such as 1 and 1.0."""
    if isinstance(key, str):
        return _stable_hash(key) % PARTITIONS
    return zlib.crc32(_stable_hash(key).to_bytes(8, "little", signed=True)) % PARTITIONS


def _stable_hash(key: Any) -> int:
    # Python salts the hashes of text, bytes and dates in each process; those of numbers it does not.
    if isinstance(key, str):
        return zlib.crc32(key.encode("utf-8", "surrogatepass"))
    if isinstance(key, tuple):
        return hash(tuple(map(_stable_hash, key)))
    if isinstance(key, int | float | Number | uuid.UUID | datetime.timedelta):
        if key != key:
            # A dict tells NaNs apart by identity, which does not survive the way to another core.
            raise Refusal("cannot use NaN as a key: it does not equal itself. Use None for a missing key.")
        return hash(key)
    if isinstance(key, bytes):
        return zlib.crc32(key)
    if isinstance(key, datetime.datetime):
        return hash(key - datetime.datetime(2000, 1, 1, tzinfo=key.tzinfo and datetime.UTC))
    if isinstance(key, datetime.date):
        return key.toordinal()
    if isinstance(key, frozenset):
        return hash(frozenset(map(_stable_hash, key)))
    if isinstance(key, enum.Enum):
        return _stable_hash(key.name)
    if key is None:
        return 0
    kind: type = type(key)
    if _equals_no_copy(kind):
        raise Refusal(
            f"cannot use {brief(key)} as a key: its copy on another core would not equal it. "
            f"Use one of its attributes, or give {kind.__name__} __eq__ and __hash__."
        )
    if dataclasses.is_dataclass(key):
        return _stable_hash(
            tuple(getattr(key, field.name) for field in dataclasses.fields(key) if field.compare)
        )
    if type(key).__module__ == "numpy":
        return _stable_hash(key.item())
    return 0  # Nothing is known of its equality, so all such keys share a partition.


@functools.lru_cache(64)
def _equals_no_copy(kind: type) -> bool:
    """Classes and functions come back from a pickle as themselves, and so may what has its own way there."""
    is_plain = all(getattr(kind, name) is getattr(object, name) for name in _COPYING_METHODS)
    return is_plain and not issubclass(kind, type | FunctionType)
