"""One result in a hundred may be late. Keeps account of that, and says how much risk a job can take."""

from __future__ import annotations

from math import exp, inf, sqrt
from typing import NamedTuple

from governor.jobs import Job
from governor.spread import ALLOWED_LATE

_RECORDS_REMEMBERED, _TARGETS_REMEMBERED = 10_000, 200
# The fewest records that one misjudgement is taken to make late.
_SHORTEST_RUN = 6
# Shares of the allowance that plans may use. Over 1, they spend what has been saved.
_LEAST, _FIRST_IN_ORDER, _STEADY, _MOST = 0.04, 0.2, 0.85, 1.5
_BOLDEST = 1.05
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
    """`spend` is the share of the allowance that plans may use, and `slack` that of the time to spare."""

    def __init__(self, target: float) -> None:
        self.spend, self.slack = _FIRST_IN_ORDER, 1.0
        # A queue may be planned for so many times the target.
        self.boldness = 1.0
        # Whether nothing short of top speed will do, and whether not even that does.
        self.is_flat_out = self.is_hopeless = False
        self._target = target
        self._released = self._late = self._ever_released = 0.0
        self._strikes: list[_Strike] = []
        self._late_at = self._hopeless_at = -inf
        self._flat_out_since = inf

    def learn(self, job: Job, at: float, rate: float) -> None:
        kept = exp(-job.released / max(_RECORDS_REMEMBERED, _TARGETS_REMEMBERED * rate * self._target))
        self._released, self._late = self._released * kept + job.released, self._late * kept + job.late
        self._ever_released += job.released
        earned = ALLOWED_LATE * self._released
        balance = earned - self._late
        if balance < (0 if job.is_ordered else min(earned / 3 - _CHANCE, _CHANCE)):
            self._recover(job, at, -balance)
            return
        self._strikes, self._flat_out_since, self.is_flat_out, self.is_hopeless = [], inf, False, False
        # A misjudgement makes a run of records late, so the balance is counted in runs.
        run = max(rate * self._target / 4, _SHORTEST_RUN)
        self.boldness = 1 + (_BOLDEST - 1) * min(max(earned / 2 - self._late, 0) / run, 1)
        if job.is_ordered:
            used = self._late / (earned + 1)
            self.spend = min(_FIRST_IN_ORDER + 0.3 * balance / run, _MOST) * min(2 - 1.8 * used, 1)
            self.slack = min(1.75 - 1.25 * used, 1.0)
        else:
            # Only as much is kept back as chance may take.
            reserve = sqrt(earned)
            self.spend = min(max(_STEADY + (balance - reserve) / (_SHORTEST_RUN + reserve), _LEAST), _MOST)
            self.slack = min(max(0.7 + 0.6 * balance / (1 + reserve), 0.5), 1.0) if earned > 1 else 1.0

    def _recover(self, job: Job, at: float, debt: float) -> None:
        if job.late:
            self._late_at = at
            self._judge(_Strike(at, debt, self._ever_released))
        self.spend, self.slack, self.boldness = _LEAST, 0.5 ** max(len(self._strikes), 1), 1.0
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
