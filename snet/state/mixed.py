"""Totals of values that cannot all be compared, such as dates and numbers.

Cores total their batches apart, so the record that does not fit may be gone when two totals meet. Such a
merge must not fail, or a job's fate would depend on where its batches were cut. It keeps a total for each
kind of value instead, in the order in which the kinds came. These are the parts of a *mixed* total.

That is a dict, which no other total of a comparing aggregate is, and on which its usual code fails.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def is_mixed(total: Any) -> bool:
    return type(total) is dict


def parts_of(total: Any) -> list[Any]:
    return total["parts"] if is_mixed(total) else [total]


def mixed(merge: Callable[[Any, Any], Any], older: Any, newer: Any) -> Any:
    """What `merge`, which changes neither total, gives where its usual code has failed."""
    if not (is_mixed(older) or is_mixed(newer)):
        return {"parts": [older, newer]}
    parts = parts_of(older).copy()
    for new in parts_of(newer):
        for n, old in enumerate(parts):
            if not is_mixed(both := merge(old, new)):
                parts[n] = both
                break
        else:
            parts.append(new)
    return {"parts": parts}
