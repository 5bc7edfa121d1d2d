"""A client's side of a lease: small batches go straight to a core, and their results come straight back."""

from __future__ import annotations

import os
import select
import threading
import time
from typing import TYPE_CHECKING

from hwmodel import Chip
from lpel.scheduler.leases import is_leasable
from lpel.wire import messages as m
from lpel.wire.link import Link
from lpel.wire.shared_buffer import SharedBuffer

if TYPE_CHECKING:
    import socket

    from lpel.client.submission import Submission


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
        self._lease: m.Lease | None = None
        self._is_accepted = self._is_spent = self._is_closed = False
        self._wants_leases = True
        self._position = 0
        self._carried: list[m.Carried] = []
        self._unanswered: m.Carried | None = None
        self._channel: _Channel | None = None

    def hear(self, lease: m.Lease) -> None:
        with self._lock:
            # Otherwise a message is on its way that ends it.
            if lease.position == self._position and not self._is_closed:
                self._lease = lease

    def accept(self, lease: m.Lease) -> None:
        with self._lock:
            if lease is not self._lease or not self._wants_leases:
                return
            if self._link.is_remote:
                try:
                    self._attach(lease)
                except OSError:
                    self.decline()
                    return
                self.is_listening = True
            self._is_accepted = True

    def carry(self, batch: m.Batch) -> bool:
        """Fire the core, if that can be done. If not, the batch is to go to the conductor next."""
        with self._lock:
            self._position += batch.count
            batch.wants_lease = self._wants_leases
            if not (lease := self._lease):
                return False
            if (
                not self._is_accepted
                or self._is_spent
                or self._unanswered
                or type(batch.payload) is not bytes
            ):
                if not self._carried:
                    self._lease = None  # The batch says as much.
                self.give_back()
                return False
            now = time.monotonic()
            fire = m.Fire(
                lease.core,
                self._job,
                now,
                0,
                [batch.payload],
                lease.budget,
                lease.ways,
                number=self._position,
            )
            self._unanswered = carried = m.Carried(batch, self._position, now)
            self._carried.append(carried)
            sender = self._channel.mailbox if self._channel else self._link
        try:
            sender.send(fire)
        except OSError:
            self._detach()
        return True

    def wait(self) -> m.Answer | None:
        """The next answer, or None if there is reason to look at `is_listening` again."""
        if self._is_spent:
            # Only now, so that the last result does not wait for this.
            self.is_listening = False
            self.give_back()
        elif channel := self._channel:
            try:
                return channel.receive()
            except (OSError, RuntimeError):  # The core has died, or two threads take the results.
                self._detach()
        return None

    def take(self, answer: m.Answer) -> m.Deliver | None:
        """Its output, which may have no records. None if that is going to come from the conductor."""
        with self._lock:
            carried, lease, result = self._unanswered, self._lease, answer.result
            if not (carried and lease) or carried.number != answer.number:
                return None
            if result is None:
                self.give_back()
                return None
            carried.answer, self._unanswered = answer, None
            batch, [piece] = carried.batch, result.pieces
            delivery = m.Deliver(self._job, piece.count, piece.payloads[0] if piece.payloads else b"")
            batch.payload, piece.payloads[:1] = b"", [b""]
            self._is_spent = (
                len(self._carried) >= lease.batches
                or answer.at > lease.until
                or answer.at - batch.due[0] > lease.latency
            )
            if self._is_spent and not self.is_listening:
                self.give_back()
        return delivery

    def give_back(self) -> None:
        """From any thread. The conductor's books are then up to date."""
        with self._lock:
            lease, carried, self._carried = self._lease, self._carried, []
            must_wake = self.is_listening and self._channel
            self._lease = self._unanswered = None
            self._is_accepted = self._is_spent = self.is_listening = False
            if lease:
                self._link.send(m.Returned(self._job, carried))
            if must_wake:
                must_wake.wake()

    def decline(self) -> None:
        """Give back this lease and any other."""
        self._wants_leases = False
        self.give_back()

    def close(self) -> None:
        """Before the end of the input, or of the job, is made known."""
        with self._lock:
            self._is_closed = True
            self.decline()
            self._channel = None

    def _attach(self, lease: m.Lease) -> None:
        process = lease.core, lease.cores_lost
        if not (self._channel and self._channel.process == process):
            import socket

            ours, theirs = socket.socketpair()
            attach = m.Attach(lease.core, self._job, SharedBuffer(theirs.detach(), 0))
            self._channel = _Channel(ours, process)
            self._link.send(attach)

    def _detach(self) -> None:
        with self._lock:
            self.give_back()
            self._channel = None


class _Channel:
    """The socket to a core. It closes when nobody refers to it, and so never under a thread that waits."""

    def __init__(self, connection: socket.socket, process: tuple[int, int]) -> None:
        from lpel.wire.mailbox import Mailbox  # Not on Windows.

        connection.setblocking(True)
        self.mailbox, self.process = Mailbox(connection), process
        self._bell, self._button = (SharedBuffer(end, 0) for end in os.pipe())
        self._poll = select.poll()
        for each in (connection, self._bell.descriptor):
            self._poll.register(each, select.POLLIN)

    def receive(self) -> m.Answer | None:
        for descriptor, _ in self._poll.poll():
            if descriptor == self._bell.descriptor:
                os.read(descriptor, 4096)
            elif answers := self.mailbox.receive():
                # Any before it are for batches that have been handed over.
                return answers[-1]  # type: ignore[return-value]
        return None

    def wake(self) -> None:
        os.write(self._button.descriptor, b"\0")

    def __del__(self) -> None:
        self.mailbox.socket.close()
