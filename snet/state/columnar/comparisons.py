"""Runs a plain test, such as `lambda bid: 100 <= bid["price"] < 500`, on whole columns of numbers.

The test is called with a stand-in for many records. Wherever it asks for the truth of something on which
those disagree, it is called again for each side. Its bytecode must show that it can do nothing else.
`is None` is a jump there, and no number is None.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from snet.model.harmless import is_harmless
from snet.state.columnar.vectors import EXACT, Array, Unfit, Vector, magnitude

_MOST_CALLS = 32


def passing(test: Callable[..., Any], column: Callable[[str], Vector], length: int) -> Array:
    """Which rows pass the test. Raises `Unfit` unless that is sure to be what it says of each record."""
    if not is_harmless(test):
        raise Unfit
    passes, left = np.zeros(length, np.bool_), [np.ones(length, np.bool_)]
    for _ in range(_MOST_CALLS):
        rows = left.pop()
        try:
            result = test(_Records(column, rows))
            passes |= rows & (result.truth() if isinstance(result, _Numbers) else bool(result))
        except _Disagreement as disagreement:
            left += [rows & disagreement.truth, rows & ~disagreement.truth]
        except Exception:
            raise Unfit from None
        if not left:
            return passes
    raise Unfit


class _Disagreement(Exception):
    def __init__(self, truth: Array) -> None:
        self.truth = truth


class _Records:
    __hash__ = __iter__ = __bool__ = __eq__ = None  # type: ignore[assignment]

    def __init__(self, column: Callable[[str], Vector], rows: Array) -> None:
        self._column = column
        self._rows = rows

    def __getitem__(self, label: str) -> _Numbers:
        values = self._column(label) if type(label) is str else None
        if not isinstance(values, np.ndarray) or values.dtype.kind not in "if":
            raise Unfit
        return _Numbers(values, self._rows)


def _comparing(compare: Callable[[Any, Any], Any]) -> Any:
    def method(self: _Numbers, other: Any) -> _Numbers:
        other = other.values if type(other) is _Numbers else other
        if type(other) not in (int, float, np.ndarray):
            raise Unfit
        # NumPy would round a large whole number to compare it with a float.
        sides = self.values, np.asarray(other)
        kinds = "".join(side.dtype.kind for side in sides)
        if kinds not in ("ii", "ff", "if", "fi"):
            raise Unfit
        if kinds[0] != kinds[1] and magnitude(sides[kinds.index("i")]) >= EXACT:
            raise Unfit
        return _Numbers(compare(*sides), self.rows)

    return method


def _dividing(divide: Callable[[Any, Any], Any]) -> Any:
    def method(self: _Numbers, other: Any) -> _Numbers:
        if self.values.dtype.kind != "i" or type(other) is not int or other < 1:
            raise Unfit
        return _Numbers(divide(self.values, other), self.rows)

    return method


class _Numbers:
    """A value in every record, of which only some `rows` count."""

    __lt__, __le__, __eq__ = map(_comparing, (operator.lt, operator.le, operator.eq))
    __gt__, __ge__, __ne__ = map(_comparing, (operator.gt, operator.ge, operator.ne))
    __mod__, __floordiv__ = map(_dividing, (operator.mod, operator.floordiv))
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, values: Array, rows: Array) -> None:
        self.values = values
        self.rows = rows

    def truth(self) -> Array:
        return self.values.astype(np.bool_, copy=False)

    def __bool__(self) -> bool:
        true = np.count_nonzero(self.rows & (truth := self.truth()))
        if 0 < true < np.count_nonzero(self.rows):
            raise _Disagreement(truth)
        return bool(true)

    def __str__(self) -> str:
        """For `%`, which would take it into a text."""
        raise Unfit

    __repr__ = __str__
