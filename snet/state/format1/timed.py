"""Fills a lane from what release 0.1.0 saved for a window in time, a join, or state with a time to live."""

from __future__ import annotations

import itertools
import math
from typing import Any

from snet.model.zoned import pinned
from snet.state.aggregates import Totals
from snet.state.expiring import Expiring
from snet.state.fixed_windows import FixedWindow
from snet.state.join import Join
from snet.state.sessions import SessionWindow
from snet.state.timed import Timed
from snet.state.times import form_of
from snet.state.windowing import Window

# For timers that stand for no record. No two timers may have one time and number.
_numbers = itertools.count(-1, -1)


def upgrade(operator: Timed, saved: dict[str, Any], lane: Any) -> dict[str, Any]:
    """Add one old lane's state to `lane`, and return the watermark, which all old lanes had alike."""
    match operator:
        case FixedWindow():
            for old in saved["store.entries"].values():
                lane.windows[pinned(old.slot), old.end] = _totals(operator, old.totals)
                lane.timers.push((old.end, old.opened, pinned(old.slot), pinned(old.path)))
        case SessionWindow():
            _upgrade_sessions(operator, saved, lane)
        case Join():
            for slot, queues in saved["store.entries"].items():
                sweep = min(queues[0][:1] + queues[2][:1])
                lane.records[pinned(slot)] = [*queues, sweep]
                lane.sweeps.push((sweep, next(_numbers), pinned(slot)))
            for end, number, (slot, path, _, _, record) in saved["due"]:
                lane.timers.push((end, number, pinned(slot), pinned(path), record))
        case Expiring():
            for slot, kept in saved["store.entries"].items():
                lane.states[pinned(slot)] = [kept.state, kept.end]
            # Expiring emits nothing, so its timers need no path.
            lane.timers.extend((end, number, pinned(slot), ()) for end, number, slot in saved["due"])
    return _watermark(operator, saved)


def _upgrade_sessions(window: SessionWindow, saved: dict[str, Any], lane: Any) -> None:
    for slot, end in (saved["_earlier"] | saved["_recent"]).items():
        lane.sessions[pinned(slot)] = [1, [end - window.duration], [[end, next(_numbers)]]]
        lane.sweeps.push((end + window.duration, next(_numbers), pinned(slot)))
    for old_slot, queue in saved["store.entries"].items():
        slot = pinned(old_slot)
        entry = lane.sessions[slot] = lane.sessions[slot] or [0, [], []]
        for old in queue.sessions[queue.head :]:
            entry[1].append(old.start)
            entry[2].append([old.end, old.opened, _totals(window, old.totals)])
            lane.timers.push((old.end, old.opened, slot, pinned(old.path)))
            if window.is_followed:
                lane.starts.push((old.start, old.opened, slot))


def _totals(window: Window, old: Totals) -> Totals:
    """Its sums were plain numbers."""
    totals = window.aggregates.start()
    for n, (aggregate, total) in enumerate(zip(window.aggregates.named.values(), old, strict=True)):
        if aggregate.kind == "sum" and aggregate.assist:
            aggregate.assist(totals[n], total)
        elif aggregate.kind == "mean" and aggregate.assist:
            aggregate.assist(totals[n][0], total[0])
            totals[n][1] = total[1]
        else:
            totals[n] = pinned(total) if aggregate.kind in ("min", "max") else total
    return totals


def _watermark(operator: Timed, saved: dict[str, Any]) -> dict[str, Any]:
    sources = saved.get("_watermark._sources", [])
    lasts = {source.name: source.high if source.doubt is None else source.doubt for source in sources}
    lasts = {name: time for name, time in lasts.items() if time > -math.inf}
    marks = {source.name: operator.rules.mark_of(source.high) for source in sources}
    tracks = [
        (name, (name if name in operator.rules.merged else "", ""), marks[name], time)
        for name, time in lasts.items()
    ]
    return {
        "mark": saved["_watermark.mark"],
        "seen": saved["_seen"],
        "form": None if saved["sample"] is None else form_of(saved["sample"]),
        "tracks": tracks,
        "newest": marks,
        "last": lasts,
        "high": max((source.high for source in sources), default=-math.inf),
        "guess": next((source.guess for source in sources if source.guess is not None), None),
    }
