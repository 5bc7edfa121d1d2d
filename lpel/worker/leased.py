"""A core's side of a lease."""

from __future__ import annotations

import time

from lpel.wire import messages as m
from lpel.worker.stopwatch import TimedWorker

Outcome = tuple[m.Result, m.Failed | None]


class LeasedWorker(TimedWorker):
    """Keeps the outcome of the last firing that has a number.

    A client may hand that firing over to the conductor at any moment. Whichever of the two asks first, the
    boxes run once.
    """

    _last: tuple[int, int] = (0, 0)
    _outcome: Outcome | None = None

    def fire(self, fire: m.Fire) -> Outcome:
        if not (fire.number and fire.job in self._jobs):
            return super().fire(fire)
        if self._outcome is None or self._last != (fire.job, fire.number):
            self._outcome, self._last = super().fire(fire), (fire.job, fire.number)
        return self._outcome

    def drop(self, drop: m.Drop) -> m.Message:
        if drop.job == self._last[0]:
            self._outcome = None
        return super().drop(drop)

    def has_loaded(self, job: int) -> bool:
        return job in self._jobs


def answer_to(fire: m.Fire, result: m.Result) -> m.Answer:
    """Anything but output for the sink is the scheduler's business. A failure leaves no piece."""
    is_plain = len(result.pieces) == 1 and result.pieces[0].stage > fire.stage and not result.rejected
    return m.Answer(fire.job, fire.number, time.monotonic(), result if is_plain else None)
