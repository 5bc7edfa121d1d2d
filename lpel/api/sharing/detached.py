"""A server's detached jobs. Each has a thread, which runs it in one keeper after another until it ends."""

from __future__ import annotations

import contextlib
import logging
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future

import psutil

from lpel.api.sharing.keeper_process import Begun, KeeperProcess, Outcome, Run
from lpel.api.sharing.records import RELEASE, JobRecord
from lpel.api.sharing.store import JobStore
from lpel.client.job import show_id
from lpel.errors import CheckpointError, InstanceError, explained
from lpel.report import Report
from lpel.wire import messages as m
from lpel.wire.pickled import Pickled

STOPPED = "the server was stopped"

_ENDED_JOBS_KEPT = 100

_log = logging.getLogger("lpel")


class DetachedJob:
    def __init__(self, record: JobRecord) -> None:
        self.record = record
        # Of the run that has begun, if one has.
        self.pid: int | None = None
        self.keeper: KeeperProcess | None = None
        self.thread: threading.Thread | None = None
        self.is_halted = threading.Event()

    def listing(self) -> m.Listing:
        record = self.record
        is_restarting = record.status == "running" and self.pid is None and record.restarts > 0
        return m.Listing(
            *(record.id, record.name, self.pid or 0, record.status, record.error),
            *(record.restarts, record.causes, is_restarting),
        )

    def halt(self) -> None:
        """Returns when no run is left. No other begins."""
        if keeper := self.keeper:
            with contextlib.suppress(InstanceError):
                keeper.end()
        if self.thread:
            self.thread.join()


class DetachedJobs:
    """Safe from any thread. `on_change` is called whenever a record has been saved."""

    def __init__(self, name: str, store: JobStore, most_restarts: int, on_change: Callable[[], None]) -> None:
        self._name = name
        self._store = store
        self._most_restarts = most_restarts
        self._on_change = on_change
        self._lock = threading.RLock()
        self._jobs = {record.id: DetachedJob(record) for record in store.records()}
        self._is_closed = False

    def all(self) -> list[DetachedJob]:
        with self._lock:
            return list(self._jobs.values())

    def get(self, job: int) -> DetachedJob | None:
        return self._jobs.get(job)

    def resume(self) -> None:
        """Take up the jobs that the server before left unfinished."""
        with self._lock:
            for job in self._running():
                record, pause = job.record, 0.0
                if record.began is not None:
                    has_rebooted = psutil.boot_time() > record.began
                    cause = "the machine went down" if has_rebooted else "the server died"
                    # For all that is known, the run ended as soon as it began.
                    record.began = time.time()
                    pause = record.fail(cause, record.began, self._most_restarts)
                if record.status == "running" and record.release != RELEASE:
                    advice = "Submit it again, and it goes on from its checkpoint."
                    record.end(
                        "failed", f"it was detached by {record.release}, and this is {RELEASE}. {advice}"
                    )
                self._save(job)
                if record.status == "running":
                    self._start(job, pause)

    def detach(self, detach: m.Detach) -> m.Message:
        """Returns once the job has begun, or has failed to."""
        job = DetachedJob(
            JobRecord(
                id=int.from_bytes(os.urandom(6)),
                name=detach.name,
                submitted=time.time(),
                checkpoint=detach.checkpoint,
                node=detach.node,
            )
        )
        first = Future[Begun | Outcome]()
        with self._lock:
            if self._is_closed:
                raise InstanceError(STOPPED)
            self._require_no_twin(job.record)
            self._store.add(job.record, detach.package)
            self._jobs[job.record.id] = job
            self._start(job, 0.0, detach.package, first)
        if isinstance(answer := first.result(), Begun):
            return m.Listed(0, [job.listing()])
        error = InstanceError(f"the detached job could not start: {answer.cause or STOPPED}")
        return m.Refused(Pickled(error, answer.error))

    def cancel(self, job: DetachedJob) -> None:
        self._halt([job], lambda record: record.end("cancelled", f"the job {record.name!r} was cancelled"))

    def close(self, *, is_final: bool) -> None:
        """Unless it is final, jobs with checkpoints go on under the next server."""
        with self._lock:
            self._is_closed = True
        if is_final:
            self._halt(self.all(), lambda record: record.end("failed", STOPPED))
        else:
            self._halt(self.all(), lambda record: record.suspend(STOPPED, time.time()))

    def report(self, job: DetachedJob) -> Report | None:
        """Of its last run that has ended with one."""
        return self._store.report(job.record)

    def _running(self) -> list[DetachedJob]:
        return [job for job in self._jobs.values() if job.record.status == "running"]

    def _require_no_twin(self, new: JobRecord) -> None:
        """The lock on a checkpoint folder would not do, since it is free between two runs."""
        for old in (job.record for job in self._running()):
            if new.shares_checkpoints_with(old):
                raise CheckpointError(
                    f"the checkpoint folder {new.checkpoint} is in use by the job {show_id(old.id)} "
                    f"({old.name}), which the server keeps running. To replace that job, cancel it first."
                )

    def _halt(self, jobs: list[DetachedJob], note: Callable[[JobRecord], None]) -> None:
        """The records are saved first, so that a crash in between changes nothing."""
        with self._lock:
            for job in jobs:
                if job.record.status == "running" and not job.is_halted.is_set():
                    job.is_halted.set()
                    note(job.record)
                    self._save(job)
        halting = [threading.Thread(target=job.halt) for job in jobs if job.thread]
        for thread in halting:
            thread.start()
        for thread in halting:
            thread.join()

    def _start(self, job: DetachedJob, *arguments: object) -> None:
        job.thread = threading.Thread(target=self._keep, args=(job, *arguments), name="lpel-job", daemon=True)
        job.thread.start()

    def _keep(
        self,
        job: DetachedJob,
        pause: float,
        package: bytes = b"",
        first: Future[Begun | Outcome] | None = None,
    ) -> None:
        record, outcome = job.record, Outcome("cancelled", None)
        while record.status == "running" and not job.is_halted.wait(pause):
            try:
                outcome = self._run(job, package or self._store.package(record), first)
            except Exception as error:
                outcome = Outcome("failed", explained(error))
            if first and not first.done():
                break
            with self._lock:
                job.pid = None
                # A job whose output is complete has finished, whatever it was told meanwhile.
                if outcome.status == "finished" or (
                    outcome.status != "failed" and not job.is_halted.is_set()
                ):
                    record.end(outcome.status, outcome.cause)
                elif not job.is_halted.is_set():
                    pause = record.fail(
                        outcome.cause or "", time.time(), self._most_restarts, outcome.can_go_back
                    )
                    fate = f"restarts in {pause:g} s" if record.status == "running" else "has failed"
                    _log.warning(
                        "lpel: the job %s (%s) %s: %s", show_id(record.id), record.name, fate, outcome.cause
                    )
                self._save(job, outcome.report)
        if first and not first.done():
            self._forget(job)
            first.set_result(outcome)

    def _run(self, job: DetachedJob, package: bytes, first: Future[Begun | Outcome] | None) -> Outcome:
        record = job.record
        with _keeper_on(record.node) as keeper:
            with self._lock:
                if job.is_halted.is_set():
                    return Outcome("cancelled", None)
                gone = time.time() - record.submitted if record.runs else 0.0
                run = Run(self._name, record.id, record.begin_run(time.time()), gone, bool(record.node))
                job.keeper = keeper
                self._save(job)
            if isinstance(begun := keeper.start(run, package), Outcome):
                return begun
            with self._lock:
                job.pid, record.name = 0 if record.node else begun.pid, begun.name
                record.note_position(begun.position)
                self._save(job)
            if first and not first.done():
                first.set_result(begun)
            return keeper.wait()

    def _save(self, job: DetachedJob, report: Report | None = None) -> None:
        try:
            self._store.save(job.record, report)
            ended = [
                each for each in self._jobs.values() if each.record.status != "running" and each is not job
            ]
            for old in ended[: 1 - _ENDED_JOBS_KEPT]:
                self._forget(old)
        except OSError as error:
            _log.warning("lpel: cannot save the job %s in %s: %s", job.record.name, self._store.folder, error)
        self._on_change()

    def _forget(self, job: DetachedJob) -> None:
        with self._lock, contextlib.suppress(OSError):
            self._jobs.pop(job.record.id, None)
            self._store.remove(job.record)


def _keeper_on(node: m.Node | None) -> contextlib.AbstractContextManager[KeeperProcess]:
    if node is None:
        return contextlib.nullcontext(KeeperProcess())
    from lpel.cluster.visiting import made_on

    return made_on(node, KeeperProcess)
