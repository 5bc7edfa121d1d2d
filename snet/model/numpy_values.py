"""Handles NumPy's values without importing it."""

from __future__ import annotations

from typing import Any

# Python's times stop at microseconds, so NumPy would give these as bare integers.
_FINE_TIMES = ("[ns]", "[ps]", "[fs]", "[as]")


def is_array(value: Any) -> bool:
    return type(value).__name__ == "ndarray"


def from_numpy(value: Any) -> Any:
    """A NumPy scalar as Python's own, or an array of one dimension as a list of those."""
    if value.dtype.kind not in "mM" or not value.dtype.str.endswith(_FINE_TIMES):
        return value.tolist()
    if value.ndim:
        return list(map(from_numpy, value))
    return None if value != value else value[()]
