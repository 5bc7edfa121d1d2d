"""An instance that the caller owns, and the jobs on it."""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
from collections import deque
from collections.abc import AsyncIterable, Iterable
from types import TracebackType
from typing import TYPE_CHECKING, Self, Unpack
from weakref import WeakSet

from hwmodel import Chip
from lpel.client.job import Job, may_hold_job_locks
from lpel.client.options import JobOptions
from lpel.client.splitting import share_writing
from lpel.client.submission import Submission
from lpel.client.threads import is_on_top_of
from lpel.errors import Cancelled, InstanceError
from lpel.io.routing import Sinks
from lpel.metrics.port import Port
from lpel.wire.link import Engine, Link
from lpel.wire.messages import Described, ToClient
from snet import BoxError, Net, Record

if TYPE_CHECKING:
    from lpel.client.rerun import RerunJob
    from lpel.client.service import Service

_ENDED_JOBS_KEPT = 100
_CLOSING_SECONDS = 2.0


class Session:
    """Leaving `with` waits for the jobs that have sinks and for the calls that services have taken, and
    cancels the rest. An exception cancels all."""

    def __init__(
        self, chip: Chip, engine: Engine, held: contextlib.ExitStack, port: Port | None = None
    ) -> None:
        # What is `held` is let go of after the engine has stopped.
        self.chip = chip
        self.metrics_url = port.url if port else None
        self._link = link = Link(engine)
        self._held = held
        held.callback(link.close)
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._running: dict[int, Job] = {}
        self._ended: deque[Job] = deque(maxlen=_ENDED_JOBS_KEPT)
        # Jobs with sinks that have not succeeded, and whose fate nobody has waited for.
        self._unwatched: list[Job] = []
        self._services: list[Service] = []
        self._reruns: WeakSet[RerunJob] = WeakSet()
        self._gone: BaseException | None = None
        self._is_closed = False
        try:
            link.start(self._receive, self._lose)
            if port:
                link.send(port.lend())
        except BaseException:
            held.close()
            raise
        atexit.register(self.close)

    def submit(
        self, net: Net, source: Iterable[Record], sink: Sinks | None = None, **options: Unpack[JobOptions]
    ) -> Job:
        """Start a job, and return it at once.

        A duration is a number of seconds, a `timedelta`, or text such as "200ms" or "10min". A size is a
        number of bytes, or text such as "64MB".

        Args:
            net: The program.
            source: An iterable or async iterable of dicts, such as what `lpel.read` gives, or a table of
                pandas, Polars or Arrow.
            sink: A function of one record, or an `lpel.Sink`. For a net that uses `snet.to`, a dict
                with one of those for each name. Without a sink, iterate over the job.

        Keyword Args:
            name: The job's name in reports. The default is that of its first stage.
            latency: The target for p99. On the host without `control`, records then wait for most of it,
                so that fewer calls and wake-ups do the work.
            cost: A hint of what each record will cost, in any unit, such as its tokens or bytes: a label, or
                a function of the record. Text, bytes and lists count by their length. With a `latency`, the
                governor then hurries only the records that need it.
            deadline: Finish the whole input within this time, on the least energy.
            rate: Offer so many records a second.
            trace: Offer records at the times in this trace, which repeats if the source is longer.
            speedup: Play the trace so many times as fast.
            ordered: With False, batches of results leave as they finish, unless the job has checkpoints.
            fuse: With False, every box is a stage of its own.
            state_memory: State beyond this size goes to disk. The default is 128 MB for each core, and at
                least 256 MB.
            state_limit: The job fails, naming the step, when its state in memory and on disk outgrows this.
            record: Write the job's arrivals and costs to this file, as a trace.
            errors: A sink for the records that fail. With the default, "raise", one fails the job.
            overflow: What becomes of a live or paced source's records when the job has no room. "block"
                makes the source wait, "drop" drops them, and "latest" keeps only the newest. The default
                is the source's own, which is mostly "block".
            checkpoint: Save progress in this folder, and resume from what is there.
            checkpoint_every: The time between checkpoints. The default is one second.
            accept_changes: Resume although the program has changed.
        """
        return self.start(Submission(net, source, sink, options, travels=self._link.is_remote))

    async def asubmit(
        self,
        net: Net,
        source: Iterable[Record] | AsyncIterable[Record],
        sink: Sinks | None = None,
        **options: Unpack[JobOptions],
    ) -> Job:
        """As `submit`, but without blocking the event loop, on which an async source then runs."""
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        from lpel.io.async_source import on_this_loop

        thread = ThreadPoolExecutor(1, "submit")
        starting = thread.submit(self.submit, net, on_this_loop(source), sink, **options)
        thread.shutdown(wait=False)
        try:
            return await asyncio.shield(asyncio.wrap_future(starting))
        except asyncio.CancelledError:
            starting.add_done_callback(lambda done: None if done.exception() else done.result().cancel())
            raise

    def service(self, net: Net, *, max_calls: int = 10_000, **options: Unpack[JobOptions]) -> Service:
        """Start a job that answers calls, and return once its class boxes have been built.

        Calls from all threads and tasks share the groups of a box that has `batch=`.

        Args:
            net: The program. It may have boxes and `snet.stateful`, but no windows, folds or joins.
            max_calls: With so many calls in progress, another raises `Overloaded`.

        Keyword Args:
            latency: The target for p99. A call may wait for most of it, so that groups fill. When calls
                have queued for longer than this, new ones raise `Overloaded`.
            name: As for `submit`, and so are `fuse`, `record`, `state_memory` and `state_limit`.
        """
        from lpel.client.service import Service  # Most programs can start without it.

        service = Service(self.submit, net, max_calls, options)
        with self._lock:
            self._services = [each for each in self._services if each.is_running] + [service]
        return service

    def start(self, submission: Submission) -> Job:
        if self._link.engine.is_local or not submission.can_go_back:
            job = self.start_run(submission)
        else:
            from lpel.client.rerun import RerunJob  # Only a cluster needs it.

            submission.stays_on_nodes = True
            job = RerunJob(submission, self.start_run)
            with self._lock:
                self._reruns.add(job)
        with self._lock:
            self._unwatched = [
                old
                for old in self._unwatched
                if old.status() in ("running", "failed") and not old.was_awaited
            ]
            if job.has_sink:
                self._unwatched.append(job)
        return job

    def start_run(self, submission: Submission) -> Job:
        """One run of a job, which nothing here follows up or waits for."""
        try:
            return self._open(submission)
        except BaseException:
            submission.outputs.abandon()
            raise

    def _open(self, submission: Submission) -> Job:
        share_writing(submission, self._link)
        submit = submission.message(
            self.chip.cores, with_modules=self._link.is_shared, on_cluster=not self._link.engine.is_local
        )
        if self._link.is_remote:
            program = submit.program.open()
            from lpel.wire.generators import times_sent

            program.times_sent = times_sent(submission.plan.net, program.net.pickled())
        if self._gone:
            raise InstanceError(str(self._gone))
        # Outside the lock, which other jobs need: this opens the source and the sinks, and they may be slow.
        job = Job(submission, submit, self.chip, self._link)
        with self._lock:
            gone = self._gone
            self._running[submit.job] = job
            if not gone:
                self._link.send(submit)
        job._feeder.start()
        if gone:
            self._lose(gone)
        return job

    def jobs(self) -> list[Job]:
        """The last hundred jobs that ended, and then those that are running."""
        with self._lock:
            wholes = {run: job for job in self._reruns for run in job.run_ids}
            runs = [*self._ended, *self._running.values()]
        return list(dict.fromkeys(wholes.get(run.id, run) for run in runs))

    def close(self) -> None:
        """Cancel every job that is still running, and stop the instance."""
        # A forked child that exits must not stop its parent's instance.
        if self._is_closed or os.getpid() != self._pid:
            return
        self._is_closed = True
        if may_hold_job_locks() or is_on_top_of(Session.start, Session.jobs):
            # What a signal handler has interrupted keeps its locks until the handler returns.
            closer = threading.Thread(target=self._wind_up, name="lpel-close", daemon=False)
            closer.start()
            closer.join(_CLOSING_SECONDS)
        else:
            self._wind_up()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            for service in [] if error else self._services:
                service.stop()
            failures = [] if error else [failure for job in self._unwatched if (failure := _failure_of(job))]
        finally:
            self.close()
        if failures:
            raise failures[0]

    def _wind_up(self) -> None:
        try:
            jobs = [*self.jobs(), *self._unwatched]
            for job in jobs:
                job.cancel()
            for job in jobs:
                job._ended.wait(_CLOSING_SECONDS)
        finally:
            self._lose(InstanceError("the session is closed"))
            self._held.close()
            atexit.unregister(self.close)

    def _receive(self, message: ToClient) -> None:
        if job := self._running.get(message.job):
            job._receive(message)
            if job._is_over:
                self._retire(message.job)
        elif isinstance(message, Described):
            self.chip = message.chip.open()

    def _retire(self, job: int) -> None:
        with self._lock:
            if job in self._running:
                if self._running[job].status() == "failed":
                    for earlier in self._ended:
                        _drop_frames(earlier._error)
                self._ended.append(self._running.pop(job))

    def _lose(self, error: BaseException) -> None:
        with self._lock:
            self._gone = self._gone or error
            running = dict(self._running)
        for number, job in running.items():
            job._conclude(None, error)
            self._retire(number)


def _failure_of(job: Job) -> Exception | None:
    """Waits for a job. A failure that the user has already been told of is not raised again."""
    try:
        if not job.was_awaited:
            with contextlib.suppress(Cancelled):
                job.wait()
    except Exception as error:
        return error
    return None


def _drop_frames(error: BaseException | None) -> None:
    """Inline, they hold a class box and its model. The message has their text, and a debugger needs only
    those of the latest failure."""
    seen: list[BaseException] = []
    error = error if isinstance(error, BoxError) else None
    while error is not None and error not in seen:
        seen.append(error.with_traceback(None))
        error = error.__cause__ or error.__context__
