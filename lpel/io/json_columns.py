"""Reads flat JSON Lines as columns, without making an object of each value.

Arrow's JSON reader cannot tell a missing label from null, or 1 from 1.0 beside 2.5. Instead, one regular
expression proves that every line is built like the first. Quotes then fall at the same places in each, so
the lines can be taken apart like CSV, with the quote as their delimiter.
"""

from __future__ import annotations

import contextlib
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lpel.io.arrow_text import matches, spans, split
from snet import Record
from snet.columns.table import Column, Table

_SPACE = r"[ \t]*"
_TEXT = r'"(?:[^"\\\x00-\x1f]|\\[^"\x00-\x1f])*"'
_OTHER = r"(?:-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?|true|false|null)"


def read_table(data: bytes, first: Record) -> Table | None:
    """None unless each line has the labels of `first` in their order, and text under the same ones."""
    members, places, at = [], [], 1
    for label, value in first.items():
        is_text = isinstance(value, str)
        members.append(rf'{_SPACE}"\Q{label}\E" *: *{_TEXT if is_text else _OTHER}{_SPACE}')
        places.append(at + 2 if is_text else at + 1)
        at += 4 if is_text else 2
    if not matches(data, rf"(?:{_SPACE}\{{{','.join(members)}\}}{_SPACE}\n)*"):
        return None
    if (text_at := split(data, '"', at, quotes=False, empty_is_null=False)) is None:
        return None
    cells = list(map(text_at, places))
    columns = {
        label: _texts(column) if isinstance(value, str) else _others(column)
        for (label, value), column in zip(first.items(), cells, strict=True)
    }
    return Table(columns, len(cells[0]))


def _texts(cells: pa.Array) -> Column:
    if not (spans(cells)[2] == ord("\\")).any():
        return cells
    return _decoded('"' + '","'.join(cells.to_pylist()) + '"')


def _others(cells: pa.Array) -> Column:
    cells = pc.ascii_trim(cells, " \t:,}")
    signs = spans(cells)[2].tobytes().translate(None, b"-0123456789")
    with contextlib.suppress(pa.ArrowInvalid):
        if not signs:
            return cells.cast(pa.int64())
        if signs.count(b".") == len(cells) and np.isfinite(numbers := cells.cast(pa.float64())).all():
            return numbers
    return _decoded(",".join(cells.to_pylist()))


def _decoded(values: str) -> list[Any]:
    return msgspec.json.decode(f"[{values}]", type=list)
