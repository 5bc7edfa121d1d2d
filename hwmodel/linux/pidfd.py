"""Descriptors that tell when a process ends. Some builds of Python, such as conda's, lack `os.pidfd_open`."""

import ctypes
import errno
import os
import sys

_SYS_PIDFD_OPEN = 434


def pidfd_open(pid: int) -> int:
    """It becomes readable when that process ends. Raises `OSError` unless this is Linux 5.3 or later."""
    number = errno.ENOSYS
    if sys.platform == "linux":
        libc = ctypes.CDLL(None, use_errno=True)
        descriptor: int = libc.syscall(*map(ctypes.c_long, (_SYS_PIDFD_OPEN, pid, 0)))
        if descriptor >= 0:
            return descriptor
        number = ctypes.get_errno()
    raise OSError(number, os.strerror(number))
