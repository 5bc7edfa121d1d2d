"""What waits for one stage of one job, and how stages are ranked."""

from __future__ import annotations

from collections.abc import Callable
from heapq import heappop, heappush

from lpel.scheduler.frames import Frame

# A frame's key, the lane, the frame, how many records are to run, and the name of suspended work or 0.
Task = tuple[tuple[int, ...], int, Frame, int, int]


class Stage:
    """Tasks wait in input order: for any core, or for the one that has their state."""

    __slots__ = (
        "busy", "cpu", "firings", "index", "keyed", "name", "pinned", "pinned_cores", "shared", "successors",
        "turns", "waiting",
    )  # fmt: skip

    def __init__(self, index: int, name: str, keyed: bool) -> None:
        self.index = index
        self.name = name
        self.keyed = keyed
        self.successors: list[Stage] = []
        self.waiting = 0
        self.shared: list[Task] = []
        self.pinned: dict[int, list[Task]] = {}
        # The keys of `pinned`, one bit each.
        self.pinned_cores = 0
        self.turns = 0
        self.firings = 0
        self.busy = self.cpu = 0.0

    def pin(self, core: int, task: Task) -> None:
        heappush(self.pinned.setdefault(core, []), task)
        self.pinned_cores |= 1 << core
        self.waiting += task[3]

    def take_pinned(self, core: int) -> Task:
        tasks = self.pinned[core]
        task = heappop(tasks)
        if not tasks:
            del self.pinned[core]
            self.pinned_cores ^= 1 << core
        return task

    def keep_only(self, keeps: Callable[[Frame], bool]) -> None:
        pinned = [(core, task) for core, tasks in self.pinned.items() for task in tasks if keeps(task[2])]
        self.shared = sorted(task for task in self.shared if keeps(task[2]))
        self.waiting, self.pinned, self.pinned_cores = sum(task[3] for task in self.shared), {}, 0
        for core, task in pinned:
            self.pin(core, task)


Rank = Callable[[Stage], float]


def demand(stage: Stage) -> float:
    """LPEL's rule: records waiting at a stage's inputs less those at its outputs.

    What waits for the entry stage does not count, so work in progress goes before new work.
    """
    waiting = stage.waiting if stage.index else 0
    for successor in stage.successors:
        waiting -= successor.waiting
    return waiting
