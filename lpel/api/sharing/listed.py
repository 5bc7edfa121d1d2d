"""A job of a shared instance, as any client sees it."""

from __future__ import annotations

import time
from math import inf
from typing import cast

from lpel.client.job import show_id
from lpel.errors import Cancelled, Error, InstanceError
from lpel.report import Report, Status
from lpel.wire import messages as m
from lpel.wire.requests import Ask

_POLL_SECONDS = 0.1


def listings(ask: Ask, request: m.Message | None = None) -> list[m.Listing]:
    listed = ask(request or m.ListJobs())
    assert isinstance(listed, m.Listed)
    return listed.jobs


class ListedJob:
    """It can be watched and cancelled, but its results go to its own client.

    A detached job keeps its `id` when it is restarted, and counts as "running" meanwhile.
    """

    def __init__(self, ask: Ask, listing: m.Listing) -> None:
        self.id, self.name = show_id(listing.job), listing.name
        self._ask = ask
        self._listing = listing

    @property
    def pid(self) -> int:
        """Of its client. It is 0 for one on another node, and for a detached job that is between runs."""
        return self._refresh().pid

    @property
    def error(self) -> str | None:
        """Why it failed or was cancelled."""
        return self._refresh().error

    @property
    def restarts(self) -> int:
        """How often the server has started this detached job again."""
        return self._refresh().restarts

    @property
    def restart_causes(self) -> list[m.Restart]:
        """The last twenty, oldest first. Each has the time `at`, in seconds since 1970, and a `cause`."""
        return self._refresh().causes

    def status(self) -> Status:
        return cast(Status, self._refresh().status)

    def report(self, *, timeline: bool = True) -> Report:
        """Of its latest run."""
        status = self.status()
        reported = self._ask(m.Ask(self._listing.job, timeline))
        if not isinstance(reported, m.Reported):
            raise self._forgotten()
        report: Report = reported.report.open()
        report.status = status
        if self._listing.is_restarting:
            report.waiting_for = "its restart"
        return report

    def wait(self, timeout: float | None = None) -> Report:
        """The final report. Raises `Cancelled`, or an `Error` with the message of what made it fail."""
        deadline = inf if timeout is None else time.monotonic() + timeout
        while (status := self.status()) == "running":
            if time.monotonic() > deadline:
                raise TimeoutError(f"the job {self.name!r} is still running after {timeout} s")
            time.sleep(_POLL_SECONDS)
        if self.error:
            raise (Cancelled if status == "cancelled" else Error)(self.error)
        return self.report()

    def cancel(self) -> None:
        """Harmless once it has ended."""
        self._ask(m.Cancel(self._listing.job))

    def __repr__(self) -> str:
        return f"<ListedJob {self.id} {self.name!r}, {self._listing.status}>"

    def _refresh(self) -> m.Listing:
        if self._listing.status == "running":
            found = [each for each in listings(self._ask) if each.job == self._listing.job]
            if not found:
                raise self._forgotten()
            self._listing = found[0]
        return self._listing

    def _forgotten(self) -> Error:
        return InstanceError(
            f"the instance has forgotten the job {self.name!r}: it ended with a conductor that died, "
            "or over a hundred jobs ago"
        )
