"""Writes batches into a table: makes the columns that they need, and finds the rows that are refused."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from lpel.connectors.sql.batch import Batch, Column
from lpel.connectors.sql.database import Database, Field, Schema, listed, on_conflict, quoted
from lpel.connectors.sql.fitting import UNFIT, fits_as_it_is, fitted
from lpel.errors import OutputError
from snet import Record
from snet.model.errors import brief


class TableWriter:
    """It works inside its caller's transaction, and remembers nothing that a rollback would undo."""

    def __init__(self, database: Database, table: str, key: Sequence[str]) -> None:
        self.name = f"the table {table!r} of {database.name}"
        self.table = table
        self._database = database
        self._key = key

    def check_key(self) -> None:
        database, key = self._database, self._key
        if not key or not (schema := database.schema(self.table)):
            return
        if missing := [label for label in key if not database.column_for(label, schema)]:
            raise OutputError(f"key= names {missing[0]!r}, but {self.name} has no such column")
        table = database.quoted_table(self.table)
        trial = f"INSERT INTO {table} ({listed(key)}) SELECT {listed(key)} FROM {table} WHERE false"
        try:
            database.execute(f"EXPLAIN {trial}{on_conflict(key, key)}")
        except database.error as error:
            if "ON CONFLICT" not in str(error):
                raise
            raise OutputError(
                f"key= needs a primary key or unique index on just those columns, and {self.name} has none. "
                f"To make one: CREATE UNIQUE INDEX {quoted(self.table + '_key')} ON {table} ({listed(key)})"
            ) from None

    def write(self, batch: Batch, *, may_refuse: bool) -> list[Record]:
        """Returns a dead letter for each row that is refused."""
        # Why each is refused, by its row.
        faults = self._without_key(batch)
        schema = self._schema_for(batch, faults)
        columns = self._fitted(batch, schema, faults) if schema else {}
        for rows, labels in self._groups(batch, schema, columns, faults) if schema else ():
            if schema and (may_refuse or not faults):
                self._insert(schema, {label: columns[label] for label in labels}, rows, faults, may_refuse)
        letters = [self._dead_letter(batch.record(row), faults[row]) for row in sorted(faults)]
        if letters and not may_refuse:
            raise OutputError(
                f"{letters[0]['error']}\nrecord: {brief(letters[0]['record'])}\n"
                "To set such records aside and go on, pass errors= or --errors."
            )
        return letters

    def _dead_letter(self, record: Record, reason: str) -> Record:
        error = f"{self.name} refuses a record: {reason}"
        return {"box": self.table, "error": error, "record": record, "traceback": ""}

    def _without_key(self, batch: Batch) -> dict[int, str]:
        faults: dict[int, str] = {}
        for label in self._key:
            values = column.values if (column := batch.columns.get(label)) else [None] * batch.count
            if None in values:
                reason = f"it has no value for {label!r}, which is part of the key"
                faults |= {row: reason for row, value in enumerate(values) if value is None}
        return faults

    def _schema_for(self, batch: Batch, faults: dict[int, str]) -> Schema | None:
        """None if there is no table, and no row to make one from."""
        database = self._database
        schema = database.schema(self.table)
        if schema and not schema.is_made_here:
            return schema
        known = Schema(dict(schema.fields) if schema else {}, True)
        new = []
        for label, column in batch.columns.items() if len(faults) < batch.count else ():
            if not database.objection_to(label) and not database.column_for(label, known):
                known.fields[label] = Field("any")
                new.append(f"{quoted(label)} {database.types[next(iter(column.distinct_kinds()), 'null')]}")
        if schema:
            for definition in new:
                database.execute(f"ALTER TABLE {database.quoted_table(self.table)} ADD {definition}")
        elif new:
            primary = [f"PRIMARY KEY ({listed(self._key)})"] if self._key else []
            database.create(self.table, ", ".join(new + primary))
        if not (schema := database.schema(self.table) if new else schema):
            for row in range(batch.count):
                faults.setdefault(row, "none of its labels can be the name of a column")
            return None
        for label, column in batch.columns.items():
            kinds = column.distinct_kinds()
            while (field := schema.fields.get(label)) and set(kinds) - {field.kind}:
                if not database.widen(self.table, label, field, kinds, column.values):
                    break
                schema = database.schema(self.table) or schema
        return schema

    def _fitted(self, batch: Batch, schema: Schema, faults: dict[int, str]) -> dict[str, Column]:
        """The values to send, by the names of their columns."""
        database, columns = self._database, {}
        converts = None if schema.is_made_here else database.converts
        for label, column in batch.columns.items():
            name = database.column_for(label, schema)
            if (
                name is None
                or (name != label and (schema.is_made_here or name in batch.columns))
                or name in columns
            ):
                objection = f"differs only in case from {name!r}" if name else "has no column there"
                reason = f"the label {label!r} {database.objection_to(label) or objection}"
                for row, kind in enumerate(column.each_kind()):
                    if kind != "absent":
                        faults.setdefault(row, reason)
                continue
            target, values = schema.fields[name].kind, column.values
            if isinstance(column.kinds, list) or not fits_as_it_is(column.kinds, target):
                values = list(values)
                for row, kind in enumerate(column.each_kind()):
                    if kind == "invalid":
                        faults.setdefault(row, f"{label!r} is {values[row]}, which no column can hold")
                    elif kind not in (target, "null", "absent"):
                        values[row] = fitted(values[row], kind, target, converts)
                        if values[row] is UNFIT:
                            found = f"the {kind} {brief(column.values[row])}"
                            faults.setdefault(row, f"the {target} column {name!r} cannot hold {found}")
            columns[name] = Column(column.kinds, values)
        return columns

    def _groups(
        self, batch: Batch, schema: Schema, columns: dict[str, Column], faults: dict[int, str]
    ) -> Iterator[tuple[Sequence[int], tuple[str, ...]]]:
        """Rows that one statement can write, and its columns.

        A label that a record lacks stays out of the statement, so that the column gets its default or keeps
        its value.
        """
        everything = range(batch.count)
        rows = [row for row in everything if row not in faults] if faults else everything
        if not columns:
            faults.update(dict.fromkeys(rows, "it has no labels"))
            return
        gaps = {
            name: column.kinds
            for name, column in columns.items()
            if (self._key or schema.fields[name].has_default)
            and isinstance(column.kinds, list)
            and "absent" in column.kinds
        }
        groups: dict[tuple[str, ...], Any] = {} if gaps or not rows else {tuple(columns): rows}
        keys = [
            columns[self._database.column_for(label, schema) or label].values for label in self._key if rows
        ]
        group_of_key: dict[str, tuple[str, ...]] = {}
        for row in rows if gaps else ():
            labels = tuple(name for name in columns if name not in gaps or gaps[name][row] != "absent")
            if not labels:
                faults[row] = "it has no labels"
                continue
            key = repr([values[row] for values in keys])
            # The rows of one key must keep their order.
            if keys and group_of_key.setdefault(key, labels) != labels:
                yield from ((members, names) for names, members in groups.items())
                groups, group_of_key = {}, {key: labels}
            groups.setdefault(labels, []).append(row)
        yield from ((members, names) for names, members in groups.items())

    def _insert(
        self,
        schema: Schema,
        columns: dict[str, Column],
        rows: Sequence[int],
        faults: dict[int, str],
        goes_on: bool,
    ) -> None:
        """Halves the rows until it is known which ones the database refuses."""
        database = self._database
        key = [database.column_for(label, schema) or label for label in self._key]
        remaining = [rows]
        while remaining and (goes_on or not faults):
            part = remaining.pop()
            chosen = {name: _picked(column.values, part) for name, column in columns.items()}
            reason = database.refusal_of(partial(database.insert, self.table, schema, chosen, key))
            if reason and len(part) == 1:
                faults[part[0]] = reason
            elif reason:
                remaining += [part[len(part) // 2 :], part[: len(part) // 2]]


def _picked(values: list[Any], rows: Sequence[int]) -> list[Any]:
    return values[rows.start : rows.stop] if isinstance(rows, range) else [values[row] for row in rows]
