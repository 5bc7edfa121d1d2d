"""Settles the decimal mark and the kind of each column from the first rows of a file."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from itertools import filterfalse

from lpel.io.delimited.cells import MISSING, NOT_FINITE, OPEN, POWER, TRUTHS, Kind, number

# Digits with letters or signs among them, such as 00123, 12A3 or 10.0.0.1.
_CODE = re.compile(r"(?=\D*\d)[\w.:/#+-]+")
# Numbers beside other numbers, but by themselves as likely to be addresses, footnotes or names.
_NO_EVIDENCE = re.compile(r"1{1,3}(\.111){3}|\(1+\)|Nan")
_ONES = str.maketrans("023456789\x1d", "1111111110")


def forms_of(cells: Iterable[str]) -> Counter[str]:
    """The cells with 1 for each digit but a leading zero. A column has few forms, however long it is."""
    text = "\x1e".join(["", *filterfalse(MISSING.__contains__, map(str.strip, cells))])
    for start in "\x1e-+(":
        text = text.replace(start + "0", start + "\x1d")
    return Counter(text.translate(_ONES).split("\x1e")[1:])


def kind_of(forms: Counter[str], decimal: str | None) -> Kind | None:
    """Text if any cell is a code; otherwise what most cells are."""
    kinds: Counter[Kind] = Counter()
    total = forms.total()
    for form, count in forms.items():
        value = float(form) if form.lower() in NOT_FINITE else number(form, decimal)
        if value is None and _CODE.fullmatch(form):
            return str
        kinds[bool if form.lower() in TRUTHS else str if value is None else type(value)] += count
        if kinds[str] * 2 >= total:
            return str
    if (kinds[int] + kinds[float]) * 2 <= total:
        return bool if kinds[bool] * 2 > total else str if forms else None
    powers = sum(count for form, count in forms.items() if POWER.fullmatch(form))
    if 0 < powers == kinds[float] or all(map(_NO_EVIDENCE.fullmatch, forms)):
        return str
    return float if kinds[float] else int


def decimal_mark(
    columns: Iterable[Counter[str]], delimiter: str, earlier: str | None
) -> tuple[str | None, str]:
    """The mark that the cells prove, and the form of a cell that has two readings nevertheless, or ""."""
    proofs, doubts, has_commas = set(), [], False
    for forms in columns:
        if re.search("[.,]", "".join(forms)) and {kind_of(forms, "."), kind_of(forms, ",")} & {int, float}:
            for form in forms:
                by_point, by_comma = number(form, "."), number(form, ",")
                has_commas |= "," in form and by_point is not None
                # Where commas part the cells, a point is a point, and "1,5" is as likely to be a list.
                if by_point != by_comma and (by_comma is None or (delimiter == "," and "," not in form)):
                    proofs.add(".")
                elif by_point != by_comma:
                    doubts.append(form)
                    proofs.update("," * (by_point is None and "," in form))
    if proofs == {"."}:
        return "." if has_commas else None, ""
    if delimiter != "," and (proofs == {","} or (not proofs and earlier != OPEN)):
        return "," if proofs else earlier, ""
    return None if delimiter == "," else OPEN, next(iter(doubts), "")
