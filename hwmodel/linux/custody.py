"""The lock that gives one process the machine, and the record of how it was found.

Both are under /run, which a reboot clears, as it does the settings.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from hwmodel.linux.cpufreq import State, read_state, write_state
from hwmodel.linux.remedies import GRANT_ACCESS, ControlError
from hwmodel.linux.tree import explain

_FOLDER = "run/lpel"


class _Record(Struct, forbid_unknown_fields=True):
    format: Literal[1]
    policies: dict[Annotated[str, Meta(pattern=r"^policy\d+$")], State]


@contextlib.contextmanager
def locked(root: Path) -> Iterator[int]:
    """Gives the lock's descriptor. A child that inherits it keeps the lock if this process is killed."""
    import fcntl  # Not on Windows, which imports this module for inline runs.

    folder = root / _FOLDER
    require_folder(root)
    folder.mkdir(parents=True, exist_ok=True)
    lock = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            remedy = f"Wait for it or stop it; `fuser -v {folder}` names its processes."
            raise ControlError("another instance controls it", remedy) from None
        try:
            yield lock
        finally:
            unlock(lock)
    finally:
        os.close(lock)


def unlock(lock: int) -> None:
    """Closing would not do: a child that was forked meanwhile has the descriptor too."""
    import fcntl

    fcntl.flock(lock, fcntl.LOCK_UN)


def require_folder(root: Path) -> None:
    folder = root / _FOLDER
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    if not (nearest.is_dir() and os.access(nearest, os.R_OK | os.W_OK | os.X_OK)):
        raise ControlError(f"cannot write in {folder}, where its settings are saved", GRANT_ACCESS)


def require_free(root: Path) -> None:
    """Makes no file."""
    require_folder(root)
    if (root / _FOLDER).exists():
        with locked(root):
            pass


def record_path(root: Path) -> Path:
    return root / _FOLDER / "cpufreq.json"


def saved_states(root: Path) -> dict[str, State]:
    path = record_path(root)
    try:
        return msgspec.json.decode(path.read_bytes(), type=_Record).policies
    except FileNotFoundError:
        return {}
    except PermissionError as error:
        raise ControlError(f"cannot read {explain(error)}", GRANT_ACCESS) from None
    except (OSError, msgspec.DecodeError) as error:
        remedy = "Check the settings with `cpupower frequency-info`, or reboot; then delete that file."
        raise ControlError(f"cannot read the saved settings in {path}: {error}", remedy) from None


def save_states(root: Path, states: Mapping[str, State]) -> None:
    path = record_path(root)
    if not states:
        path.unlink(missing_ok=True)
        return
    draft = path.with_suffix(".new")
    draft.unlink(missing_ok=True)
    draft.write_bytes(msgspec.json.encode(_Record(1, dict(states))))
    # Another member of the group may have to finish the job.
    draft.chmod(0o644)
    draft.replace(path)


def restore(root: Path) -> dict[str, str]:
    """Put back what the record holds; the caller has the lock. Returns why each policy that failed did so.

    Those stay in the record: an offline CPU comes back with the settings that it had when it left.
    """
    saved, failures = saved_states(root), {}
    for name, state in saved.items():
        try:
            write_state(root, name, state, read_state(root, name), force=True)
        except OSError as error:
            failures[name] = explain(error)
    save_states(root, {name: saved[name] for name in failures})
    return failures


def restore_abandoned(root: Path) -> dict[str, str]:
    """Finish for an instance that was killed together with its keeper. Returns as `restore` does."""
    if not os.path.exists(record_path(root)):
        return {}
    with locked(root):
        return restore(root)
