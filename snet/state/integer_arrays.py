"""Adds arrays of integers without wrapping round, as Python's own integers do."""

from __future__ import annotations

from typing import Any

from snet.model.numpy_values import is_array


def plus(a: Any, b: Any) -> Any:
    """`a + b`. A sum of integer arrays is of int64 while that is sure to fit, then of Python's own."""
    if not ((is_array(a) or is_array(b)) and _is_whole(a) and _is_whole(b)):
        return _without_zero(a, b) if _is_duration(a) or _is_duration(b) else a + b
    import numpy as np

    if max(_magnitude(a), _magnitude(b)) < 1 << 62:
        return np.add(a, b, dtype=np.int64, casting="unsafe")
    return np.asarray(a).astype(object) + np.asarray(b).astype(object)


def narrowed(whole: Any) -> Any:
    """Whether a sum was wide on its way depends on the order of its terms, so the result must not show it."""
    if not is_array(whole) or whole.dtype.kind != "O" or set(map(type, whole.flat)) - {int}:
        return whole
    try:
        return whole.astype("int64")
    except OverflowError:
        return whole


def _is_duration(value: Any) -> bool:
    return type(value).__module__ == "numpy" and value.dtype.kind == "m"


def _without_zero(a: Any, b: Any) -> Any:
    """Every sum starts from 0, which has no unit, and NumPy is ceasing to add that to a duration."""
    if type(a) is int and a == 0:
        return b.copy()
    return a.copy() if type(b) is int and b == 0 else a + b


def _is_whole(value: Any) -> bool:
    return value.dtype.kind in "biu" if is_array(value) else isinstance(value, int)


def _magnitude(value: Any) -> int:
    if not is_array(value):
        return abs(int(value))
    if value.itemsize < 8:
        return 1 << 32
    return max(int(value.max(initial=0)), -int(value.min(initial=0)))
