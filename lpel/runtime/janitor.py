"""Removes what an instance leaves, even if its owner is killed. Run as a script, it waits for that."""

from __future__ import annotations

import contextlib
import os
import selectors
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil

# Ray's sockets lie about 70 characters below its folder, and a socket's path may have 103.
_MAX_BASE_CHARACTERS = 14


@contextlib.contextmanager
def private_folder() -> Iterator[str]:
    """A folder that only this user can enter. It goes at the end, with every process that was told of it."""
    # Not at the top: the janitor runs this file alone, perhaps where `lpel` is not on the path.
    from hwmodel.linux.pidfd import pidfd_open
    from lpel.scratch import scratch_folder

    base = os.path.realpath(tempfile.gettempdir())
    with contextlib.ExitStack() as cleanup:
        folder = cleanup.enter_context(scratch_folder(base if len(base) <= _MAX_BASE_CHARACTERS else "/tmp"))
        # The pipe alone would not tell of our end: a child that we fork keeps it open.
        endings: list[int] = []
        with contextlib.suppress(OSError):
            endings.append(pidfd_open(os.getpid()))
            cleanup.callback(os.close, *endings)
        with subprocess.Popen(
            [sys.executable, "-P", __file__, *map(str, endings)],
            pass_fds=endings,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            env=os.environ | {"LPEL_FOLDER": folder},
        ) as janitor:
            try:
                yield folder
            finally:
                cleanup.close()
                janitor.kill()


def processes_of(folder: str, candidates: list[psutil.Process]) -> list[psutil.Process]:
    """Those of the Ray that lives in `folder`, and their descendants."""
    import psutil

    found = []
    for process in candidates:
        with contextlib.suppress(psutil.Error):
            words = process.cmdline()
            # Workers and agents overwrite their command lines, but still write their logs there.
            if words and words[0].startswith("ray::"):
                words = [f"--log={file.path}" for file in process.open_files()]
            if any(word.startswith("--") and f"={folder}/" in word for word in words):
                found += [process, *process.children(recursive=True)]
    return found


def kill(processes: list[psutil.Process]) -> None:
    import psutil

    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()


def _outlive(endings: list[int], folder: str) -> None:
    # Not `select`, which takes only low descriptors.
    with selectors.DefaultSelector() as selector:
        for descriptor in endings:
            selector.register(descriptor, selectors.EVENT_READ)
        selector.select()

    import psutil

    doomed = processes_of(folder, list(psutil.process_iter()))
    kill(doomed)
    psutil.wait_procs(doomed, timeout=0.5)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _outlive([sys.stdin.fileno(), *map(int, sys.argv[1:])], os.environ["LPEL_FOLDER"])
