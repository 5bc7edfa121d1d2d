"""Temporary folders that only this user can enter. Those that a killed run leaves, a later run removes."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator

_PREFIX = "lpel"
# Made once the folder is locked. It tells our folders from the user's, and from one that is still being made.
_MARK = ".lpel-scratch"
# A socket's path may have 103 bytes.
_MAX_PARENT_BYTES = 78


@contextlib.contextmanager
def scratch_folder(parent: str | os.PathLike[str] | None = None) -> Iterator[str]:
    """A new folder in `parent`, or in the system's temporary folder. It is removed when the block ends.

    This process holds a lock on it. If the process is killed, the next call with the same parent finds the
    lock free, and removes the folder.
    """
    parent = os.path.realpath(parent or tempfile.gettempdir())
    _remove_abandoned(parent)
    folder = tempfile.mkdtemp(prefix=_PREFIX, dir=parent)
    with contextlib.ExitStack() as held:
        # Without locks, as on Windows and NFS, the folder stays unmarked and no other run touches it.
        with contextlib.suppress(ImportError, OSError):
            held.enter_context(_locked(folder))
            open(os.path.join(folder, _MARK), "x").close()
        owner = os.getpid()
        try:
            yield folder
        finally:
            # A forked child that exits must not take the folder from its parent.
            if os.getpid() == owner:
                shutil.rmtree(folder, ignore_errors=True)


def socket_folder() -> contextlib.AbstractContextManager[str]:
    """A scratch folder whose path leaves room for a socket's name."""
    parent = os.path.realpath(tempfile.gettempdir())
    return scratch_folder(parent if len(os.fsencode(parent)) <= _MAX_PARENT_BYTES else "/tmp")


def _remove_abandoned(parent: str) -> None:
    with contextlib.suppress(ImportError, OSError):
        for name in os.listdir(parent):
            folder = os.path.join(parent, name)
            if name.startswith(_PREFIX) and os.path.exists(os.path.join(folder, _MARK)):
                with contextlib.suppress(OSError), _locked(folder) as status:
                    if status.st_uid == os.geteuid():
                        shutil.rmtree(folder)


@contextlib.contextmanager
def _locked(folder: str) -> Iterator[os.stat_result]:
    """Raises OSError if the folder is in use, or is a link."""
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield os.fstat(descriptor)
    finally:
        os.close(descriptor)
