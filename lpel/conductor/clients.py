"""Which client each job belongs to, and what other clients may learn of it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from lpel.wire import messages as m
from lpel.wire.mailbox import Mailbox

REQUESTS = frozenset({m.Submit, m.Ask, m.Concluded, m.ListJobs})

_ENDED_JOBS_KEPT = 100


@dataclass
class _Entry:
    listing: m.Listing
    client: Mailbox | None
    # Who waits for a report, in the order of asking.
    askers: deque[Mailbox | None] = field(default_factory=deque)
    final: m.Reported | None = None


class Clients:
    """`post` queues a message for a client, and `step` hands one to the conductor."""

    def __init__(self, post: Callable[[Mailbox, m.Message], None], step: Callable[[m.Message], None]) -> None:
        self._post = post
        self._step = step
        self._jobs: dict[int, _Entry] = {}
        self._ended: deque[int] = deque()

    def handle(self, request: m.Message, client: Mailbox, pid: int) -> None:
        match request:
            case m.Submit(job=job, name=name):
                self._jobs[job] = _Entry(m.Listing(job, name, pid), client)
                self._step(request)
            case m.Ask(job=job):
                self._ask(request, self._jobs.get(job), client)
            case m.Concluded(job=job, status=status, error=error) if job in self._jobs:
                listing = self._jobs[job].listing
                listing.status, listing.error = status, error
            case m.ListJobs():
                self._post(client, m.Listed(0, [entry.listing for entry in self._jobs.values()]))

    def tell(self, message: m.ToClient) -> None:
        entry = self._jobs.get(message.job)
        if entry is None or entry.final:
            return
        if type(message) is not m.Reported:
            if entry.client:
                self._post(entry.client, message)
        elif message.is_final:
            self._end(entry, message)
        elif entry.askers and (asker := entry.askers.popleft()):
            self._post(asker, message)

    def leave(self, client: Mailbox) -> None:
        """Nobody is left to feed its jobs or to take their results, so they are cancelled."""
        for job, entry in list(self._jobs.items()):
            entry.askers = deque(None if asker is client else asker for asker in entry.askers)
            if entry.client is client:
                entry.client = None
                if entry.listing.status == "running":
                    entry.listing.status, entry.listing.error = "cancelled", "its client went away"
                self._step(m.Cancel(job))

    def _ask(self, ask: m.Ask, entry: _Entry | None, client: Mailbox) -> None:
        if entry is None:
            self._post(client, m.Listed(ask.job, []))
        elif entry.final:
            self._post(client, entry.final)
        else:
            entry.askers.append(client)
            self._step(ask)

    def _end(self, entry: _Entry, final: m.Reported) -> None:
        entry.final = final
        for client in filter(None, {entry.client, *entry.askers}):
            self._post(client, final)
        entry.askers.clear()
        self._ended.append(final.job)
        if len(self._ended) > _ENDED_JOBS_KEPT:
            del self._jobs[self._ended.popleft()]
