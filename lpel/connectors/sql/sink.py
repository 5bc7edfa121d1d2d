"""A table as a sink. No transaction stays open between calls, so sinks can share a SQLite file."""

from __future__ import annotations

import contextlib
import pickle
import secrets
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from lpel.connectors.journal import Journal
from lpel.connectors.sql.batch import Batch, BatchEncoder, count_of, decode_batch, joined
from lpel.connectors.sql.choice import database_at
from lpel.connectors.sql.database import Database
from lpel.connectors.sql.progress import TABLE, Progress, ProgressRow
from lpel.connectors.sql.table import TableWriter
from lpel.errors import CheckpointError, OptionError, OutputError
from lpel.io.sink import Sink
from snet import Record
from snet.model.warning import warn

# So much is gathered for one statement, and without checkpoints for one transaction.
_GROUP_BYTES = 1_000_000

T = TypeVar("T")


class _Settings(msgspec.Struct):
    table: str = ""
    key: list[str] | str | None = None


def sink(url: str, format: str | None, given: dict[str, Any]) -> TableSink:
    database, settings = database_at(url, format, given, _Settings, writes=True)
    if not settings.table or settings.table == TABLE or "\0" in settings.table:
        raise OptionError(f"name the table to write in {database.name}, with table= or ?table= in the URL")
    key = settings.key
    key = [label.strip() for label in key.split(",")] if isinstance(key, str) else key
    if key is not None and (not 0 < len(key) == len(set(key)) or any(map(database.objection_to, key))):
        raise OptionError(f"key= is a list of different labels that can name columns, not {settings.key!r}")
    return TableSink(database, settings.table, key or [])


class TableSink(Sink):
    """Without checkpoints, it commits whenever no more results are waiting, or a group is full.

    With them, results wait in a journal until the checkpoint that counts them is on disk, since a database
    cannot take back what it has committed. The dead letters of a transaction go into a second journal before
    it commits, and stay there until a later checkpoint holds them.
    """

    encoder: BatchEncoder

    def __init__(self, database: Database, table: str, key: list[str]) -> None:
        self.encoder = BatchEncoder()
        self._database = database
        self._writer = TableWriter(database, table, key)
        self._name = self._writer.name
        self._folder: Path | None = None

    def __repr__(self) -> str:
        return f"<sink for {self._name}>"

    @property
    def is_provisional(self) -> bool:
        return False

    def use_folder(self, folder: Path) -> None:
        self._folder = folder

    def check(self) -> None:
        with contextlib.closing(self._database):
            self._retrying(self._database.check)

    def open(self) -> None:
        token = secrets.token_hex(12)
        self.resume({"name": self._name, "token": token, "count": 0, "committed": 0, "refused": 0})

    def resume(self, saved: dict[str, Any]) -> None:
        if saved.get("name") != self._name:
            raise OutputError(f"the checkpoint is of a job that did not write to {self._name}")
        self._token, self._count, self._handed_on = saved["token"], saved["count"], saved["refused"]
        self._done = Progress()
        self._waiting: list[bytes] = []
        self._waiting_bytes = 0
        self._letters: list[Record] = []
        self._row: ProgressRow | None = None
        self._journal: Journal | None = None
        self._refusals: Journal | None = None
        try:
            self._retrying(self._writer.check_key)
            if self._folder or self._database.is_remote:
                self._row = ProgressRow(self._database, self._writer.table, self._token)
                self._retrying(self._row.prepare, f"keep the table {TABLE} in {self._database.name}")
            if self._folder:
                self._recover(self._folder, saved)
        except BaseException:
            self.abort()
            raise

    def write(self, records: list[Record]) -> None:
        self.take(self.encoder(records))

    def take(self, payload: bytes) -> None:
        if not (count := count_of(payload)):
            return
        self._count += count
        if self._journal:
            self._journal.append(count, payload)
            return
        self._waiting.append(payload)
        self._waiting_bytes += len(payload)
        if self._waiting_bytes >= _GROUP_BYTES:
            self.flush()

    def on_idle(self) -> None:
        if self._waiting:
            self.flush()

    def flush(self) -> None:
        if self._journal:
            self._journal.sync()
            return
        waiting, self._waiting, self._waiting_bytes = self._waiting, [], 0
        self._commit(lambda: waiting, self._count)

    def take_refused(self) -> list[Record]:
        letters, self._letters = self._letters, []
        if letters:
            self._handed_on += len(letters)
            warn(f"{self._name} has refused records, which went to the dead-letter sink")
        return letters

    def save(self) -> dict[str, Any]:
        self.flush()
        counts = {"count": self._count, "committed": self._done.records, "refused": self._handed_on}
        return {"name": self._name, "token": self._token} | counts

    def checkpointed(self, saved: dict[str, Any]) -> None:
        assert self._journal and self._refusals
        journal, end = self._journal, saved["count"]
        self._commit(lambda: _between(journal, self._done.records, end), end)
        journal.forget(end)
        self._refusals.forget(saved["refused"])

    def close(self) -> None:
        try:
            self.flush()
            if self._row and not self._folder:
                # Nothing will ask for it again, and it does no harm if it stays.
                with contextlib.suppress(self._database.error):
                    self._row.remove()
        finally:
            self.abort()

    def abort(self) -> None:
        for each in (self._database, self._journal, self._refusals):
            if each:
                each.close()

    def suspend(self) -> None:
        self.abort()

    def _recover(self, folder: Path, saved: dict[str, Any]) -> None:
        def read() -> Progress:
            assert self._row
            # This waits for the last transaction of a run that was killed.
            with self._database.transaction(self._writer.table):
                return self._row.read()

        self._done = done = self._retrying(read)
        if not saved["committed"] <= done.records <= self._count:
            raise CheckpointError(
                f"{self._name} has had {done.records:,} records of this job, but the checkpoint expects "
                f"{self._count:,}: one of the two was restored or replaced. To start again, empty the table "
                "and delete the checkpoint folder."
            )
        self._journal = Journal(folder / "rows", self._count, self._count)
        self._refusals = Journal(folder / "refused", done.refused, done.refused)
        for data in _between(self._refusals, self._handed_on, done.refused):
            self._letters += pickle.loads(data)
        self.checkpointed(saved)

    def _commit(self, payloads: Callable[[], Iterable[bytes]], end: int) -> None:
        """Write the records up to `end`, all or none."""
        letters: list[Record] = []

        def attempt() -> None:
            with self._database.transaction(self._writer.table):
                found = self._row.read() if self._row else self._done
                if found.records == end:
                    return  # The attempt before has committed, but never heard so.
                if found != self._done:
                    raise OutputError(
                        f"{self._name} has had {found.records:,} records of this job, not the "
                        f"{self._done.records:,} that it confirmed. Was it restored from a backup?"
                    )
                letters.clear()
                for batch in _grouped(payloads()):
                    letters.extend(self._writer.write(batch, may_refuse=self.may_refuse))
                self._keep(letters)
                if self._row:
                    self._row.write(Progress(end, self._done.refused + len(letters)))

        if end > self._done.records:
            self._retrying(attempt)
            self._done = Progress(end, self._done.refused + len(letters))
            self._letters += letters

    def _keep(self, letters: list[Record]) -> None:
        if not (self._refusals and self._folder):
            return
        if self._refusals.end != (end := self._done.refused):  # An attempt has failed.
            self._refusals.close()
            self._refusals = Journal(self._folder / "refused", end, end)
        if letters:
            self._refusals.append(len(letters), pickle.dumps(letters))
            self._refusals.sync()

    def _retrying(self, action: Callable[[], T], doing: str = "") -> T:
        return self._database.retrying(action, OutputError, doing or f"write to {self._name}")


def _between(journal: Journal, start: int, end: int) -> Iterator[bytes]:
    while start < end:
        for frame in journal.read(start):
            if frame.first < end:
                yield frame.data
            start = frame.end


def _grouped(payloads: Iterable[bytes]) -> Iterator[Batch]:
    batches, size = [], 0
    for payload in payloads:
        batches.append(decode_batch(payload))
        if (size := size + len(payload)) >= _GROUP_BYTES:
            yield joined(batches)
            batches, size = [], 0
    if batches:
        yield joined(batches)
