"""The engine that runs an instance in children of the caller."""

from __future__ import annotations

import contextlib
import os
import pickle
import selectors
import signal
import subprocess
import time
from typing import Protocol

from lpel.errors import InstanceError
from lpel.runtime.frozen import LOOK_SECONDS, FrozenProcesses
from lpel.runtime.head_start import take_supervisor
from lpel.runtime.setup import CLOSING_SECONDS, Setup, await_ready
from lpel.wire.mailbox import Mailbox
from lpel.wire.messages import Stop, Vacant


class OtherCores(Protocol):
    """Cores that are not the supervisor's children. `check` and `look` raise if one cannot start."""

    def start_cores(self, conductor: str) -> None: ...
    def check(self) -> None: ...
    def look(self, vacant: Vacant) -> None: ...


class ProcessEngine:
    is_remote, is_shared = True, False
    is_local = True
    address: str

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._cleanup = contextlib.ExitStack()

    def start(self, cores: OtherCores | None = None) -> Mailbox:
        supervisor = self._cleanup.enter_context(take_supervisor())
        self._cleanup.callback(_end, supervisor)
        assert supervisor.stdin and supervisor.stdout
        answers = supervisor.stdout

        def check() -> None:
            if cores:
                cores.check()
            if (fault := answers.read()) is not None:
                raise InstanceError(f"the instance could not start: {fault.decode() or 'its error is above'}")

        with answers:
            with contextlib.suppress(BrokenPipeError):
                supervisor.stdin.write(pickle.dumps(self._setup))
            _await_answer(supervisor)
            self.address = os.fsdecode(answers.readline().rstrip(b"\n"))
            os.set_blocking(answers.fileno(), False)
            check()
            mailbox = self._cleanup.enter_context(contextlib.closing(Mailbox.connect(self.address)))
            if cores:
                cores.start_cores(self.address)
            await_ready(mailbox, check, cores.look if cores else lambda vacant: None)
        self._cleanup.callback(_stop, mailbox, supervisor)
        return mailbox

    def close(self) -> None:
        self._cleanup.close()


def _await_answer(supervisor: subprocess.Popen[bytes]) -> None:
    """Until there is a conductor, nobody else would see that it is frozen."""
    assert supervisor.stdout
    frozen = FrozenProcesses(signal.SIGCONT)
    with selectors.DefaultSelector() as selector:
        selector.register(supervisor.stdout, selectors.EVENT_READ)
        while not selector.select(LOOK_SECONDS):
            frozen.look(supervisor.pid)


def _end(supervisor: subprocess.Popen[bytes]) -> None:
    supervisor.terminate()
    while supervisor.poll() is None:
        supervisor.send_signal(signal.SIGCONT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            supervisor.wait(LOOK_SECONDS)


def _stop(mailbox: Mailbox, supervisor: subprocess.Popen[bytes]) -> None:
    """The conductor gets the time to pass on what it was told before."""
    with contextlib.suppress(OSError):
        supervisor.send_signal(signal.SIGCONT)
        mailbox.send(Stop())
        # `wait` would look ever more seldom.
        until = time.monotonic() + CLOSING_SECONDS
        while supervisor.poll() is None and time.monotonic() < until:
            time.sleep(0.001)
