"""One pass over a program's code and values, which gives the same digests in every process.

Whatever has a name of the user's is a part of its own, and stands by that name in whatever uses it. So an
edit changes the digest of just the part that was edited.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import CodeType, FunctionType
from typing import Any

from snet.planner.fingerprint.ownership import Ownership
from snet.planner.fingerprint.syntax import SourceFile

# A part of whatever calls `hash`. Its digest is for the caller to fill in, who knows where the program runs.
HASH_SEED = "Python's hash seed (PYTHONHASHSEED)"
PLAIN = frozenset({str, bytes, int, float, complex, bool, type(None), range, type(...)})


@dataclass(eq=False)
class Part:
    label: str
    digest: str = ""
    uses: dict[Part, None] = field(default_factory=dict)


@dataclass(frozen=True)
class Known:
    """What earlier passes have found out."""

    # The program's caches and counters, and all names in its code. See `variables`.
    written: frozenset[str] = frozenset()
    mentioned: frozenset[str] | None = None
    # If set, paths near this folder count from it.
    folder: str | None = None


class Resource(Exception):
    """A handle, such as a file or a lock. A library's object that holds one is one too."""


class Walk:
    """`describe` turns a value into plain data, in which it calls `of` for the value's members."""

    def __init__(self, describe: Callable[[Walk, Any], Any], known: Known) -> None:
        self.known = known
        self.owner = Ownership()
        self.source_file = functools.cache(SourceFile.named)
        # Where the walk is.
        self.part = Part("")
        self.file = self.source_file(None)
        self.in_library = self.in_class = False
        # What it has met.
        self.functions: set[CodeType] = set()
        self.methods: set[CodeType] = set()
        self.names_read: set[str] = set()
        self.resources: set[int] = set()
        self.modules: set[object] = set()
        self.first_folder: str | None = None
        self.has_options = self.has_paths = False
        self._describe = describe
        self._parts: dict[object, Part] = {}
        # By id, with the object so that the id stays its own.
        self._seen: dict[int, tuple[Any, str, dict[Part, None]]] = {}

    def of(self, value: Any) -> str:
        if type(value) in PLAIN:
            return self._plain(value)
        if has_own_name(value) or (type(value) in (list, tuple) and PLAIN.issuperset(map(type, value))):
            return digest(self._describe(self, value))
        if id(value) not in self._seen:
            outer, self.part = self.part, Part("")
            self._seen[id(value)] = (value, "itself", {})
            try:
                self._seen[id(value)] = (value, digest(self._describe(self, value)), self.part.uses)
            except RecursionError:
                self._seen[id(value)] = (value, "too deep", {})
            except Resource:
                del self._seen[id(value)]
                raise
            finally:
                self.part = outer
        _, found, uses = self._seen[id(value)]
        self.part.uses |= uses
        return found

    def as_part(self, label: str, identity: object, describe: Callable[[], Any]) -> str:
        if identity not in self._parts:
            self._parts[identity] = part = Part(label)
            with self.at(part=part, in_library=False):
                part.digest = digest(describe())
        self.part.uses[self._parts[identity]] = None
        return label

    def is_written(self, name: str) -> bool:
        if name not in self.known.written:
            self.names_read.add(name)
        return name in self.known.written

    @contextlib.contextmanager
    def at(self, **place: Any) -> Iterator[None]:
        outer = {name: getattr(self, name) for name in place}
        vars(self).update(place)
        try:
            yield
        finally:
            vars(self).update(outer)

    def _plain(self, value: Any) -> str:
        if type(value) is str and value[:1] == os.sep:
            self.has_paths = True
            if (folder := self.known.folder) and value.startswith(os.path.dirname(folder)):
                return os.path.relpath(value, folder)
        return hex(value) if type(value) is int else digest(value) if type(value) is bytes else repr(value)


def digest(description: Any) -> str:
    data = description if type(description) is bytes else repr(description).encode(errors="backslashreplace")
    return hashlib.blake2b(data, digest_size=12).hexdigest()


def has_own_name(value: Any) -> bool:
    return isinstance(value, type) or (type(value) is FunctionType and "<" not in value.__code__.co_qualname)
