"""Finds the GPUs that a job uses on this core, and reads their energy counters."""

from __future__ import annotations

import os
from collections.abc import Callable

from hwmodel.gpus import Gpu, gpus, may_use_gpus

# A reading takes milliseconds. The counters lose nothing meanwhile.
_READING_SECONDS = 0.5


class GpuUse:
    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._used: set[Gpu] = set()
        self._due = 0.0

    def add_visible(self) -> None:
        """This core has a box that asked for GPUs."""
        names = os.environ.get("CUDA_VISIBLE_DEVICES", "").replace(",", " ").split()
        self._used.update(gpu for name in names for gpu in gpus() if gpu.is_called(name))

    def read_if_due(self, now: float) -> dict[str, float] | None:
        if now < self._due:
            return None
        self._due = now + _READING_SECONDS
        return self.read()

    def read(self) -> dict[str, float] | None:
        """By name. A GPU that the job has once used is read to the end."""
        if may_use_gpus():
            self._used.update([gpu for gpu in gpus() if gpu not in self._used and gpu.runs(os.getpid())])
        counters = {}
        for gpu in self._used:
            try:
                counters[gpu.name] = gpu.joules()
            except OSError as error:
                self._warn(f"the energy of {gpu.name} cannot be read: {error}")
        return counters or None
