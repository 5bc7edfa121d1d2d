"""A table in the user's database that says how far each sink has got.

A sink changes its row in the transaction that writes the records. Whatever then happens to the connection or
to the process, that row tells whether they were written.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from lpel.connectors.sql.database import Database

TABLE = "lpel_progress"


class Progress(NamedTuple):
    """How many records a sink has dealt with, and how many of those were refused."""

    records: int = 0
    refused: int = 0


class ProgressRow:
    def __init__(self, database: Database, table: str, token: str) -> None:
        self._database = database
        self._token = token
        self._target = table
        # It lies beside the table, where the job is most likely to have the right to make it.
        self._name = database.beside(table, TABLE)

    def prepare(self) -> None:
        with self._database.transaction(self._name):
            if not self._database.schema(self._name):
                self._execute(
                    "CREATE TABLE {table} (sink text PRIMARY KEY, target text NOT NULL, "
                    "records bigint NOT NULL, refused bigint NOT NULL)"
                )

    def read(self) -> Progress:
        rows = self._execute("SELECT records, refused FROM {table} WHERE sink = {0}", self._token)
        return Progress(*next(iter(rows.fetchall()), ()))

    def write(self, progress: Progress) -> None:
        self._execute(
            "INSERT INTO {table} VALUES ({0}, {0}, {0}, {0}) "
            "ON CONFLICT (sink) DO UPDATE SET records = excluded.records, refused = excluded.refused",
            self._token,
            self._target,
            *progress,
        )

    def remove(self) -> None:
        self._execute("DELETE FROM {table} WHERE sink = {0}", self._token)

    def _execute(self, statement: str, *parameters: object) -> Any:
        database = self._database
        table = database.quoted_table(self._name)
        # Beside parameters, psycopg reads a percent sign as the start of one.
        table = table.replace("%", "%%") if parameters else table
        return database.execute(statement.format(database.mark, table=table), parameters)
