"""Takes charge of the machine's frequencies, in such a way that they are always put back."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

import msgspec

from hwmodel.chip import Chip
from hwmodel.linux import custody
from hwmodel.linux.chip import calibrated
from hwmodel.linux.cpufreq import FrequencyPolicy, require_writable
from hwmodel.linux.cpus import usable_count
from hwmodel.linux.discovery import fastest_policies
from hwmodel.linux.keeper import Orders
from hwmodel.linux.remedies import GRANT_ACCESS, ControlError
from hwmodel.linux.tree import explain

_PATIENCE_SECONDS = 10.0


class Control(NamedTuple):
    policies: list[FrequencyPolicy]
    # For a `Remote`, in any process of this user on this machine.
    address: str


def controllable_policies(root: Path, cores: int | None) -> list[FrequencyPolicy]:
    """The policies of the fastest `cores` usable CPUs, or of all of them. Raises `ControlError`."""
    policies = fastest_policies(root, cores or usable_count(root))
    try:
        for policy in policies:
            require_writable(root, policy)
    except OSError as error:
        is_denied = isinstance(error, PermissionError)
        remedy = GRANT_ACCESS if is_denied else "In a container, mount /sys/devices/system/cpu for writing."
        raise ControlError(f"cannot write {explain(error)}", remedy) from None
    return policies


def _temporary_folder() -> AbstractContextManager[str]:
    return tempfile.TemporaryDirectory(prefix="lpel", dir="/tmp")


@contextlib.contextmanager
def controlling(
    root: Path,
    cores: int | None,
    profile: Chip | None = None,
    private_folder: Callable[[], AbstractContextManager[str]] = _temporary_folder,
) -> Iterator[Control]:
    """No setting changes until a `Remote` asks. The keeper and this process each stand in for the other."""
    controllable_policies(root, cores)
    with custody.locked(root) as lock, private_folder() as folder:
        # Limits that a killed instance left would pass for the owner's.
        custody.restore(root)
        policies = controllable_policies(root, cores)
        control = Control(
            calibrated(policies, profile) if profile else policies, os.path.join(folder, "keeper")
        )
        with _keeper(Orders(str(root), control.policies, control.address, os.getpid(), lock)):
            yield control


@contextlib.contextmanager
def _keeper(orders: Orders) -> Iterator[None]:
    packages = str(Path(__file__).parents[2])
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "hwmodel.linux.keeper"],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        pass_fds=[orders.lock],
        # Out of reach of what is sent to the job's process group.
        start_new_session=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join([packages, *filter(None, sys.path)])},
    )
    assert process.stdin and process.stdout
    said = process.stdout

    def stand_in() -> None:
        said.read()  # It ends with the keeper.
        for name, cause in custody.restore(Path(orders.root)).items():
            print(f"lpel: {name} is not restored ({cause}); run `lpel doctor --restore`", file=sys.stderr)

    watcher = threading.Thread(target=stand_in, name="lpel-keeper", daemon=True)
    with process:
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(msgspec.json.encode(orders) + b"\n")
        if not said.readline():
            raise ControlError("the process that sets frequencies did not start", "Its error is above.")
        watcher.start()
        try:
            yield
        finally:
            # The keeper is the child of `process`, whose number names their group until it is waited for.
            for number in (signal.SIGTERM, signal.SIGKILL):
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, number)
                watcher.join(_PATIENCE_SECONDS)
