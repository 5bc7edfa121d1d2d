"""The boxes of `fft.snet`. Each column of `partial` is the transform of every k-th value of the signal."""

from __future__ import annotations

import sys
from functools import cache
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

import snet
from snet import Record

Values = NDArray[np.complex128]

SIZE = 2**13
# In each box but the last, which does the rest.
_PASSES = 4
# Messages share a few signals, since 7,000 of their own would fill a gigabyte.
_SIGNALS = 16


def first_passes(signal: ArrayLike) -> Record:
    values = np.asarray(signal, dtype=np.complex128)
    if values.ndim != 1 or values.size.bit_count() != 1:
        raise ValueError(f"a signal is one row whose length is a power of two, not of shape {values.shape}")
    return {"partial": _butterflies(values.reshape(1, -1), _PASSES)}


def middle_passes(partial: Values) -> Record:
    return {"partial": _butterflies(partial, _PASSES)}


def last_passes(partial: Values) -> Record:
    return {"spectrum": _butterflies(partial, _passes_left(partial)).ravel()}


def _butterflies(partial: Values, passes: int) -> Values:
    for _ in range(min(passes, _passes_left(partial))):
        even, odd = np.hsplit(partial, 2)
        turned = _twiddles(len(partial)) * odd
        partial = np.vstack([even + turned, even - turned])
    return partial


def _passes_left(partial: Values) -> int:
    columns: int = partial.shape[1]
    return columns.bit_length() - 1


@cache
def _twiddles(length: int) -> Values:
    return np.exp(-1j * np.pi * np.arange(length) / length).reshape(-1, 1)


def messages(count: int) -> list[Record]:
    signals = np.random.default_rng(0).standard_normal((_SIGNALS, 2 * SIZE)).view(np.complex128)
    return [{"signal": signal} for signal in islice(cycle(signals), count)]


def work(box: str, record: Record) -> float:
    """The passes that a box makes over a signal of `SIZE` values."""
    return _passes_left(record["partial"]) if box == "last_passes" else _PASSES


net = snet.load(Path(__file__).with_suffix(".snet"), boxes=sys.modules[__name__])
