"""How much a source may send, and in batches of what size."""

from __future__ import annotations

from math import isclose

from lpel.scheduler.costs import Groups
from lpel.scheduler.frames import Origin
from lpel.scheduler.slack import Slack
from lpel.wire.messages import Credit, Hold, Submit

MAX_BATCH_BYTES = 4_000_000

# The weight that the cost of earlier batches keeps when another finishes.
_MEMORY = 0.75
# The share of its firings' budget that a gathered batch is sized for.
_GATHERED_SHARE = 0.6
# The most of a hold that the work on its records may take up.
_WORKING_SHARE = 2 / 3
# The source hears at once if its hold has changed by this share, or its batches by that.
_HOLD_CHANGE, _SIZE_CHANGE = 0.02, 0.2
_LARGE_BATCH = 8
# A batch costs a firing on every lane, so with many lanes it may have so much for each.
_LANE_BYTES = 125_000
# Small batches say little of what large ones cost, so it takes several rounds to find the size. With many
# lanes, or with large files to read, those rounds are kept short, for at most so many batches.
_RAMP_WINDOW, _RAMP_BATCHES = 12, 100


def usual_window(cores: int) -> int:
    """How many batches a job may have in flight."""
    return 4 * cores + 4


def _memory_limit(cores: int, stays_on_nodes: bool) -> int:
    """What stays on the nodes is spread over their memory."""
    return max(64_000_000, (32_000_000 if stays_on_nodes else 8_000_000) * cores)


class Admission:
    """Credit is cumulative, so that a source never needs more than the latest."""

    def __init__(self, submit: Submit, window: int, cores: int, lanes: int, slack: Slack) -> None:
        self.window = window
        # For all that is in flight, and the output that the sink has yet to take.
        self.memory_limit = _memory_limit(cores, submit.stays_on_nodes)
        self._stays_on_nodes = submit.stays_on_nodes
        self.budget = self.gathered_budget = 0.0
        self.batches = 0
        self.bytes = 0
        # Until a batch has finished, any record may be heavy.
        self.records_are_heavy = True
        # Whether the credit has run out since `take_ran_out`.
        self.ran_out = False
        # False while `grant` is sure to give nothing.
        self.may_grant = True
        self._job = submit.job
        self._cores = cores
        self._slack = slack
        self._groups = Groups() if submit.smallest_batch > 1 else None
        self._hold: Hold | None = None
        self._smallest, self._largest = submit.smallest_batch, submit.largest_batch
        # A batch that is folded at once leaves little to keep, and a split is not in memory until its turn.
        is_light = submit.combines or submit.converts_files
        self._most_bytes = max(MAX_BATCH_BYTES * (2 if is_light else 1), _LANE_BYTES * lanes)
        self._ramps_until = (
            window + _RAMP_BATCHES if usual_window(lanes) > 2 * _RAMP_WINDOW and not submit.pace else 0
        )
        # Until the first batch has finished, and from then on.
        self._ramp_windows = window, _RAMP_WINDOW
        self._is_bulk = submit.bulk_bytes > 0
        if self._is_bulk:
            self._ramps_until = cores + _RAMP_BATCHES
            self._ramp_windows = cores, min(cores, _RAMP_WINDOW) if lanes else cores
        self._finished = 0
        self._granted_batches = 0
        self._granted_bytes = 0
        self._records = self._work = self._size = 0.0

    @property
    def is_exhausted(self) -> bool:
        return self.batches >= self._granted_batches or self.bytes >= self._granted_bytes

    @property
    def room(self) -> int:
        """How many more batches could be in flight."""
        return self.window - (self.batches - self._finished)

    def grow(self, cores: int) -> bool:
        """Let in enough for so many cores. False unless that is more than ever before."""
        if cores <= self._cores:
            return False
        self.window = self.window * cores // self._cores
        self.memory_limit = _memory_limit(cores, self._stays_on_nodes)
        self._cores, self.may_grant = cores, True
        return True

    def take_ran_out(self) -> bool:
        ran_out, self.ran_out = self.ran_out, False
        return ran_out

    def admit(self, size: int) -> None:
        self.batches += 1
        self.may_grant = True
        self.bytes += size
        if self.batches >= self._granted_batches or self.bytes >= self._granted_bytes:
            self.ran_out = True

    def exempt(self, size: int) -> None:
        """The batch that is admitted next has gone out under a lease, and used no credit."""
        self.batches -= 1
        self._finished -= 1
        self.bytes -= size

    def finish(self, origin: Origin, heaviest: float) -> None:
        if self._groups:
            self._groups.learn(origin.count, sum(origin.work.values()), origin.grouped or [])
        self._finished += 1
        self.may_grant = True
        if self._is_bulk and origin.is_cold and origin.count == 1:
            return  # Its time went on imports, and would keep many batches small.
        self._records = records = self._records * _MEMORY + origin.count
        self._work = work = self._work * _MEMORY + heaviest
        self._size = self._size * _MEMORY + origin.size
        self.records_are_heavy = work > records * max(self.budget, self.gathered_budget)
        if self._ramps_until and (
            self._finished > self._ramps_until or 2 * origin.count >= self._batch_size()
        ):
            self._ramps_until = 0

    def grant(self, used_bytes: int, started: float) -> Credit | None:
        """New credit, once the source has used a quarter of its window, or if its hold has changed."""
        window = self._ramp_windows[self._finished > 0] if self._ramps_until else self.window
        batches = self._finished + window
        hold = self._plan_hold() if self._slack.is_spent else None
        # A source that gathers its items, and for which the cores wait, is in no hurry for more.
        is_light = hold and hold.seconds and self.batches == self._finished
        is_low = self._granted_batches - self.batches <= (window // 3 if is_light else window * 3 // 4)
        is_news = (is_low and batches > self._granted_batches) or self._has_changed(hold)
        if not is_news and self.bytes < self._granted_bytes:
            self.may_grant = False
            return None
        free_bytes = self.memory_limit - used_bytes
        if self.batches > self._finished:
            # The last batch may overshoot its credit, and past the memory limit only one core would work.
            free_bytes -= min(2 * self._most_bytes, self.memory_limit // 4)
        if free_bytes <= 0 or batches <= self.batches:
            return None
        self._granted_batches, self._granted_bytes, self._hold = batches, self.bytes + free_bytes, hold
        return Credit(self._job, batches, self._granted_bytes, self._batch_size(), started, hold)

    def _batch_size(self, seconds: float = 0.0) -> int:
        """Aim at half the budget in the costliest stage, so that few batches overrun it, or at `seconds`."""
        if not self._records and (self._is_bulk or not self._finished):
            return self._smallest
        in_time = self._records * max(self.budget / 2, seconds) / (self._work + 1e-9)
        most = min(self._records * self._most_bytes / (self._size + 1), self._largest)
        unit = self._smallest
        if self._groups:
            unit = max(unit, min(self._groups.records(max(self.budget, self.gathered_budget) / 2), int(most)))
        # Whole groups, for a box that takes groups.
        return max(int(min(in_time, most)) // unit, 1) * unit

    def _plan_hold(self) -> Hold:
        slack = self._slack
        most = self._batch_size(0.0 if self._groups else _GATHERED_SHARE * self.gathered_budget)
        fitting = int(_WORKING_SHARE * slack.hold / slack.per_record) + 1 if slack.per_record else most
        if self.batches - self._finished >= self._cores:
            # Larger batches would make the queue longer, and smaller ones would spend the cores on calls.
            # A governor keeps a queue on purpose, and has planned for batches that fit.
            most = min(most, max(fitting if slack.is_governed else self._batch_size(), slack.efficient_size))
        elif slack.hold:
            most = min(most, fitting)
        return Hold(most, slack.hold, slack.per_record)

    def _has_changed(self, hold: Hold | None) -> bool:
        if hold is None or (told := self._hold) is None:
            return False
        # What matters is only what a batch of several times the usual size would notice.
        size = min(_LARGE_BATCH * self._records * (1 - _MEMORY), max(hold.most, told.most))
        return not (
            isclose(min(hold.most, size), min(told.most, size), rel_tol=_SIZE_CHANGE)
            and isclose(hold.seconds, told.seconds, rel_tol=_HOLD_CHANGE)
            and abs(hold.per_item - told.per_item) * size <= _HOLD_CHANGE * hold.seconds + 0.001
        )
