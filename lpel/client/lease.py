"""A client's side of a lease: small batches go straight to a core, and their results come straight back."""

from __future__ import annotations

import threading
import time
from typing import TYPE_CHECKING

from hwmodel import Chip
from lpel.scheduler.leases import is_leasable
from lpel.wire import messages as m
from lpel.wire.link import Link

if TYPE_CHECKING:
    from lpel.client.submission import Submission
    from lpel.wire.channel import Channel

# A batch waits for the answer to the one before until that is this old. Returning the lease takes as long.
_PATIENCE_SECONDS = 0.0015


def can_hold_lease(submission: Submission, submit: m.Submit, chip: Chip, link: Link) -> bool:
    """Not on a shared instance, where a client that hangs would keep a core from the others."""
    is_timed = (submission.source.live or submit.pace) and submission.overflow == "block"
    # The thread that takes the results must have nothing else to attend to.
    is_tied = submission.source_is_tied or submission.sink_is_tied
    is_free = not is_tied and (submission.sinks or not submit.wants_progress)
    is_near = link.engine.is_local and not link.is_shared
    return bool(is_timed and is_free and is_near and is_leasable(submit) and not chip.is_governed)


class Tenant:
    """Has one batch at the core at a time. For anything else, it returns the lease with all that was done.

    The thread that takes the job's results calls `accept`, `wait` and `take`. So a lease begins only when all
    earlier results have been taken, and an answer wakes no other thread.
    """

    def __init__(self, job: int, link: Link) -> None:
        # Whether answers are to be had from `wait`. Inline, they come like any other message.
        self.is_listening = False
        self._job = job
        self._link = link
        self._lock = threading.RLock()
        self._answered = threading.Condition(self._lock)
        self._is_awaited = False
        self._lease: m.Lease | None = None
        # The thread that has accepted it.
        self._taker = 0
        self._is_spent = self._is_closed = False
        self._wants_leases = True
        self._position = 0
        self._batches: list[m.LeasedBatch] = []
        self._unanswered: m.LeasedBatch | None = None
        # The process at the other end of the channel, and a copy of its end, with which to wake the taker.
        self._process: tuple[int, int] | None = None
        self._channel: Channel | None = None
        self._bell: Channel | None = None

    def hear(self, lease: m.Lease) -> None:
        with self._lock:
            # Otherwise a message is on its way that ends it.
            if lease.position == self._position and not self._is_closed:
                self._lease = lease

    def accept(self, lease: m.Lease) -> None:
        with self._lock:
            if lease is not self._lease or not self._wants_leases:
                return
            if self._link.is_remote and self._process != (lease.core, lease.cores_lost):
                try:
                    self._attach(lease)
                except OSError:
                    self.decline()
                    return
            self._taker, self.is_listening = threading.get_ident(), self._link.is_remote

    def carry(self, batch: m.Batch) -> bool:
        """Fire the core, if that can be done. If not, the batch is to go to the conductor next."""
        with self._lock:
            if self._unanswered:
                self._await_answer(self._unanswered.at + _PATIENCE_SECONDS)
            self._position = number = self._position + batch.count
            batch.wants_lease = self._wants_leases
            if not (lease := self._lease):
                return False
            if self._unanswered or self._is_spent or not self._taker or type(batch.payload) is not bytes:
                if not self._batches:
                    self._lease = None  # The batch says as much.
                self.give_back()
                return False
            now, channel = time.monotonic(), self._channel
            self._unanswered = leased = m.LeasedBatch(batch, number, now)
            self._batches.append(leased)
            fire = m.Fire(lease.core, self._job, now, lease.stage, [batch.payload], lease.budget, lease.ways)
            fire.number = number
        if not channel:
            self._link.send(fire)
        elif not channel.send(fire):
            self.give_back()
        return True

    def wait(self) -> m.Answer | None:
        """The next answer, or None if there is reason to look at `is_listening` again."""
        if (channel := self._channel) and self._taker == threading.get_ident():
            if not self._is_spent:
                answer: m.Answer | None = channel.receive()
                return answer
            # The lease goes back only now, so that its last result does not wait for that.
            self.is_listening = False
        self.give_back()
        return None

    def take(self, answer: m.Answer) -> m.Deliver | None:
        """Its output, which may have no records. None if that is going to come from the conductor."""
        with self._lock:
            leased, lease, result = self._unanswered, self._lease, answer.result
            if not (leased and lease) or leased.number != answer.number:
                return None
            if result is None:
                self.give_back()
                return None
            leased.answer, self._unanswered = answer, None
            batch, [piece] = leased.batch, result.pieces
            delivery = m.Deliver(self._job, piece.count, piece.payloads[0] if piece.payloads else b"")
            batch.payload, piece.payloads[:1] = b"", [b""]
            self._is_spent = (
                len(self._batches) >= lease.batches
                or answer.at > lease.until
                or answer.at - batch.due[0] > lease.latency
            )
            if self._is_awaited:
                self._answered.notify()
            if self._is_spent and not self.is_listening:
                self.give_back()
        return delivery

    def give_back(self) -> None:
        """From any thread. The conductor's books are then up to date."""
        with self._lock:
            lease, batches, self._batches = self._lease, self._batches, []
            bell = self._bell if self.is_listening else None
            self._lease, self._unanswered, self._taker = None, None, 0
            self._is_spent = self.is_listening = False
            if lease:
                self._link.send(m.Returned(self._job, batches))
            if bell:
                bell.send(None)

    def decline(self) -> None:
        """Give back this lease and any other."""
        self._wants_leases = False
        self.give_back()

    def close(self) -> None:
        """Before the end of the input, or of the job, is made known."""
        with self._lock:
            self._is_closed = True
            self.decline()
            self._channel = self._bell = None

    def _await_answer(self, until: float) -> None:
        self._is_awaited = True
        self._answered.wait(until - time.monotonic())
        self._is_awaited = False

    def _attach(self, lease: m.Lease) -> None:
        from lpel.wire.channel import Channel, one_way  # Most jobs can start without it.

        (fires, to_core), (answers, to_client) = one_way(), one_way()
        self._channel = Channel(answers, to_core, m.Answer | None)
        self._bell = Channel(answers, to_client, None)
        self._process = lease.core, lease.cores_lost
        self._link.send(m.Attach(lease.core, self._job, fires, to_client))
