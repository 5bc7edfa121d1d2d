"""Says when a job is so light that its client may fire a core itself, without waking the conductor."""

from __future__ import annotations

from math import inf

from msgspec import Struct

from lpel.scheduler.frames import Origin
from lpel.scheduler.slack import aim
from lpel.wire.messages import Lease, Result, Submit
from snet.model.shared_buffer import WORTH_SHARING

# Beside a longer firing, the conductor's work counts for little.
_LIGHT_SECONDS = 0.005
# The weight that earlier firings keep when another ends, and the share of them that must have been light.
_MEMORY, _LIGHT_SHARE = 0.875, 0.5
# For so long the books may lag behind. A job with a target would rather not wake anything.
_TERM_SECONDS, _THRIFTY_TERM_SECONDS = 1.0, 4.0
# A lease pays from so many batches on. Settling more than the most would delay the batch that follows.
_FEWEST_BATCHES, _MOST_BATCHES = 4, 64


def is_leasable(submit: Submit) -> bool:
    """Whether one firing can take a batch from the source to the sink, with nothing to be done in between."""
    needs_conductor = submit.deadline or submit.wants_costs or submit.has_errands
    return len(submit.stages) == submit.entry_stage + 1 and not needs_conductor


class Lightness:
    """A firing is light if it is short and small, finishes its batch, and has had the job to itself."""

    __slots__ = ("_count", "_ended_at", "_is_light", "_latency", "_longest_gap", "_share", "_term")

    def __init__(self, submit: Submit) -> None:
        # A slower record is a surprise, of which the scheduler must learn at once.
        self._latency = aim(submit.latency) if submit.latency else inf
        term = _THRIFTY_TERM_SECONDS if submit.latency else _TERM_SECONDS
        self._term = min(term, submit.checkpoint_seconds or inf)
        self._longest_gap = self._term / _FEWEST_BATCHES
        self._is_light = False
        self._count = 0
        self._share = self._ended_at = 0.0

    @property
    def deserves_lease(self) -> bool:
        return self._is_light and self._share > _LIGHT_SHARE

    def note(self, origin: Origin, result: Result, at: float, *, is_last: bool) -> None:
        """A firing has ended. With `is_last`, the job has no other work."""
        self._is_light = is_light = (
            is_last
            and 0 <= origin.arrived - self._ended_at < self._longest_gap
            and result.cpu + result.slept < _LIGHT_SECONDS
            and origin.size < WORTH_SHARING
            and not result.rejected
        )
        self._ended_at = at
        self._count += is_light
        self._share = self._share * _MEMORY + is_light * (1 - _MEMORY)

    def note_unused(self) -> None:
        self._is_light = False
        self._share *= _MEMORY

    def terms(self, at: float, next_checkpoint: float) -> tuple[int, float, float]:
        """The last three fields of a `Lease`. Early ones are short, since the scheduler has much to learn."""
        return min(self._count, _MOST_BATCHES), min(at + self._term, next_checkpoint), self._latency

    def recall_time(self, lease: Lease) -> float:
        """While batches come, one of them brings the lease back before this, and no alarm need ring."""
        return lease.until + self._longest_gap


class Loan(Struct):
    """The lease that is out. Its core gets no other work meanwhile, and nor does one that replaces it."""

    job: int
    core: int
    # Infinity once it has been recalled.
    recall_at: float
    is_core_lost: bool = False
