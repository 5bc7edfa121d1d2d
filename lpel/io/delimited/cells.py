"""What the text of a cell means. A value depends on its cell and its column's kind, never on its batch."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from snet.model.errors import brief

# Makes a value of a cell's text: str, int, float and bool have their own rules, and any function will do.
Kind = Callable[[str], Any]

# Text that a spreadsheet would run, with any apostrophes in front that keep it from doing so.
FORMULA = r"'*[=+\-@\t\r]"
EXACT_IN_FLOAT = 1 << 53
MISSING = frozenset({"", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "\\N", "-"})
TRUTHS = {"true": True, "false": False}
NOT_FINITE = frozenset({"nan", "inf", "-inf", "infinity", "-infinity"})
_TOTALS = "Total|Totals|Subtotal|Sub-total|Grand total|Grand Total|Sum|Summe|Gesamt"
TOTALS = {w + end for w in f"{_TOTALS}|{_TOTALS.lower()}|{_TOTALS.upper()}".split("|") for end in ("", ":")}
# Such as 12E3. Among whole numbers it is a code.
POWER = re.compile(r"[0-9]+(?:[eE]|E\+)[0-9]+")
# In place of a decimal mark: nothing has shown whether 1.234 is more or less than a thousand.
OPEN = "?"

_MARKED = re.compile("'" + FORMULA)
_ACCOUNTING = re.compile(r"\(([0-9].*)\)|([0-9].*)-")
# Whole numbers and decimals that mean what they mean in Python.
_WHOLE = re.compile(r"-?(?:0|[1-9][0-9]{0,14})").fullmatch
_DECIMAL = re.compile(r"-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?").fullmatch
_DIGIT_CODE = re.compile(r"[0-9]+[a-zA-Z]?[0-9]+")
_DECLARED_TRUTHS = {**TRUTHS, "yes": True, "no": False, "1": True, "0": False}
# What may stand between thousands, for each decimal mark. None is a point where no cell has a comma.
_GROUPING = {None: " \u00a0\u202f'", OPEN: " \u00a0\u202f'", ".": ", \u00a0\u202f'", ",": ". \u00a0\u202f'"}


def _number_pattern(decimal: str | None) -> re.Pattern[str]:
    """No leading zero, and no plus before as many digits as a telephone number has: those are codes."""
    mark = "," if decimal == "," else r"\."
    whole = rf"0|[1-9][0-9]*|[1-9][0-9]{{0,2}}(?:[{_GROUPING[decimal]}][0-9]{{3}})+"
    fraction = rf"(?:(?:{whole})(?:{mark}[0-9]*)?|{mark}[0-9]+)(?:[eE][-+]?[0-9]+)?"
    doubtful = r"(?![1-9][0-9]{0,2}\.[0-9]{3}$)" * (decimal == OPEN)
    return re.compile(rf"(?!\+[0-9 ]{{7,}}$)[-+−]?{doubtful}(?:({whole})|{fraction})")


_NUMBERS = {decimal: _number_pattern(decimal) for decimal in _GROUPING}
_TO_PYTHON = {
    decimal: str.maketrans({",": "." if decimal == "," else ",", **dict.fromkeys(marks), "−": "-"})
    for decimal, marks in _GROUPING.items()
}


def number(text: str, decimal: str | None) -> int | float | None:
    if not (match := _NUMBERS[decimal].fullmatch(text)):
        negative = _ACCOUNTING.fullmatch(text)
        return number(f"-{negative[1] or negative[2]}", decimal) if negative else None
    plain = text.translate(_TO_PYTHON[decimal])
    try:
        value = int(plain) if match[1] else float(plain)
    except ValueError:  # Python refuses thousands of digits.
        return None
    return None if value in (math.inf, -math.inf) else value


def unmarked(text: str) -> str:
    return text[1:] if _MARKED.match(text) else text


class Cells(NamedTuple):
    """Reads one column. A cell that is not of its kind raises ValueError, except 2.5 among integers."""

    label: str
    # None if the first rows had no value in this column.
    kind: Kind | None
    is_declared: bool = False
    decimal: str | None = None

    def value(self, text: str) -> Any:
        kind = self.kind
        if kind is str:
            return unmarked(text) if text else None
        if kind is int and _WHOLE(text):
            return int(text)
        if kind is float and self.decimal in (None, ".") and _DECIMAL(text):
            return float(text)
        bare = text.strip()
        if not bare or (kind and bare in MISSING):
            return None
        if self.is_declared:
            return self._declared(bare)
        value = None if kind is bool else number(bare, self.decimal)
        if kind is float and type(value) is int and abs(value) <= EXACT_IN_FLOAT:
            return math.copysign(value, -1 if value < 0 or bare[0] in "-−" else 1)
        if value is not None and (kind is float or type(value) is int or not POWER.fullmatch(bare)):
            return value
        if kind in (int, float) and bare.lower() in NOT_FINITE:
            return float(bare)
        if kind in (bool, None) and bare.lower() in TRUTHS:
            return TRUTHS[bare.lower()]
        is_marked = value is None and (number(bare, "."), number(bare, ",")) != (None, None)
        if kind is None and not (is_marked or _DIGIT_CODE.fullmatch(bare)):
            return unmarked(text)
        found = "true or false" if kind is bool else "numbers" if kind else "no values"
        rows = "most of the first rows" if kind else "the first rows"
        raise ValueError(
            f"{self.label!r} is {brief(bare)}, but {rows} have {found} there. "
            + "Name the decimal mark with decimal= or --decimal. " * is_marked
            + f"To read the column as text, pass types={{{self.label!r}: str}} or --types."
        )

    def _declared(self, text: str) -> Any:
        assert self.kind
        try:
            if self.kind is bool:
                return _DECLARED_TRUTHS[text.lower()]
            if self.kind not in (int, float):
                return self.kind(unmarked(text))
            # Leading zeros are no obstacle here, but marks in the wrong places are.
            value: Any = number(re.sub(r"^(-?)\+?0*(?=[0-9])", r"\1", text), self.decimal)
            if self.kind is int:
                return operator.index(value)
            return float(text if text.lower() in NOT_FINITE or text == "-0" else value)
        except Exception as error:
            name = getattr(self.kind, "__name__", "its type").lstrip("_")
            reason = "" if self.kind in (int, float, bool) else f" ({error})"
            raise ValueError(f"{self.label!r} is {brief(text)}, which is no {name}{reason}.") from None
