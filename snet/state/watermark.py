"""A step's watermark: the time up to which its input counts as complete.

It takes the timelines of the step's batches in order, and says where in each batch it moves. It reads no
clock, and the way in which a batch was cut up on the cores does not show in it.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from itertools import product, repeat
from typing import Any, NamedTuple

from snet.engine.marks import AFTER_ALL, Marks
from snet.state.partitions import PartitionName, Partitions, files_from
from snet.state.timeline import Rules, SourceTimes, Timeline
from snet.state.times import SECOND

# A merged source that has caught up is waited for this long after its last record.
GRACE_SECONDS = 1.0
# After a resume, timers give the source this long to connect and to show its backlog.
RESUME_SECONDS = 5.0
# They wait for a backlog only while some of it comes this often.
STALLED_SECONDS = 30.0

_NEVER = -math.inf
# The source that records say they are from, and the partition that they were read from.
_Track = tuple[str, PartitionName]


class Arrival(NamedTuple):
    """A batch as it entered the job. A tick has the partitions of the batch before it."""

    number: int
    # Seconds since the epoch.
    at: float
    partitions: Partitions
    # The source's items up to its end.
    through: int


class Watermark:
    """Follows the slowest partition that has a backlog, and the fastest if none has."""

    def __init__(self, rules: Rules, saved: dict[str, Any] | None = None) -> None:
        saved = saved or {}
        self.rules = rules
        self.mark: float = saved.get("mark", _NEVER)
        self.seen: int = saved.get("seen", 0)
        self._form: str | None = saved.get("form")
        # By track: its mark, and the time of its last record.
        self._marks: dict[_Track, float] = {}
        self._lasts: dict[_Track, int] = {}
        for source, (number, start) in product(rules.sources, enumerate(rules.starts)):
            self._marks[source, ("", files_from(number))] = rules.mark_of(start)
        for source, name, mark, last in saved.get("tracks", ()):
            self._marks[source, tuple(name)], self._lasts[source, tuple(name)] = mark, last
        # The same by source, whatever the partition.
        self._newest: dict[str, float] = dict.fromkeys(rules.sources, _NEVER) | saved.get("newest", {})
        self._last: dict[str, int] = dict(saved.get("last", {}))
        # For `idle`: the latest trusted time, and an untrusted one that a silence has acted on.
        self._high: float = saved.get("high", _NEVER)
        self._guess: int | None = saved.get("guess")
        self._latest: float = saved.get("latest", _NEVER)
        self._is_resumed = self.seen > 0
        self._began: float | None = None
        # How far the steps that it follows have got.
        self._inherited: float = _NEVER if rules.follows else math.inf
        # Of the last batch that had records for this step.
        self._number = -1
        self._through = -1
        self._partitions = Partitions()
        self._arrived = 0.0
        self._awaited: dict[str, list[_Track]] = {}
        # When each source's last record arrived.
        self._heard: dict[str, float] = {}

    def save(self) -> dict[str, Any]:
        """Plain data that holds under other rules too, since a mark that has been reached stays reached."""
        tracks = [(*track, self._marks.get(track, _NEVER), last) for track, last in self._lasts.items()]
        return {
            "mark": self.mark,
            "seen": self.seen,
            "form": self._form,
            "tracks": tracks,
            "newest": dict(self._newest),
            "last": dict(self._last),
            "high": self._high,
            "guess": self._guess,
            "latest": self._latest,
        }

    def advance(self, timeline: Timeline | None, arrival: Arrival) -> Marks:
        """Take a batch, or the next piece of one."""
        if self._began is None:
            self._began = arrival.at
        if timeline is None:
            return self._new_marks(arrival)
        if timeline.latest is not None:
            self._latest = max(self._latest, timeline.latest)
        self._form = self._form or timeline.form
        if self._guess is not None and timeline.sources:
            self._check_guess(min(timeline.sources, key=lambda times: times.first_position).first)
        marks = self._new_marks(arrival)
        self.seen += timeline.count
        if self.rules.by_arrival:
            # The last batch of a backlog is still a part of it.
            backlog = self._partitions.backlog + arrival.partitions.backlog
            self._partitions, self._arrived = arrival.partitions, arrival.at
            if self.mark == _NEVER or arrival.at >= self._timers_wait_until(backlog):
                self._move(marks, timeline.first_position, round(arrival.at * SECOND))
        elif timeline.sources:
            if arrival.number != self._number:
                self._begin_batch(marks, timeline.first_position, arrival.partitions, arrival.at)
                self._number, self._through = arrival.number, arrival.through
            self._follow(marks, timeline.sources, arrival.at)
        return marks

    def tick(self, marks: Marks, arrival: Arrival, silence: float, hold: float) -> None:
        """After `advance`, for a batch that says that time has passed.

        The source has been silent for `silence`, and the steps that this one follows will emit nothing that
        is dated before `hold`.
        """
        rules, (_, now, partitions, through) = self.rules, arrival
        if rules.by_arrival:
            self._arrived = max(self._arrived, now - silence)
            if now >= self._timers_wait_until(partitions.backlog):
                self._move(marks, AFTER_ALL, round(now * SECOND))
            return
        if rules.lateness is None:
            return
        if rules.follows:
            self._inherited = max(self._inherited, rules.mark_of(hold))
        self._hear_first(now)
        self._move(marks, AFTER_ALL, self._at_rest(partitions, now) if rules.reads_times else math.inf)
        if through == self._through:
            # No batch has gone elsewhere, so the part of the wait that was not silence was back-pressure.
            self._arrived = max(self._arrived, now - silence)
        if rules.idle is not None and not partitions.backlog and now >= self._idle_from():
            base = self._idle_base()
            if base > self._high + rules.span:
                self._guess = int(base)
            reached = rules.mark_of(base + round((now - self._idle_from()) * SECOND))
            self._move(marks, AFTER_ALL, min(reached, self._idle_limit(base)), capped=False)
        marks.firm = self._firm()

    def alarm(self, due: float, partitions: Partitions) -> float:
        """When a tick will bring the mark to `due`, or nearer to it. Infinite if only records can."""
        rules = self.rules
        if due == math.inf or not self.seen:
            return math.inf
        if rules.by_arrival:
            return max(due / SECOND, self._timers_wait_until(partitions.backlog))
        if not rules.is_live or rules.lateness is None:
            return math.inf
        alarm = math.inf
        if rules.reads_times:
            for when in sorted({self._arrived, *(heard + GRACE_SECONDS for heard in self._heard.values())}):
                reached = min(self._at_rest(partitions, when), self._inherited)
                if reached > self.mark and reached >= due:
                    alarm = when
                    break
        if rules.idle is not None and not partitions.backlog:
            base = self._idle_base()
            goal = min(rules.floor(max(due, self.mark + 1) + rules.grain - 1), self._idle_limit(base))
            if goal > self.mark:
                ahead = max(goal + rules.lateness - base, 0) / SECOND
                alarm = min(alarm, self._idle_from() + ahead)
        return alarm

    def _new_marks(self, arrival: Arrival) -> Marks:
        marks = Marks(self.mark, self.seen, self._form or "number", firm=self._firm())
        if self.rules.has_timers:
            if self.rules.by_arrival:
                self._latest = max(self._latest, round(arrival.at * SECOND))
            marks.latest, marks.began = self._latest, round((self._began or 0.0) * SECOND)
        return marks

    def _firm(self) -> float:
        leader = self.rules.leader
        return math.inf if leader is None else min(self.mark, self._newest[leader])

    def _timers_wait_until(self, backlog: tuple[PartitionName, ...]) -> float:
        """A record that is still unread may cancel a timer, or be the row that an event needs."""
        if not (self.rules.is_live and (self.rules.has_timers or self.rules.leader)):
            return _NEVER
        until = (self._began or 0.0) + RESUME_SECONDS if self._is_resumed else _NEVER
        return max(until, self._arrived + STALLED_SECONDS) if backlog else until

    def _move(self, marks: Marks, position: int, mark: float, *, capped: bool = True) -> None:
        if capped and mark > self._inherited:
            mark = self._inherited
        if mark > self.mark:
            self.mark = mark
            marks.positions.append(position)
            marks.values.append(int(mark))

    def _begin_batch(self, marks: Marks, position: int, partitions: Partitions, now: float) -> None:
        rules = self.rules
        self._hear_first(now)
        if rules.is_live and rules.reads_times and self._through >= 0:
            self._move(marks, position, self._at_rest(self._partitions, self._arrived))
        self._partitions, self._arrived = partitions, now
        self._awaited = self._to_wait_for((*partitions.reading, *partitions.backlog), now)
        if rules.reads_times:
            self._move(marks, position, self._slowest(self._awaited))

    def _hear_first(self, now: float) -> None:
        if not self._heard:
            self._heard, self._arrived = dict.fromkeys(self.rules.sources, now), now

    def _follow(self, marks: Marks, sources: list[SourceTimes], now: float) -> None:
        rules = self.rules
        steps: list[tuple[int, float, str, _Track | None]] = []
        for times in sources:
            source = times.source
            tracks = self._tracks(source, self._partitions.reading)
            # In a batch of several partitions nothing says which one a record is from.
            track = tracks[0] if len(tracks) == 1 else None
            trusted = rules.trusted(self._last.get(source), times.first)
            steps.append((times.first_position, rules.mark_of(trusted), source, None))
            if track is not None:
                own = rules.mark_of(rules.trusted(self._lasts.get(track), times.first))
                steps.append((times.first_position, own, source, track))
                self._lasts[track] = times.last
            steps += zip(times.positions, times.marks, repeat(source), repeat(track))
            if rules.leader in (None, source):
                self._high = max(self._high, trusted, _NEVER if times.high is None else times.high)
            self._last[source], self._heard[source] = times.last, now
        if not rules.reads_times:
            return
        if len(sources) > 1:
            steps.sort(key=lambda step: step[0])
        for position, mark, source, track in steps:
            if mark > self._newest[source]:
                self._newest[source] = mark
            if track is not None and mark > self._marks.get(track, _NEVER):
                self._marks[track] = mark
            if mark > self.mark:
                self._move(marks, position, self._slowest(self._awaited))

    def _tracks(self, source: str, names: Iterable[PartitionName]) -> list[_Track]:
        if not self.rules.has_partitions:
            return [(source, ("", ""))]
        # Records can name their source without a merge, and may then be in any partition.
        is_anywhere = source not in self.rules.merged
        return [(source, name) for name in dict.fromkeys(names) if is_anywhere or name[0] == source]

    def _to_wait_for(self, names: tuple[PartitionName, ...], now: float) -> dict[str, list[_Track]]:
        """The sources that hold the mark back, each with those of its partitions that do."""
        awaited = {}
        for source in self.rules.sources:
            tracks = self._tracks(source, names)
            if tracks or (self.rules.is_live and now < self._heard.get(source, now) + GRACE_SECONDS):
                awaited[source] = tracks
        return awaited

    def _slowest(self, awaited: dict[str, list[_Track]]) -> float:
        slowest = math.inf
        for source, tracks in awaited.items():
            if not tracks:
                slowest = min(slowest, self._newest[source])
            for track in tracks:
                slowest = min(slowest, self._marks.get(track, _NEVER))
        if not awaited:
            slowest = max(self._newest[source] for source in self.rules.sources)
        if (leader := self.rules.leader) is not None:
            return min(slowest, self._horizon(max(self._high, self._last.get(leader, _NEVER))))
        return slowest

    def _at_rest(self, partitions: Partitions, now: float) -> float:
        """The mark between batches. An input that ends has a backlog until then."""
        names = partitions.backlog if self.rules.is_live else (*partitions.reading, *partitions.backlog)
        return self._slowest(self._to_wait_for(names, now))

    def _horizon(self, time: float) -> float:
        return self.rules.floor(time + self.rules.span)

    def _idle_from(self) -> float:
        """When time begins to run on, if no record comes."""
        return max(self._arrived + (self.rules.idle or 0.0), self._timers_wait_until(()))

    def _idle_limit(self, base: float) -> float:
        return math.inf if self.rules.has_timers and base > _NEVER else self._horizon(base)

    def _idle_base(self) -> float:
        """The time from which a silence runs on. No next record can vouch for the last one."""
        leader = self.rules.leader
        last = max(self._last.values(), default=_NEVER) if leader is None else self._last.get(leader, _NEVER)
        if self.rules.has_timers:
            # A wrong date would fire them all, so one that lies in the future is never trusted.
            is_likely = last <= max(self._high, self._arrived * SECOND) + self.rules.span
            return max(last, self._high) if is_likely else self._high
        # What is trusted has its time first, so that a wrong date does not close it early.
        if last <= self._high + self.rules.span or self.mark >= self._horizon(self._high):
            return max(last, self._high)
        return self._high

    def _check_guess(self, time: int) -> None:
        assert self._guess is not None
        if time + self.rules.span < self._guess:
            self.mark = min(self.mark, self._horizon(self._high))
        self._guess = None
