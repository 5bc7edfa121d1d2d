"""What the kernel has counted for threads and processes. Other systems show no threads or living children."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Iterable

HAS_CLOCKS = sys.platform == "linux" and hasattr(time, "clock_gettime")

# The low bits of the id of a CPU clock, as glibc makes it for clock_getcpuclockid and pthread_getcpuclockid.
_PROCESS_CLOCK, _THREAD_CLOCK = 2, 6


def threads(pid: int | str = "self") -> set[int]:
    with contextlib.suppress(OSError):
        return set(map(int, os.listdir(f"/proc/{pid}/task")))
    return set()


def has_own_name(thread: int) -> bool:
    """Otherwise it has the name that its process had when it began."""
    name = _read(f"/proc/self/task/{thread}/comm")
    return name != _read("/proc/self/comm") and not name.startswith(b"python")


def thread_seconds(thread: int) -> float:
    """Of a thread of this process. Raises OSError if it has ended."""
    return _clock(thread, _THREAD_CLOCK)


def process_seconds(pid: int) -> float:
    """Of all the threads that it has had. Raises OSError if it has ended."""
    return _clock(pid, _PROCESS_CLOCK)


class ProcessClocks:
    """Adds up the CPU time of this process and some others. One that has ended keeps its last reading."""

    def __init__(self, pids: Iterable[int] = ()) -> None:
        self._readings = dict.fromkeys(pids, 0.0)

    def watch(self, *pids: int) -> None:
        self._readings = dict.fromkeys(pids, 0.0) | self._readings

    def read(self) -> float:
        readings = self._readings
        for pid in readings:
            with contextlib.suppress(OSError):
                readings[pid] = process_seconds(pid)
        return time.process_time() + sum(readings.values())


def tree_seconds(pid: int) -> float:
    """With its descendants, living or reaped. Raises OSError if it has ended."""
    reaped = sum(map(int, _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()[13:15]))
    seconds = process_seconds(pid) + reaped / os.sysconf("SC_CLK_TCK")
    for child in [child for thread in threads(pid) for child in children_of(pid, thread)]:
        with contextlib.suppress(OSError):
            seconds += tree_seconds(child)
    return seconds


def children_of(pid: int, thread: int) -> list[int]:
    return list(map(int, _read(f"/proc/{pid}/task/{thread}/children").split()))


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    except AttributeError:
        pass  # macOS has no `waitid` before Python 3.13.
    return True


def reaped_seconds() -> float:
    """Of this process's descendants that have ended and been waited for."""
    with contextlib.suppress(ImportError):
        import resource  # Not on Windows.

        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    return 0.0


def _clock(task: int, kind: int) -> float:
    if not HAS_CLOCKS:
        raise OSError("only Linux shows the clock of another task")
    return time.clock_gettime(~task << 3 | kind)


def _read(path: str) -> bytes:
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        return file.readall()
    return b""
