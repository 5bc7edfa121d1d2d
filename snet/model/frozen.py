"""A pickled value in memory that other processes can map, so that its arrays are never copied again."""

from __future__ import annotations

import io
import os
import pickle
import weakref
import zlib
from functools import cached_property
from typing import Any

from snet.model.errors import ProgramError
from snet.model.shared_buffer import WORTH_SHARING, SharedBuffer, laid_out, views_of

_known: weakref.WeakValueDictionary[str, Frozen] = weakref.WeakValueDictionary()


class Frozen:
    """It pickles without its data, so the receiver must have been given that in some other way.

    The classes and functions of a script are not in the data, since the script may yet define what they
    use. They are pickled with each job, as its boxes are.
    """

    def __init__(self, id: str, data: bytes | SharedBuffer) -> None:
        self.id = id
        self.data = data
        # What the data only refers to. In any process but its maker's: their pickle, or why there is none.
        self._outside: list[Any] | bytes | str = b""
        _known[id] = self

    @classmethod
    def of(cls, value: object, handles: tuple[type, ...] = ()) -> Frozen:
        """Instances of `handles` are referred to, and so kept alive."""
        from snet.model.freezing import pickled

        segments, outside = pickled(value, handles)
        is_large = sum(map(len, segments)) > WORTH_SHARING
        frozen = cls(
            os.urandom(16).hex(), SharedBuffer.of(segments) if is_large else b"".join(laid_out(segments))
        )
        frozen._outside = outside or b""
        return frozen

    @cached_property
    def value(self) -> Any:
        return self.load()

    def load(self) -> Any:
        segments = views_of(self.data if isinstance(self.data, bytes) else self.data.mapped())
        unpickler = _Unpickler(io.BytesIO(segments[0]), buffers=segments[1:])
        if isinstance(outside := self._outside, str):
            raise ProgramError(f"a class or function in a snet.shared value cannot be pickled: {outside}")
        unpickler.outside = outside if isinstance(outside, list) else pickle.loads(outside) if outside else []
        return unpickler.load()

    def __reduce__(self) -> tuple[Any, ...]:
        if not isinstance(self._outside, list):
            return _arrived, (self.id, self._outside)
        from snet.model.pickling import Pickler

        try:
            Pickler(file := io.BytesIO()).dump(self._outside)
        except Exception as error:
            # Every job gets every value, and those that do not read this one must still run.
            return _arrived, (self.id, str(error))
        return _arrived, (self.id, file.getvalue())


def known(id: str) -> Frozen | None:
    """The one with this id, if this process still holds it."""
    return _known.get(id)


def checksum(value: object, handles: tuple[type, ...]) -> int:
    """Mostly the same for equal values in different processes."""
    from snet.model.freezing import pickled

    total = 0
    for segment in pickled(value, handles)[0]:
        total = zlib.crc32(segment, total)
    return total


def _arrived(id: str, outside: bytes | str) -> Frozen | None:
    frozen = known(id)
    if frozen and not isinstance(frozen._outside, list) and frozen._outside != outside:
        frozen._outside = outside
        vars(frozen).pop("value", None)
    return frozen


class _Unpickler(pickle.Unpickler):
    outside: list[Any]

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        from snet.model.freezing import from_outside

        return self.outside.__getitem__ if found is from_outside else found
