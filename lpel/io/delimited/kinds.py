"""Settles the kind of each column from the first rows of a file."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from lpel.io.delimited.cells import MISSING, NOT_FINITE, TRUTHS, Kind, number

_IDENTIFIER = re.compile(r"0[0-9]+|\+[0-9]{7,}")


class Doubt(ValueError):
    """The cell `text` of the column `label` can be read in two ways."""

    def __init__(self, label: str, text: str) -> None:
        super().__init__(label, text)
        self.label, self.text = label, text


def kind_of(cells: Iterable[str], decimal: str | None) -> Kind | None:
    """Text if any cell is an identifier such as 00123; otherwise what most cells are."""
    texts = _filled(cells)
    if not texts:
        return None
    if any(map(_IDENTIFIER.fullmatch, texts)):
        return str
    numbers = [float(text) if text.lower() in NOT_FINITE else number(text, decimal) for text in texts]
    if _mostly([value is not None for value in numbers]):
        return float if any(isinstance(value, float) for value in numbers) else int
    return bool if _mostly([text.lower() in TRUTHS for text in texts]) else str


def decimal_mark(columns: Mapping[str, list[str]], delimiter: str) -> str | None:
    """The mark that the cells prove, or None if they have no comma. Raises `Doubt` rather than guess."""
    proofs: dict[str, Doubt] = {}
    comma = None
    for label, cells in columns.items():
        readings = {text: (number(text, "."), number(text, ",")) for text in _filled(cells)}
        if not _mostly([reading != (None, None) for reading in readings.values()]):
            continue
        for text, (by_point, by_comma) in readings.items():
            if (by_point is None) != (by_comma is None) and not re.fullmatch(r"\d+(\.\d{3}){2,}", text):
                proofs.setdefault("." if by_comma is None else ",", Doubt(label, text))
            if "," in text and (by_point, by_comma) != (None, None):
                comma = comma or Doubt(label, text)
    if comma is None:
        return None
    # Where commas part the cells, "1,5" is as likely to be a list.
    if len(proofs) == 1 and ("." in proofs or delimiter != ","):
        return next(iter(proofs))
    raise proofs.get(",", comma)


def _filled(cells: Iterable[str]) -> list[str]:
    return [text for text in map(str.strip, cells) if text not in MISSING]


def _mostly(tests: list[bool]) -> bool:
    return sum(tests) * 2 > len(tests)
