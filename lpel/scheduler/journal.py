"""What it takes to rebuild a job's state: the last snapshot, and every batch since.

A run is deterministic, so the batches are the deltas, and they cost nothing to make.
"""

from __future__ import annotations

from collections import deque

from lpel.scheduler.frames import Origin
from lpel.wire.messages import Snapshot, Submit

_SNAPSHOT_SECONDS = 0.5
# Snapshots are this many times as far apart as the last one took of CPU time, so they cost about 2%.
_COST_RATIO = 50
# Or they are taken when the batches since have grown to this, or to so many times the snapshot's size.
_MAX_BYTES = 48_000_000
_SIZE_RATIO = 8
# For state that has grown since the last snapshot: what saving one byte of its memory takes, and leaves.
_SECONDS_PER_BYTE = 2e-9
_SAVED_PER_BYTE = 0.25


class Journal:
    def __init__(self, submit: Submit) -> None:
        self.snapshot = submit.resumes or Snapshot()
        self.origins: deque[Origin] = deque()
        self.is_saving = False
        self._interval = self._pause = submit.checkpoint_seconds or _SNAPSHOT_SECONDS
        self._saved_at: float | None = None
        self._bytes = 0
        self._max_bytes = _MAX_BYTES

    def wants_snapshot(self, admitted_bytes: int, state_bytes: int, at: float) -> bool:
        self._bytes += admitted_bytes
        if self._saved_at is None:
            self._saved_at = at
        pause = max(self._pause, _COST_RATIO * _SECONDS_PER_BYTE * state_bytes)
        max_bytes = max(self._max_bytes, _SIZE_RATIO * _SAVED_PER_BYTE * state_bytes)
        return not self.is_saving and (at >= self._saved_at + pause or self._bytes > max_bytes)

    def complete(self, barrier: Origin, snapshot: Snapshot) -> int:
        """Every lane has saved its state, and all before `barrier` has been released. Returns its size."""
        while self.origins and self.origins[0].number <= barrier.number:
            self.origins.popleft()
        size = sum(len(saved) for lanes in snapshot.states.values() for saved in lanes.values())
        self.snapshot, self.is_saving, self._saved_at = snapshot, False, barrier.arrived
        self._bytes = sum(len(origin.payload or b"") for origin in self.origins)
        self._max_bytes = max(_MAX_BYTES, _SIZE_RATIO * size)
        self._pause = max(self._interval, _COST_RATIO * sum(barrier.work.values()))
        return size
