"""Users' sinks and sources run to the end of each call, and each on one thread."""

import asyncio
import functools
import sqlite3
import threading

import pytest

import lpel
import snet

RECORDS = [{"x": x} for x in range(300)]
SAME = snet.map(dict)


async def store(into, record):
    await asyncio.sleep(0)
    into.append(record)


def sinks_into(got):
    async def plain(record):
        await store(got, record)

    class Callable:
        async def __call__(self, record):
            await store(got, record)

    class Methods(lpel.Sink):
        async def open(self):
            self.held = []

        async def write(self, records):
            await asyncio.sleep(0)
            self.held += records

        async def close(self):
            got.extend(self.held)

    class Returning(lpel.Sink):
        def write(self, records):
            return asyncio.sleep(0, got.extend(records))

    def generator(record):
        yield
        got.append(record)

    async def async_generator(record):
        yield
        got.append(record)

    return {
        "function": plain,
        "object": Callable(),
        "partial": functools.partial(store, got),
        "partial object": functools.partial(Callable()),
        "lambda": lambda record: store(got, record),
        "methods": Methods(),
        "returning": Returning(),
        "generator": generator,
        "async generator": async_generator,
    }


@pytest.mark.parametrize("kind", sinks_into([]))
def test_every_kind_of_sink_gets_every_record_in_order(kind):
    got, failed, simulated = [], [], []

    lpel.run(SAME, RECORDS, sinks_into(got)[kind], inline=True)
    lpel.run(snet.map(lambda record: 1 / 0), RECORDS[:9], errors=sinks_into(failed)[kind], inline=True)
    lpel.simulate(SAME, RECORDS[:9], sinks_into(simulated)[kind], service="1ms")

    assert (got, len(failed), simulated) == (RECORDS, 9, RECORDS[:9])


@pytest.mark.parametrize("error", [KeyError, SystemExit])
def test_what_an_async_sink_raises_fails_the_job_and_aborts_the_sink(error):
    calls = []

    class Failing(lpel.Sink):
        async def write(self, records):
            raise error

        async def abort(self):
            calls.append("abort")

    with pytest.raises(error):
        lpel.run(SAME, RECORDS, Failing(), inline=True)
    assert calls == ["abort"]


def test_an_async_sink_works_while_the_caller_runs_a_loop_of_its_own():
    got = []

    async def main():
        lpel.run(SAME, RECORDS, functools.partial(store, got), inline=True)

    asyncio.run(main())
    assert got == RECORDS


class Table(lpel.Sink):
    def __init__(self, path):
        self.path = path

    def open(self):
        self.db = sqlite3.connect(self.path)
        self.db.execute("create table if not exists t (x)")

    def write(self, records):
        self.db.executemany("insert into t values (:x)", records)

    def save(self):
        self.db.commit()
        return self.db.execute("select count(*) from t").fetchone()[0]

    def close(self):
        self.db.commit()
        self.db.close()


class AsyncTable(Table):
    async def write(self, records):
        super().write(records)


def rows_of(path):
    db = sqlite3.connect(path)
    try:
        yield from ({"x": x} for (x,) in db.execute("select x from t"))
    finally:
        db.close()


@pytest.mark.parametrize("kind", [Table, AsyncTable])
def test_a_sqlite_sink_and_source_may_open_their_own_connections(anywhere, tmp_path, kind):
    path = tmp_path / "t.db"

    anywhere.submit(SAME, RECORDS, kind(path), checkpoint=tmp_path / "saved").wait()

    assert list(anywhere.submit(SAME, rows_of(path))) == RECORDS


def test_a_source_that_is_left_early_is_closed_on_the_thread_that_read_it(eventually):
    threads = []

    def endless():
        try:
            threads.append(threading.current_thread())
            while True:
                yield {"x": 1}
        finally:
            threads.append(threading.current_thread())

    for _ in lpel.stream(SAME, endless(), inline=True):
        break

    eventually(lambda: len(threads) == 2)
    assert threads[0] is threads[1]


@pytest.fixture
def db():
    db = sqlite3.connect(":memory:")
    db.executescript("create table t (x); create table copy (x)")
    db.executemany("insert into t values (:x)", RECORDS)
    yield db
    db.close()


def test_a_connection_of_the_caller_serves_as_source_and_sink_at_once(anywhere, db):
    source = ({"x": x} for (x,) in db.execute("select x from t"))

    anywhere.submit(SAME, source, lambda record: db.execute("insert into copy values (:x)", record)).wait()

    assert db.execute("select x from copy").fetchall() == [(x,) for x in range(300)]


def test_a_loop_over_results_draws_from_a_cursor_of_the_caller(db):
    db.row_factory = sqlite3.Row

    assert list(lpel.stream(SAME, map(dict, db.execute("select x from t")), inline=True)) == RECORDS
    for _ in lpel.stream(SAME, map(dict, db.execute("select t.x from t, t as u")), inline=True):
        break


def test_a_failure_on_the_callers_thread_fails_the_job(db):
    with pytest.raises(sqlite3.OperationalError, match="no such table"):
        lpel.run(SAME, RECORDS, lambda record: db.execute("insert into nowhere values (1)"), inline=True)


def test_a_job_leaves_no_thread_behind(eventually):
    class Refusing(lpel.Sink):
        async def open(self):
            raise KeyError

    before = set(threading.enumerate())
    lpel.run(SAME, iter(RECORDS), functools.partial(store, []), inline=True)
    with pytest.raises(KeyError):
        lpel.run(SAME, RECORDS, Refusing(), inline=True)

    eventually(lambda: set(threading.enumerate()) <= before)
