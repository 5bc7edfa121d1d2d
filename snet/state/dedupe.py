"""Passes on the first record of each key, and drops its repeats."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from snet.engine.keyed import Emitted, Lane, Moment, Operator, Partition
from snet.engine.machine import Context
from snet.model.errors import ProgramError
from snet.model.keys import keyed_name
from snet.model.labels import Labels, labels_read
from snet.model.net import Flow, Key, Net, checked_key
from snet.model.patterns import Record, Variant
from snet.model.units import Duration
from snet.state.timed import Late, Row, Timed, Timing
from snet.state.timed_lane import TimedLane
from snet.state.times import Time, span

if TYPE_CHECKING:
    from snet.state.sorting.matching import Matcher


class Dedupe(Operator):
    """Remembers every key."""

    kind = "dedupe"
    takes_lazy_records = True

    def __init__(self, key: Key, name: str) -> None:
        self.key = key
        self.name = name

    def flows(self, labels: Variant) -> list[Flow] | None:
        return [(labels, frozenset())]

    def needed_labels(self, later: Labels) -> Labels:
        return labels_read(self.key) | later

    def lane(self, context: Context) -> Lane:
        return _DedupeLane(context)


class _DedupeLane(Lane):
    def __init__(self, context: Context) -> None:
        self._context = context
        self._seen = context.store("seen")

    def consume(self, part: Partition, moment: Moment, emitted: Emitted) -> Iterator[None]:
        context, seen, slots = self._context, self._seen, part.slots()
        seen.prefetch(slots)
        recent, elsewhere, firsts = seen.recent, seen.elsewhere, []
        for index, slot in enumerate(slots):
            if not (recent(slot) or (slot in elsewhere and seen[slot])):
                seen[slot] = True
                firsts.append(index)
        # Repeats are never made.
        new = part.take(firsts)
        emitted.ranks += new.positions
        emitted.paths += new.paths
        emitted.records += new.records
        if context.clock() > context.deadline:
            yield


class DedupeWithin(Timed):
    kind = "dedupe"
    holds_results = False
    takes_lazy_records = True

    def __init__(self, key: Key, name: str, within: int, timing: Timing) -> None:
        self.key = key
        self.name = name
        super().__init__(timing, within)

    def flows(self, labels: Variant) -> list[Flow] | None:
        return None if self.late == "emit" else [(labels, frozenset())]

    def needed_labels(self, later: Labels) -> Labels:
        return self.own_labels(later) | later

    def lane(self, context: Context) -> Lane:
        return _DedupeWithinLane(self, context)


class _DedupeWithinLane(TimedLane):
    """`passed` has the times of each slot's records that were passed on, while a repeat may still come.

    Nothing is emitted when a key is forgotten, so that is done in bulk and never wakes the lane.
    """

    def __init__(self, dedupe: DedupeWithin, context: Context) -> None:
        super().__init__(dedupe, context)
        self._within = dedupe.duration
        # A repeat may be dated `within` after the first, and is in time for `within` after that.
        is_in_order = dedupe.rules.lateness is None or dedupe.rules.by_arrival
        self._kept_for = self._within * (1 if is_in_order else 2)
        self.passed = self.by_slot = context.store("passed")
        self.sweeps = context.timers("sweeps")

    def matcher(self) -> Matcher:
        from snet.state.sorting.matching import DedupeMatcher

        return DedupeMatcher(self._within, self.context.storage.budget)

    def accept(self, row: Row, mark: float) -> Sequence[Record] | None:
        time, number, slot, _, _, record = row
        within, times = self._within, self.passed[slot] or ()
        if time + within <= mark:
            return None
        for passed in times:
            if -within < time - passed < within:
                return ()
        self.passed[slot] = (*times, time)
        self.sweeps.push((time + self._kept_for, number, slot, time))
        return [record]

    def tidy(self, mark: float) -> None:
        passed = self.passed
        for _, _, slot, time in self.sweeps.pop_due(mark):
            if len(times := passed[slot]) == 1:
                del passed[slot]
            else:
                passed[slot] = tuple(other for other in times if other != time)


def dedupe(
    key: Key,
    *,
    within: Duration | None = None,
    time: Time | None = None,
    time_unit: str | None = None,
    lateness: Duration | None = None,
    late: Late | None = None,
    max_jump: Duration | None = None,
    sources: Sequence[str] | None = None,
    name: str | None = None,
) -> Net:
    """Pass on the first record of each key, and drop its repeats.

    The options that are not listed here are those of `snet.window`.

    :param key: A label, a tuple of labels or a function of the record.
    :param within: A record is a repeat if it is dated less than this from one of its key that was passed on.
        Repeats do not extend that span. Without `within` every key is remembered, on disk if need be.
    :param time: For `within`: a label, a function of the record, or `snet.ARRIVAL`. Unless you give
        `lateness`, an input that ends is taken in the order of its times. Any other record goes on at once.
    :param late: What becomes of a record that is `within` or more behind the watermark, so that its key may
        have been forgotten. By default it is a bad record.
    """
    key = checked_key(key)
    name = name or keyed_name("dedupe", key)
    timing = Timing(time, time_unit, lateness, late, None, max_jump, sources)
    if within is not None:
        return DedupeWithin(key, name, span(within, "within"), timing)
    for option, value in vars(timing).items():
        if value is not None:
            raise ProgramError(
                f"dedupe {name!r} has {option}= but no within=, so it would never forget a key"
            )
    return Dedupe(key, name)
