"""Unpickles the state of release 0.1.0, which names that release's modules and classes."""

from __future__ import annotations

import io
import pickle
from typing import Any

from snet.engine.storage.codec import namesake

# Its classes whose objects state held. The fields are those that a pickle gives by position.
_CLASSES = {
    ("snet.columns.folding", "Pile"): "",
    ("snet.keyed", "Moment"): "",
    ("snet.state.count_window", "_Group"): "opened path key totals count",
    ("snet.state.stateful", "_Kept"): "",
    ("snet.state.watermark", "_Source"): "",
    ("snet.state.window", "_Open"): "slot path key start end opened totals merged",
    ("snet.state.window", "_Sessions"): "",
}


class _Holder:
    """Has the attributes of such an object, and nothing else."""

    fields: tuple[str, ...] = ()

    def __init__(self, *values: Any) -> None:
        vars(self).update(zip(self.fields, values, strict=True))


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("lpel.wire.saved_state", "_class_of_run"):
            return _class_of_script
        if (module, name) in _CLASSES:
            return type(name, (_Holder,), {"fields": tuple(_CLASSES[module, name].split())})
        return super().find_class(module, name)


def load(data: bytes) -> Any:
    return _Unpickler(io.BytesIO(data)).load()


def _class_of_script(base: type, name: tuple[str, str], data: bytes, run: str) -> Any:
    return namesake(*name) or load(data)
