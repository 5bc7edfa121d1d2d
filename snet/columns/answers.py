"""Reads what a column box or grouped box returned."""

from __future__ import annotations

import datetime
from collections.abc import Iterator, Mapping
from numbers import Number
from typing import Any

import numpy as np
import pyarrow as pa

from snet.columns.conversion import arrow_of
from snet.columns.table import Batch, Column, Rows, Table, as_arrow, is_plain_lists, plain, values_of
from snet.model.errors import Refusal, brief
from snet.steps.box import as_record

_SAME_FOR_ALL = (str, bytes, Number, datetime.date, type(None))
_FORMS = "a dict of columns, a Boolean column of the rows to keep, both as a pair, or a dict for each record"


def read_answer(answer: Any, length: int) -> tuple[Rows, Batch]:
    """Which of `length` records go on, and what is added to those."""
    match answer:
        case Mapping():
            return np.arange(length), _table(answer, length)
        case tuple([keep, Mapping() as columns]) if not isinstance(keep, Mapping | None):
            kept = _kept(keep, length)
            return kept, _table(columns, length).take(kept)
        case Iterator() | tuple():
            return read_answer(list(answer), length)
        case list() if not (answer and isinstance(answer[0], bool | np.bool_)):
            _require_length(answer, length, "results")
            rows = [row for row, result in enumerate(answer) if result is not None]
            return np.array(rows, np.intp), [as_record(answer[row]) for row in rows]
        case pa.Table() | pa.RecordBatch():
            return read_answer(dict(zip(answer.column_names, answer.columns, strict=True)), length)
    kept = _kept(answer, length)
    return kept, Table({}, len(kept))


def _table(columns: Mapping[str, Any], length: int) -> Table:
    return Table({label: _column(given, length, repr(label)) for label, given in columns.items()}, length)


def _kept(given: Any, length: int) -> Rows:
    """A null drops its row, as None is false."""
    if isinstance(given, list) or hasattr(given, "__array__"):
        column = _column(given, length, "the rows to keep")
        mask = as_arrow(column)
        if mask is None and all(isinstance(value, bool | np.bool_) for value in values_of(column)):
            return np.flatnonzero(column)
        if mask is not None and mask.null_count == length:
            return np.arange(0)
        if mask is not None and mask.type == pa.bool_():
            return np.flatnonzero(mask.fill_null(False) if mask.null_count else mask)
    raise Refusal(f"returned {brief(given)}, but must return {_FORMS}.")


def _column(given: Any, length: int, what: str) -> Column:
    if isinstance(given, pa.Scalar):
        given = given.as_py()
    elif isinstance(given, np.generic | np.ndarray) and not given.shape:
        given = given.item()
    if isinstance(given, _SAME_FOR_ALL):
        return [given] * length
    if isinstance(given, pa.Array | pa.ChunkedArray):
        column = given if is_plain_lists(given) else plain(given)
    elif hasattr(given, "__array__"):
        column = _from_numpy(np.asanyarray(given))
    elif isinstance(given, list | tuple | range):
        column = list(given)
    else:
        raise Refusal(f"returned {brief(given)} for {what}, but a column is an array or a list.")
    _require_length(column, length, f"values for {what}")
    return column


def _from_numpy(array: Any) -> Column:
    # A copy, because a model may write its next result to the same memory.
    array = array.copy()
    if array.ndim > 1:
        return list(array)
    if array.dtype.kind in "biuf" and type(array) is np.ndarray and array.dtype.isnative:
        return plain(arrow_of(array))
    return plain(pa.array(array)) if array.dtype.kind in "biufMm" else array.tolist()


def _require_length(found: Any, length: int, what: str) -> None:
    if len(found) != length:
        raise Refusal(
            f"returned {len(found):,} {what}, but was given {length:,} record{'s' * (length > 1)}. "
            "To drop records, return a Boolean column of those to keep."
        )
