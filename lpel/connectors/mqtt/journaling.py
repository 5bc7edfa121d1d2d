"""Reads a subscription under checkpoints.

A broker lets only so many messages be unacknowledged, perhaps 32 or just one, and drops what piles up behind
them. That cannot wait for a checkpoint. So a message is acknowledged once it is in a journal beside the
checkpoints, and a checkpoint's position is a message's number in that journal.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from math import inf
from pathlib import Path
from typing import Any, Self

import msgspec

from lpel.connectors.address import Address
from lpel.connectors.decoding import Decoding
from lpel.connectors.journal import Journal
from lpel.connectors.mqtt.connection import Settings
from lpel.connectors.mqtt.receipts import REMEMBERED, Receipt
from lpel.connectors.mqtt.subscriber import INBOX_BYTES, Entry, Subscriber, digest_of
from lpel.connectors.mqtt.window import LINGER_SECONDS, Window
from lpel.errors import CheckpointError

# When so much waits on disk for a slow job, the socket is left unread.
_JOURNAL_BYTES = 4_000_000_000

_decode = msgspec.msgpack.Decoder(list[Entry]).decode


class JournalingSubscriber(Subscriber):
    """The inbox holds the newest messages, so the journal is read only after a crash or far behind."""

    def __init__(
        self,
        address: Address,
        settings: Settings,
        client_id: str,
        decoding: Decoding,
        folder: Path,
        position: Any,
    ) -> None:
        super().__init__(address, settings, client_id, decoding)
        # Version 1 of checkpoints has the position "session", and no journal.
        self._start: int = position["journal"] if isinstance(position, dict) else 0
        self._journal = Journal(folder, 0)
        self._expects_session = position is not None
        self._unwritten: list[Entry] = []
        self._window = Window()
        self._timer = threading.Condition(self._lock)
        self._wakes_at = inf
        self._is_over_limit = self._is_closed = self._is_broken = self._has_hurried = False

    def connect(self) -> Self:
        try:
            self._recall()
            threading.Thread(target=self._sync_when_due, name="lpel-journal", daemon=True).start()
            return super().connect()
        except BaseException:
            self._close_journal()
            raise

    def position(self, count: int) -> Any:
        """Messages go to the job before they are on disk, and a checkpoint must not overtake them."""
        with self._lock:
            if self._start + count > self._journal.end:
                self._write()
        self._attempt(self._journal.sync)
        if self._is_broken:
            assert self._failure
            raise self._failure
        return {"journal": self._start + count}

    def acknowledge(self, count: int) -> None:
        with self._changed:
            self._journal.forget(self._start + count - REMEMBERED)
            if self._is_over_limit:
                self._is_over_limit = self._journal.size > _JOURNAL_BYTES
                self._changed.notify_all()

    def close(self) -> None:
        self._close_journal()
        super().close()

    def _recall(self) -> None:
        """The broker will repeat those of the last messages whose acknowledgements did not reach it."""
        journal = self._journal
        if not journal.first <= self._start <= journal.end:
            raise journal.damage()
        self._arrived, at = journal.end - self._start, max(journal.first, journal.end - REMEMBERED)
        self._unfinished.add(self._arrived, None)
        while at < journal.end:
            entries = self._read(at)
            at += len(entries)
            known = [self._receipts.add(entry[3], digest_of(entry)) for entry in entries if entry[3]]
            self._receipts.settle(known, is_connected=True)

    def _read(self, start: int) -> list[Entry]:
        frames = self._journal.read(start)
        return [entry for frame in frames for entry in _decode(frame.data)][start - frames[0].first :]

    def _next_entries(self) -> list[Entry]:
        if missing := self._arrived - len(self._inbox) - self._given:
            return self._read(self._start + self._given)[:missing]
        return super()._next_entries()

    def _is_full(self) -> bool:
        return self._is_over_limit

    def _hold(self, entry: Entry, receipt: Receipt | None) -> None:
        super()._hold(entry, receipt)
        self._unwritten.append(entry)
        self._window.add(time.monotonic())
        if self._window.must_hurry and self._write():
            super().acknowledge(self._arrived)
            self._window.hurry()
            self._warn_of_hurry()
        if self._inbox_bytes > INBOX_BYTES and self._write():
            self._inbox, self._inbox_bytes = [], 0
        if self._window.sync_at < self._wakes_at:
            self._wakes_at = -inf
            self._timer.notify()

    def _sync_when_due(self) -> None:
        while True:
            with self._timer:
                while (wait := self._window.sync_at - time.monotonic()) > 0 and not self._is_closed:
                    self._wakes_at = self._window.sync_at
                    self._timer.wait(None if wait == inf else wait)
                if self._is_closed or not self._write():
                    return
                count = self._arrived
                self._window.begin_sync(time.monotonic())
            self._attempt(self._journal.sync)
            with self._lock:
                if self._is_closed or self._is_broken:
                    return
                super().acknowledge(count)
                self._window.end_sync(time.monotonic())

    def _write(self) -> bool:
        """Whether all that has arrived is now in the journal, where it outlasts this process."""
        if entries := self._unwritten:
            self._unwritten = []
            self._attempt(lambda: self._journal.append(len(entries), msgspec.msgpack.encode(entries)))
        if not self._is_over_limit and self._journal.size > _JOURNAL_BYTES:
            self._is_over_limit = True
            self._connection.warn(f"the job is far behind {self._name}, which must keep or drop what comes")
        return not self._is_broken

    def _attempt(self, action: Callable[[], None]) -> None:
        """After a failed write or sync, nobody knows what the file holds, so nothing more is tried."""
        try:
            if not self._is_broken:
                action()
        except CheckpointError as error:
            with self._changed:
                self._failure, self._is_broken = error, True
                self._changed.notify_all()

    def _warn_of_hurry(self) -> None:
        if not self._has_hurried:
            self._has_hurried = True
            self._connection.warn(
                f"{self._name} lets too few messages be in flight to wait for the disk. None is lost if the "
                f"job dies, but a power cut may lose those of the last {LINGER_SECONDS} s. "
                "Raise the broker's limit on messages in flight."
            )

    def _close_journal(self) -> None:
        with self._timer:
            self.interrupt()
            self._is_closed = True
            self._timer.notify()
            self._write()
            self._attempt(self._journal.sync)
            self._journal.close()
