"""The engine that runs an instance in children of the caller."""

from __future__ import annotations

import contextlib
import os
import pickle
import subprocess
import sys

from lpel.errors import InstanceError
from lpel.runtime.environment import core_environment
from lpel.runtime.setup import CLOSING_SECONDS, Setup, await_ready
from lpel.wire.mailbox import Mailbox
from lpel.wire.messages import Stop

# The caller's own folders come last, or a `governor.py` beside their script would stand in for the package.
_BOOTSTRAP = """\
import gc, sys
gc.disable()
owner, packages, *paths = sys.argv[1:]
del sys.argv[1:]
if packages not in sys.path:
    sys.path.insert(0, packages)
sys.path += [path for path in paths if path not in sys.path]
from lpel.runtime.supervisor import main
main(int(owner))"""


class ProcessEngine:
    is_remote, is_shared = True, False
    address: str

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._cleanup = contextlib.ExitStack()

    def start(self) -> Mailbox:
        packages = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
        supervisor = subprocess.Popen(
            [sys.executable, "-P", "-c", _BOOTSTRAP, str(os.getpid()), packages, *self._setup.module_paths],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if sys.__stderr__ else subprocess.DEVNULL,
            # Out of reach of Ctrl-C, which is for the owner to act on.
            start_new_session=True,
            env=os.environ | core_environment(),
        )
        self._cleanup.enter_context(supervisor)
        self._cleanup.callback(supervisor.terminate)
        assert supervisor.stdin and supervisor.stdout
        answers = supervisor.stdout

        def check() -> None:
            if (fault := answers.read()) is not None:
                raise InstanceError(f"the instance could not start: {fault.decode() or 'its error is above'}")

        with answers:
            with contextlib.suppress(BrokenPipeError):
                supervisor.stdin.write(pickle.dumps(self._setup))
            self.address = os.fsdecode(answers.readline().rstrip(b"\n"))
            os.set_blocking(answers.fileno(), False)
            check()
            mailbox = self._cleanup.enter_context(contextlib.closing(Mailbox.connect(self.address)))
            await_ready(mailbox, check)
        self._cleanup.callback(_stop, mailbox, supervisor)
        return mailbox

    def close(self) -> None:
        self._cleanup.close()


def _stop(mailbox: Mailbox, supervisor: subprocess.Popen[bytes]) -> None:
    """The conductor gets the time to pass on what it was told before."""
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        mailbox.send(Stop())
        supervisor.wait(CLOSING_SECONDS)
