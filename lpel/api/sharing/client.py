"""A session on an instance that `lpel serve` owns."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from typing import Unpack

from lpel.api.sharing import registry
from lpel.api.sharing.detaching import start_detached
from lpel.api.sharing.guest import Guest
from lpel.api.sharing.listed import ListedJob, listings
from lpel.client.options import JobOptions
from lpel.client.session import Session
from lpel.errors import OptionError
from lpel.io.routing import Sinks
from snet import Net, Record

# Anything shorter could match some id by chance.
_SHORTEST_ID = 4
_PARTING_SECONDS = 30.0


def connect(name: str = registry.DEFAULT_NAME, *, address: str | None = None) -> SharedSession:
    """Attach to the instance that `lpel serve` runs under this name, for this user on this machine.

    With the `address` of a Ray cluster, or "auto", it may be served on any node of that.
    """
    if address is None:
        entry = registry.find(name)
        return SharedSession(name, None, Guest(entry.mailbox), entry.metrics_url, contextlib.ExitStack())
    from lpel.cluster.visiting import visit

    with contextlib.ExitStack() as tunnel:
        mailbox, metrics_url = tunnel.enter_context(visit(name, address))
        return SharedSession(name, address, Guest(mailbox), metrics_url, tunnel.pop_all())


class SharedSession(Session):
    """Closing it ends its own jobs, and leaves the instance running."""

    def __init__(
        self,
        name: str,
        cluster: str | None,
        guest: Guest,
        metrics_url: str | None,
        held: contextlib.ExitStack,
    ) -> None:
        super().__init__(guest.chip, guest, held)
        self.name = name
        self.metrics_url = metrics_url
        self._cluster = cluster
        self._address = guest.address
        if cluster:
            # The tunnel ends with this session, and may still hold the news of how its jobs ended.
            held.callback(self._link.await_arrival, _PARTING_SECONDS)

    def detach(
        self, net: Net, source: Iterable[Record], sink: Sinks, **options: Unpack[JobOptions]
    ) -> ListedJob:
        """Start a job that outlives this process. Its source and sink are pickled, and used elsewhere."""
        return self.job(start_detached(self.name, self._cluster, net, source, sink, options))

    def all_jobs(self) -> list[ListedJob]:
        """Those of every client, oldest first: the running ones, and the last hundred that ended."""
        return [ListedJob(self._address, listing) for listing in listings(self._address)]

    def job(self, wanted: str) -> ListedJob:
        """The job with this name, or whose id starts so. A running job is preferred to those that ended."""
        jobs = self.all_jobs()
        found = [job for job in jobs if job.name == wanted]
        if not found and len(wanted) >= _SHORTEST_ID:
            found = [job for job in jobs if job.id.startswith(wanted)]
        found = [job for job in found if job.status() == "running"] or found[-1:]
        if not found:
            raise OptionError(f"the instance {self.name!r} has no job {wanted!r}")
        if len(found) > 1:
            raise OptionError(f"{wanted!r} could be any of the jobs {', '.join(job.id for job in found)}")
        return found[0]
