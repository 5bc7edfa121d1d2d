"""Totals a window's input in Arrow if it comes as tables, as a fold does, with the very same results."""

from __future__ import annotations

from itertools import chain

import numpy as np
import pyarrow as pa

from snet.columns.table import Rows, Table, as_arrow, values_of
from snet.model.keys import key_labels
from snet.state import partials
from snet.state.fixed_windows import FixedWindow
from snet.state.grouping import codes_of, grouped
from snet.state.timed import TimedPart, TimedParts
from snet.state.timeline import Timeline
from snet.state.times import SECOND, Scale, form_of
from snet.state.windowing import Window


def scatter(window: Window, table: Table, lanes: int) -> TimedParts | None:
    """The subtotals for each lane, or None if the table has to be taken record by record."""
    column = table.columns.get(str(window.time))
    terms = partials.terms_of(window, table)
    if terms is None or column is None or (times := _times(window.scale, column)) is None:
        return None
    if isinstance(window, FixedWindow):
        starts = _panes(window, times)
        terms |= {"key:part": starts, "first:start": starts, "first:latest": times}
    else:
        keys = [terms[f"key:{n}"] for n in range(len(key_labels(window.key)))]
        sessions = _sessions(codes_of(keys, len(table)), times, window.duration)
        terms |= {"key:part": sessions, "min:start": times, "max:latest": times}
    names = list(terms)[-2:]
    totals = grouped(pa.table(terms | {"add:records": np.ones(len(table), np.int64)}))
    slices = list(partials.subtotals(window, totals))
    indices = totals[partials.OPENED].to_pylist()
    starts, latest, counts = (totals[name].to_pylist() for name in (*names, "add:records"))
    slots = list(chain.from_iterable(each.keys for each in slices))
    columns = [list(chain.from_iterable(c)) for c in zip(*(each.values for each in slices), strict=True)]
    whole = TimedPart(indices, indices, starts, slots, (), columns, counts=counts, latest=latest)
    parts = TimedParts(whole.by_lane(lanes))
    parts.timeline = Timeline(len(table), 0, form_of(values_of(column[:1])[0]))
    return parts


def _times(scale: Scale, column: pa.Array | list[object]) -> Rows | None:
    """As `Scale.read_plain`."""
    array = as_arrow(column)
    if array is not None and array.type in (pa.int64(), pa.float64()) and not array.null_count:
        numbers, factor = array.to_numpy(), SECOND // scale.per_second
        if factor and -scale.limit < numbers.min() and numbers.max() < scale.limit:
            times: Rows = numbers * factor if array.type == pa.int64() else np.rint(numbers * factor)
            return times.astype(np.int64)
    read = scale.read_plain(values_of(column))
    return None if read is None else np.array(read, np.int64)


def _panes(window: FixedWindow, times: Rows) -> Rows:
    """For each row, the start of its pane."""
    every = window.every
    if window.calendar is None:
        past, cut = (times - window.origin) % every, window.duration % every
        return times - np.where(past >= cut, past - cut, past)
    starts = []
    for near in np.unique(times // every).tolist():
        end = near * every
        while end < (near + 1) * every:
            start, end = window.pane_of(end)
            starts.append(start)
    bounds = np.array(starts, np.int64)
    return bounds[np.searchsorted(bounds, times, "right") - 1]


def _sessions(keys: Rows, times: Rows, gap: int) -> Rows:
    """For each row, the number of its session."""
    order = np.lexsort((times, keys))
    is_first = (np.diff(keys[order]) != 0) | (np.diff(times[order]) >= gap)
    numbers = np.zeros(len(times), np.int64)
    numbers[order[1:]] = np.cumsum(is_first)
    return numbers
