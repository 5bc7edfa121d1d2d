"""Pickles state so that a later run of the same program can go on with it.

A class from a script is pickled by value. It would be repeated in every entry, and come back as a stranger to
its namesake in the next run: a key of the one would never equal a key of the other. So state holds only the
name of such a class, and in a new run the namesake takes its place.
"""

from __future__ import annotations

import gc
import io
import pickle
from array import array
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from snet.model.errors import StorageError

if TYPE_CHECKING:
    from snet.model.pickling import Pickler

# A pickler's memo never shrinks, and emptying a large one for each small item would take long.
_LARGE_ITEM_BYTES = 4096


class SavedClass(Struct):
    module: str
    name: str
    # For the run that saved it, and for one that has no namesake.
    pickled: bytes


class Unpicklable(Exception):
    """State that can neither go to disk nor be saved."""


class Codec:
    def __init__(self) -> None:
        self._classes: dict[str, type] = {}
        self._names: dict[int, str] = {}
        self.saved_classes: dict[str, SavedClass] = {}
        self.loads: Callable[[bytes], Any] = pickle.loads

    def dumps(self, value: object) -> bytes:
        return self.dumps_each([value])[0]

    def dumps_each(self, items: Sequence[object], most: float = float("inf")) -> tuple[bytes, array[int]]:
        """The pickles of `items` end to end, and their bounds. It stops once they take `most` bytes."""
        from snet.engine.storage.picklers import ByValue

        while True:
            try:
                return self._dump(items, most)
            except ByValue as met:
                self._add(met.kind)
            except Exception as error:
                raise Unpicklable(str(error)) from None

    def loads_each(self, pickles: Iterable[bytes]) -> list[Any]:
        try:
            return list(map(self.loads, pickles))
        except Exception as error:
            # As any other error, it would be put down to the record that needs this state.
            raise StorageError(f"state that went to disk cannot be unpickled: {error!r}") from None

    def adopt(self, classes: dict[str, SavedClass], *, is_same_run: bool) -> None:
        """Learn the classes of state that another codec has pickled."""
        for name, saved in classes.items():
            if name not in self._classes:
                kind = None if is_same_run else namesake(saved.module, saved.name)
                self._add(kind or pickle.loads(saved.pickled), name)

    def _dump(self, items: Iterable[object], most: float) -> tuple[bytes, array[int]]:
        file, bounds, end = io.BytesIO(), array("Q", [0]), 0
        pickler, dump = self._pickler(file), pickle.Pickler.dump
        for item in items:
            dump(pickler, item)
            start, end = end, file.tell()
            bounds.append(end)
            if end - start < _LARGE_ITEM_BYTES:
                pickler.clear_memo()
            else:
                pickler = self._pickler(file)
            if end >= most:
                break
        return file.getvalue(), bounds

    def _pickler(self, file: io.BytesIO) -> Pickler:
        from snet.engine.storage.picklers import NamingPickler, StatePickler

        # Asking for the name of every object is slow, so it is done only once there is a name.
        return NamingPickler(file, self._names) if self._names else StatePickler(file)

    def _add(self, kind: type, name: str | None = None) -> None:
        from snet.model.pickling import Pickler

        if name is None:
            name = f"{kind.__module__}.{kind.__qualname__}"
            while name in self._classes:
                name += "'"
        file = io.BytesIO()
        try:
            Pickler(file).dump(kind)
        except Exception as error:
            raise Unpicklable(str(error)) from None
        self._classes[name], self._names[id(kind)] = kind, name
        self.saved_classes[name] = SavedClass(kind.__module__, kind.__qualname__, file.getvalue())
        self.loads = self._load_named

    def _load_named(self, data: bytes) -> Any:
        unpickler = _NamingUnpickler(io.BytesIO(data))
        unpickler.classes = self._classes
        return unpickler.load()


def namesake(module: str, name: str) -> type | None:
    """The newest class of this name in the process."""
    if len(_classes_named(module, name)) > 1:
        gc.collect()  # Each time cloudpickle meets a class that it knows, it leaves an empty namesake behind.
    return next(iter(_classes_named(module, name)), None)


def _classes_named(module: str, name: str) -> list[type]:
    found: dict[int, type] = {}
    open_kinds: list[type] = [object]
    while open_kinds:
        kind = open_kinds.pop()
        if kind.__qualname__ == name and kind.__module__ == module:
            found[id(kind)] = kind
        open_kinds += type.__subclasses__(kind)
    return list(found.values())


class _NamingUnpickler(pickle.Unpickler):
    classes: dict[str, type]

    def persistent_load(self, name: str) -> type:
        return self.classes[name]
