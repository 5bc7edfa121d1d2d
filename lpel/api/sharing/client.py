"""A session on an instance that `lpel serve` owns."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Unpack

from lpel.api.sharing import registry
from lpel.api.sharing.guest import Guest
from lpel.api.sharing.listed import ListedJob, listings
from lpel.api.sharing.package import pack
from lpel.client.options import JobOptions, job_settings
from lpel.client.session import Session
from lpel.errors import OptionError
from lpel.io.names import is_object
from lpel.io.objects.url import object_at
from lpel.io.routing import Sinks
from lpel.wire import messages as m
from lpel.wire.requests import Ask, accepted, request
from snet import Net, Record

# Anything shorter could match some id by chance.
_SHORTEST_ID = 4
_PARTING_SECONDS = 30.0


def connect(name: str = registry.DEFAULT_NAME, *, address: str | None = None) -> SharedSession:
    """Attach to the instance that `lpel serve` runs under this name, for this user on this machine.

    With the `address` of a Ray cluster, or "auto", it may be served on any node of that.
    """
    with contextlib.ExitStack() as held:
        ask, node = held.enter_context(server_named(name, address))
        located = ask(m.Locate())
        assert isinstance(located, m.Located)
        mailbox = located.mailbox
        if address is not None:
            from lpel.cluster.visiting import tunnelled

            mailbox = held.enter_context(tunnelled(name, mailbox))
        session = SharedSession(Guest(mailbox), held.pop_all(), ask, address, node)
    session.name, session.metrics_url = name, located.metrics_url
    return session


@contextlib.contextmanager
def server_named(name: str, address: str | None) -> Iterator[tuple[Ask, m.Node | None]]:
    """Gives the way to ask it, and this process's node if that is not the server's."""
    if address is None:
        yield partial(_ask_here, name), None
        return
    from lpel.cluster.visiting import visit

    with visit(name, address) as found:
        yield found


def _ask_here(name: str, message: m.Message) -> m.Message:
    """By name, so that a server which has been restarted is found."""
    return accepted(request(registry.find(name).mailbox, message))


class SharedSession(Session):
    """Closing it ends its own jobs, and leaves the instance running."""

    name: str

    def __init__(
        self, guest: Guest, held: contextlib.ExitStack, ask: Ask, cluster: str | None, node: m.Node | None
    ) -> None:
        super().__init__(guest.chip, guest, held)
        self._ask = ask
        self._cluster = cluster
        self._node = node
        if cluster:
            # The tunnel ends with this session, and may still hold the news of how its jobs ended.
            held.callback(self._link.await_arrival, _PARTING_SECONDS)

    def detach(
        self, net: Net, source: Iterable[Record], sink: Sinks, **options: Unpack[JobOptions]
    ) -> ListedJob:
        """Start a job that outlives this process. Its source and sink are pickled, and used elsewhere.

        If it has a `checkpoint`, the server starts it again after a failure.
        """
        settings = job_settings(options)
        folder = settings.checkpoint
        folder = folder and (str(object_at(folder)) if is_object(folder) else os.path.realpath(folder))
        folder = folder and folder.encode(errors="backslashreplace").decode()
        package = pack(net, source, sink, options, self._cluster)
        [listing] = listings(self._ask, m.Detach(settings.name or "", folder, self._node, package))
        return ListedJob(self._ask, listing)

    def all_jobs(self) -> list[ListedJob]:
        """Those of every client, oldest first: the running ones, and the last hundred that ended."""
        return [ListedJob(self._ask, listing) for listing in listings(self._ask)]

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
