"""The client of one run of a detached job. It talks to its server on standard input and output."""

from __future__ import annotations

import contextlib
import linecache
import os
import pickle
import sys
import threading
import time
from typing import IO, Any

from lpel.api.sharing import registry
from lpel.api.sharing.client import connect
from lpel.api.sharing.keeper_process import PARTING_SECONDS, Begun, Outcome, Run
from lpel.client.job import Job, show_id
from lpel.client.stopping import Stopping
from lpel.client.submission import Submission
from lpel.errors import Error, PayloadsLost, explained
from lpel.report import Status
from lpel.wire.link import GONE
from lpel.wire.messages import Submit
from lpel.wire.modules.importer import Importer, Modules
from lpel.wire.pickling import dumps
from lpel.wire.shared_values import received
from snet.model.shared_data import see_everywhere


class _Resubmission(Submission):
    """It has its server's number, and the user's modules as they were when the job was detached."""

    run: Run
    modules: Modules

    def message(self, *arguments: Any, **options: Any) -> Submit:
        submit = super().message(*arguments, **options)
        submit.job = self.run.number
        submit.program.open().modules.files.update(self.modules.files)
        return submit


class _Keeper:
    def __init__(self, orders: IO[bytes], answers: IO[bytes]) -> None:
        self._orders, self._answers = orders, answers
        self._job: Job | None = None

    def keep(self) -> None:
        run, registry_folder, cluster, packed = pickle.load(self._orders)
        os.environ[registry.VARIABLE] = registry_folder
        threading.Thread(target=self._end_with_orders, name="lpel-orders", daemon=True).start()
        with contextlib.ExitStack() as cleanup:
            try:
                # First, since the instance may be starting again meanwhile.
                submission = _unpacked(run, packed)
                cleanup.callback(submission.outputs.abandon)
                session = connect(run.instance, address=cluster if run.is_on_another_node else None)
                job = self._job = cleanup.enter_context(session).start_run(submission)
                with Stopping(job):
                    # Once this is answered, the instance lists the job.
                    self._answer(Begun(os.getpid(), job.name, job.report(timeline=False).records_skipped))
                    report = job.wait()
                outcome = Outcome(report.status, None, report)
            except Exception as error:
                outcome = self._outcome_of(error)
            print(
                f"job {show_id(run.job)} {outcome.status}: {outcome.cause or outcome.report}", file=sys.stderr
            )
            self._answer(outcome)

    def _outcome_of(self, error: Exception) -> Outcome:
        cause = (
            explained(error).replace(GONE, "the conductor died").encode(errors="backslashreplace").decode()
        )
        report = pickled = None
        with contextlib.suppress(Error):
            report = self._job.report() if self._job else None
        with contextlib.suppress(Exception):
            pickled = dumps(error)
        is_cancelled = self._job and self._job.status() == "cancelled"
        status: Status = "cancelled" if is_cancelled else "failed"
        return Outcome(status, cause, report, pickled, can_go_back=type(error) is PayloadsLost)

    def _answer(self, answer: Begun | Outcome) -> None:
        with contextlib.suppress(BrokenPipeError):
            pickle.dump(answer, self._answers)
            self._answers.flush()

    def _end_with_orders(self) -> None:
        os.read(self._orders.fileno(), 1)
        if self._job:
            self._job.cancel()
            time.sleep(PARTING_SECONDS)
        os._exit(1)


def _unpacked(run: Run, packed: bytes) -> Submission:
    sys.path[:], modules, texts, data, (*parts, values) = pickle.loads(packed)
    Importer().switch_to(modules)
    # A checkpoint compares the program's text. Without a time, an entry is not read again from its file.
    linecache.cache.update({file: (0, None, lines, file) for file, lines in texts.items()})
    held = received(data)
    see_everywhere(pickle.loads(values))
    del held
    net, source, sink, options = map(pickle.loads, parts)
    submission = _Resubmission(net, source, sink, options, travels=True)
    submission.run, submission.modules, submission.seconds_gone = run, modules, run.seconds_gone
    # The server sees to the next run.
    submission.stays_on_nodes = submission.can_go_back
    return submission


def _main() -> None:
    with open(os.dup(0), "rb") as orders, open(os.dup(1), "wb") as answers, open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        _Keeper(orders, answers).keep()


if __name__ == "__main__":
    _main()
