"""PostgreSQL, through psycopg. Rows go in with COPY."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from typing import Any

import psycopg
from psycopg.conninfo import make_conninfo
from psycopg.types.string import TextLoader
from xxhash import xxh3_64_hexdigest, xxh32_intdigest

from lpel.connectors.address import CONNECT_SECONDS, Address, secrets_in, without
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
from lpel.connectors.sql.values import Kind
from lpel.errors import OptionError

_TYPES = {
    "null": "text",
    "bool": "bool",
    "int": "int8",
    "float": "float8",
    "decimal": "numeric",
    "text": "text",
    "bytes": "bytea",
    "json": "jsonb",
    "uuid": "uuid",
    "date": "date",
    "time": "time",
    "timestamp": "timestamp",
    "timestamptz": "timestamptz",
    "interval": "interval",
}
_KINDS = {name: kind for kind, name in _TYPES.items()} | {
    "int2": "int",
    "int4": "int",
    "float4": "float",
    "varchar": "text",
    "bpchar": "text",
    "json": "json",
}
_COLUMNS = """
    SELECT attname, base.typname, base.typcategory = 'A',
        atthasdef OR attidentity <> '' OR own.typdefault IS NOT NULL, obj_description(attrelid, 'pg_class')
    FROM pg_attribute
        JOIN pg_type own ON own.oid = atttypid
        JOIN pg_type base ON base.oid = coalesce(nullif(own.typbasetype, 0), own.oid)
    WHERE attrelid = to_regclass(%s) AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
# The driver would give objects that no sink can write.
_READ_AS_TEXT = ["inet", "cidr"] + [
    f"{bound}{kind}"
    for bound in ("int4", "int8", "num", "date", "ts", "tstz")
    for kind in ("range", "multirange")
]
_SYSTEM_COLUMNS = {"tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"}
_MAX_NAME_BYTES = 63
_EXACT_AS_FLOAT = 2**53
# The first half of our advisory locks: "lpel".
_LOCKS = 0x6C70656C

# Either side notices within a minute that the other has vanished, and the server then frees our locks.
_CLIENT_DEFAULTS = {
    "connect_timeout": str(int(CONNECT_SECONDS)),
    "keepalives_idle": "15",
    "keepalives_interval": "5",
    "keepalives_count": "4",
    "fallback_application_name": "lpel",
}
_KEEP_ALIVE = """
    SET LOCAL tcp_keepalives_idle = 15; SET LOCAL tcp_keepalives_interval = 5;
    SET LOCAL tcp_keepalives_count = 4
"""


class Postgres(Database):
    """`options` are libpq's."""

    error = psycopg.Error
    mark = "%s"
    types = _TYPES
    is_remote = True

    def __init__(self, address: Address, options: dict[str, Any]) -> None:
        self.name = address.name
        given = {"user": address.user, "password": address.password, "dbname": address.path}
        options = {name: value for name, value in given.items() if value} | options
        self._secrets = secrets_in(options)
        known = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
        if unknown := options.keys() - known:
            raise OptionError(f"{min(unknown)} is not an option for {self.name}, nor one of libpq")
        options = _CLIENT_DEFAULTS | options | {"client_encoding": "UTF8"}
        self._conninfo = make_conninfo(f"postgresql://{address.hosts}", **options)
        self._has_staged = False

    def explain(self, error: object) -> str:
        if (report := getattr(error, "diag", None)) and report.message_primary:
            error = ". ".join(filter(None, [report.message_primary, report.message_detail]))
        return super().explain(without(self._secrets, error))

    def check(self) -> None:
        self.execute("SELECT")

    def quoted_table(self, table: str) -> str:
        return ".".join(map(quoted, table.split(".", 1)))

    def beside(self, table: str, name: str) -> str:
        return ".".join([*table.split(".", 1)[:-1], name])

    def schema(self, table: str) -> Schema | None:
        rows = self.execute(_COLUMNS, [self.quoted_table(table)]).fetchall()
        fields = {
            name: Field("array" if is_array else _KINDS.get(type, "any"), has_default)
            for name, type, is_array, has_default, _ in rows
        }
        return Schema(fields, rows[0][-1] == MADE_HERE) if rows else None

    def create(self, table: str, definitions: str) -> None:
        self.execute(f"CREATE TABLE {self.quoted_table(table)} ({definitions})")
        self.execute(f"COMMENT ON TABLE {self.quoted_table(table)} IS '{MADE_HERE}'")

    def objection_to(self, label: str) -> str | None:
        if len(label.encode()) > _MAX_NAME_BYTES:
            return f"is longer than the {_MAX_NAME_BYTES} bytes that PostgreSQL allows"
        return "is the name of a system column" if label in _SYSTEM_COLUMNS else super().objection_to(label)

    def widen(self, table: str, label: str, field: Field, kinds: list[Kind], values: list[Any]) -> bool:
        table, column = self.quoted_table(table), quoted(label)

        def any_row(condition: str) -> bool:
            return bool(self.execute(f"SELECT FROM {table} WHERE {column} {condition} LIMIT 1").fetchall())

        def has_huge_integers() -> bool:
            return any(type(value) is int and abs(value) > _EXACT_AS_FLOAT for value in values)

        wanted: Kind
        if field.kind == "text" and kinds[0] != "text" and not any_row("IS NOT NULL"):
            wanted = kinds[0]
        elif field.kind in ("int", "float") and "decimal" in kinds:
            wanted = "decimal"
        elif field.kind == "int" and "float" in kinds:
            is_huge = has_huge_integers() or any_row(f"NOT BETWEEN -{_EXACT_AS_FLOAT} AND {_EXACT_AS_FLOAT}")
            wanted = "decimal" if is_huge else "float"
        elif field.kind == "float" and "int" in kinds and has_huge_integers():
            wanted = "decimal"
        else:
            return False
        # A float that is cast straight to numeric keeps only 15 digits.
        name = _TYPES[wanted]
        self.execute(f"ALTER TABLE {table} ALTER {column} TYPE {name} USING {column}::text::{name}")
        return True

    def converts(self, kind: Kind, target: str) -> bool:
        return (kind == "text" and target != "bytes") or (kind, target) in (
            ("date", "timestamp"),
            ("date", "timestamptz"),
            ("timestamp", "timestamptz"),
            ("int", "bool"),
        )

    def insert(self, table: str, schema: Schema, columns: dict[str, list[Any]], key: Sequence[str]) -> None:
        target, labels = self.quoted_table(table), list(columns)
        if not key:
            return self._copy(target, columns)
        stage = f"pg_temp.lpel_{xxh3_64_hexdigest(repr((table, schema)).encode())}"
        keys = [columns[name] for name in key]
        # Hashes are quicker to keep than tuples.
        if len(set(map(hash, zip(*keys, strict=True)))) < len(keys[0]):
            # One statement cannot update a row twice, so the last of each key stands for all. The others
            # only have to pass the table's checks, which a copy of it makes.
            last = {each: row for row, each in enumerate(zip(*keys, strict=True))}
            self.execute(
                f"CREATE TEMP TABLE IF NOT EXISTS {stage}_trial "
                f"(LIKE {target} INCLUDING ALL EXCLUDING INDEXES) ON COMMIT DELETE ROWS"
            )
            self._copy(f"{stage}_trial", columns)
            columns = {label: [values[row] for row in last.values()] for label, values in columns.items()}
        self.execute(
            f"CREATE TEMP TABLE IF NOT EXISTS {stage} ON COMMIT DELETE ROWS AS TABLE {target} WITH NO DATA"
        )
        if self._has_staged:
            self.execute(f"TRUNCATE {stage}")
        self._has_staged = True
        self._copy(stage, columns)
        names = listed(labels)
        self.execute(f"INSERT INTO {target} ({names}) SELECT {names} FROM {stage}{on_conflict(labels, key)}")
        return None

    def select(
        self, query: str, parameters: Parameters, size: Callable[[], int]
    ) -> Generator[Rows, None, None]:
        self.execute("BEGIN READ ONLY; SET LOCAL cursor_tuple_fraction = 1")
        with self._connection.cursor("lpel") as cursor:
            for name in _READ_AS_TEXT:
                cursor.adapters.register_loader(name, TextLoader)
            yield from pieces(cursor.execute(query, parameters or None), size)

    def _copy(self, target: str, columns: dict[str, list[Any]]) -> None:
        with self._connection.cursor().copy(f"COPY {target} ({listed(list(columns))}) FROM STDIN") as copy:
            for row in zip(*columns.values(), strict=True):
                copy.write_row(row)

    def _connect(self) -> psycopg.Connection[Any]:
        # Prepared statements would not survive a pooler, nor a change of a column's type.
        return psycopg.connect(self._conninfo, autocommit=True, prepare_threshold=None)

    def _begin(self, table: str) -> None:
        self._has_staged = False
        self.execute(
            f"BEGIN ISOLATION LEVEL READ COMMITTED; {_KEEP_ALIVE}; SET LOCAL TimeZone = 'UTC';"
            "SET LOCAL extra_float_digits = 3; SET CONSTRAINTS ALL IMMEDIATE;"
            # The journal forgets what is committed, so a commit must be on the server's disk.
            "SELECT set_config('synchronous_commit', 'local', true) "
            "WHERE current_setting('synchronous_commit') = 'off';"
            f"SELECT pg_advisory_xact_lock({_LOCKS}, {xxh32_intdigest(table.encode()) >> 1})"
        )

    def _may_pass(self, error: Any) -> bool:
        if (state := error.sqlstate) is None:
            return isinstance(error, psycopg.OperationalError)
        # A lost connection, a deadlock, a shutdown, a lock's timeout, no room, or a standby after a failover.
        return bool(state.startswith(("08", "40", "57P", "55P03", "53300", "25006", "25P03")))

    def _is_refusal(self, error: Any) -> bool:
        # Two keys that only the database finds equal, a trigger's objection, or a row that is too large.
        is_of_rows = error.sqlstate in ("21000", "P0001", "54000")
        return is_of_rows or isinstance(error, psycopg.DataError | psycopg.IntegrityError)
