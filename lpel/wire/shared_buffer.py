"""Puts large payloads into shared memory, in files that are used again."""

from __future__ import annotations

import os
import threading
from collections import deque
from typing import Any

from snet.model.shared_buffer import Segments, new_file
from snet.model.shared_buffer import SharedBuffer as SharedBuffer

# Records as only cores and clients open them: bytes or a `SharedBuffer`. Others may ask only its length.
Payload = Any

_MAX_KEPT_FILES = 20
_MAX_KEPT_BYTES = 10_000_000


def share(segments: Segments) -> SharedBuffer:
    return SharedBuffer.of(segments, _files.lend)


class _Files:
    """Fresh pages cost more than the copy into them, so files are used again once nobody holds them.

    What is lent is a second opening of the file, with a shared lock. The kernel drops that lock when the last
    copy of the descriptor is closed, in whichever process.
    """

    def __init__(self) -> None:
        self._kept: deque[int] = deque()
        self._lock = threading.Lock()

    def lend(self, size: int) -> int:
        if size > _MAX_KEPT_BYTES or not hasattr(os, "memfd_create"):
            return new_file(size)
        import fcntl  # Not on Windows.

        with self._lock:
            if not self._kept:
                keep_freed_memory()
            try:
                # Payloads are mostly done with in the order in which they were made.
                fcntl.flock(self._kept[0], fcntl.LOCK_EX | fcntl.LOCK_NB)
                fcntl.flock(self._kept[0], fcntl.LOCK_UN)
                own = self._kept.popleft()
            except (IndexError, BlockingIOError):
                own = new_file(size)
            self._kept.append(own)
            os.ftruncate(own, size)
            lent = os.open(f"/proc/self/fd/{own}", os.O_RDWR)
            fcntl.flock(lent, fcntl.LOCK_SH)
            if len(self._kept) > _MAX_KEPT_FILES:
                os.close(self._kept.popleft())
            return lent

    def free(self) -> None:
        # It never waits, since a finaliser that closes a session may get here in the middle of `lend`.
        if self._lock.acquire(blocking=False):
            while self._kept:
                os.close(self._kept.pop())
            self._lock.release()


_files = _Files()
free_kept_files = _files.free


def keep_freed_memory() -> None:
    """Until it has freed a block this large, glibc returns memory only to fault it in for the next batch."""
    bytes(16_000_000)
