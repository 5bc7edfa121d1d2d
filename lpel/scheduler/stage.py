"""What waits for one stage of one job, and how stages are ranked."""

from __future__ import annotations

from collections.abc import Callable
from heapq import heappop, heappush
from math import inf

from msgspec import Struct

from lpel.scheduler.costs import Cost
from lpel.scheduler.frames import Frame
from lpel.wire.messages import Part
from lpel.wire.shared_buffer import Payload

# Lanes are hardly held up by a merge that takes no longer.
_QUICK_SECONDS = 0.002


class Task(Struct, order=True, gc=False):
    """A firing that waits for a core. Tasks sort in input order, and no two have the same key and lane."""

    key: tuple[int, ...]
    lane: int
    frame: Frame
    # How many records are to run.
    count: int
    # The name of the suspended work that it goes on with.
    resume: int = 0
    # At a keyed stage: the lane's share of the frame.
    part: Part | None = None
    payload: Payload = None


class Stage:
    """Tasks wait in input order: for any core, or for the one that has their state."""

    __slots__ = (
        "busy", "cost", "cpu", "firings", "hosts", "index", "keyed", "name", "pinned", "pinned_cores",
        "recent", "shared", "successors", "turns", "waiting",
    )  # fmt: skip

    def __init__(self, index: int, name: str, keyed: bool) -> None:
        self.index = index
        self.name = name
        self.keyed = keyed
        self.successors: list[Stage] = []
        # The records of its tasks, including those that stand in the queues of its lanes.
        self.waiting = 0
        self.shared: list[Task] = []
        self.pinned: dict[int, list[Task]] = {}
        # The keys of `pinned`, one bit each.
        self.pinned_cores = 0
        # The cores that may run its shared tasks, one bit each.
        self.hosts = -1
        self.turns = 0
        self.firings = 0
        self.busy = self.cpu = 0.0
        # How long its last firing took.
        self.recent = inf
        # Known only if the job spends its slack.
        self.cost = Cost()

    def pin(self, core: int, task: Task) -> None:
        heappush(self.pinned.setdefault(core, []), task)
        self.pinned_cores |= 1 << core
        self.waiting += task.count

    def take_pinned(self, core: int) -> Task:
        tasks = self.pinned[core]
        task = heappop(tasks)
        if not tasks:
            del self.pinned[core]
            self.pinned_cores ^= 1 << core
        return task

    def withdraw(self, picks: Callable[[int | None, Task], bool]) -> list[Task]:
        """Take out some tasks. `picks` is given each with its core, or with None if any core will do."""
        tasks: list[tuple[int | None, Task]] = [(None, task) for task in self.shared]
        tasks += [(core, task) for core, pinned in self.pinned.items() for task in pinned]
        self.waiting -= sum(task.count for _, task in tasks)
        self.shared, self.pinned, self.pinned_cores = [], {}, 0
        withdrawn = []
        for core, task in tasks:
            if picks(core, task):
                withdrawn.append(task)
            elif core is None:
                heappush(self.shared, task)
                self.waiting += task.count
            else:
                self.pin(core, task)
        return withdrawn


Rank = Callable[[Stage], float]


def demand(stage: Stage) -> float:
    """LPEL's rule: records waiting at a stage's inputs less those at its outputs.

    What waits for the entry stage does not count, so work in progress goes before new work. A quick
    merge goes before its lanes, or a few results would wait until those had nothing left to do.
    """
    waiting: float = stage.waiting if stage.index else 0
    for successor in stage.successors:
        waiting -= successor.waiting
        if stage.keyed and successor.shared and successor.recent < _QUICK_SECONDS:
            waiting = min(waiting, demand(successor) - 1)
    return waiting
