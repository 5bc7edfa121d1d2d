"""Checks that a replay gives the records that were given before, and leaves those out.

A digest goes by the records' values alone. It does not depend on where they were cut into batches, on which
of their values are the same object, or on the order of a set, as a pickle's bytes would.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence, Set
from typing import Any

import msgspec
import xxhash

from lpel.errors import InstanceError
from lpel.wire.messages import Digest

_ADDRESS = re.compile(r"0x[0-9a-f]+")
_MAX_DEPTH = 12


def not_repeatable(title: str) -> InstanceError:
    return InstanceError(
        f"a core was lost, and {title} gave other results when it ran again. Some of its first results have "
        "been passed on, so the job cannot go on and be right. The step depends on chance, the clock, or "
        "something else outside its records and state: move that into a snet.map() of its own. A job with "
        "checkpoint= can be run again, and goes on from its last checkpoint."
    )


class Tally:
    """The records that one piece of work gives. `earlier` is what it gave on a core that has been lost.

    Without `by_value` they are only counted.
    """

    def __init__(self, title: str, earlier: Digest | None = None, *, by_value: bool = True) -> None:
        self.count = 0
        self._title = title
        self._earlier = earlier or Digest()
        self._hash = xxhash.xxh3_64() if by_value else None

    @property
    def digest(self) -> Digest:
        """Of all that has been given, here or earlier."""
        if self.count < self._earlier.count:
            return self._earlier
        return Digest(self.count, self._hash.intdigest() if self._hash else 0)

    def add(self, records: Sequence[Any]) -> int:
        """Returns how many of them, from the first, were given before."""
        repeated = min(max(self._earlier.count - self.count, 0), len(records))
        if repeated:
            self._add(records[:repeated])
            if self.digest != self._earlier:
                raise not_repeatable(self._title)
        self._add(records[repeated:] if repeated else records)
        return repeated

    def end(self, *, was_complete: bool) -> None:
        """The work is done. With `was_complete`, so it was on the lost core."""
        if self.count < self._earlier.count or (was_complete and self.count > self._earlier.count):
            raise not_repeatable(self._title)

    def _add(self, records: Sequence[Any]) -> None:
        self.count += len(records)
        if self._hash is None or not records:
            return
        try:
            # Without its header, a list in MessagePack is its members one after the other.
            header = 1 if len(records) < 1 << 4 else 3 if len(records) < 1 << 16 else 5
            self._hash.update(memoryview(_encode(records))[header:])
        except Exception:
            for record in records:
                self._hash.update(_encoded(record, 0))


def _encoded(value: Any, depth: int) -> bytes:
    """Also for what MessagePack cannot hold: huge numbers, keys that do not sort, and cycles."""
    try:
        return _encode(value)
    except Exception:
        if depth == _MAX_DEPTH:
            return b""
    if isinstance(value, Mapping | Set):
        members = value.items() if isinstance(value, Mapping) else value
        return b"".join(sorted(_encoded(member, depth + 1) for member in members))
    if isinstance(value, list | tuple):
        return b"".join(_encoded(member, depth + 1) for member in value)
    if isinstance(value, int):
        return hex(value).encode()
    if isinstance(value, str):
        return value.encode(errors="surrogatepass")
    try:
        return _encoded(_plain(value), depth + 1)
    except Exception:
        return b""


def _plain(value: Any) -> Any:
    """What stands for a value of another type. Private attributes may be caches, and are left out."""
    kind: Any = type(value)
    if hasattr(value, "tobytes") and getattr(getattr(value, "dtype", None), "kind", "O") in "biufcmMSU":
        return value.shape, xxhash.xxh3_64_intdigest(value.tobytes())
    if hasattr(value, "tolist"):
        return value.tolist()
    if kind.__repr__ is not object.__repr__:
        return _ADDRESS.sub("", repr(value))
    names = [*getattr(value, "__dict__", ()), *getattr(kind, "__slots__", ())]
    return kind.__name__, {name: getattr(value, name, None) for name in names if not name.startswith("_")}


_encode = msgspec.msgpack.Encoder(enc_hook=_plain, order="deterministic").encode
