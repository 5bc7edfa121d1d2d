"""What a server knows of a detached job, and when that job runs again. Time is given, in epoch seconds."""

from __future__ import annotations

import sys
from typing import Literal

from msgspec import Struct

from lpel import __version__
from lpel.io.names import is_object
from lpel.report import Status
from lpel.wire.messages import Node, Restart

# A job's program, source and sinks are pickled, and only what made those pickles can be trusted with them.
RELEASE = f"RALPEL {__version__} on Python {sys.version_info.major}.{sys.version_info.minor}"

_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 60.0
# A run that lasts so long was sound, even if its source had nothing to give.
_SOUND_SECONDS = 600.0
_CAUSES_KEPT = 20
_CAUSE_CHARACTERS = 2000


class JobRecord(Struct, kw_only=True):
    """These names are stored, so a change to them needs a new format."""

    format: Literal[1] = 1
    # The conductor knows its first run by this number, and each later run by the next.
    id: int
    name: str
    submitted: float
    release: str = RELEASE
    checkpoint: str | None = None
    node: Node | None = None
    status: Status = "running"
    error: str | None = None
    runs: int = 0
    # When its present run began. None between runs.
    began: float | None = None
    # The most input records that any run found done already.
    position: int = 0
    # Since it last got further.
    failures: int = 0
    restarts: int = 0
    causes: list[Restart] = []

    def shares_checkpoints_with(self, other: JobRecord) -> bool:
        """Equal paths on two machines are two folders."""
        machines = {each.node and (each.node.host, each.node.address) for each in (self, other)}
        if not self.checkpoint or self.checkpoint != other.checkpoint:
            return False
        return is_object(self.checkpoint) or len(machines) == 1

    def has_run(self, number: int) -> bool:
        return self.id <= number < self.id + self.runs

    def begin_run(self, at: float) -> int:
        """Gives the run's number."""
        self.runs, self.began = self.runs + 1, at
        return self.id + self.runs - 1

    def note_position(self, position: int) -> None:
        if position > self.position:
            self.position, self.failures = position, 0

    def end(self, status: Status, error: str | None) -> None:
        self.status, self.error, self.began = status, error, None

    def suspend(self, cause: str, at: float, can_go_back: bool = False) -> None:
        """Its run has ended through no fault, and the next may begin at once."""
        if not (self.checkpoint or can_go_back):
            self.end("failed", cause)
        elif self.began is not None:
            self.began, self.restarts = None, self.restarts + 1
            self.causes = [*self.causes, Restart(at, cause[:_CAUSE_CHARACTERS])][-_CAUSES_KEPT:]

    def fail(self, cause: str, at: float, most_restarts: int, can_go_back: bool = False) -> float:
        """Its run has failed. Gives the pause before the next, if it is still "running"."""
        was_sound = self.began is not None and at - self.began > _SOUND_SECONDS
        self.failures = 1 if was_sound else self.failures + 1
        if (self.checkpoint or can_go_back) and self.failures > most_restarts:
            often = f"\nIt failed {self.failures} times without getting any further." * (self.failures > 1)
            self.end("failed", cause + often)
        else:
            self.suspend(cause, at, can_go_back)
        return min(_FIRST_PAUSE_SECONDS * 2.0 ** min(self.failures - 1, 30), _LONGEST_PAUSE_SECONDS)
