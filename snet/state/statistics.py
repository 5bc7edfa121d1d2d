"""Aggregates that describe how values are spread. None depends on the order of its records."""

from __future__ import annotations

import math
import operator
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import Any

from snet.model.errors import ProgramError, Refusal, brief
from snet.model.net import Key
from snet.model.numpy_values import from_numpy
from snet.model.patterns import Test
from snet.model.stable_hash import stable_hash
from snet.model.zoned import pinned
from snet.state import sketches
from snet.state.aggregates import Aggregate, filtered, reading

_ASSISTED = "if {value} is not None: {assist}({total}, {value})"


def distinct(of: Key, *, approximate: bool = False, where: Test | None = None) -> Aggregate:
    """The number of different values that are not None. Values are equal as keys are, and NaNs count once.

    :param approximate: Keep at most about 300 kB instead of every value. The count is then exact up to
        4,096, and beyond that usually within 1%.
    :param where: Count only the records for which this is true.
    """
    if approximate:
        sketch = Aggregate(None, sketches.no_hashes, _ASSISTED, sketches.union, sketches.count)
        kept = replace(sketch, kind="approximate distinct", assist=sketches.add_hash, **reading(of, _hashed))
    else:
        values = Aggregate(None, set, "if {value} is not None: {total}.add({value})", operator.ior, len)
        kept = replace(values, kind="distinct", **reading(of, _comparable))
    return filtered(kept, where)


def quantile(of: Key, q: float, *, approximate: bool = False, where: Test | None = None) -> Aggregate:
    """The value below which the share `q` of the numbers lies, interpolated between its two neighbours.

    None is skipped. The result is NaN if any value is, and None if there are no values.

    :param q: From 0 to 1, such as 0.5 for the median and 0.95 for the 95th percentile.
    :param approximate: Keep a sketch of bounded size instead of every value. The result is then within 1%
        of the lower neighbour.
    :param where: Take only the records for which this is true.
    """
    if isinstance(q, bool) or not isinstance(q, int | float) or not 0 <= q <= 1:
        raise ProgramError(f"snet.quantile needs a share from 0 to 1, such as 0.95, not {brief(q)}")
    if approximate:
        kept = Aggregate(None, sketches.no_numbers, _ASSISTED, sketches.merged, partial(sketches.quantile, q))
        # A number that no float can hold must fail while it is read, before any total has changed.
        as_float = reading(of, lambda value: float(_number(value)))
        kept = replace(kept, kind="approximate quantile", assist=sketches.add_number, **as_float)
    else:
        add = "if {value} is not None: {total}.append({value})"
        kept = Aggregate(None, list, add, operator.iadd, partial(_interpolated, q), kind="quantile")
        kept = replace(kept, **reading(of, _number))
    return filtered(kept, where)


def std(of: Key, *, where: Test | None = None) -> Aggregate:
    """The sample standard deviation of the numbers, or None if there are fewer than two.

    None is skipped, and NaN or an infinity gives NaN. Nothing is rounded before the end.

    :param where: Take only the records for which this is true.
    """
    moments = Aggregate(None, [0, 0, 0, 0, False].copy, _ASSISTED, _merged_moments, _deviation, kind="std")
    return filtered(replace(moments, assist=_add_moments, **reading(of, _number)), where)


def _number(value: Any) -> int | float:
    if type(value) is float or type(value) is int:
        return value
    if type(value).__module__ == "numpy" and value.shape == ():
        value = from_numpy(value)
    if not isinstance(value, int | float | Decimal | Fraction):
        what = "text" if isinstance(value, str) else type(value).__name__
        raise Refusal(f"needs a number, but got the {what} {brief(value)}. Convert it upstream.")
    return int(value) if isinstance(value, int) else float(value)


def _comparable(value: Any) -> Any:
    if type(value) is str or type(value) is int:
        return value
    if isinstance(value, float) and value != value:
        return (None, "NaN")  # A set would tell each NaN from the others.
    try:
        stable_hash(value)
    except TypeError:
        raise Refusal(f"cannot count the {type(value).__name__} {brief(value)}. Make it a tuple.") from None
    return pinned(value)


def _hashed(value: Any) -> int:
    return sketches.hash_of(_comparable(value))


def _interpolated(q: float, values: list[float]) -> float | None:
    if not values or any(map(operator.ne, values, values)):
        return math.nan if values else None
    ordered, place = sorted(values), q * (len(values) - 1)
    low, high = ordered[math.floor(place)], ordered[math.ceil(place)]
    # The sum also turns -0.0 into 0.0, which sorts as its equal.
    return low + 0.0 if low == high or math.isinf(low) else low + (high - low) * (place % 1)


# Moments are a count, the sum and the sum of squares in whole units of 2 ** -shift, the shift, and whether
# any value was not finite.


def _add_moments(moments: list[Any], value: float) -> None:
    moments[0] += 1
    if type(value) is float and not math.isfinite(value):
        moments[4] = True
        return
    units, denominator = value.as_integer_ratio()
    if (shift := denominator.bit_length() - 1) > moments[3]:
        moments[1:4] = _at_shift(moments, shift)
    units <<= moments[3] - shift
    moments[1] += units
    moments[2] += units * units


def moments_of(count: int, terms: list[float], squares: list[float]) -> list[Any]:
    """Of values whose sum is exactly that of `terms`, and whose squares add up to `squares`."""
    ratios = [[term.as_integer_ratio() for term in each] for each in (terms, squares)]
    shift = max((below.bit_length() - 1 for each in ratios for _, below in each), default=0)
    sums = (sum((above << n * shift) // below for above, below in each) for n, each in enumerate(ratios, 1))
    return [count, *sums, shift, False]


def _at_shift(moments: list[Any], shift: int) -> tuple[int, int, int]:
    more = shift - moments[3]
    return moments[1] << more, moments[2] << 2 * more, shift


def _merged_moments(a: list[Any], b: list[Any]) -> list[Any]:
    shift = max(a[3], b[3])
    (sum_a, squares_a, _), (sum_b, squares_b, _) = _at_shift(a, shift), _at_shift(b, shift)
    return [a[0] + b[0], sum_a + sum_b, squares_a + squares_b, shift, a[4] or b[4]]


def _deviation(moments: list[Any]) -> float | None:
    count, total, squares, shift, is_wild = moments
    if is_wild or count < 2:
        return math.nan if is_wild else None
    # As a Decimal, since the variance of large floats is beyond their range.
    return float((Decimal(count * squares - total * total) / (count * (count - 1) << 2 * shift)).sqrt())
