"""Which client each job belongs to, and what other clients may learn of it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

from msgspec import Struct, field

from lpel.errors import InstanceError
from lpel.wire import messages as m
from lpel.wire.pickled import Pickled

REQUESTS = frozenset({m.Submit, m.Ask, m.Concluded, m.ListJobs, m.Malformed})

_ENDED_JOBS_KEPT = 100


class Peer(Struct, eq=False):
    """Whoever has joined the conductor. `post` queues a message for it."""

    hello: m.Hello
    post: Callable[[m.Message], None]


class _Entry(Struct):
    listing: m.Listing
    client: Peer | None
    # Who waits for a report, in the order of asking.
    askers: deque[Peer | None] = field(default_factory=deque)
    final: m.Reported | None = None


class Clients:
    """`step` hands a message to the conductor."""

    def __init__(self, step: Callable[[m.Message], None]) -> None:
        self._step = step
        self._jobs: dict[int, _Entry] = {}
        self._ended: deque[int] = deque()

    def handle(self, request: m.Message, client: Peer) -> None:
        match request:
            case m.Submit(job=job, name=name):
                self._jobs[job] = _Entry(m.Listing(job, name, client.hello.pid), client)
                self._step(request)
            case m.Malformed(job=job, kind=kind, cause=cause):
                if kind == "Submit":
                    # Only a job that has begun can fail, and be reported on.
                    self.handle(m.Submit(job, "?", Pickled(data=b""), [m.StageShape("?")]), client)
                error = InstanceError(f"the conductor cannot read this job's {kind} message: {cause}")
                self._step(m.Failed(job, Pickled(error)))
            case m.Ask(job=job):
                self._ask(request, self._jobs.get(job), client)
            case m.Concluded(job=job, status=status, error=error) if job in self._jobs:
                listing = self._jobs[job].listing
                listing.status, listing.error = status, error
            case m.ListJobs():
                client.post(m.Listed(0, [entry.listing for entry in self._jobs.values()]))

    def tell(self, message: m.ToClient) -> None:
        entry = self._jobs.get(message.job)
        if entry is None or entry.final:
            return
        if type(message) is not m.Reported:
            if entry.client:
                entry.client.post(message)
        elif message.is_final:
            self._end(entry, message)
        elif entry.askers and (asker := entry.askers.popleft()):
            asker.post(message)

    def leave(self, client: Peer) -> None:
        """Nobody is left to feed its jobs or to take their results, so they are cancelled."""
        for job, entry in list(self._jobs.items()):
            entry.askers = deque(None if asker is client else asker for asker in entry.askers)
            if entry.client is client:
                entry.client = None
                if entry.listing.status == "running":
                    entry.listing.status, entry.listing.error = "cancelled", "its client went away"
                self._step(m.Cancel(job))

    def _ask(self, ask: m.Ask, entry: _Entry | None, client: Peer) -> None:
        if entry is None:
            client.post(m.Listed(ask.job, []))
        elif entry.final:
            client.post(entry.final)
        else:
            entry.askers.append(client)
            self._step(ask)

    def _end(self, entry: _Entry, final: m.Reported) -> None:
        entry.final = final
        for client in filter(None, {entry.client, *entry.askers}):
            client.post(final)
        entry.askers.clear()
        self._ended.append(final.job)
        if len(self._ended) > _ENDED_JOBS_KEPT:
            del self._jobs[self._ended.popleft()]
