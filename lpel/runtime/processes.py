"""The engine that runs an instance in children of the caller."""

from __future__ import annotations

import contextlib
import os
import pickle
import subprocess
import time
from collections.abc import Callable

from lpel.errors import InstanceError
from lpel.runtime.head_start import take_supervisor
from lpel.runtime.setup import CLOSING_SECONDS, Setup, await_ready
from lpel.wire.mailbox import Mailbox
from lpel.wire.messages import Stop


class ProcessEngine:
    is_remote, is_shared = True, False
    is_local = True
    address: str

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._cleanup = contextlib.ExitStack()

    def start(self, start_cores: Callable[[str], Callable[[], None]] | None = None) -> Mailbox:
        """`start_cores` is given the conductor's address. What it returns raises if one cannot start."""
        supervisor = self._cleanup.enter_context(take_supervisor())
        self._cleanup.callback(supervisor.terminate)
        assert supervisor.stdin and supervisor.stdout
        answers, check_cores = supervisor.stdout, None

        def check() -> None:
            if check_cores:
                check_cores()
            if (fault := answers.read()) is not None:
                raise InstanceError(f"the instance could not start: {fault.decode() or 'its error is above'}")

        with answers:
            with contextlib.suppress(BrokenPipeError):
                supervisor.stdin.write(pickle.dumps(self._setup))
            self.address = os.fsdecode(answers.readline().rstrip(b"\n"))
            os.set_blocking(answers.fileno(), False)
            check()
            mailbox = self._cleanup.enter_context(contextlib.closing(Mailbox.connect(self.address)))
            check_cores = start_cores(self.address) if start_cores else None
            await_ready(mailbox, check)
        self._cleanup.callback(_stop, mailbox, supervisor)
        return mailbox

    def close(self) -> None:
        self._cleanup.close()


def _stop(mailbox: Mailbox, supervisor: subprocess.Popen[bytes]) -> None:
    """The conductor gets the time to pass on what it was told before."""
    with contextlib.suppress(OSError):
        mailbox.send(Stop())
        # `wait` would look ever more seldom.
        until = time.monotonic() + CLOSING_SECONDS
        while supervisor.poll() is None and time.monotonic() < until:
            time.sleep(0.001)
