"""Sums that do not depend on the order of their terms, so that cores can each add up a share.

A total is a list. Its first member has all that can be added without rounding, such as integers. The others
are floats, or arrays of them, whose exact sum is rounded once, at the end.
"""

from __future__ import annotations

import decimal
import math
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from typing import Any

from snet.model.numpy_values import is_array
from snet.state.aggregates import Aggregate
from snet.state.integer_arrays import narrowed, plus

Total = list[Any]

# Adding a power of two that is large enough to cut such a number up could overflow.
HUGE = 1e290

_MAX_TERMS = 48
_MAX_KEPT_TERMS = 8
_MAX_ARRAY_BYTES = 1 << 20
_ALL_DIGITS = decimal.Context(prec=decimal.MAX_PREC)

_ADD = f"""\
if type({{value}}) is float:
    terms.append({{value}})
    if len(terms) > {_MAX_TERMS}: {{assist}}(terms, None)
elif type({{value}}) is int and type(terms[0]) is int: terms[0] += {{value}}
elif {{value}} is not None: {{assist}}(terms, {{value}})"""


def exact(aggregate: Aggregate) -> Aggregate:
    """A sum or a mean in its exact form. Any other aggregate stays as it is."""
    if aggregate.kind == "sum":
        add = f"terms = {{total}}\n{_ADD}"
        return replace(aggregate, start=[0].copy, add=add, assist=_add, merge=merged, finish=rounded)
    if aggregate.kind == "mean":
        return replace(
            aggregate,
            start=lambda: [[0], 0],
            add=f"pair = {{total}}; terms = pair[0]\n{_ADD}\nif {{value}} is not None: pair[1] += 1",
            assist=_add,
            merge=lambda a, b: [merged(a[0], b[0]), a[1] + b[1]],
            finish=lambda pair: rounded(pair[0]) / pair[1] if pair[1] else None,
        )
    return aggregate


def merged(total: Total, other: Total) -> Total:
    total[0] = _plus(total[0], other[0])
    if len(other) > 1:
        total += other[1:]
        if len(total) > _MAX_KEPT_TERMS:
            condense(total)
    return total


def rounded(total: Total) -> Any:
    if type(total[0]) is int:
        return _nearest(total[1:], total[0]) if len(total) > 1 else total[0]
    whole, terms = narrowed(total[0]), total[1:]
    if not terms:
        return +whole if isinstance(whole, decimal.Decimal) else whole
    if isinstance(whole, decimal.Decimal):
        # As in SQL. Python would refuse, and by now no single record could be set aside for it.
        return _nearest(terms, Fraction(whole)) if whole.is_finite() else float(whole) + _nearest(terms, 0)
    if not is_array(whole):
        return whole + _nearest(terms, 0)
    import numpy as np

    kind = whole.dtype if whole.dtype.kind in "fc" else np.float64
    columns = np.stack(np.broadcast_arrays(*terms, whole)[:-1], axis=-1).reshape(-1, len(terms))
    sums = np.array([_nearest(column, 0) for column in columns.tolist()]).reshape(whole.shape)
    return (whole + sums).astype(kind)


def condense(total: Total) -> None:
    """Replace the floats by a few that have the very same sum."""
    terms = total[1:]
    if is_array(total[0]):
        import numpy as np

        with np.errstate(invalid="ignore", over="ignore"):
            stacked = np.stack(np.broadcast_arrays(*terms))
            total[1:] = [layer.sum(axis=0) for layer in layers(stacked)] or [0.0]
        return
    fewer = []
    try:
        while nearest := math.fsum(terms):
            fewer.append(nearest)
            if not math.isfinite(nearest):
                break
            terms.append(-nearest)
    except ValueError:
        fewer = [math.nan]
    except OverflowError:
        # Later terms may yet bring the sum back into range, and floats this large are whole numbers.
        huge = [int(term) for term in total[1:] if HUGE <= abs(term) < math.inf]
        if huge and type(total[0]) is int:
            total[:] = [total[0] + sum(huge), *(t for t in total[1:] if not HUGE <= abs(t) < math.inf)]
            condense(total)
        return
    total[1:] = fewer or [0.0]


def layers(values: Any) -> Iterator[Any]:
    """Arrays that add up to `values`. Any rows of one of them can be summed without rounding.

    Adding and subtracting a large power of two keeps only the leading bits, and leaves room for the carries.
    """
    import numpy as np

    is_tame = np.abs(values) < HUGE
    if not is_tame.all():
        yield np.where(is_tame, 0.0, values)
        values = np.where(is_tame, values, 0.0)
    carries = (len(values) + 2).bit_length()
    while (largest := np.abs(values).max(axis=0, initial=0.0)).any():
        power = np.ldexp(1.0, np.frexp(largest)[1] + carries)
        leading = (power + values) - power
        yield leading
        values = values - leading


def _add(total: Total, value: Any) -> None:
    """Add what is not a plain float, or with None make room."""
    if value is None:
        condense(total)
    elif isinstance(value, float):
        total.append(float(value))
    elif not is_array(value):
        total[0] = _plus(total[0], value)
    elif value.dtype.kind == "f":
        whole = total[0]
        if not (is_array(whole) and whole.shape == value.shape and whole.dtype == value.dtype):
            # Zeros, which give the sum its shape and type, and refuse an array that does not fit.
            total[0] = whole + (value != value) * value.dtype.type(0)
        total.append(value.astype(float))
        if len(total) > _MAX_KEPT_TERMS and len(total) * max(value.nbytes, 1024) > _MAX_ARRAY_BYTES:
            condense(total)
    else:
        total[0] = _plus(total[0], value)


def _plus(a: Any, b: Any) -> Any:
    if type(a) is type(b) is int:
        return a + b
    if isinstance(a, decimal.Decimal) or isinstance(b, decimal.Decimal):
        with decimal.localcontext(_ALL_DIGITS):
            return a + b
    return plus(a, b)


def _nearest(terms: list[float], whole: int | Fraction) -> float:
    try:
        if type(whole) is int and abs(whole) <= 2**53:
            return math.fsum([whole, *terms])
    except ValueError:
        return math.nan  # Infinities of both signs.
    except OverflowError:
        pass
    if wild := [term for term in terms if not math.isfinite(term)]:
        return sum(wild)
    exactly = sum(map(Fraction, terms), Fraction(whole))
    try:
        return float(exactly)
    except OverflowError:
        return math.inf if exactly > 0 else -math.inf
