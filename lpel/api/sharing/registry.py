"""Where served instances are found by name: one locked file each, in a folder of the user's own."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import socket
import stat
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

import msgspec

from lpel.errors import InstanceError, OptionError

DEFAULT_NAME = "default"
VARIABLE = "LPEL_REGISTRY"

_NAME = re.compile(r"\w[\w.-]{0,63}", re.ASCII)
_POLL_SECONDS = 0.05
_STARTING_SECONDS = 300.0
# After `lpel serve &`, the next command may look before the server has claimed its name.
_CLAIMING_SECONDS = 1.0
# A client that looks whether a name is taken holds its lock for a moment.
_LOOKING_SECONDS = 0.2


class Entry(msgspec.Struct):
    pid: int
    # Where the server takes requests.
    mailbox: str
    metrics_url: str | None = None


@contextlib.contextmanager
def claimed(name: str) -> Iterator[Callable[[Entry], None]]:
    """Holds the name, and gives the function that announces the instance. The lock dies with the process."""
    with _path(name, "json").open("ab", buffering=0) as file:
        if not _within(_LOOKING_SECONDS, lambda: _lock(file, fcntl.LOCK_EX)):
            raise InstanceError(
                f"an instance named {name!r} is already being served. Stop it, or choose another name."
            )

        def announce(entry: Entry) -> None:
            file.write(msgspec.json.encode(entry))

        file.truncate(0)
        log_path(name).unlink(missing_ok=True)
        try:
            yield announce
        finally:
            file.truncate(0)


def find(name: str) -> Entry:
    """Waits for an instance that is still starting."""
    path = _path(name, "json")
    _within(_CLAIMING_SECONDS, lambda: _is_held(path))
    _within(_STARTING_SECONDS, lambda: not _is_held(path) or path.stat().st_size > 0)
    if _is_held(path) and (text := path.read_bytes()):
        return msgspec.json.decode(text, type=Entry)
    others = sorted(other.stem for other in path.parent.glob("*.json") if other != path and _is_held(other))
    advice = f"These are: {', '.join(others)}." if others else "Start one on this machine with `lpel serve`."
    raise InstanceError(f"no instance named {name!r} is served for you on {socket.gethostname()}. {advice}")


def await_release(name: str, seconds: float) -> bool:
    return _within(seconds, lambda: not _is_held(_path(name, "json")))


def log_path(name: str) -> Path:
    """What the instance's detached jobs print."""
    return _path(name, "log")


def make_private(folder: Path, advice: str) -> None:
    """Makes a folder that only this user can enter, or refuses one that is there and is not."""
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InstanceError(f"cannot make the folder {folder}: {error.strerror}. {advice}") from None
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise InstanceError(
            f"{folder} is not a folder that only you can enter, so what it says cannot be trusted. {advice}"
        )


def _path(name: str, suffix: str) -> Path:
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise OptionError(f"an instance's name has up to 64 letters, digits, '_', '.' and '-', not {name!r}")
    # Not TMPDIR or XDG_RUNTIME_DIR, which differ between a service, a login and cron.
    folder = Path(os.environ.get(VARIABLE) or f"/tmp/lpel-{os.geteuid()}").absolute()
    make_private(folder, f"Name another in {VARIABLE}.")
    return folder / f"{name}.{suffix}"


def _lock(file: IO[bytes], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _is_held(path: Path) -> bool:
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        return not _lock(file, fcntl.LOCK_SH)
    return False


def _within(seconds: float, condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True
