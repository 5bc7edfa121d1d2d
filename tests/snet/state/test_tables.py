"""`snet.asof`, `lookup` and joins with no bound, against DuckDB. `LPEL_SEEDS=20` runs more seeds."""

import os

import pyarrow
import pytest

import lpel
import snet
from tests.snet.state import oracle
from tests.snet.state.driver import Driver, readings, shuffled_run, whole
from tests.snet.state.test_timers import restart

SEEDS = range(6 * int(os.environ.get("LPEL_SEEDS", "1")))


def as_of(records, how="left"):
    sql = f"""
        SELECT a.n AS a, coalesce(b.n, -1) AS b FROM (FROM input WHERE source = 'a') a
        ASOF {how} JOIN (SELECT k, t, max(n) AS n FROM input WHERE source = 'b' GROUP BY ALL) b
        ON a.k = b.k AND a.t >= b.t"""
    return sorted((row["a"], row["b"]) for row in oracle.query(sql, records))


def asof(**options):
    return snet.asof("a", "b", **{"key": "k", "time": "t"} | options)


def events(*times, k="x"):
    return [{"source": "a", "k": k, "t": time, "n": time} for time in times]


def rows(*times, k="x"):
    return [event | {"source": "b"} for event in events(*times, k=k)]


def live(net, **context):
    driver = Driver(net, live=True, sources=("a", "b"), **context)
    driver.feed([], reading=["a"])
    return driver


numbers = oracle.numbers_of_pairs


@pytest.mark.parametrize("seed", SEEDS)
def test_each_event_gets_the_row_of_its_time(seed):
    records, how = readings(seed, disorder=20), ["left", "inner"][seed % 2]
    outputs = whole(asof(how=how), records)
    assert numbers(outputs) == as_of(records, how)
    assert shuffled_run(asof(how=how), records, seed) == (outputs, 0)
    assert shuffled_run(asof(how=how, lateness=20), records, seed, sources=("a", "b")) == (outputs, 0)
    assert shuffled_run(asof(how=how, lateness=20), records, seed, live=True) == (outputs, 0)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_result_has_missed_no_row_unless_that_is_called_late(seed):
    records = readings(seed, disorder=120)
    outputs, count = shuffled_run(asof(late="emit"), records, seed, live=True)
    late = {output["n"] for output in outputs if "late" in output}
    found = dict(numbers(output for output in outputs if "late" not in output))
    assert count == len(late) > 0
    for event, row in as_of(records):
        assert event in late or row in late or found[event] == row


def test_a_quiet_table_and_a_pause_hold_no_event_back():
    driver = live(asof())
    assert driver.feed(rows(0), reading=["b"]) + driver.wait(600) == []
    for time in (600, 4200, 4201):
        assert numbers(driver.feed(events(time), reading=["a"]) + driver.wait(1.1)) == [(time, 0)]


def test_a_busy_table_holds_no_event_back():
    driver = live(asof())
    outputs = driver.feed(rows(0) + events(1), reading=["a", "b"])
    for time in range(2, 6):
        outputs += driver.wait(0.5) + driver.feed(rows(time), reading=["b"])
    assert numbers(outputs) == [(1, 0)]


def test_events_wait_for_a_table_that_has_a_backlog():
    driver = live(asof())
    assert driver.feed(events(100, 200, 300), reading=["a"], backlog=["b"]) + driver.wait(600) == []
    outputs = driver.feed(rows(50, 150), reading=["b"]) + driver.wait(2)
    assert numbers(outputs) == [(100, 50), (200, 150), (300, 150)]


def test_after_a_resume_events_wait_for_the_table_to_connect():
    driver = live(asof())
    outputs = driver.feed(rows(0) + events(100), reading=["a", "b"]) + restart(driver, 3600) + driver.wait(4)
    assert numbers(outputs + driver.feed(rows(99), reading=["b"]) + driver.wait(3)) == [(100, 99)]


@pytest.mark.parametrize(("make", "options"), [(snet.asof, {"time": "t"}), (snet.join, {})])
def test_a_key_may_have_the_name_of_a_source(make, options):
    event, row = {"source": "a", "b": 7, "t": 1}, {"source": "b", "id": 7, "t": 0}
    assert whole(make("a", "b", key={"a": "b", "b": "id"}, **options), [event, row]) == [
        {"a": event, "b": row}
    ]


def test_rows_that_are_dated_ahead_wait_for_the_events():
    driver = live(asof())
    outputs = driver.feed(rows(0, 1000, 2000, 3000, 4000), reading=["b"]) + driver.wait(5)
    for time in (10, 11, 1500, 1501):
        outputs += driver.feed(events(time), reading=["a"]) + driver.wait(5)
    assert numbers(outputs) == [(10, 0), (11, 0), (1500, 1000), (1501, 1000)]


def test_a_late_row_is_set_aside_but_counts_from_then_on_and_a_repeated_one_is_not_late():
    errors = []
    driver = live(asof(), rejected=errors)
    outputs = driver.feed(rows(0) + events(10), reading=["a", "b"]) + driver.wait(5)
    outputs += driver.feed(rows(0, 5) + rows(5, k="other") + events(20)) + driver.wait(5)
    assert numbers(outputs) == [(10, 0), (20, 5)]
    assert [error.record for error in errors] == rows(5)


def test_old_rows_are_forgotten():
    driver = live(asof())
    for start in range(0, 5000, 100):
        driver.feed(rows(*range(start, start + 100)) + events(start + 98, start + 99), reading=["a", "b"])
    assert sum(len(entry[1]) for store in driver.stores for _, entry in store.scan()) < 200


def test_by_arrival_an_event_gets_the_last_row_at_once():
    outputs = live(asof(time=snet.ARRIVAL)).feed(events(1) + rows(9, 2) + events(3) + rows(4))
    assert numbers(outputs) == [(1, -1), (3, 2)]


@pytest.mark.parametrize("net", [asof(), snet.join("a", "b", key="k", how="left")])
def test_a_result_that_a_stop_brings_out_says_so(net):
    assert Driver(net, live=True).feed(events(1), ends=True, stopped=True)[0]["partial"] is True


@pytest.mark.parametrize("seed", SEEDS)
def test_a_join_with_no_bound_pairs_all_records_of_a_key(seed):
    how = ["outer", "left", "right", "inner"][seed % 4]
    records = [record | {"k": f"{record['k']}{record['n'] % 23}"} for record in readings(seed, count=120)]
    outputs = whole(net := snet.join("a", "b", key="k", how=how), records)
    assert numbers(outputs) == oracle.pairs(records, 10**6, 10**6, how)
    assert shuffled_run(net, records, seed)[0] == outputs


def run(net, records):
    return list(lpel.stream(net, records, inline=True))


@pytest.mark.parametrize("seed", SEEDS[:2])
def test_a_lookup_is_a_join_with_a_fixed_table(seed, tmp_path, session):
    records, how = readings(seed, count=100), ["left", "inner"][seed % 2]
    records = [record | {"k": f"key{record['n'] * 7 % 31}"} for record in records]
    table = list({r["k"]: {"k": r["k"], "b": r["n"]} for r in records[:30] if r["source"] == "b"}.values())
    own = [record for record in records if record["source"] == "a"]
    stored = [{"k": row["k"], "n": row["b"], "t": 0, "source": "b"} for row in table]
    expected = oracle.pairs(own + stored, 10**6, 10**6, how)
    (path := tmp_path / "table.csv").write_text("k,b\n" + "".join(f"{r['k']},{r['b']}\n" for r in table))
    for given in (table, {row["k"]: row for row in table}, lpel.read(path), pyarrow.Table.from_pylist(table)):
        outputs = session.submit(snet.lookup(given, "k", how=how), own)
        assert [(output["n"], -1 if output["b"] is None else output["b"]) for output in outputs] == expected


def test_a_row_can_go_under_one_label_and_is_a_copy():
    def spoil(record):
        record["site"] and record["site"]["tags"].append(1)
        return record

    net = snet.lookup([{"id": 1, "tags": []}], "at", table_key="id", into="site") >> snet.map(spoil)
    found = {"at": 1, "site": {"id": 1, "tags": [1]}}
    assert run(net, [{"at": 1}, {"at": 1}, {"at": 2}]) == [found, found, {"at": 2, "site": None}]
    assert run(snet.lookup({1: 0}, "at", into="rate"), [{"at": 1}]) == [{"at": 1, "rate": 0}]


def test_a_lookup_overwrites_nothing_and_tells_of_keys_that_cannot_match(capsys, caplog):
    net = snet.lookup([{"id": 7, "name": "east"}], "id")
    with pytest.raises(snet.BoxError, match="overwrite the record's 'name'"):
        run(net, [{"id": 7, "name": "mine"}])
    with pytest.raises(snet.MissingLabel):
        run(net, [{}])
    assert run(net, [{"id": "7"}]) == [{"id": "7", "name": None}]
    assert "no key of its table is of that type" in capsys.readouterr().err + caplog.text


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: asof(how="outer"), "how must be"),
        (lambda: asof(time=None), "needs a time for each"),
        (lambda: snet.asof("a", "a", key="k", time="t"), "different names"),
        (lambda: snet.join(key="k", time="t"), "Give within="),
        (lambda: snet.join(key="k", within=5), "needs a time for each"),
        (lambda: snet.lookup("sites.csv", "k"), r"lpel.read\('sites.csv'\)"),
        (lambda: snet.lookup(lpel.merge(a=iter([])), "k"), "is live"),
        (lambda: snet.lookup([{"id": 1}], "k"), "row 1 .* has no 'k'"),
        (lambda: snet.lookup([{"k": 1}, 2], "k"), "row 2 .* a record is a dict"),
        (lambda: snet.lookup([{"k": ([],)}], "k"), "not hashable"),
        (lambda: snet.lookup([{"k": 1, "v": 1}, {"k": 1, "v": 2}], "k"), "row 2 .* earlier row"),
        (lambda: snet.lookup([], "k", table_key=("a", "b")), "never be equal"),
        (lambda: snet.lookup({1: 2}, "k"), "needs into="),
    ],
)
def test_bad_arguments_are_explained(make, message):
    with pytest.raises(snet.ProgramError, match=message):
        make()
