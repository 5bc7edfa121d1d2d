"""Tags at run time: what counts as one, and the arithmetic in which C differs from Python."""

from __future__ import annotations

import operator
from typing import Any, NoReturn

from snet.model.errors import Refusal, brief

# The language leaves overflow open. Results are exact up to here, so a runaway product fails early.
BOUND = 1 << 63


def as_tag(label: str, value: Any) -> int:
    try:
        return int(operator.index(value))
    except TypeError:
        raise Refusal(f"needs an integer for the tag {label}, not {brief(value)}.") from None


def overflow(label: str) -> NoReturn:
    raise Refusal(f"computed a value for {label} that does not fit in 64 bits.")


def divide(dividend: int, divisor: int) -> int:
    """Truncates towards zero."""
    if not divisor:
        raise Refusal(f"divided {dividend} by zero.")
    return dividend // divisor if (dividend < 0) == (divisor < 0) else -(-dividend // divisor)


def remainder(dividend: int, divisor: int) -> int:
    """Has the dividend's sign."""
    return dividend - divide(dividend, divisor) * divisor
