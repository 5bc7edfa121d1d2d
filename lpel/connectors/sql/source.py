"""A query as a source.

Its result is first copied to disk. No query can go on where it stopped, since its table may have changed, but
a copy can. The database is also free again soon, however slow the job is.
"""

from __future__ import annotations

import contextlib
import copy
import pickle
import shutil
from collections.abc import Callable, Generator, Iterator
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

import msgspec
from xxhash import xxh3_128_hexdigest

from lpel.connectors.journal import Journal
from lpel.connectors.sql.choice import database_at
from lpel.connectors.sql.database import Database, Parameters
from lpel.errors import InputError, OptionError
from lpel.io.source import Reader, Source
from lpel.scratch import scratch_folder
from lpel.wire.shared_buffer import Payload
from snet import Record

_PIECE_BYTES = 500_000


class _Settings(msgspec.Struct):
    query: str = ""
    table: str = ""
    parameters: Any = None


def source(url: str, format: str | None, given: dict[str, Any]) -> QuerySource:
    database, settings = database_at(url, format, given, _Settings, writes=False)
    if bool(settings.query) == bool(settings.table):
        raise OptionError(f"say what to read from {database.name}, with either query= or table=")
    parameters = settings.parameters
    if parameters is not None and not (settings.query and isinstance(parameters, list | tuple | dict)):
        raise OptionError("parameters= is a list or a dict of the values that query= leaves open")
    return QuerySource(database, settings)


class QuerySource(Source):
    live = False

    def __init__(self, database: Database, settings: _Settings) -> None:
        self._database = database
        self._table = settings.table
        self._query = settings.query or f"SELECT * FROM {database.quoted_table(settings.table)}"
        self._parameters: Parameters = settings.parameters
        self._folder: Path | None = None

    def __repr__(self) -> str:
        return f"<source from {self._database.name}>"

    def __iter__(self) -> Iterator[Record]:
        with contextlib.closing(self.open()) as reader:
            yield from reader.records

    def fingerprint(self) -> str:
        return xxh3_128_hexdigest(repr((self._database.name, self._query, self._parameters)).encode())

    def use_folder(self, folder: Path) -> None:
        self._folder = folder

    def open(self) -> _CopyReader:
        return _CopyReader(self._copy, None, None)

    def resume(self, position: Any) -> Reader:
        return _CopyReader(self._copy, self._folder, position)

    def _copy(self, folder: Path, is_stopped: Callable[[], bool]) -> int:
        """Returns how many rows there are."""
        # Passes over one source may overlap, so each has a connection of its own.
        database = copy.copy(self._database)

        def attempt() -> int:
            # While the database was away, this job may have ended and left the folder to the next.
            if is_stopped():
                return 0
            shutil.rmtree(folder, ignore_errors=True)
            database.check()
            restorers, size = database.restorers(self._table) if self._table else {}, 1
            with (
                contextlib.closing(Journal(folder, 0)) as journal,
                contextlib.closing(database.select(self._query, self._parameters, lambda: size)) as pieces,
            ):
                for labels, rows in pieces:
                    if is_stopped():
                        break
                    _require_different(labels)
                    data = pickle.dumps((labels, _restored(labels, rows, restorers)))
                    journal.append(len(rows), data)
                    size = max(min(_PIECE_BYTES * len(rows) // len(data), 4 * size, 8192), 1)
                journal.sync()
                return journal.end

        with contextlib.closing(database):
            return database.retrying(attempt, InputError, f"read from {database.name}")


class _CopyReader(Reader):
    """The query runs when the first record is wanted. A position is [rows taken, rows in all]."""

    def __init__(
        self,
        make_copy: Callable[[Path, Callable[[], bool]], int],
        folder: Path | None,
        position: list[int] | None,
    ) -> None:
        self._copy = make_copy
        self._kept = folder and folder / "result"
        self._start, self._total = position or (0, 0)
        self._is_stopped = False
        self._pieces = self._read()
        self.records = chain.from_iterable(self._pieces)
        super().__init__(self.records)

    def take(self, wanted: int, entry: int) -> tuple[int, Payload] | None:
        records = list(islice(self.records, wanted))
        return (len(records), self.pack(records, entry)) if records else None

    def position(self, count: int) -> list[int]:
        return [self._start + count, self._total]

    def acknowledge(self, count: int) -> None:
        if self._kept and 0 < self._total == self._start + count:
            shutil.rmtree(self._kept, ignore_errors=True)

    def interrupt(self) -> bool:
        self._is_stopped = True
        return False

    def close(self) -> None:
        self._pieces.close()

    def _read(self) -> Generator[Iterator[Record], None, None]:
        with contextlib.ExitStack() as stack:
            folder = self._kept or Path(stack.enter_context(scratch_folder()), "result")
            if not (at := self._start):
                self._total = self._copy(folder, lambda: self._is_stopped)
            if self._is_stopped or at == self._total:
                return
            journal = stack.enter_context(contextlib.closing(Journal(folder, 0)))
            while at < self._total:
                for frame in journal.read(at):
                    labels, rows = pickle.loads(frame.data)
                    yield map(dict, map(zip, repeat(labels), rows[at - frame.first :]))
                    at = frame.end


def _require_different(labels: list[str]) -> None:
    if len(set(labels)) < len(labels):
        twice = next(label for label in labels if labels.count(label) > 1)
        raise InputError(f"the query gives two columns called {twice!r}. Rename one of them with AS.")


def _restored(labels: list[str], rows: list[Any], restorers: dict[str, Callable[[Any], Any]]) -> list[Any]:
    if not restorers:
        return rows
    columns: list[Any] = list(zip(*rows, strict=True))
    for place, label in enumerate(labels):
        if restore := restorers.get(label):
            try:
                columns[place] = [None if value is None else restore(value) for value in columns[place]]
            except (ValueError, TypeError, ArithmeticError) as error:
                raise InputError(f"the column {label!r} holds a value of another type: {error}") from None
    return list(zip(*columns, strict=True))
