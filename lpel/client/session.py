"""An instance that the caller owns, and the jobs on it."""

from __future__ import annotations

import atexit
import contextlib
import threading
from collections import deque
from collections.abc import Iterable
from types import TracebackType
from typing import Self, Unpack

from governor import Policy, choose_policy
from governor.choice import GovernorLike
from hwmodel import Chip, load_chip
from lpel.client.job import Job
from lpel.client.options import ChipLike, JobOptions
from lpel.client.submission import Submission
from lpel.energy.site import Site, prepared
from lpel.errors import Cancelled, InstanceError, OptionError
from lpel.io.sink import SinkLike
from lpel.metrics.port import LOOPBACK, Port, open_port
from lpel.wire.link import Link
from lpel.wire.messages import Described, ToClient
from snet import Net, Record

_ENDED_JOBS_KEPT = 100
_CLOSING_SECONDS = 2.0


def launch(
    *,
    chip: ChipLike = "host",
    governor: GovernorLike = None,
    cores: int | None = None,
    control: bool = False,
    inline: bool = False,
    metrics_port: int | None = None,
    metrics_host: str = LOOPBACK,
    address: str | None = None,
) -> Session:
    """Start an instance: on a private Ray, on the Ray that is already running, or `inline` in this process.

    `chip` is "host", the name of an emulated chip, or the path of a profile. `cores` is for the host.
    With `control`, the governor sets the real frequencies while a job runs.
    With a `metrics_port`, Prometheus can scrape `session.metrics_url`; 0 picks a free port.
    With the `address` of a Ray cluster, or "auto", the cores are spread over all its nodes.
    """
    if address is not None:
        if inline:
            raise OptionError("an inline instance runs in this process, so it cannot have an address")
        from lpel.cluster.launching import cluster_link

        with cluster_link(address, chip, cores, governor, control=control) as spread:
            return Session(spread.chip, spread, open_port(metrics_host, metrics_port))
    loaded = load_chip(chip, cores=1 if inline and chip == "host" and cores is None else cores)
    with contextlib.ExitStack() as machine:
        loaded, site = machine.enter_context(prepared(loaded, control=control))
        link = _link(loaded, choose_policy(governor, loaded), site, inline=inline)
        session = Session(loaded, link, open_port(metrics_host, metrics_port))
        session._machine.push(machine.pop_all())
    return session


def _link(chip: Chip, policy: Policy, site: Site | None, *, inline: bool) -> Link:
    if inline:
        from lpel.runtime.inline import InlineLink

        return InlineLink(chip, policy, site)
    from lpel.cluster.instance import RayLink

    return RayLink(chip, policy, site)


class Session:
    """Leaving `with` waits for the jobs that have sinks, and cancels the rest. An exception cancels all."""

    def __init__(self, chip: Chip, link: Link, port: Port | None = None) -> None:
        self.chip = chip
        self.metrics_url = port.url if port else None
        self._port = port
        self._link = link
        self._machine = contextlib.ExitStack()
        self._lock = threading.Lock()
        self._running: dict[int, Job] = {}
        self._ended: deque[Job] = deque(maxlen=_ENDED_JOBS_KEPT)
        # Jobs with sinks that have not succeeded, and whose fate nobody has waited for.
        self._unwatched: list[Job] = []
        self._gone: BaseException | None = None
        self._is_closed = False
        try:
            link.start(self._receive, self._lose)
            if port:
                link.send(port.lend())
        except BaseException:
            self._disconnect()
            raise
        atexit.register(self.close)

    def submit(
        self, net: Net, source: Iterable[Record], sink: SinkLike | None = None, **options: Unpack[JobOptions]
    ) -> Job:
        """Start a job. docs/python.md lists the options."""
        submission = Submission(net, source, sink, options, travels=self._link.is_remote)
        try:
            return self.start(submission)
        except BaseException:
            submission.outputs.abandon()
            raise

    def start(self, submission: Submission) -> Job:
        submit = submission.message(self.chip.cores, with_modules=self._link.is_shared)
        if self._gone:
            raise InstanceError(str(self._gone))
        # Outside the lock, which other jobs need: this opens the source and the sinks, and they may be slow.
        job = Job(submission, submit, self.chip, self._link)
        with self._lock:
            gone = self._gone
            self._running[submit.job] = job
            self._unwatched = [
                old
                for old in self._unwatched
                if old.status() in ("running", "failed") and not old.was_awaited
            ]
            if job.has_sink:
                self._unwatched.append(job)
            if not gone:
                self._link.send(submit)
        job._feeder.start()
        if gone:
            self._lose(gone)
        return job

    def jobs(self) -> list[Job]:
        """The last hundred jobs that ended, and then those that are running."""
        with self._lock:
            return [*self._ended, *self._running.values()]

    def close(self) -> None:
        """Cancel every job that is still running, and stop the instance."""
        if self._is_closed:
            return
        self._is_closed = True
        try:
            jobs = [*self.jobs(), *self._unwatched]
            for job in jobs:
                job.cancel()
            for job in jobs:
                job._ended.wait(_CLOSING_SECONDS)
        finally:
            self._lose(InstanceError("the session is closed"))
            with self._machine:
                self._disconnect()
            atexit.unregister(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            failures = [] if error else [failure for job in self._unwatched if (failure := _failure_of(job))]
        finally:
            self.close()
        if failures:
            raise failures[0]

    def _disconnect(self) -> None:
        if self._port:
            self._port.close()
        self._link.close()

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
