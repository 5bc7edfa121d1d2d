"""Totals of bounded size, kept in libraries' sketches.

Both sketches give one answer for one set of values, in whatever order and parts these came. Values wait in
a short buffer, so that the many small totals of a job never make a sketch or import its library.
"""

from __future__ import annotations

import copy
import math
from typing import Any

from xxhash import xxh3_64_intdigest

from snet.model.stable_hash import stable_hash

# A total is a buffer and a sketch, which is None until the buffer has been full.
Total = list[Any]

_BUFFERED_HASHES = 4096
_BUFFERED_NUMBERS = 512
# 2 ** 14 registers have a standard error of 0.8%.
_PRECISION = 14
_RELATIVE_ERROR = 0.01
# At that error, so many bins span 35 powers of ten.
_BINS = 4096


def no_hashes() -> Total:
    return [set(), None]


def hash_of(value: Any) -> int:
    """64 bits, where `stable_hash` has only as many as spreading keys needs."""
    if isinstance(value, str):
        return xxh3_64_intdigest(value.encode("utf-8", "surrogatepass"))
    if isinstance(value, bytes):
        return xxh3_64_intdigest(value, seed=1)
    if isinstance(value, tuple):
        return xxh3_64_intdigest(b"".join([hash_of(part).to_bytes(8) for part in value]), seed=2)
    # Types of which nothing is known all have the stable hash 0.
    stable = stable_hash(value)
    return xxh3_64_intdigest((str(stable) if stable or value == 0 else repr(value)).encode(), seed=3)


def add_hash(total: Total, hashed: int) -> None:
    total[0].add(hashed)
    if len(total[0]) > _BUFFERED_HASHES:
        total[:] = set(), _counter(total).digest().tobytes()


def union(total: Total, other: Total) -> Total:
    total[0] |= other[0]
    if other[1] is not None or len(total[0]) > _BUFFERED_HASHES:
        counter = _counter(total)
        counter.merge(_counter([(), other[1]]))
        total[:] = set(), counter.digest().tobytes()
    return total


def count(total: Total) -> int:
    return len(total[0]) if total[1] is None else round(_counter(total).count())


def _counter(total: Total) -> Any:
    import numpy as np
    from datasketch import HyperLogLogPlusPlus

    registers = None if total[1] is None else np.frombuffer(total[1], np.int8).copy()
    counter = HyperLogLogPlusPlus(_PRECISION, registers, hashfunc=int)
    for hashed in total[0]:
        counter.update(hashed)
    return counter


def no_numbers() -> Total:
    """Beside the sketch, which takes only finite numbers, it counts -inf, inf and NaN."""
    return [[], None, 0, 0, 0]


def add_number(total: Total, value: float) -> None:
    if not math.isfinite(value):
        total[2 if value < 0 else 3 if value > 0 else 4] += 1
        return
    total[0].append(value)
    if len(total[0]) > _BUFFERED_NUMBERS:
        _flushed(total)


def merged(total: Total, other: Total) -> Total:
    total[0] += other[0]
    total[2:] = map(sum, zip(total[2:], other[2:], strict=True))
    if other[1] is not None:
        _flushed(total).merge(other[1])
    elif len(total[0]) > _BUFFERED_NUMBERS:
        _flushed(total)
    return total


def quantile(q: float, total: Total) -> float | None:
    _, _, below, above, nans = total
    sketch = _flushed(copy.deepcopy(total))
    if nans or not (values := below + sketch.count + above):
        return math.nan if nans else None
    rank = math.floor(q * (values - 1)) - below
    if not 0 <= rank < sketch.count:
        return math.copysign(math.inf, rank)
    # A hair above the rank, so that rounding cannot take it to the one before.
    return float(sketch.get_quantile_value(min((rank + 1e-6) / max(sketch.count - 1, 1), 1)))


def _flushed(total: Total) -> Any:
    from ddsketch import LogCollapsingLowestDenseDDSketch

    sketch = total[1] or LogCollapsingLowestDenseDDSketch(_RELATIVE_ERROR, _BINS)
    for value in total[0]:
        sketch.add(value)
    total[:2] = [], sketch
    return sketch
