"""A hash that is the same in every process and run, and the same for keys that are equal, such as 1 and 1.0.

Python salts the hashes of text, bytes and dates in each process, and takes those of None and of classes from
their addresses. Those of numbers, and of tuples of numbers, are fixed.
"""

from __future__ import annotations

import datetime
import enum
import functools
import re
import zlib
from collections.abc import Callable, Iterator
from numbers import Number
from pathlib import PurePath
from types import CodeType, FunctionType
from typing import Any

from msgspec import Struct

from snet.model.errors import Refusal, brief

Hasher = Callable[[Any], int]

_COPYING_METHODS = ("__eq__", "__reduce__", "__reduce_ex__")
_EPOCH = datetime.datetime(2000, 1, 1)


def stable_hash(key: Any) -> int:
    kind: type = type(key)
    return _hasher(kind)(key)


@functools.lru_cache(256)
def _hasher(kind: type) -> Hasher:
    if kind.__hash__ is None:
        return hash  # It raises the usual error.
    is_ours = issubclass(kind, (Number, PurePath, datetime.date, datetime.timedelta))
    if isinstance(kind.__hash__, FunctionType) and not is_ours and (own := _by_own_method(kind)):
        return own
    for kinds, hasher in _KNOWN:
        if issubclass(kind, kinds) and (is_ours or _hashes_as(kind, kinds)):
            return hasher
    if kind.__module__ == "numpy":
        return lambda key: stable_hash(key.item())
    # Whatever has its own way through a pickle may come back as itself.
    if all(getattr(kind, name) is getattr(object, name) for name in _COPYING_METHODS):
        return _refuse
    # Nothing that is the same everywhere is known to follow its equality, so such keys stay together.
    return lambda key: 0


def _hashes_as(kind: type, kinds: Any) -> bool:
    """False for a subclass with an equality of its own."""
    return not isinstance(kind.__hash__, FunctionType) or kinds is enum.Enum


def _of_number(key: Any) -> int:
    if key != key:
        # A dict tells NaNs apart by identity, which does not survive the way to another core.
        raise Refusal("cannot use NaN as a key: it does not equal itself. Use None for a missing key.")
    return hash(key)


def _of_text(key: str) -> int:
    return zlib.crc32(key.encode("utf-8", "surrogatepass"))


def _of_members(members: Any) -> int:
    return hash(tuple(map(stable_hash, members)))


def _of_datetime(key: datetime.datetime) -> int:
    if key.fold and type(key).__eq__ is datetime.datetime.__eq__:
        key = key.replace(fold=0)  # Python takes the two readings of a repeated hour as equal.
    return hash(key - (_EPOCH if key.utcoffset() is None else _EPOCH.replace(tzinfo=datetime.UTC)))


def _of_time(key: datetime.time) -> int:
    offset = key.utcoffset() or datetime.timedelta()
    return hash(datetime.datetime.combine(_EPOCH, key, None) - _EPOCH - offset)


def _refuse(key: Any) -> int:
    raise Refusal(
        f"cannot use {brief(key)} as a key: its copy on another core would not equal it. "
        f"Use one of its attributes, or give {type(key).__name__} __eq__ and __hash__."
    )


_KNOWN: list[tuple[Any, Hasher]] = [
    (str, _of_text),
    (int, hash),
    (tuple, _of_members),
    (Number, _of_number),
    (type(None), lambda key: 0),
    ((bytes, memoryview), zlib.crc32),
    (datetime.datetime, _of_datetime),
    (datetime.date, datetime.date.toordinal),
    (datetime.time, _of_time),
    (datetime.timedelta, hash),
    (datetime.timezone, lambda key: hash(key.utcoffset(None))),
    (datetime.tzinfo, lambda key: stable_hash(getattr(key, "key", None))),
    (frozenset, lambda key: hash(frozenset(map(stable_hash, key)))),
    (range, lambda key: hash((len(key), *key[:2]))),
    (PurePath, lambda key: _of_text(str(key).lower())),
    (enum.Enum, lambda key: stable_hash(key.name)),
    (re.Pattern, lambda key: stable_hash(key.pattern)),
    (Struct, lambda key: _of_members(getattr(key, name) for name in key.__struct_fields__)),
    ((type, FunctionType), lambda key: _of_text(key.__qualname__)),
]


def _by_own_method(kind: Any) -> Hasher | None:
    """The class's own `__hash__`, run with `stable_hash` in the place of `hash`.

    That alone is sure to follow its `__eq__`. None if it may come by a salted hash in some other way.
    """
    method: FunctionType = kind.__hash__
    if method.__code__.co_filename.startswith("<attrs"):  # It has a salt written into it.
        names = [field.name for field in kind.__attrs_attrs__ if field.eq and not field.eq_key]
        return lambda key: hash(tuple(_of_part(getattr(key, name)) for name in names))
    used = set(_names_in(method.__code__))
    caches = {name for name in used if "hash" in name.lower()} - {"hash"}
    others = (f for base in kind.__mro__ for f in vars(base).values() if isinstance(f, FunctionType))
    if "__hash__" in used or any("hash" in _names_in(f.__code__) for f in others if f.__name__ != "__hash__"):
        return None
    replaced = method.__globals__ | {"hash": _of_part, "id": lambda value: 0}
    stable = FunctionType(method.__code__, replaced, argdefs=method.__defaults__, closure=method.__closure__)
    if not caches:
        return stable
    if "hash" not in used or any(name in replaced or callable(getattr(kind, name, None)) for name in caches):
        return None

    def without_cache(key: Any) -> int:
        # A cache that is still empty is either None or missing.
        for empty in (dict.fromkeys(caches), {}):
            try:
                if (result := stable(_Uncached(key, caches, empty))) is not None:
                    return int(result)
            except (AttributeError, TypeError):
                pass
        return 0

    return without_cache


def _of_part(value: Any) -> int:
    try:
        return stable_hash(value)
    except Refusal:
        return 0


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)


class _Uncached:
    """Stands for a key, but neither shows nor changes the hash that the key has cached."""

    def __init__(self, key: Any, caches: set[str], empty: dict[str, None]) -> None:
        vars(self).update(empty, _stands_for=(key, caches))

    def __getattr__(self, name: str) -> Any:
        key, caches = vars(self)["_stands_for"]
        if name in caches:
            raise AttributeError(name)
        return getattr(key, name)
