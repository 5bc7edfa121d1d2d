"""One result in a hundred may be late. Keeps account of that, and puts a price on a late result."""

from __future__ import annotations

from math import exp, inf
from typing import NamedTuple

from governor.jobs import Job

ALLOWED_LATE = 0.01

_RECORDS_REMEMBERED, _TARGETS_REMEMBERED = 10_000, 200
# The least that a late result is worth. In order it is more, since one mishap may use up the whole allowance.
_WORTH, _WORTH_IN_ORDER, _MOST_WORTH = 0.15, 1.2, 50
# Worth rises with this power as the allowance runs out, until these shares of it are left.
_STEEPNESS, _LEAST_LEFT, _LEAST_LEFT_IN_ORDER = 2.5, 0.15, 0.8
# The lateness that may be foreseen, as a share of what is allowed. Where results are late one by one, their
# count is the better guide. In order, the share shrinks with what is left, down to this part of it.
_BUDGET, _BUDGET_IN_ORDER, _LEAST_BUDGET = 1.5, 0.2, 0.3
# Worth falls by e over so many batches, and rises up to so many times as fast.
_SETTLING, _HASTE = 200, 10
# Where results are late one by one, an early debt of so many is mere chance. Later as many are kept in hand.
_CHANCE = 2
# A debt should be repaid with this share of what is earned. After so many failures, only top speed is left.
_REPAID, _STRIKES = 0.3, 3
# With this share late, nothing less than top speed is tried.
_GRAVE = 0.1


class _Strike(NamedTuple):
    at: float
    debt: float
    released: float


class Allowance:
    """A late result is `worth` so many times the energy of a costly batch at top speed."""

    def __init__(self, target: float) -> None:
        self.worth = self._least_worth = _WORTH
        self._budget = _BUDGET
        # Whether nothing short of top speed will do, and whether not even that does.
        self.is_flat_out = self.is_hopeless = False
        self._target = target
        self._released = self._late = self._ever_released = 0.0
        self._strikes: list[_Strike] = []
        self._late_at = self._hopeless_at = -inf
        self._flat_out_since = inf

    def learn(self, job: Job, at: float, rate: float, caution: float) -> None:
        """A late result of an ordered job is worth `caution` times as much as it otherwise would be."""
        kept = exp(-job.released / max(_RECORDS_REMEMBERED, _TARGETS_REMEMBERED * rate * self._target))
        self._released, self._late = self._released * kept + job.released, self._late * kept + job.late
        self._ever_released += job.released
        earned = ALLOWED_LATE * self._released
        balance = earned - self._late
        if balance < (0 if job.is_ordered else min(earned / 3 - _CHANCE, _CHANCE)):
            self._recover(job, at, -balance)
        else:
            self._strikes, self._flat_out_since, self.is_flat_out, self.is_hopeless = [], inf, False, False
        left = (balance + _CHANCE) / (earned + _CHANCE)
        if job.is_ordered:
            worth = caution * _WORTH_IN_ORDER / max(left, _LEAST_LEFT_IN_ORDER) ** _STEEPNESS
            self._budget = _BUDGET_IN_ORDER * max(left, _LEAST_BUDGET)
        else:
            worth = _WORTH / max(left, _LEAST_LEFT) ** _STEEPNESS
        self._least_worth = worth * 4 ** max(len(self._strikes) - 1, 0)
        self.worth = max(self.worth, self._least_worth)

    def foresee(self, batches: int, late: float, unavoidable: float) -> None:
        """So many batches were run in a way that would make this share of the results `late` in the long run.
        Worth follows that, and so need not wait for a rare mishap."""
        budget = self._budget * max(ALLOWED_LATE - unavoidable, ALLOWED_LATE / 5)
        change = batches / _SETTLING * min((late - unavoidable) / budget - 1, _HASTE)
        self.worth = max(min(self.worth * exp(min(change, 1.0)), _MOST_WORTH), self._least_worth)

    def _recover(self, job: Job, at: float, debt: float) -> None:
        if job.late:
            self._late_at = at
            self._judge(_Strike(at, debt, self._ever_released))
        is_grave = self._late > _GRAVE * self._released and at < self._late_at + 2 * self._target
        self.is_flat_out = is_grave or len(self._strikes) >= _STRIKES
        self._flat_out_since = min(self._flat_out_since, at) if self.is_flat_out else inf
        # By now, what is late has had top speed from the moment it arrived.
        if job.late and debt > 0 and at > self._flat_out_since + 2 * self._target:
            self._hopeless_at = at
        self.is_hopeless = at <= self._hopeless_at + self._target

    def _judge(self, new: _Strike) -> None:
        """Late results are a strike, unless they belong to the last one or the debt has shrunk since."""
        if not self._strikes:
            self._strikes.append(new)
        elif new.at < (last := self._strikes[-1]).at + 2 * self._target:
            self._strikes[-1] = new._replace(at=last.at)
        elif new.debt > last.debt - _REPAID * ALLOWED_LATE * (new.released - last.released) + 1:
            self._strikes = [*self._strikes[1 - _STRIKES :], new]
