"""The tasks of one job that could run, by stage, and those that wait for a call to return."""

from __future__ import annotations

from collections.abc import Callable
from heapq import heappush

from lpel.scheduler.frames import Frame
from lpel.scheduler.stage import Stage, Task
from lpel.wire.messages import Piece, StageShape


class Queues:
    __slots__ = ("_parked", "ready", "sink", "stages")

    def __init__(self, shapes: list[StageShape]) -> None:
        self.stages = [Stage(index, shape.name, shape.keyed) for index, shape in enumerate(shapes)]
        self.sink = Stage(len(shapes), "sink", False)
        self.stages.append(self.sink)
        for stage, shape in zip(self.stages, shapes, strict=False):
            stage.successors = [self.stages[index] for index in shape.successors]
        # The stages with tasks, oldest first. A dict keeps that order, and so keeps runs repeatable.
        self.ready: dict[Stage, None] = {}
        # By core and name: suspended work that waits, or None if its core spoke up before its result came.
        self._parked: dict[tuple[int, int], Task | None] = {}

    def share(self, frame: Frame) -> None:
        """Queue a frame for any core."""
        stage = self.stages[frame.stage]
        heappush(stage.shared, Task(frame.key, 0, frame, frame.count))
        stage.waiting += frame.count
        self.ready[stage] = None

    def pin(self, core: int, task: Task) -> None:
        stage = self.stages[task.frame.stage]
        stage.pin(core, task)
        self.ready[stage] = None

    def suspend(self, core: int, task: Task, piece: Piece) -> None:
        """Queue the rest of a task for the core on which it stopped."""
        task.count, task.resume = piece.count, piece.resume
        if piece.is_parked and (core, piece.resume) not in self._parked:
            self._parked[core, piece.resume] = task
        else:
            self._parked.pop((core, piece.resume), None)
            self.pin(core, task)

    def unpark(self, core: int, resume: int) -> None:
        if task := self._parked.pop((core, resume), None):
            self.pin(core, task)
        else:
            self._parked[core, resume] = None

    def is_parked(self, frame: Frame) -> bool:
        return any(task and task.frame is frame for task in self._parked.values())

    def withdraw(self, picks: Callable[[int | None, Task], bool]) -> list[Task]:
        """As `Stage.withdraw`, for all stages."""
        withdrawn = []
        for stage in list(self.ready):
            withdrawn += stage.withdraw(picks)
            if not stage.shared and not stage.pinned:
                del self.ready[stage]
        return withdrawn

    def withdraw_from(self, core: int) -> list[Task]:
        """Take out all that only this core could run."""
        parked = [self._parked.pop(name) for name in list(self._parked) if name[0] == core]
        return [*self.withdraw(lambda home, _: home == core), *filter(None, parked)]
