"""The published method for batch jobs: equal blocks, equal slots, and the lowest frequency that fits."""

from __future__ import annotations

from math import inf

from governor.deadline import period_for
from governor.jobs import Due, InputPart
from governor.policy import Decision, GovernorError, Observation, Policy


class Slots(Policy):
    """The input is cut into `blocks` of equal size, and the deadline into as many slots, less a `margin`.

    A block's frequency, one for all tiles, is chosen when it starts. Time that a block gains or loses is
    not passed on, so the deadline is missed if blocks do not fit their slots even at top speed.
    """

    name = "slots"
    sees_jobs = True

    def __init__(self, blocks: float = 16, margin: float = 0.05) -> None:
        if not (1 <= blocks <= 10_000 and blocks == int(blocks)):
            raise GovernorError(f"blocks must be a whole number from 1 to 10,000, not {blocks!r}")
        if not 0 <= margin < 1:
            raise GovernorError(f"margin is a share of a slot, from 0 to under 1, not {margin!r}")
        self.blocks = int(blocks)
        self.margin = margin
        # By job: the block that it is in, and the speed that this needs.
        self._chosen: dict[int, tuple[int, float]] = {}

    def decide(self, observation: Observation) -> Decision:
        dues = {job.number: job.due for job in observation.jobs if job.due}
        if not dues or len(dues) < len(observation.jobs):
            warning = "the governor 'slots' ran at top speed for a job that had no deadline"
            return Decision(inf, "a job has no deadline", warning=warning)
        self.period = period_for(dues.values())
        if any(due.is_hopeless for due in dues.values()):
            return Decision(inf, "the deadline cannot be met")
        if not all(due.remaining for due in dues.values()):
            return Decision(inf, "costs are not known yet")
        self._chosen = {job: self._choose(job, due) for job, due in dues.items()}
        chip, speed = observation.chip, sum(speed for _, speed in self._chosen.values())
        fitting = (mhz for mhz in chip.frequencies if sum(chip.setting(mhz).speeds) >= speed)
        mhz = next(fitting, inf)
        return Decision(mhz, "the block fits its slot" if mhz < inf else "the block overruns its slot")

    def _choose(self, job: int, due: Due) -> tuple[int, float]:
        assert due.remaining
        block = min(int(due.remaining.position * self.blocks), self.blocks - 1)
        if job in self._chosen and self._chosen[job][0] == block:
            return self._chosen[job]
        work = _work_between(due.remaining.blocks, block / self.blocks, (block + 1) / self.blocks)
        return block, work / (due.seconds / self.blocks * (1 - self.margin))


def _work_between(blocks: list[InputPart], start: float, end: float) -> float:
    work = position = 0.0
    for block in blocks:
        work += block.work * max(min(position + block.share, end) - max(position, start), 0.0) / block.share
        position += block.share
    return work
