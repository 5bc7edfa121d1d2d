"""What only a database behind a connection can do wrong."""

import datetime as dt
import subprocess
import sys
import threading
import traceback

import psutil
import psycopg
import pytest

import lpel
from lpel.connectors.sql.postgres import Postgres
from lpel.errors import Error, OutputError
from tests.lpel.connectors.postgres import postgres, postgres_server  # noqa: F401
from tests.lpel.connectors.postgres_process import PASSWORD
from tests.lpel.connectors.test_databases import read, write


@pytest.fixture
def database(request):
    return request.getfixturevalue("postgres")


def cut_connections(database):
    database.query(
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
        "WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
    )


@pytest.mark.parametrize("has_committed", [False, True])
def test_a_connection_that_is_lost_at_a_commit_loses_and_repeats_nothing(
    database, monkeypatch, has_committed
):
    database.query("CREATE TABLE t (n int CHECK (n <> 2))")
    execute, commits = Postgres.execute, []

    def unreliable(self, statement, parameters=None):
        if statement == "COMMIT" and (commits.append(1) or len(commits) % 2):
            if has_committed:
                execute(self, statement)
            cut_connections(database)
        return execute(self, statement, parameters)

    monkeypatch.setattr(Postgres, "execute", unreliable)
    letters = write(database, [{"n": 1}, {"n": 2}], [{"n": 3}], may_refuse=True)
    assert [letter["record"] for letter in letters] == [{"n": 2}]
    assert database.query("SELECT n FROM t ORDER BY n") == [(1,), (3,)]
    assert len(commits) == 6
    assert database.query("TABLE lpel_progress") == []


def test_a_sink_waits_for_a_server_that_has_crashed(database):
    restart = threading.Timer(0.2, database.server.start)

    sink = lpel.write(database.url, table="t")
    sink.open()
    sink.write([{"n": 1}])
    sink.flush()
    database.server.stop()
    restart.start()
    sink.write([{"n": 2}])
    sink.close()
    restart.join()
    assert read(database) == [{"n": 1}, {"n": 2}]


def test_a_query_that_loses_its_connection_gives_each_row_once(database, monkeypatch):
    fetch, calls = psycopg.ServerCursor.fetchmany, []

    def unreliable(self, size):
        calls.append(size)
        if len(calls) == 4:
            cut_connections(database)
        return fetch(self, size)

    monkeypatch.setattr(psycopg.ServerCursor, "fetchmany", unreliable)
    source = lpel.read(database.url, query="SELECT generate_series(1, 500) AS n")
    assert [record["n"] for record in source] == list(range(1, 501))
    assert calls.count(1) == 2


def test_what_postgres_would_round_or_cut_is_refused(database):
    database.query("CREATE TABLE t (n int, at timestamp, day date, code varchar(2), tags text[])")
    moment = dt.datetime(2026, 1, 1, 12)
    bad = [{"n": 1.5}, {"n": 2**40}, {"at": moment.replace(tzinfo=dt.UTC)}, {"day": moment}, {"code": "abc"}]
    bad.append({"code": "\0"})
    letters = write(database, [*bad, {"tags": ["a", "b,c"]}], may_refuse=True)
    assert [letter["record"] for letter in letters] == bad
    assert database.query("SELECT tags FROM t") == [(["a", "b,c"],)]


def test_a_label_that_cannot_name_a_column_costs_only_its_record(database):
    bad = [{"x" * 64: 1}, {"xmin": 1}, {"": 1}]
    letters = write(database, [*bad, {"n": 1}], table=f"{database.schema}.t", may_refuse=True)
    assert [letter["record"] for letter in letters] == bad
    assert read(database) == [{"n": 1}]


@pytest.mark.parametrize("password", ["wr0ng", "wr0ng@/#x", "wr0ng?a=b"])
def test_a_wrong_password_fails_at_once_and_is_not_shown(database, password):
    url = database.url.replace(PASSWORD, password)
    for use in (lambda: lpel.write(url, table="t").check(), lambda: list(lpel.read(url, table="t"))):
        with pytest.raises(Error, match=r"authentication failed|cannot make out") as caught:
            use()
        assert "wr0ng" not in "".join(traceback.format_exception(caught.value))


def test_addresses_and_ranges_are_read_as_text(database):
    query = "SELECT '::1'::inet AS ip, int4range(1, 3) AS span"
    assert list(lpel.read(database.url, query=query)) == [{"ip": "::1", "span": "[1,3)"}]


def test_a_missing_schema_is_explained(database):
    with pytest.raises(OutputError, match='schema "nil" does not exist'):
        write(database, table="nil.t")


def test_a_password_is_in_no_process_title_report_or_checkpoint(database, tmp_path, eventually):
    database.query("CREATE TABLE t (n int)")
    (tmp_path / "p.py").write_text("from snet.model.net import Identity\nnet = Identity()\n")
    line = ["run", "p.py", "-i", database.url, "--query", "SELECT generate_series(1, 100000) AS n"]
    line += [
        "-o",
        database.url + "&table=t",
        "--rate",
        "50",
        "--checkpoint",
        "saved",
        "--json",
        "--cores",
        "1",
    ]
    with subprocess.Popen(
        [sys.executable, "-m", "lpel", *line, "--checkpoint-every", "50ms"],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as process:
        try:
            eventually(lambda: database.query("TABLE t"))
            root = psutil.Process(process.pid)
            seen = [str(each.cmdline()) for each in [root, *root.children(recursive=True)]]
            seen += [str(each.environ()) for each in root.children(recursive=True)]
        finally:
            process.terminate()
        seen.append(process.communicate()[0].decode())
    seen += [str(file.read_bytes()) for file in (tmp_path / "saved").rglob("*") if file.is_file()]
    seen += [repr(lpel.write(database.url, table="t")), repr(lpel.read(database.url, table="t"))]
    assert not [text for text in seen if PASSWORD in text]
