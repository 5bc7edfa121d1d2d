"""S-Net's filters on whole tables.

Only what is sure to succeed is done here. A table in which a record might fail, or a number might outgrow
64 bits on the way, is left to the filter's own code, so errors and exact arithmetic have one definition.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from snet.columns.conversion import arrow_of, numpy_of
from snet.columns.table import Batch, Column, Rows, Table, as_arrow, in_order
from snet.lang.expressions import literal
from snet.lang.filters import Filter
from snet.lang.syntax import Syntax, label_of
from snet.lang.tags import BOUND
from snet.model.patterns import fits

Tags = NDArray[np.int64]


class _Unsure(Exception):
    pass


def filtered(step: Filter, table: Table) -> Batch | None:
    """The filter's outputs, or None if the table has to be taken record by record."""
    if not fits(table.columns, step.accepted):
        return None
    try:
        return _Evaluation(step, table).outputs()
    except _Unsure:
        return None


class _Evaluation:
    def __init__(self, step: Filter, table: Table) -> None:
        self._step = step
        self._table = table
        self._tags: dict[str, Tags] = {}

    def outputs(self) -> Batch:
        _, *cases, otherwise = self._step.syntax.children
        rows = np.arange(len(self._table))
        shares = []
        for guard, action in (case.children for case in cases):
            holds = self._value(guard, rows) != 0
            shares += self._act(action, rows[holds])
            rows = rows[~holds]
        return in_order(shares + self._act(otherwise, rows))

    def _act(self, action: Syntax, rows: Rows) -> list[tuple[Rows, Batch]]:
        if not action.children:
            return []
        given = self._table.take(rows).columns
        kept = {label: column for label, column in given.items() if label not in self._step.consumed}
        made = [dict(self._item(item, given, rows) for item in output.children) for output in action.children]
        return [(rows, Table(kept | columns, len(rows))) for columns in made]

    def _item(self, item: Syntax, given: dict[str, Column], rows: Rows) -> tuple[str, Column]:
        target, origin = item.children
        label = label_of(target)
        if item.data == "field_item":
            return label, given[label_of(origin or target)]
        if origin is None:
            return label, given[label] if label in self._step.consumed else arrow_of(_constant(0, rows))
        return label, arrow_of(self._value(origin, rows))

    def _value(self, syntax: Syntax, rows: Rows) -> Tags:
        match syntax.data, syntax.children:
            case "literal", [digits]:
                return _constant(literal(self._step.source, digits), rows)
            case "negative_literal", [digits]:
                return _constant(-literal(self._step.source, digits), rows)
            case "binary", [left, symbol, right]:
                result = _BINARY[symbol](self._value(left, rows), self._value(right, rows))
            case "prefix", [symbol, operand]:
                result = _PREFIX[symbol](self._value(operand, rows))
            case "choice", operands:
                result = np.where(*(self._value(operand, rows) for operand in operands))
            case _:
                return self._tag(label_of(syntax))[rows]
        return np.asarray(result, np.int64)

    def _tag(self, label: str) -> Tags:
        if label not in self._tags:
            column = as_arrow(self._table.columns[label])
            if column is None or column.type != pa.int64() or column.null_count:
                raise _Unsure
            self._tags[label] = numpy_of(column)
            _require(_reach(self._tags[label]) < BOUND)
        return self._tags[label]


def _constant(value: int, rows: Rows) -> Tags:
    return np.full(len(rows), value, np.int64)


def _reach(tags: Tags) -> int:
    return max(int(tags.max(initial=0)), -int(tags.min(initial=0)))


def _require(is_sure: object) -> None:
    if not is_sure:
        raise _Unsure


def _add(a: Tags, b: Tags) -> Tags:
    _require(_reach(a) + _reach(b) < BOUND)
    return a + b


def _multiply(a: Tags, b: Tags) -> Tags:
    _require(_reach(a) * _reach(b) < BOUND)
    return a * b


def _remainder(a: Tags, b: Tags) -> Tags:
    _require(b.all())
    return np.fmod(a, b)


_BINARY: dict[str, Callable[[Tags, Tags], Any]] = {
    "+": _add, "-": lambda a, b: _add(a, -b), "*": _multiply,
    "/": lambda a, b: (a - _remainder(a, b)) // b, "%": _remainder,
    "<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal,
    "==": np.equal, "!=": np.not_equal, "&&": np.logical_and, "||": np.logical_or,
    "min": np.minimum, "max": np.maximum,
}  # fmt: skip
_PREFIX: dict[str, Callable[[Tags], Any]] = {"!": np.logical_not, "!!": lambda a: a != 0, "abs": np.abs}
