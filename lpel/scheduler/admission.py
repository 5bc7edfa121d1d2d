"""How much a source may send, and in batches of what size."""

from __future__ import annotations

from math import inf

from lpel.scheduler.frames import Origin
from lpel.wire.messages import Credit, Submit

MAX_BATCH_BYTES = 4_000_000

# The weight that the cost of earlier batches keeps when another finishes.
_MEMORY = 0.75
_PASSAGE_MEMORY = 0.98
# A batch costs a firing on every lane, so with many lanes it may have so much for each.
_LANE_BYTES = 125_000
# Small batches say little of what large ones cost, so it takes several rounds to find the size. With many
# lanes those rounds are kept short, for at most so many batches.
_RAMP_WINDOW, _RAMP_BATCHES = 12, 100


def usual_window(cores: int) -> int:
    """How many batches a job may have in flight."""
    return 4 * cores + 4


class Admission:
    """Credit is cumulative, so that a source never needs more than the latest."""

    def __init__(self, submit: Submit, window: int, cores: int, lanes: int) -> None:
        self.window = window
        # For all that is in flight, and the output that the sink has yet to take.
        self.memory_limit = max(64_000_000, 8_000_000 * cores)
        self.budget = 0.0
        self.batches = 0
        self.bytes = 0
        # Until a batch has finished, any record may be heavy.
        self.records_are_heavy = True
        # Whether the credit has run out since `take_ran_out`.
        self.ran_out = False
        # False while `grant` is sure to give nothing.
        self.may_grant = True
        self._job = submit.job
        self._smallest, self._largest = submit.smallest_batch, submit.largest_batch
        # A batch that is folded at once leaves little to keep.
        self._most_bytes = max(MAX_BATCH_BYTES * (2 if submit.combines else 1), _LANE_BYTES * lanes)
        self._ramps_until = (
            window + _RAMP_BATCHES if usual_window(lanes) > 2 * _RAMP_WINDOW and not submit.pace else 0
        )
        self._finished = 0
        self._granted_batches = 0
        self._granted_bytes = 0
        self._records = self._work = self._size = self._passage = 0.0

    @property
    def is_exhausted(self) -> bool:
        return self.batches >= self._granted_batches or self.bytes >= self._granted_bytes

    @property
    def room(self) -> int:
        """How many more batches could be in flight."""
        return self.window - (self.batches - self._finished)

    def take_ran_out(self) -> bool:
        ran_out, self.ran_out = self.ran_out, False
        return ran_out

    def admit(self, size: int) -> None:
        self.batches += 1
        self.may_grant = True
        self.bytes += size
        if self.batches >= self._granted_batches or self.bytes >= self._granted_bytes:
            self.ran_out = True

    def finish(self, origin: Origin, heaviest: float, at: float) -> None:
        passage, earlier = at - origin.arrived, self._passage * _PASSAGE_MEMORY
        self._passage = passage if passage > earlier else earlier
        self._finished += 1
        self.may_grant = True
        self._records = records = self._records * _MEMORY + origin.count
        self._work = work = self._work * _MEMORY + heaviest
        self._size = self._size * _MEMORY + origin.size
        self.records_are_heavy = work > records * self.budget
        if self._ramps_until and (
            self._finished > self._ramps_until or 2 * origin.count >= self._batch_size()
        ):
            self._ramps_until = 0

    def grant(self, used_bytes: int, started: float) -> Credit | None:
        """New credit, once the source has used a quarter of its window."""
        window = _RAMP_WINDOW if self._ramps_until and self._finished else self.window
        batches = self._finished + window
        is_low = self._granted_batches - self.batches <= window * 3 // 4
        if not (is_low and batches > self._granted_batches) and self.bytes < self._granted_bytes:
            self.may_grant = False
            return None
        free_bytes = self.memory_limit - used_bytes
        if self.batches > self._finished:
            # The last batch may overshoot its credit, and past the memory limit only one core would work.
            free_bytes -= min(2 * self._most_bytes, self.memory_limit // 4)
        if free_bytes <= 0 or batches <= self.batches:
            return None
        self._granted_batches, self._granted_bytes = batches, self.bytes + free_bytes
        return Credit(
            self._job, batches, self._granted_bytes, self._batch_size(), started, self._passage or inf
        )

    def _batch_size(self) -> int:
        """Aim at half the budget in the costliest stage, so that few batches overrun it."""
        if self.records_are_heavy:
            return self._smallest
        in_time = self._records * self.budget / 2 / (self._work + 1e-9)
        in_memory = self._records * self._most_bytes / (self._size + 1)
        # Whole groups, for a box that takes groups.
        return max(int(min(in_time, in_memory, self._largest)) // self._smallest, 1) * self._smallest
