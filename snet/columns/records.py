"""Reads a list of records by label."""

from __future__ import annotations

from operator import itemgetter
from typing import Any

from snet.model.patterns import Record


def labels_of(records: list[Record]) -> list[str]:
    """In the order in which they first come."""
    merged: Record = {}
    for record in records:
        merged |= record
    return list(merged)


def column_of(records: list[Record], label: str, default: Any = None) -> list[Any]:
    try:
        return list(map(itemgetter(label), records))
    except KeyError:
        return [record.get(label, default) for record in records]
