"""Which samples a client sends and when, and where it must then cut its batches.

The first are spread evenly. The rest go between neighbours that differ, to find where the cost changes.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from itertools import pairwise

from lpel.deadline.survey import Spot, Survey, allowance
from lpel.deadline.taper import taper_of
from lpel.wire.messages import Message, Sample, SampleReading, SampleReadings, Submit, Surveyed

# About what an empty firing costs, and what each lane that its batch visits adds.
_FIRING_SECONDS, _LANE_SECONDS = 0.0002, 0.00015
# A sample adds two: its own, and the rest of the batch that it cuts short. So much of a job may go on them.
_OVERHEAD_SHARE = 0.007
_FEWEST_SAMPLES, _ROOM_FOR, _MOST_SAMPLES = 8, 32, 160
# There is no plan until the first round is over, so it is short.
_EVEN_SHARE, _MOST_AT_FIRST = 0.6, 17
# A batch of so many items, or with the work of so many empty firings, shows what its items cost.
_GROWN_ITEMS, _GROWN_FIRINGS = 128, 4
# A fold's batch costs several even with a few items, and its cores import NumPy only for larger ones.
_GROWN_FOLD_FIRINGS = 16
# Of the samples that may still be taken, for one round; a later round may find a better use for the others.
_ROUND_SHARE = 0.4
# Neighbours are left alone if what lies between them could change the job's work by less than this share.
_NEGLIGIBLE = 0.003
# Even between equal neighbours, the cost may differ by this share.
_HIDDEN = 0.15
# Until the first round, a batch is at most this share of the input, to leave the rest for samples.
_EARLY_BATCH_SHARE = 0.002


class SamplingPlan:
    """A sample's results are used only if its items later come as one batch, with no others."""

    def __init__(self, submit: Submit, cores: int) -> None:
        self.has_announced = False
        self._job = submit.job
        self._cores = cores
        self._taper = taper_of(submit)
        self._combines = submit.combines
        # Those of a job with an async box are kept small, so there is nothing to wait for.
        self._grown_items = _GROWN_ITEMS if submit.largest_batch >= _GROWN_ITEMS else 1
        lanes = (submit.lanes or cores) if any(stage.keyed for stage in submit.stages) else 0
        self._firing = _FIRING_SECONDS + _LANE_SECONDS * lanes
        self._grown_seconds = self._firing * (_GROWN_FOLD_FIRINGS if submit.combines else _GROWN_FIRINGS)
        saved = submit.resumes.ahead if submit.resumes else []
        # The first item and size of those whose turn has yet to come.
        self._samples = sorted((sampled.first, sampled.count) for sampled in saved)
        self._survey: Survey | None = None
        # The size and work of a typical batch of late.
        self._batch = (1, 0.0)
        self._size = 1
        self._sent = 0
        # No item before this can be sampled any more.
        self._promised = 0

    def note_survey(self, survey: Survey) -> None:
        self._survey = survey

    def announce(self) -> list[Message]:
        """The first round, if it is time: when batches have grown, or before a short input has gone by."""
        survey, (items, seconds) = self._survey, self._batch
        is_grown = items >= self._grown_items or seconds > self._grown_seconds
        if self.has_announced or not survey or not (is_grown or 8 * self._promised >= survey.items):
            return []
        self.has_announced = True
        # A small sample is mostly overhead, but there must be room for all that the job may prove to pay for.
        # A fold's first batches are mostly overhead too, and make it look as if it could pay for any number.
        most = max(0 if self._combines else self._affordable(2 * self._work(survey)), _ROOM_FOR)
        self._size = max(min(allowance(survey.items) // most, survey.size), 1)
        spots = list(filter(self._is_free, survey.spots))
        count = min(round(self._to_take(survey, 0.0) * _EVEN_SHARE), _MOST_AT_FIRST, len(spots))
        return self._send(
            survey, [spots[-1 - (len(spots) - 1) * n // max(count - 1, 1)] for n in range(count)]
        )

    def hear(self, readings: SampleReadings) -> list[Message]:
        """Gives the next round, if there is to be one."""
        self._batch = (readings.batch_items, readings.batch_seconds)
        survey, found = self._survey, readings.readings
        if not (self.has_announced and survey):
            return self.announce()
        cheapest = min((reading.front for reading in found.values()), default=0.0)
        extra = sum(
            ((found[a].front + found[b].front) / 2 - cheapest) * (b - a) for a, b in pairwise(sorted(found))
        )
        if (left := self._to_take(survey, extra)) > 0 and (doubtful := self._most_doubtful(survey, found)):
            return self._send(survey, doubtful[: int(left * _ROUND_SHARE) + 1])
        return []

    def batch_size(self, position: int, wanted: int, guess: int) -> int:
        """Of the batch that starts at this item, of about `guess`."""
        if not self.has_announced:
            wanted = min(wanted, int(guess * _EARLY_BATCH_SHARE) + 1)
        elif self._survey and position < self._survey.items:
            wanted = min(wanted, self._taper.most(position, self._survey.items, self._cores))
        del self._samples[: bisect_left(self._samples, (position, 0))]
        for first, count in self._samples[:1]:
            wanted = count if first == position else min(wanted, first - position)
        self._promised = position + wanted
        return wanted

    def _affordable(self, seconds: float) -> int:
        """How many samples a job of so much work pays for."""
        return min(max(int(seconds * _OVERHEAD_SHARE / (2 * self._firing)), _FEWEST_SAMPLES), _MOST_SAMPLES)

    def _to_take(self, survey: Survey, extra_seconds: float) -> int:
        """How many more, if the job has so much work beyond what its latest batches suggest."""
        affordable = self._affordable(self._work(survey) + extra_seconds)
        return min(affordable, allowance(survey.items) // self._size) - self._sent

    def _work(self, survey: Survey) -> float:
        """Of the whole job, if it is like its latest batches."""
        items, seconds = self._batch
        return max(seconds - 2 * self._firing, 0.0) / items * survey.items

    def _most_doubtful(self, survey: Survey, readings: dict[int, SampleReading]) -> list[Spot]:
        free = list(filter(self._is_free, survey.spots))
        ends = [spot.end for spot in free]
        doubts = []
        for (start, end), doubt in _doubts(readings).items():
            between = free[bisect_right(ends, start) : bisect_right(ends, end)]
            if between and doubt > _NEGLIGIBLE:
                doubts.append((doubt, between[len(between) // 2]))
        doubts.sort(key=lambda entry: -entry[0])
        # A gap that is much less in doubt than the worst can wait for the next round.
        return [spot for doubt, spot in doubts if 3 * doubt > doubts[0][0]]

    def _is_free(self, spot: Spot) -> bool:
        first, after = spot.end - self._size, bisect_left(self._samples, (spot.end, 0))
        return first >= self._promised and not (after and sum(self._samples[after - 1]) > first)

    def _send(self, survey: Survey, spots: list[Spot]) -> list[Message]:
        samples: list[Message] = []
        for spot in filter(self._is_free, spots):
            first = spot.end - self._size
            insort(self._samples, (first, self._size))
            samples.append(Sample(self._job, first, self._size, survey.pack(spot.seen.last(self._size))))
        self._sent += len(samples)
        return [*samples, Surveyed(self._job, survey.items)]


def _doubts(readings: dict[int, SampleReading]) -> dict[tuple[int, int], float]:
    """For each pair of neighbours: the share of the job's work that depends on where the cost changes."""
    doubts = dict.fromkeys(pairwise(sorted(readings)), 0.0)
    for values in ({at: r.front for at, r in readings.items()}, {at: r.onward for at, r in readings.items()}):
        if total := sum((values[a] + values[b]) / 2 * (b - a) for a, b in doubts):
            for a, b in doubts:
                change = abs(values[a] - values[b]) + _HIDDEN * min(values[a], values[b])
                doubts[a, b] = max(doubts[a, b], change * (b - a) / total)
    return doubts
