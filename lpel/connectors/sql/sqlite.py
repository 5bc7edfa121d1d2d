"""SQLite, through Python's own driver."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Any

from lpel.connectors.sql.database import (
    MADE_HERE,
    Database,
    Field,
    Parameters,
    Rows,
    Schema,
    listed,
    on_conflict,
    pieces,
    quoted,
)
from lpel.connectors.sql.values import RESTORERS, Kind
from snet.model.warning import warn

# The word TEXT keeps SQLite from turning digits into a float. A lone INTEGER key would refuse floats.
_TYPES = {
    "null": "",
    "bool": "BOOLEAN",
    "int": "BIGINT",
    "float": "REAL",
    "decimal": "DECIMAL TEXT",
    "text": "TEXT",
    "bytes": "BLOB",
    "json": "JSON TEXT",
    "uuid": "UUID TEXT",
    "date": "DATE",
    "time": "TIME",
    "timestamp": "DATETIME",
    "timestamptz": "TIMESTAMPTZ",
    "interval": "INTERVAL",
}
_KINDS = {name: kind for kind, name in _TYPES.items()} | {"": "any", "BIGINT": "number"}
# SQLite's rules for the affinity of any other type, in its order.
_AFFINITIES = {
    "INT": "number",
    "CHAR": "text",
    "CLOB": "text",
    "TEXT": "text",
    "BLOB": "any",
} | dict.fromkeys(("REAL", "FLOA", "DOUB"), "float")
_ROWS_PER_STATEMENT = 256


class Sqlite(Database):
    error = sqlite3.Error
    mark = "?"
    types = _TYPES
    is_remote = False

    def __init__(self, path: str, *, writes: bool) -> None:
        self.name = f"sqlite:///{path}"
        self._path = Path(path).expanduser().absolute()
        self._writes = writes
        # Even the first connection may find it locked.
        self._was_reached = True

    def check(self) -> None:
        if self._path.exists():
            self.execute("PRAGMA schema_version")
        elif not self._writes:
            raise sqlite3.OperationalError("there is no such file")
        elif not os.access(self._path.parent, os.W_OK):
            raise sqlite3.OperationalError("its folder is missing, or cannot be written")

    def schema(self, table: str) -> Schema | None:
        columns = self.execute("SELECT name, type, dflt_value FROM pragma_table_info(?)", [table]).fetchall()
        marked = "SELECT 1 FROM sqlite_master WHERE name = ? COLLATE NOCASE AND instr(sql, ?)"
        is_made_here = bool(self.execute(marked, [table, MADE_HERE]).fetchall())
        fields = {
            name: Field((is_made_here and _KINDS.get(type)) or _affinity(type), default is not None)
            for name, type, default in columns
        }
        return Schema(fields, is_made_here) if fields else None

    def create(self, table: str, definitions: str) -> None:
        self.execute(f"CREATE TABLE {quoted(table)} (/* {MADE_HERE} */ {definitions})")

    def column_for(self, label: str, schema: Schema) -> str | None:
        if label in schema.fields:
            return label
        # SQLite ignores the case of ASCII letters only.
        return next((name for name in schema.fields if name.encode().lower() == label.encode().lower()), None)

    def converts(self, kind: Kind, target: str) -> bool:
        return kind not in ("int", "float", "decimal")

    def insert(self, table: str, schema: Schema, columns: dict[str, list[Any]], key: Sequence[str]) -> None:
        """Many rows to a statement, which is quicker than `executemany` and lets go of the GIL less often."""
        labels, width = list(columns), len(columns)
        count = len(columns[labels[0]])
        cells: list[Any] = [None] * (count * width)
        for place, (label, values) in enumerate(columns.items()):
            cells[place::width] = values
            if schema.fields[label].kind in ("float", "number", "any") and _has_nan(values):
                warn(f"NaN in the column {label!r} of {self.name} became NULL, since SQLite has no NaN")
        most = self._connection.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER) // width
        head, tail = f"INSERT INTO {quoted(table)} ({listed(labels)}) VALUES ", on_conflict(labels, key)
        row, done = f"({','.join('?' * width)})", 0
        # Few different statements, so that the driver has them prepared.
        for size in (max(min(_ROWS_PER_STATEMENT, most), 1), 1):
            step, end = size * width, count * width
            starts = range(done, end - step + 1, step)
            if starts:
                statement = head + ",".join([row] * size) + tail
                self._connection.executemany(statement, (cells[at : at + step] for at in starts))
            done += len(starts) * step

    def select(
        self, query: str, parameters: Parameters, size: Callable[[], int]
    ) -> Generator[Rows, None, None]:
        return pieces(self.execute(query, parameters), size)

    def restorers(self, table: str) -> dict[str, Callable[[Any], Any]]:
        fields = schema.fields if (schema := self.schema(table)) else {}
        return {label: RESTORERS[field.kind] for label, field in fields.items() if field.kind in RESTORERS}

    def _connect(self) -> sqlite3.Connection:
        uri = f"{self._path.as_uri()}?mode={'rwc' if self._writes else 'ro'}"
        connection = sqlite3.connect(uri, uri=True, timeout=5, isolation_level=None)
        connection.execute("PRAGMA foreign_keys = ON")
        if self._writes and connection.execute("PRAGMA page_count").fetchall() == [(0,)]:
            # In a new database, readers need not wait for the job, nor the job for them.
            connection.execute("PRAGMA journal_mode = WAL")
        return connection

    def _begin(self, table: str) -> None:
        self.execute("BEGIN IMMEDIATE")

    def _may_pass(self, error: Any) -> bool:
        return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY

    def _is_refusal(self, error: Any) -> bool:
        # A constraint may ask for the whole transaction to be rolled back.
        return (
            isinstance(error, sqlite3.IntegrityError | sqlite3.DataError) and self._connection.in_transaction
        )


def _affinity(type: str) -> str:
    return next(
        (kind for word, kind in _AFFINITIES.items() if word in type.upper()), "number" if type else "any"
    )


def _has_nan(values: list[Any]) -> bool:
    try:
        if (total := sum(values)) == total:
            return False
    except TypeError:
        pass
    return any(value != value for value in values)
