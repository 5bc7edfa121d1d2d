"""What a process and all its descendants have used."""

from __future__ import annotations

import contextlib
import ctypes
import re
import resource
import time
from pathlib import Path

import psutil


def family(root: psutil.Process | None = None) -> list[psutil.Process]:
    root = root or psutil.Process()
    return [root, *root.children(recursive=True)]


def cpu_seconds(processes: list[psutil.Process]) -> dict[int, float]:
    """By process id, to the nanosecond, including threads that have ended."""
    used, clock = {}, ctypes.c_int()
    for process in processes:
        if not ctypes.CDLL(None).clock_getcpuclockid(process.pid, ctypes.byref(clock)):
            with contextlib.suppress(OSError):
                used[process.pid] = time.clock_gettime(clock.value)
    return used


def children_cpu() -> float:
    """Of the descendants that have ended and been waited for."""
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def cpu_since(before: dict[int, float], now: dict[int, float]) -> float:
    return sum(seconds - before.get(pid, 0.0) for pid, seconds in now.items())


def peak_bytes(processes: list[psutil.Process]) -> dict[int, int]:
    """Each process's highest resident size. A sum counts shared libraries once for each process."""
    peaks = {}
    for process in processes:
        with contextlib.suppress(OSError):
            if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                peaks[process.pid] = int(found[1]) * 1024
    return peaks
