"""Starts, awaits and ends the keeper of one run of a detached job, on the node that has the job's files."""

from __future__ import annotations

import contextlib
import os
import pickle
import signal
import subprocess
import threading
from typing import NamedTuple

from lpel.api.sharing import registry
from lpel.api.sharing.package import Package
from lpel.report import Report, Status
from lpel.runtime.frozen import kill_if_frozen

# How long a keeper has to put its outputs away, once its standard input has ended.
PARTING_SECONDS = 5.0


class Run(NamedTuple):
    instance: str
    # The job's id, and the number by which the conductor is to know this run.
    job: int
    number: int
    # Since the job was submitted, or 0 for its first run.
    seconds_gone: float
    is_on_another_node: bool


class Begun(NamedTuple):
    pid: int
    name: str
    # How many input records its checkpoint was done with.
    position: int


class Outcome(NamedTuple):
    status: Status
    cause: str | None
    report: Report | None = None
    # Pickled, since its class may be the user's.
    error: bytes | None = None
    # Whether to run it again even if it has no checkpoints.
    can_go_back: bool = False


class KeeperProcess:
    """Call `start`, and then `wait` if the run has begun. Another thread may call `end` at any time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._is_ended = False

    def start(self, run: Run, pickled: bytes) -> Begun | Outcome:
        package: Package = pickle.loads(pickled)
        self._log = registry.log_path(run.instance)
        with self._lock, self._log.open("ab") as printed:
            if self._is_ended:
                return Outcome("cancelled", None)
            self._process = process = subprocess.Popen(
                [package.python, "-P", "-m", "lpel.api.sharing.keeper"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=printed,
                cwd=package.directory,
                env=package.environment,
                umask=package.umask,
                start_new_session=True,
            )
            threading.Thread(target=_watch, args=[process], name="lpel-keeper", daemon=True).start()
            assert process.stdin
            with contextlib.suppress(BrokenPipeError):
                pickle.dump((run, str(self._log.parent), package.cluster, package.job), process.stdin)
                process.stdin.flush()
        return self._next_answer()

    def wait(self) -> Outcome:
        """When it returns, the keeper has ended."""
        outcome = self._next_answer()
        assert isinstance(outcome, Outcome)
        return outcome

    def end(self) -> None:
        """A keeper ends when its standard input does, which is also how it follows a server that dies."""
        with self._lock:
            self._is_ended = True
            if not (process := self._process):
                return
            assert process.stdin
            with contextlib.suppress(BrokenPipeError):
                process.stdin.close()
        try:
            process.wait(PARTING_SECONDS + 1)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()

    def _next_answer(self) -> Begun | Outcome:
        assert self._process and self._process.stdout
        answer: Begun | Outcome | None = None
        with contextlib.suppress(EOFError, pickle.UnpicklingError):
            answer = pickle.load(self._process.stdout)
        if isinstance(answer, Begun):
            return answer
        self.end()
        self._process.stdout.close()
        if (status := self._process.returncode) < 0:
            return answer or Outcome("failed", f"its client was killed by {signal.Signals(-status).name}")
        return answer or Outcome("failed", f"its client ended with status {status}; see {self._log}")


def _watch(keeper: subprocess.Popen[bytes]) -> None:
    kill_if_frozen(keeper.pid)
    # What a dead keeper had forked would hold on to its pipes, and to the lock on its checkpoints.
    if keeper.wait():
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(keeper.pid, signal.SIGKILL)
