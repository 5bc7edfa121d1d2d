"""Chooses the GPUs that a core's boxes see."""

from __future__ import annotations

import os
import socket

_VARIABLE = "CUDA_VISIBLE_DEVICES"


class VisibleGpus:
    """CUDA reads its variable once in a process's life, so a core keeps the first GPUs that it is given.

    Unless Ray has granted them, they follow from its number, so that the cores of a machine agree.
    """

    def __init__(self, core: int) -> None:
        self._core = core
        self._own: list[str] = []

    def show(self, count: int, given: list[str] | None = None) -> str:
        """Names the machine and the core's GPUs. Empty if it cannot have so many."""
        if not self._own and (shares := len(present := _present() if given is None else given) // count):
            first = self._core % shares * count
            self._own = present[first : first + count]
            os.environ[_VARIABLE] = ",".join(self._own)
        has_them = len(self._own) >= count and (given is None or given == self._own)
        return f"{socket.gethostname()} {','.join(self._own)}" if has_them else ""


def _present() -> list[str]:
    if _VARIABLE not in os.environ:
        from hwmodel.gpus import gpu_ids  # NVML takes a while to start.

        return gpu_ids()
    named = os.environ[_VARIABLE].replace(",", " ").split()
    return named[: named.index("-1")] if "-1" in named else named
