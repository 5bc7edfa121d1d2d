"""Which node of a cluster each core is on, and so where a firing should run and its outputs should go."""

from __future__ import annotations

from lpel.scheduler.job_state import JobState
from lpel.scheduler.stage import Task
from lpel.wire.messages import Barrier, Route
from lpel.wire.reference import Reference

# The outputs of so many batches in a row are gathered on one node, since a lane may take them in one firing.
_TURNS_PER_NODE = 8


class Sites:
    """It is empty on one machine."""

    def __init__(self) -> None:
        # One bit for each living core.
        self.cores_on: dict[int, int] = {}
        self._node_of: dict[int, int] = {}
        self._nodes: list[int] = []

    def join(self, core: int, node: int) -> None:
        self.lose(core)
        if node:
            self._node_of[core] = node
            self.cores_on[node] = self.cores_on.get(node, 0) | 1 << core
            self._nodes = list(self.cores_on)

    def lose(self, core: int) -> None:
        if node := self._node_of.pop(core, 0):
            self.cores_on[node] ^= 1 << core
            if not self.cores_on[node]:
                del self.cores_on[node]
                self._nodes = list(self.cores_on)

    def nearest(self, task: Task, chosen: int, free: int) -> int:
        """Of the `free` cores, one whose node has all of a task's input. Otherwise the one `chosen`."""
        if task.part or task.resume:
            return chosen
        for payload in task.frame.payloads:
            if type(payload) is Reference:
                free &= sum([self.cores_on.get(node, 0) for node in payload.holders])
        return chosen if not free or free >> chosen & 1 else (free & -free).bit_length() - 1

    def route(self, job: JobState, task: Task) -> Route | None:
        """None if all that the firing leaves is to come back to the conductor."""
        frame, nodes, submit = task.frame, self._nodes, job.submit
        if len(nodes) < 2 or not submit.stays_on_nodes:
            return None
        # A checkpoint may have to hold what a sample has left.
        if frame.origin.is_sample or frame.barrier == Barrier.ERRAND:
            return None
        # Output that cores are to write stays on the nodes too, unless the conductor has to count it by sink.
        sink = -1 if submit.keeps_output and not submit.sinks else job.queues.sink.index
        is_checkpointed = submit.checkpoint_seconds is not None
        if task.part is None:
            return Route([self._node_of.get(home, 0) for home in job.lanes.homes], 0, sink)
        if is_checkpointed and frame.barrier == Barrier.SNAPSHOT:
            return None
        return Route([], nodes[frame.turn // _TURNS_PER_NODE % len(nodes)], sink, not is_checkpointed)
