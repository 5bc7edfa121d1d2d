"""The names of unfinished outputs. What a killed run leaves under them, a later run removes.

Beside `NAME.TOKEN.partial` lies a marker `.NAME.TOKEN.lpel`, which the writer keeps locked and which names
the checkpoint that needs the file, if one does. A partial file without a marker is never touched.
"""

from __future__ import annotations

import contextlib
import glob
import os
import re
from typing import BinaryIO

from lpel.io.names import is_object

_MARKER = re.compile(r"\.((.+)\.[0-9a-f]{8})\.lpel", re.DOTALL)
_PARTIAL = re.compile(r"(.+\.[0-9a-f]{8})(?:\.[a-z]+)*\.partial", re.DOTALL)


class Partial:
    """A name that other runs leave alone until `release`, with variants such as `NAME.TOKEN.copy.partial`."""

    def __init__(self, path: str, checkpoint: str | None) -> None:
        self.path = path
        self._stem = path.removesuffix(".partial")
        folder, name = os.path.split(self._stem)
        self._marker = os.path.join(folder, f".{name}.lpel")
        self._held: BinaryIO | None = None
        if _PARTIAL.fullmatch(path):
            self._hold(checkpoint)

    @classmethod
    def beside(cls, output: str, checkpoint: str | None) -> Partial:
        """A new name for `output`, after the leftovers in its folder have been removed."""
        remove_abandoned(output, checkpoint)
        return cls(f"{output}.{os.urandom(4).hex()}.partial", checkpoint)

    def remove_variants(self) -> None:
        """Those that a run left which was killed as it finished."""
        for path in glob.glob(f"{glob.escape(self._stem)}.*.partial"):
            remove(path)

    def release(self) -> None:
        """Leave the file for the run that resumes."""
        held, self._held = self._held, None
        if held:
            held.close()

    def forget(self) -> None:
        """The file is gone, or no later run can tell whether it is still needed."""
        # First while it is locked, so that no other run acts on it. Windows allows it only afterwards.
        for _ in range(2):
            with contextlib.suppress(OSError):
                os.unlink(self._marker)
            self.release()

    def _hold(self, checkpoint: str | None) -> None:
        # Another run may take a marker for abandoned in the moment before it is locked.
        while not (self._held and os.path.exists(self._marker)):
            self.release()
            self._held = open(self._marker, "ab", buffering=0, opener=_private)  # noqa: SIM115
            if not _lock(self._held, waits=not self._held.tell()):
                # Where there are no locks, as on Windows, nobody can tell a live run from a dead one.
                return self.forget()
        self._held.truncate(0)
        self._held.write(os.fsencode(checkpoint or ""))
        return None


def remove_abandoned(output: str, checkpoint: str | None) -> None:
    """Called by a run that starts `output` from the beginning."""
    folder, own = os.path.split(output)
    try:
        names = [name for name in os.listdir(folder) if name.endswith((".lpel", ".partial"))]
    except OSError:
        return
    for marked in filter(None, map(_MARKER.fullmatch, names)):
        marker = os.path.join(folder, marked[0])
        with contextlib.suppress(OSError), open(marker, "r+b", opener=_private) as file:
            if not (_lock(file, waits=False) and os.fstat(file.fileno()).st_uid == os.geteuid()):
                continue
            # A checkpoint may merely have moved, so its file goes only when that output is written anew.
            if (owner := os.fsdecode(file.read())) and (marked[2] != own or may_resume(owner, checkpoint)):
                continue
            for partial in filter(None, map(_PARTIAL.fullmatch, names)):
                if partial[1] == marked[1]:
                    remove(os.path.join(folder, partial[0]))
            os.unlink(marker)


def may_resume(owner: str, checkpoint: str | None) -> bool:
    """Whether the checkpoint `owner` is still there, and not the one in which this run starts afresh."""
    if is_object(owner):
        return owner != checkpoint
    return owner != checkpoint and os.path.isdir(owner) and bool(os.listdir(owner))


def sync_folder(path: str | os.PathLike[str]) -> None:
    """Make the names in it last. Windows does so by itself."""
    if os.name == "posix":
        folder = os.open(path, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def replace_whole(partial: str, output: str) -> None:
    """Neither a file nor a folder can be renamed over a folder, or a folder over a file."""
    earlier = partial.removesuffix(".partial") + ".old.partial"
    if os.path.isdir(output) or (os.path.isdir(partial) and os.path.exists(output)):
        os.replace(output, earlier)
    os.replace(partial, output)
    remove(earlier)


def remove(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        import shutil

        shutil.rmtree(path, ignore_errors=True)
    else:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NOFOLLOW", 0), 0o600)


def _lock(file: BinaryIO, *, waits: bool) -> bool:
    try:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | (0 if waits else fcntl.LOCK_NB))
    except (ImportError, OSError):
        return False
    return True
