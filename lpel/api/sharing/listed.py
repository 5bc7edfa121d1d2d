"""A job of a shared instance, as any client sees it."""

from __future__ import annotations

import time
from math import inf
from typing import cast

from lpel.api.sharing.guest import enquire
from lpel.client.job import show_id
from lpel.errors import Cancelled, Error
from lpel.report import Report, Status
from lpel.wire import messages as m

_POLL_SECONDS = 0.1


def listings(address: str, *first: m.Message) -> list[m.Listing]:
    listed = enquire(address, *first, m.ListJobs())
    assert isinstance(listed, m.Listed)
    return listed.jobs


class ListedJob:
    """It can be watched and cancelled, but its results go to its own client, whose process is `pid`.

    That is 0 for a client that came through Ray.
    """

    def __init__(self, address: str, listing: m.Listing) -> None:
        self.id, self.name, self.pid = show_id(listing.job), listing.name, listing.pid
        self._address = address
        self._listing = listing

    @property
    def error(self) -> str | None:
        """Why it failed or was cancelled."""
        return self._refresh().error

    def status(self) -> Status:
        return cast(Status, self._refresh().status)

    def report(self, *, timeline: bool = True) -> Report:
        status = self.status()
        reported = enquire(self._address, m.Ask(self._listing.job, timeline))
        if not isinstance(reported, m.Reported):
            raise self._forgotten()
        report: Report = reported.report.open()
        report.status = status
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
        listings(self._address, m.Cancel(self._listing.job))

    def __repr__(self) -> str:
        return f"<ListedJob {self.id} {self.name!r}, {self._listing.status}>"

    def _refresh(self) -> m.Listing:
        if self._listing.status == "running":
            found = [each for each in listings(self._address) if each.job == self._listing.job]
            if not found:
                raise self._forgotten()
            self._listing = found[0]
        return self._listing

    def _forgotten(self) -> Error:
        return Error(f"the job {self.name!r} ended so many jobs ago that the instance has forgotten it")
