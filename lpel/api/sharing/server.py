"""`lpel serve`: keeps an instance up, starts it again when it dies, and answers for its jobs."""

from __future__ import annotations

import contextlib
import logging
import os
import signal
import threading
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import tenacity

from lpel.api.launch import launch
from lpel.api.sharing import registry
from lpel.api.sharing.counters import Counters
from lpel.api.sharing.detached import DetachedJob, DetachedJobs
from lpel.api.sharing.guest import enquire
from lpel.api.sharing.store import JobStore
from lpel.client.job import show_id
from lpel.client.options import LaunchOptions
from lpel.client.session import Session
from lpel.errors import InstanceError
from lpel.report import Report
from lpel.scratch import socket_folder
from lpel.wire import messages as m
from lpel.wire.pickled import Pickled
from lpel.wire.requests import answering

_LAUNCHES = 6
# An instance that dies sooner is not started again any sooner than this after its start.
_SHORTEST_LIFE_SECONDS = 1.0

_log = logging.getLogger("lpel")


class Server:
    def __init__(
        self, name: str, options: LaunchOptions, jobs_folder: str | None, most_restarts: int
    ) -> None:
        self._name = name
        self._options = options
        self._jobs_folder = jobs_folder
        self._most_restarts = most_restarts
        # None while the instance is being started again.
        self._session: Session | None = None
        self._changed = threading.Condition()
        self._counters = Counters()
        self._is_stop_final = False

    def serve(self, on_ready: Callable[[Session], None]) -> None:
        """On the main thread, until a signal's handler raises or the instance can no longer be started."""
        with contextlib.ExitStack() as held:
            announce = held.enter_context(registry.claimed(self._name))
            store = held.enter_context(contextlib.closing(JobStore(self._name, self._jobs_folder)))
            self._jobs = DetachedJobs(self._name, store, self._most_restarts, self._tell_metrics)
            address = os.path.join(held.enter_context(socket_folder()), "server")
            held.enter_context(answering(address, self._answer))
            on_cluster = held.enter_context(contextlib.ExitStack())
            if cluster := self._options.get("address"):
                from lpel.cluster.engine import nodes_kept

                on_cluster.enter_context(nodes_kept(cluster))
            held.callback(self._close_instance)
            session = self._launch()
            if cluster:
                from lpel.cluster.visiting import signposted

                on_cluster.enter_context(signposted(self._name, cluster, address))
            held.callback(lambda: self._jobs.close(is_final=self._is_stop_final))
            self._jobs.resume()
            announce(registry.Entry(os.getpid(), address, session.metrics_url))
            on_ready(session)
            while True:
                session = self._outlive(session)

    def _launch(self) -> Session:
        session = launch(**self._options)
        # Whoever scrapes a port that was picked at random must find it again.
        self._options["metrics_port"] = urlsplit(session.metrics_url or "").port
        with self._changed:
            self._session = session
            self._changed.notify_all()
        self._tell_metrics()
        return session

    def _outlive(self, session: Session) -> Session:
        began = time.monotonic()
        # Nothing was asked, so this only ever raises, when the conductor has died.
        with contextlib.suppress(InstanceError):
            enquire(session._link.engine.address)
        _log.warning("lpel: the conductor has died, so the instance starts again")
        self._counters.conductors_lost += 1
        self._close_instance()
        time.sleep(max(began + _SHORTEST_LIFE_SECONDS - time.monotonic(), 0))
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Exception),
            stop=tenacity.stop_after_attempt(_LAUNCHES),
            wait=tenacity.wait_exponential(),
            before_sleep=tenacity.before_sleep_log(_log, logging.WARNING),
            reraise=True,
        )
        return retrying(self._launch)

    def _close_instance(self) -> None:
        session, self._session = self._session, None
        if session:
            session.close()

    def _tell_metrics(self) -> None:
        records = [job.record for job in self._jobs.all()]
        with self._changed:
            samples = self._counters.samples(records)
            if session := self._session:
                session._link.send(m.Served(Pickled(samples)))

    def _answer(self, request: m.Message) -> m.Message:
        match request:
            case m.Locate():
                return self._locate()
            case m.Detach():
                return self._jobs.detach(request)
            case m.Ask(job=number) if job := self._jobs.get(number):
                return m.Reported(number, Pickled(self._report(job, request.with_timeline)), False)
            case m.Ask():
                return self._enquire(request)
            case m.Cancel(job=number) if job := self._jobs.get(number):
                self._jobs.cancel(job)
            case m.Cancel():
                self._enquire(request, m.ListJobs())
            case m.StopServing(is_forced=is_forced):
                self._stop(is_forced)
            case m.ListJobs():
                return m.Listed(0, self._listings())
        return m.Listed(0, [])

    def _locate(self) -> m.Located:
        """Waits for an instance that is being started again."""
        dead = None
        while True:
            with self._changed:
                while (session := self._session) is None or session is dead:
                    self._changed.wait()
            with contextlib.suppress(InstanceError):
                enquire(session._link.engine.address, m.ListJobs())
                return m.Located(session._link.engine.address, session.metrics_url)
            dead = session

    def _enquire(self, *requests: m.Message) -> m.Message:
        """Without a conductor, the answer is that of one which knows no job."""
        if session := self._session:
            with contextlib.suppress(InstanceError):
                return enquire(session._link.engine.address, *requests)
        return m.Listed(0, [])

    def _listings(self) -> list[m.Listing]:
        """A detached job stands in the place of its runs. Those of earlier conductors come first."""
        listed = self._enquire(m.ListJobs())
        assert isinstance(listed, m.Listed)
        detached, listings = self._jobs.all(), {}
        for listing in listed.jobs:
            job = next((job for job in detached if job.record.has_run(listing.job)), None)
            listings[job.record.id if job else listing.job] = job.listing() if job else listing
        return [*(job.listing() for job in detached if job.record.id not in listings), *listings.values()]

    def _report(self, job: DetachedJob, with_timeline: bool) -> Report:
        record = job.record
        if job.pid is not None:
            reported = self._enquire(m.Ask(record.id + record.runs - 1, with_timeline))
            if isinstance(reported, m.Reported):
                report: Report = reported.report.open()
                report.records_skipped = record.position
                return report
        return self._jobs.report(job) or _empty_report(record.name, record.position)

    def _stop(self, is_forced: bool) -> None:
        jobs = [] if is_forced else self._listings()
        if running := [f"{show_id(job.job)} ({job.name})" for job in jobs if job.status == "running"]:
            raise InstanceError(
                f"the instance {self._name!r} still runs {', '.join(running)}. "
                "Wait with `lpel jobs --wait`, use `lpel cancel`, or add --force."
            )
        # A second signal would cut the tidying short.
        if not self._is_stop_final:
            self._is_stop_final = True
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def _empty_report(name: str, skipped: int) -> Report:
    """For a job whose figures were lost with the conductor."""
    counts = ("in", "out", "finished", "in_flight", "cancelled", "late")
    times = ("seconds", "cpu_seconds", "latency_p50", "latency_p99", "latency_max")
    zeros: dict[str, Any] = dict.fromkeys([*(f"records_{count}" for count in counts), *times], 0)
    return Report(
        name=name,
        status="running",
        records_skipped=skipped,
        records_held={},
        latency_target=None,
        delivered_speed=None,
        stages=[],
        **zeros,
    )
