"""Database sinks beside their drivers' own bulk writes: `python -m benchmarks.databases [--rows N]`.

Both start from one list of dicts and end with the rows committed to a new table. The driver has a single
transaction: `executemany` in SQLite, and in PostgreSQL COPY, for an upsert through a temporary table. RALPEL
runs a whole job on an instance that is already started.
"""

from __future__ import annotations

import argparse
import contextlib
import datetime
import itertools
import sqlite3
import tempfile
import time
from collections.abc import Callable
from operator import itemgetter
from pathlib import Path

import psycopg
from tabulate import tabulate

import lpel
from snet import Record
from snet.model.net import Identity
from tests.lpel.connectors.postgres_process import Server

_KEY = ["device", "start"]
_UPSERT = " ON CONFLICT (device, start) DO UPDATE SET count = excluded.count, mean = excluded.mean"


def readings(rows: int) -> list[Record]:
    first = datetime.datetime(2026, 1, 1, tzinfo=datetime.UTC)
    starts = [first + datetime.timedelta(hours=n) for n in range(rows // 1000 + 1)]
    return [
        {"device": f"device-{n % 1000}", "start": starts[n // 1000], "count": n, "mean": n / 7}
        for n in range(rows)
    ]


def definition(table: str, upserts: bool) -> str:
    key = ", PRIMARY KEY (device, start)" if upserts else ""
    return f"CREATE TABLE {table} (device text, start timestamptz, count bigint, mean float8{key})"


def with_sqlite3(url: str, table: str, records: list[Record], upserts: bool) -> None:
    with contextlib.closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection, connection:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute(definition(table, upserts))
        rows = ((r["device"], r["start"].isoformat(" "), r["count"], r["mean"]) for r in records)
        connection.executemany(f"INSERT INTO {table} VALUES (?, ?, ?, ?)" + _UPSERT * upserts, rows)


def with_psycopg(url: str, table: str, records: list[Record], upserts: bool) -> None:
    with psycopg.connect(url) as connection:
        connection.execute(definition(table, upserts))
        if upserts:
            connection.execute(f"CREATE TEMP TABLE stage (LIKE {table})")
        with connection.cursor().copy(f"COPY {'stage' if upserts else table} FROM STDIN") as copy:
            for row in map(itemgetter(*records[0]), records):
                copy.write_row(row)
        if upserts:
            connection.execute(f"INSERT INTO {table} TABLE stage{_UPSERT}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    records, tables, lines = readings(arguments.rows), (f"t{n}" for n in itertools.count()), []
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Server(durable=True)) as server,
        lpel.launch() as session,
    ):

        def job(
            url: str, table: str, records: list[Record], upserts: bool, saved: Path | None = None
        ) -> None:
            sink = lpel.write(url, table=table, key=_KEY if upserts else None)
            session.submit(Identity(), records, sink, checkpoint=saved).wait()

        def checkpointed(url: str, table: str, records: list[Record], upserts: bool) -> None:
            job(url, table, records, upserts, Path(folder, table))

        def rate(write: Callable[[str, str, list[Record], bool], None], url: str, upserts: bool) -> float:
            began = time.perf_counter()
            write(url, next(tables), records, upserts)
            return len(records) / (time.perf_counter() - began)

        databases = {
            "SQLite": (f"sqlite:///{folder}/bench.db", with_sqlite3),
            "PostgreSQL": (server.new_database().url, with_psycopg),
        }
        for (name, (url, driver)), upserts in itertools.product(databases.items(), (False, True)):
            writers = (driver, job, checkpointed)
            rounds = [[rate(write, url, upserts) for write in writers] for _ in range(arguments.repeats)]
            own, *ours = map(max, zip(*rounds, strict=True))
            figures = [f"{each:,.0f} ({each / own:.2f})" for each in ours]
            lines.append([name, "upsert" if upserts else "append", f"{own:,.0f}", *figures])
    print(tabulate(lines, ["rows a second", "", "driver", "RALPEL", "with checkpoints"], "github"))


if __name__ == "__main__":
    main()
