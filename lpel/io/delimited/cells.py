"""What the text of a cell means. A value depends on its cell and its column's kind, never on its batch."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from snet.model.errors import brief

# Makes a value of a cell's text: str, int, float and bool have their own rules, and any function will do.
Kind = Callable[[str], Any]

# Text that a spreadsheet would run, with any apostrophes in front that keep it from doing so.
FORMULA = r"'*[=+\-@\t\r]"
EXACT_IN_FLOAT = 1 << 53
MISSING = frozenset({"", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "\\N", "-"})
TRUTHS = {"true": True, "false": False}
NOT_FINITE = frozenset({"nan", "inf", "-inf", "infinity", "-infinity"})

_MARKED = re.compile("'" + FORMULA)
_ACCOUNTING = re.compile(r"\(([0-9].*)\)|([0-9].*)-")
_TOTAL = re.compile(r"(grand |sub-?)?totals?:?|sum:?", re.IGNORECASE)
_DECLARED_TRUTHS = {**TRUTHS, "yes": True, "no": False, "1": True, "0": False}
# What may stand between thousands, for each decimal mark. None is a point where no cell has shown it to be.
_GROUPING = {None: " \u00a0\u202f'", ".": ", \u00a0\u202f'", ",": ". \u00a0\u202f'"}


def _number_pattern(decimal: str | None) -> re.Pattern[str]:
    """No leading zero, and no plus before as many digits as a telephone number has: those are identifiers."""
    mark = re.escape(decimal or ".")
    whole = rf"0|[1-9][0-9]*|[1-9][0-9]{{0,2}}(?:[{_GROUPING[decimal]}][0-9]{{3}})+"
    fraction = rf"(?:(?:{whole})(?:{mark}[0-9]*)?|{mark}[0-9]+)(?:[eE][-+]?[0-9]+)?"
    return re.compile(rf"(?!\+[0-9]{{7,}}$)[-+−]?(?:({whole})|{fraction})")


_NUMBERS = {decimal: _number_pattern(decimal) for decimal in _GROUPING}
_TO_PYTHON = {
    decimal: str.maketrans({**dict.fromkeys(marks), decimal or ".": ".", "−": "-"})
    for decimal, marks in _GROUPING.items()
}


def number(text: str, decimal: str | None) -> int | float | None:
    if not (match := _NUMBERS[decimal].fullmatch(text)):
        return None
    plain = text.translate(_TO_PYTHON[decimal])
    try:
        value = int(plain) if match[1] else float(plain)
    except ValueError:  # Python refuses thousands of digits.
        return None
    return None if value in (math.inf, -math.inf) else value


def unmarked(text: str) -> str:
    return text[1:] if _MARKED.match(text) else text


@dataclass(frozen=True)
class Cells:
    """Reads one column. Unless its kind was declared, a cell that is not of that kind keeps its own."""

    label: str
    # None if the first rows had no value in this column.
    kind: Kind | None
    is_declared: bool = False
    decimal: str | None = None

    def value(self, text: str) -> Any:
        kind = self.kind
        if kind is str:
            return unmarked(text) if text else None
        bare = text.strip()
        if not bare or (kind and bare in MISSING):
            return None
        if kind in (int, float) and bare[-1] in ")-" and (negative := _ACCOUNTING.fullmatch(bare)):
            bare = "-" + (negative[1] or negative[2])
        if self.is_declared:
            return self._declared(bare)
        if (value := number(bare, self.decimal)) is not None:
            is_float = kind is float and type(value) is int and abs(value) <= EXACT_IN_FLOAT
            return math.copysign(value, -1 if bare[0] in "-−" else 1) if is_float else value
        if kind in (int, float):
            if _TOTAL.fullmatch(bare):
                raise ValueError(
                    f"this looks like a row of totals, since {self.label!r} is {bare!r}. Remove it."
                )
            return float(bare) if bare.lower() in NOT_FINITE else unmarked(text)
        return TRUTHS.get(bare.lower(), unmarked(text))

    def _declared(self, text: str) -> Any:
        assert self.kind
        try:
            if self.kind is bool:
                return _DECLARED_TRUTHS[text.lower()]
            if self.kind not in (int, float):
                return self.kind(unmarked(text))
            plain = text.translate(_TO_PYTHON[self.decimal])
            # Leading zeros are no obstacle here, but marks in the wrong places are.
            if plain != text and number(text, self.decimal) is None:
                raise ValueError
            return self.kind(plain)
        except Exception as error:
            name = getattr(self.kind, "__name__", "its type")
            reason = "" if self.kind in (int, float, bool) else f" ({error})"
            raise ValueError(f"{self.label!r} is {brief(text)}, which is no {name}{reason}.") from None
