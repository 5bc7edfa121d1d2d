"""Finds the random generators that a program takes along to the cores."""

from __future__ import annotations

import io
import pickle
import random
import sys
import threading
from typing import Any

from snet.model.pickling import Pickler

_MAX_REMEMBERED = 256

# By id: a generator, which is kept so that the id stays its own, its state, and how often that has been sent.
_sent: dict[int, tuple[Any, bytes, int]] = {}
_lock = threading.Lock()


def generator_types() -> tuple[type, ...]:
    """NumPy's `Generator` and `RandomState` each draw from a `BitGenerator`."""
    bits = getattr(sys.modules.get("numpy.random.bit_generator"), "BitGenerator", None)
    return (random.Random, bits) if bits else (random.Random,)


def generators_in(value: object) -> list[Any]:
    """Those of which pickling the value would make a copy."""
    found, types = [], generator_types()

    class Finder(Pickler):
        def reducer_override(self, value: Any) -> Any:
            if issubclass(type(value), types) and value is not random._inst:
                found.append(value)
            return super().reducer_override(value)

    Finder(io.BytesIO(), buffer_callback=lambda buffer: None).dump(value)
    return found


def times_sent(value: object, pickled: bytes) -> int:
    """How often the generators in this value have been sent before, just as they are now.

    Cores draw from copies, so a second job would otherwise get the numbers of the first.
    """
    most = 0
    for generator in generators_in(value) if b"random" in pickled else ():
        state = pickle.dumps(
            generator.getstate() if isinstance(generator, random.Random) else generator.state
        )
        with _lock:
            _, before, count = _sent.pop(id(generator), (None, b"", 0))
            count = count if before == state else 0
            _sent[id(generator)] = (generator, state, count + 1)
            if len(_sent) > _MAX_REMEMBERED:
                del _sent[next(iter(_sent))]
        most = max(most, count)
    return most
