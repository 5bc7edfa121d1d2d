"""Shares a job's latency target between its stages and the time that records wait for each other."""

from __future__ import annotations

from governor.policy import GROUP_SHARE
from lpel.scheduler.frames import Origin
from lpel.scheduler.stage import Stage
from lpel.wire.messages import Submit

# For the way to the sink, which the scheduler does not see: this share of the target, and at least this time.
_DELIVERY_SHARE, _DELIVERY_SECONDS = 0.015, 0.001
# The share of the target for which the first batch waits, when no cost is known.
_FIRST_HOLD = 0.25
# While all batches have had one size, one more row in a call is taken to cost this much less than feared.
_DARING = 0.9
# The rows of an efficient batch cost so many times as much as its calls.
_EFFICIENT = 3
# For the nth batch that is held, 1/n of this share of the target is kept for surprises not yet seen.
_WARINESS = 0.1
# The next surprise may be so many times the largest recent one, up to that same share more.
_SURPRISE = 1.5
_WAITS_REMEMBERED = 8
# A surprise is remembered for once to twice as long as it takes for both of these to finish.
_MEMORY_BATCHES, _MEMORY_RECORDS = 40, 300


def aim(target: float) -> float:
    """How long a record may take until the scheduler sees it leave."""
    return target - max(_DELIVERY_SHARE * target, _DELIVERY_SECONDS)


class Slack:
    """Each stage gets the time that it has been seen to need. All that is left is spent at the source.

    Waiting there, and only there, serves every stage at once: a batch stays together through the whole net.
    The oldest record of a batch of n may wait for `hold - n * per_record` seconds.

    `slowdown` turns seconds of work into seconds at top speed.
    """

    def __init__(self, submit: Submit, stages: list[Stage], slowdown: float, *, is_governed: bool) -> None:
        # Running slowly saves more than gathering does, unless a box is quicker on groups.
        self.is_spent = bool(submit.latency) and (submit.smallest_batch > 1 or not is_governed)
        self.is_governed = is_governed
        self._target = (submit.latency or 0.0) * self.is_spent
        self.hold = _FIRST_HOLD * self._target * submit.gathers
        self.per_call = self.per_record = 0.0
        # What a governor gives to groups, of the target, and for how long batches have lately been held.
        self.share, self.waited = GROUP_SHARE, self.hold
        # From so many records on, a batch spends little of its time on calls.
        self.efficient_size = 1
        self._gathers = submit.gathers
        self._stages = stages
        self._slowdown = slowdown
        # Those that were held for most of the time that there was, and so have put the margin to the test.
        self._held_batches = 0
        self._finished_at = 0.0
        self._surprise = self._earlier_surprise = 0.0
        self._recent_batches = self._recent_records = 0

    @property
    def knows_calls(self) -> bool:
        """Whether the cost of a call has been told from that of a row."""
        return self.is_spent and not self._stages[0].cost.is_guess

    def note_delay(self, seconds: float) -> None:
        """The source has sent a batch later than it meant to."""
        if seconds > self._surprise:
            self._surprise = seconds

    def learn(self, origin: Origin, at: float) -> None:
        """From a batch that has finished."""
        started = origin.first_fired or origin.arrived
        # Behind the job's own batches it would have started no sooner, had it not been held.
        has_queued = origin.arrived < min(started, self._finished_at)
        self._finished_at = at
        self._held_batches += 2 * (origin.arrived - origin.due[0]) > self.hold
        work = origin.work
        # Work that ran side by side, on several cores or threads, has taken less time than its sum.
        scale = min(self._slowdown, (at - started) / (sum(work.values()) + 1e-9))
        per_call = per_record = 0.0
        for stage in self._stages:
            stage.cost.learn(origin.count, work.get(stage.index, 0.0) * scale, is_cold=origin.is_cold)
            per_call += stage.cost.per_call
            per_record += stage.cost.per_row
        self.per_call, self.per_record = per_call, per_record
        # If no batch ever grew for fear of the cost, that cost would never be known.
        is_guess = self._stages[0].cost.is_guess
        daring = _DARING * per_record if is_guess and self._gathers else 0.0
        self.efficient_size = (
            origin.count + 1 if is_guess else round(_EFFICIENT * per_call / (per_record + 1e-9))
        )
        if self.is_governed:
            self.waited += (origin.arrived - origin.due[0] - self.waited) / _WAITS_REMEMBERED
            self.hold = max(self.share * self._target - per_call + daring, 0.0)
            return
        if not (has_queued or origin.is_cold):
            self.note_delay(at - origin.arrived - per_call - per_record * origin.count)
        self._forget(origin.count)
        free = aim(self._target) - per_call + daring
        surprise = max(self._surprise, self._earlier_surprise)
        margin = min(_SURPRISE * surprise, surprise + _WARINESS * self._target)
        margin += (_WARINESS * self._target + per_record * origin.count / 2) / (self._held_batches + 1)
        # With still smaller groups the calls alone might be more than the cores can do.
        self.hold = max(free - margin, min(2 * per_call, free / 2), 0.0)

    def _forget(self, records: int) -> None:
        self._recent_batches += 1
        self._recent_records += records
        if self._recent_batches >= _MEMORY_BATCHES and self._recent_records >= _MEMORY_RECORDS:
            self._earlier_surprise, self._surprise = self._surprise, 0.0
            self._recent_batches = self._recent_records = 0
