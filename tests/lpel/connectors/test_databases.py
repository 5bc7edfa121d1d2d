"""What both databases do alike."""

import contextlib
import datetime as dt
import enum
import json
import math
import os
import random
import sqlite3
import threading
import uuid
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pytest

import lpel
from lpel.errors import CheckpointError, InputError, OptionError, OutputError
from snet.model.net import Identity
from tests.lpel.connectors.postgres import postgres, postgres_server  # noqa: F401

SEEDS = int(os.environ.get("LPEL_SEEDS", 2))
BERLIN = ZoneInfo("Europe/Berlin")
AS_IS = Identity()


class SqliteFile:
    def __init__(self, path):
        self.path, self.url = path, f"sqlite:///{path}"

    def query(self, text):
        with contextlib.closing(sqlite3.connect(self.path, isolation_level=None)) as connection:
            return connection.execute(text).fetchall()


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    if request.param == "sqlite":
        return SqliteFile(tmp_path / "my plant.db")
    return request.getfixturevalue("postgres")


def write(database, *batches, table="t", may_refuse=False, **settings):
    """Each batch in a transaction of its own. Returns the dead letters."""
    sink = lpel.write(database.url, table=table, **settings)
    sink.may_refuse = may_refuse
    sink.check()
    sink.open()
    with contextlib.closing(sink):
        for batch in batches:
            sink.write(batch)
            sink.on_idle()
        return sink.take_refused()


def read(database, table="t"):
    return list(lpel.read(database.url, table=table))


def with_options(database, options):
    return database.url + ("&" if "?" in database.url else "?") + options


def test_a_job_appends_and_upserts(database, session):
    records = [{"device": f"d{n % 3}", "start": n % 2, "total": n} for n in range(3000)]
    for _ in range(2):
        session.submit(AS_IS, records, lpel.write(database.url, table="log")).wait()
        session.submit(AS_IS, records, lpel.write(database.url, table="last", key=["device", "start"])).wait()
    assert read(database, "log") == records * 2
    assert sorted(read(database, "last"), key=lambda record: record["total"]) == records[-6:]


@pytest.mark.parametrize("among_others", [False, True])
def test_every_kind_of_value_comes_back(database, among_others):
    record = {
        "yes": True,
        "int": -(2**63),
        "huge": 2**63,
        "float": 0.1 + 0.2,
        "infinite": -math.inf,
        "decimal": Decimal("12345678901234567890.1234567890"),
        "text": "007",
        "awkward": "\\N\t'\"\r\n\\. é😀",
        "empty": "",
        "bytes": b"\0\xff\\x\n",
        "list": [1, "a\tb", None],
        "dict": {"a": {"b": 1.5}},
        "uuid": uuid.UUID(int=7),
        "date": dt.date(2026, 10, 25),
        "time": dt.time(1, 2, 3, 4),
        "naive": dt.datetime(2026, 10, 25, 2, 30, 0, 5),
        "zoned": dt.datetime(2026, 7, 1, 2, 30, tzinfo=BERLIN),
        "span": dt.timedelta(days=-400, microseconds=1),
        "none": None,
    }
    records = [dict.fromkeys(record), record, {"yes": False}] if among_others else [record]
    write(database, records)
    found = read(database)
    assert found == [dict.fromkeys(record) | each for each in records]
    assert all(type(found[among_others][k]) is type(v) for k, v in record.items() if k != "huge")


def test_numpy_values_and_enums_are_stored_as_what_they_stand_for(database):
    colour = enum.Enum("Colour", {"RED": "red"}).RED
    moment = np.datetime64("2026-01-01T00:00:01", "ns")
    write(database, [{"a": np.int32(1), "b": np.arange(2), "c": colour, "d": moment, "e": np.bool_(True)}])
    assert read(database) == [
        {"a": 1, "b": [0, 1], "c": "red", "d": dt.datetime(2026, 1, 1, 0, 0, 1), "e": True}
    ]


def test_one_instant_is_one_key_and_a_repeated_hour_is_two(database):
    first = dt.datetime(2026, 10, 25, 2, 30, tzinfo=BERLIN)
    times = [first, first.replace(fold=1), first.astimezone(dt.UTC)]
    write(database, *([{"at": at, "n": n}] for n, at in enumerate(times)), key="at")
    assert database.query("SELECT n FROM t ORDER BY at") == [(2,), (1,)]


@pytest.mark.parametrize(
    "values",
    [[None, 1, 1.5], [1, 2**60 + 1, 0.5], [0.1 + 0.2, 3], [1, Decimal("0.5")], [None, "007"], [[1], "a", 2]],
    ids=str,
)
@pytest.mark.parametrize("at_once", [False, True])
def test_a_column_grows_to_hold_later_values(database, values, at_once):
    records = [{"n": n, "v": value} for n, value in enumerate(values)]
    write(database, *([records] if at_once else [[record] for record in records]))
    assert sorted(read(database), key=lambda record: record["n"]) == records


def test_a_later_label_gets_a_column_and_a_missing_one_keeps_its_value(database):
    write(
        database,
        [{"k": 1, "a": 1}],
        [{"k": 1, "b": "x"}, {"k": 2, "a": 2}, {"k": 2, "a": None, "b": "y"}],
        key="k",
    )
    assert database.query("SELECT k, a, b FROM t ORDER BY k") == [(1, 1, "x"), (2, None, "y")]


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        (1, "007"),
        ("a", 1),
        (1, True),
        (dt.datetime(2026, 1, 1), dt.datetime(2026, 1, 1, tzinfo=dt.UTC)),
        (dt.date(2026, 1, 1), dt.datetime(2026, 1, 1, 12)),
        (dt.datetime(2026, 1, 1), np.datetime64(1, "ns")),
        ("a", "\ud800"),
        (1, 1j),
    ],
    ids=ascii,
)
def test_a_value_that_would_change_is_refused(database, good, bad):
    [letter] = write(database, [{"v": good}, {"v": bad}, {"v": good}], may_refuse=True)
    assert "'v'" in letter["error"]
    assert read(database) == [{"v": good}] * 2


def test_names_and_values_stay_text(database):
    nasty = """a"); DROP TABLE t; -- %s %(x)s ? $1 {0} '"""
    write(database, [{nasty: nasty, "select": 1}], [{nasty: nasty, nasty + "2": 2}], table=nasty, key=[nasty])
    assert read(database, nasty) == [{nasty: nasty, "select": 1, nasty + "2": 2}]


def test_a_table_of_the_users_keeps_its_shape_and_its_defaults(database):
    database.query("CREATE TABLE t (n integer, note text DEFAULT 'none', x double precision)")
    records = [{"n": 1.0, "x": 2}, {"n": "2", "note": 0.1 + 0.2}, {"n": 3, "typo": 1}, {"x": 2**60 + 1}]
    letters = write(database, records, may_refuse=True)
    assert [letter["record"] for letter in letters] == records[2:]
    assert "'typo' has no column" in letters[0]["error"]
    assert database.query("SELECT * FROM t ORDER BY n") == [(1, "none", 2), (2, "0.30000000000000004", None)]


def test_a_key_needs_a_unique_index_and_the_message_makes_one(database):
    write(database, [{"k": 1}])
    with pytest.raises(OutputError, match="unique index") as caught:
        write(database, key="k")
    database.query(str(caught.value).partition("To make one: ")[2])
    [letter] = write(database, [{"k": 1}, {"k": None}], key="k", may_refuse=True)
    assert "part of the key" in letter["error"]
    assert read(database) == [{"k": 1}]


@pytest.mark.parametrize("key", [None, "n"])
def test_refused_rows_go_to_errors_and_their_neighbours_go_on(database, inline, key, tmp_path):
    database.query("CREATE TABLE t (n integer PRIMARY KEY CHECK (n % 100 <> 7))")
    records, letters = [{"n": n} for n in range(300)], []
    sink = lpel.write(database.url, table="t", key=key)
    report = inline.submit(AS_IS, records, sink, errors=letters.append).wait()
    assert [letter["record"] for letter in letters] == records[7::100]
    assert report.dead_letters == 3
    assert database.query("SELECT count(*) FROM t") == [(297,)]
    with pytest.raises(OutputError, match=r"(?is)check.*record: \{'n': 307\}.*errors="):
        inline.submit(AS_IS, [{"n": 306}, {"n": 307}], sink).wait()


@pytest.mark.parametrize("has_checkpoints", [False, True])
def test_rows_of_a_live_job_appear_while_its_source_is_quiet(
    database, inline, has_checkpoints, tmp_path, eventually
):
    database.query("CREATE TABLE t (line text)")
    (log := tmp_path / "log").write_text("one\n")
    options = {"checkpoint": tmp_path / "saved", "checkpoint_every": "50ms"} if has_checkpoints else {}
    job = inline.submit(AS_IS, lpel.read(log, follow=True), lpel.write(database.url, table="t"), **options)
    eventually(lambda: database.query("SELECT * FROM t") == [("one",)])
    job.stop()
    job.wait()


class Killed(BaseException):
    pass


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("key", [None, "k"])
def test_each_record_counts_once_wherever_a_run_ends(database, tmp_path, seed, key):
    """Two sinks share the database. A run ends between any two calls, or before or after any statement."""
    chance = random.Random(seed)
    records = [
        {"k": chance.randrange(12), "n": n} | chance.choice([{}, {"a": n}, {"b": n}]) for n in range(60)
    ]
    for table in "tu":
        unique = "UNIQUE" if key else ""
        database.query(f"CREATE TABLE {table} (k int {unique}, n int CHECK (n % 9 <> 4), a int, b int)")

    def perhaps_die(odds=0.05):
        if chance.random() < odds:
            raise Killed

    def mortal(execute):
        def run(statement, parameters=None):
            perhaps_die(0.1 if statement == "COMMIT" else 0.001)
            result = execute(statement, parameters)
            perhaps_die(0.1 if statement == "COMMIT" else 0)
            return result

        return run

    checkpoint = (0, {}, [])
    while True:
        at, saved, letters = checkpoint[0], checkpoint[1], list(checkpoint[2])
        sinks = {table: lpel.write(database.url, table=table, key=key) for table in "tu"}
        with contextlib.suppress(Killed), contextlib.ExitStack() as stack:
            for table, sink in sinks.items():
                sink.may_refuse, sink._database.execute = True, mortal(sink._database.execute)
                sink.use_folder(tmp_path / table)
                sink.resume(saved[table]) if saved else sink.open()
                stack.callback(sink.suspend)
            while True:
                letters += [letter for sink in sinks.values() for letter in sink.take_refused()]
                saved = {table: sink.save() for table, sink in sinks.items()}
                perhaps_die()
                checkpoint = (at, saved, list(letters))
                for table, sink in sinks.items():
                    perhaps_die()
                    sink.checkpointed(saved[table])
                if at == len(records):
                    break
                for _ in range(chance.randint(1, 3)):
                    batch = records[at : at + chance.randint(1, 6)]
                    at += len(batch)
                    for sink in sinks.values():
                        sink.write(batch)
            letters += [letter for sink in sinks.values() for letter in sink.take_refused()]
            break

    rows = {}
    for record in records:
        if record["n"] % 9 != 4:
            rows.setdefault(record[key or "n"], dict.fromkeys("knab")).update(record)
    for table in "tu":
        assert sorted(read(database, table), key=repr) == sorted(rows.values(), key=repr)
        assert [letter["record"] for letter in letters if letter["box"] == table] == records[4::9]


def test_the_command_copies_a_table_exactly_once_through_kills(database, tmp_path, kill_and_resume, command):
    write(database, [{"n": n} for n in range(3000)], table="source")
    database.query("CREATE TABLE t (n int CHECK (n % 100 <> 7))")
    (tmp_path / "p.py").write_text("from snet.model.net import Identity\nnet = Identity()\n")
    line = ["p.py", "-i", with_options(database, "table=source"), "-o", with_options(database, "table=t")]
    line += ["--errors", "bad.jsonl"]
    # The job goes on with the rows that the query gave at first.
    kill_and_resume(*line, "--rate", 100, between=lambda: database.query("DELETE FROM source"))
    for _ in range(2):
        finished = command("run", *line, "--inline", "--checkpoint", "saved")
        assert finished.returncode == 0, finished.stderr
    assert database.query("SELECT n FROM t ORDER BY n") == [(n,) for n in range(3000) if n % 100 != 7]
    letters = map(json.loads, (tmp_path / "bad.jsonl").read_text().splitlines())
    assert [letter["record"]["n"] for letter in letters] == list(range(7, 3000, 100))
    assert not (tmp_path / "saved" / "input" / "result").exists()


def test_a_job_that_a_row_has_failed_goes_on_once_it_has_a_sink_for_errors(database, inline, tmp_path):
    database.query("CREATE TABLE t (n int CHECK (n <> 1))")

    def run(**options):
        sink = lpel.write(database.url, table="t")
        inline.submit(
            AS_IS, [{"n": n} for n in range(3)], sink, checkpoint=tmp_path / "saved", **options
        ).wait()

    with pytest.raises(OutputError, match="refuses"):
        run()
    for _ in range(2):
        run(errors=lpel.write(database.url, table="bad"))
    assert read(database) == [{"n": 0}, {"n": 2}]
    assert [letter["record"] for letter in read(database, "bad")] == [{"n": 1}]


def test_a_database_that_was_restored_is_not_resumed(database, tmp_path):
    sink = lpel.write(database.url, table="t")
    sink.use_folder(tmp_path / "saved")
    sink.open()
    sink.write([{"n": 1}])
    sink.checkpointed(sink.save())
    saved = sink.save()
    sink.suspend()
    database.query("DELETE FROM lpel_progress")
    with pytest.raises(CheckpointError, match="restored or replaced"):
        sink.resume(saved)


def test_a_query_takes_parameters_and_may_feed_its_own_database(database, inline):
    database.query("CREATE TABLE t (n int)")
    write(database, [{"n": n} for n in range(20_000)])
    mark = "?" if isinstance(database, SqliteFile) else "%s"
    source = lpel.read(database.url, query=f"SELECT n + 1 AS n FROM t WHERE n >= {mark};", parameters=[10])
    inline.submit(AS_IS, source, lpel.write(database.url, table="t")).wait()
    assert database.query("SELECT count(*), max(n) FROM t") == [(39_990, 20_000)]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT n, n FROM t", "two columns called 'n'"),
        ("SELECT * FROM nil", "nil"),
        ("DELETE FROM t", "read"),
    ],
)
def test_a_bad_query_is_explained_and_changes_nothing(database, query, message):
    write(database, [{"n": 1}])
    with pytest.raises(InputError, match=message):
        list(lpel.read(database.url, query=query))
    assert read(database) == [{"n": 1}]


@pytest.mark.parametrize("settings", [{}, {"table": "t", "key": []}, {"table": "t", "keys": ["a"]}])
def test_bad_options_are_refused(database, settings):
    with pytest.raises(OptionError, match=r"table|key"):
        lpel.write(database.url, **settings)


def test_a_query_whose_job_has_ended_leaves_the_next_jobs_copy_alone(tmp_path):
    write(database := SqliteFile(tmp_path / "plant.db"), [{"n": 1}])
    source = lpel.read(database.url, table="t")
    source.use_folder(tmp_path)
    with contextlib.closing(source.resume(None)) as ended, contextlib.closing(source.resume(None)) as later:
        ended.interrupt()
        assert list(later.records) == [{"n": 1}]
        assert list(ended.records) == []
    assert list((tmp_path / "result").iterdir())


def test_sqlite_waits_for_another_writer(tmp_path):
    database = SqliteFile(tmp_path / "a.db")
    other = sqlite3.connect(database.path, isolation_level=None, check_same_thread=False)
    other.execute("BEGIN EXCLUSIVE")
    threading.Timer(0.1, other.close).start()
    write(database, [{"n": 1}])
    assert read(database) == [{"n": 1}]


def test_sqlite_makes_no_file_to_read_and_no_folder_to_write(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        read(SqliteFile(tmp_path / "nil.db"))
    with pytest.raises(OutputError, match="folder is missing"):
        write(SqliteFile(tmp_path / "nil" / "a.db"))
    assert not list(tmp_path.iterdir())


def test_sqlite_does_not_mix_up_labels_that_differ_in_case(tmp_path):
    database = SqliteFile(tmp_path / "a.db")
    [letter] = write(database, [{"t": 1}, {"t": 2, "T": 3}], may_refuse=True)
    assert "differs only in case" in letter["error"]
    assert read(database) == [{"t": 1}]
