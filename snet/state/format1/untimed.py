"""Fills a lane from what release 0.1.0 saved for a fold or a window of so many records."""

from __future__ import annotations

from typing import Any

from snet.engine.keyed import Emitted, Lane, Moment
from snet.engine.storage.storage import Storage
from snet.model.zoned import pinned
from snet.state.aggregates import Totals
from snet.state.fold import Aggregating, Fold
from snet.state.format1.arrow_totals import subtotals


def upgrade_fold(fold: Fold, saved: dict[str, Any], lane: Lane, storage: Storage) -> None:
    store = storage.stores["totals"]
    for slot, (*totals, opened, path) in saved["_store.entries"].items():
        store[pinned(slot)] = [*_pinned_totals(fold, totals), opened, pinned(path), pinned(slot)]
    for pile in saved["_piled.entries"].values():
        for table in pile.tables:
            list(lane.consume(subtotals(fold, table), Moment(0), Emitted()))


def upgrade_count_window(window: Aggregating, saved: dict[str, Any], storage: Storage) -> None:
    for slot, groups in saved["_store.entries"].items():
        storage.stores["windows"][pinned(slot)] = [
            [*g.opened, pinned(g.path), pinned(g.key), _pinned_totals(window, g.totals), g.count]
            for g in groups
        ]


def _pinned_totals(step: Aggregating, totals: Totals) -> Totals:
    kinds = (aggregate.kind for aggregate in step.aggregates.named.values())
    return [
        pinned(total) if kind in ("min", "max") else total for kind, total in zip(kinds, totals, strict=True)
    ]
