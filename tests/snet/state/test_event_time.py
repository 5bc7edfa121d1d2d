"""Ordinary inputs that must lose nothing, and when the results of live inputs come."""

import json
import queue
import random
import threading
import time
from collections import Counter

import pytest

import lpel
import snet
from snet.state.columnar.results import Results

START = 1_700_000_040
READINGS = [{"device": f"d{n % 20}", "t": START + n} for n in range(3000)]


def per_minute(**options):
    return snet.window("1min", "device", time="t", n=snet.count(), **options)


def minutes(records):
    return Counter((record["device"], record["t"] // 60 * 60) for record in records)


def counted(windows):
    windows = list(windows)
    assert len({(w["device"], w["start"]) for w in windows}) == len(windows)
    return {(w["device"], w["start"]): w["n"] for w in windows}


def write(path, records):
    with path.open("a") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)
    return path


class Feed:
    """A live source that a test feeds, and that ends with the block."""

    def __init__(self):
        self._records = queue.Queue()

    def __iter__(self):
        return iter(self._records.get, None)

    def put(self, *times, **labels):
        for t in times:
            self._records.put({"t": t, **labels})

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._records.put(None)


@pytest.fixture
def inline():
    with lpel.launch(inline=True, cores=2) as instance:
        yield instance


ORDERS = {
    "jitter": sorted(READINGS, key=lambda record: record["t"] + record["t"] * 7919 % 11),
    "by key": sorted(READINGS, key=lambda record: record["device"]),
    "newest first": READINGS[::-1],
    "one date ahead": [*READINGS[:700], {"device": "d0", "t": START + 700 + 5400}, *READINGS[700:]],
}


@pytest.mark.parametrize("order", ORDERS)
def test_a_file_in_any_order_loses_nothing(anywhere, tmp_path, order):
    job = anywhere.submit(per_minute(), lpel.read(write(tmp_path / "in.jsonl", ORDERS[order])))
    assert counted(job) == minutes(ORDERS[order])


@pytest.mark.parametrize("options", [{"lateness": 0}, {"late": "count"}, {}])
def test_one_date_ahead_makes_nothing_late_in_a_live_input(inline, options):
    records = ORDERS["one date ahead"]
    assert counted(inline.submit(per_minute(**options), iter(records))) == minutes(records)


@pytest.mark.parametrize("options", [{}, {"lateness": 0}])
@pytest.mark.parametrize("merged", [False, True])
def test_a_folder_of_parts_loses_nothing(inline, tmp_path, options, merged):
    for part in range(4):
        write(tmp_path / f"part-{part}.jsonl", READINGS[part::4])
    source = lpel.merge(only=lpel.read(tmp_path)) if merged else lpel.read(tmp_path)
    assert counted(inline.submit(per_minute(**options), source)) == minutes(READINGS)


def test_a_log_that_its_writer_buffers_loses_nothing(inline, tmp_path, eventually):
    records = [{"device": "d", "t": START + n / 100} for n in range(200)]
    log, windows = write(tmp_path / "app.jsonl", records[:105]), []
    net = snet.window("100ms", "device", time="t", n=snet.count())
    job = inline.submit(net, lpel.read(log, follow=True), windows.append)
    time.sleep(1.3)
    write(log, records[105:])
    eventually(lambda: job.report().records_finished == 200)
    job.stop()
    job.wait()
    assert [window["n"] for window in windows] == [10] * 20
    assert [window.get("partial", False) for window in windows] == [False] * 9 + [True] * 11


@pytest.mark.parametrize("time", ["start", "end"])
def test_a_window_after_a_window_closes_at_once(anywhere, time):
    tens = snet.window(10, time="t", lateness=0, n=snet.count())
    net = (
        tens >> snet.window(20, time="start", n=snet.sum("n")) >> snet.window(40, time=time, n=snet.sum("n"))
    )
    with Feed() as feed:
        results = iter(anywhere.submit(net, feed))
        feed.put(*range(42 if time == "start" else 22))
        assert next(results) == {"start": 0, "end": 40, "n": 40 if time == "start" else 20}


def test_a_window_on_the_start_of_sessions_waits_for_those_that_are_open(inline, eventually):
    net = snet.window(snet.session(5), "k", time="t", lateness=0) >> snet.window(
        10, time="start", n=snet.count()
    )
    windows = []
    with Feed() as feed:
        job = inline.submit(net, feed, windows.append)
        feed.put(1, k="short")
        for t in range(2, 100):
            feed.put(t, k="long")
        eventually(lambda: job.report().records_finished == 99)
        time.sleep(0.1)
        assert windows == []
        feed.put(200, 200, k="next")
        eventually(lambda: windows == [{"start": 0, "end": 10, "n": 2}])


def test_a_step_with_a_lateness_of_its_own_may_go_by_another_time(inline):
    earlier = snet.map(lambda window: {"t": window["start"] - 1000})
    net = snet.window(10, time="t") >> earlier >> snet.window(20, time="t", lateness=1, n=snet.count())

    def slowly():
        for t in range(0, 100, 5):
            time.sleep(0.01)
            yield {"t": t}

    assert [window["n"] for window in inline.submit(net, slowly())] == [2] * 5


@pytest.mark.parametrize("parses", [False, True])
def test_a_paced_replay_closes_windows_as_it_plays(inline, parses):
    records = [{"line": json.dumps(record)} for record in READINGS] if parses else ORDERS["jitter"]
    net = snet.map(lambda record: json.loads(record["line"])) >> per_minute() if parses else per_minute()
    job = inline.submit(net, records, rate=500)
    first = next(iter(job))
    assert (first["start"], first["n"]) == (START, 3)
    assert job.report().records_in < len(records)
    job.cancel()


def test_the_first_late_record_is_logged_while_the_job_runs(anywhere, caplog, eventually):
    with Feed() as feed:
        anywhere.submit(snet.window(10, time="t", late="count", name="tens"), feed, lambda window: None)
        feed.put(1, 50, 50, 2)
        eventually(lambda: "window 'tens' has got a late record" in caplog.text)


@pytest.mark.parametrize("kind", ["tumbling", "sliding", "session", "join"])
@pytest.mark.parametrize(
    ("before", "after"),
    [({}, {"lateness": 5}), ({"lateness": 0}, {}), ({"late": "count"}, {"lateness": "1h", "late": "raise"})],
)
def test_a_checkpoint_resumes_after_lateness_has_changed(inline, tmp_path, eventually, kind, before, after):
    def net(**options):
        if kind == "join":
            return snet.join("a", "b", key="device", time="t", within=30, how="outer", **options)
        shape = {"tumbling": 60, "sliding": snet.sliding(60, 25), "session": snet.session(21)}[kind]
        return snet.window(shape, "device", time="t", n=snet.count(), **options)

    records = [record | {"source": "ab"[n % 3 % 2]} for n, record in enumerate(READINGS) if n % 7]
    sink, saved = tmp_path / "out.jsonl", tmp_path / "saved"
    job = inline.submit(net(**before), records, lpel.write(sink), checkpoint=saved, rate=2000)
    eventually(lambda: job.report().records_finished > 200)
    job.stop()
    job.wait()
    inline.submit(net(**after), records, lpel.write(sink), checkpoint=saved).wait()
    assert sorted(map(repr, lpel.read(sink))) == sorted(map(repr, inline.submit(net(), records)))


def test_a_job_that_failed_on_a_late_record_goes_on_with_more_lateness(inline, tmp_path):
    records = [*READINGS[:2000], READINGS[1900], *READINGS[2000:]]
    sink, saved = tmp_path / "out.jsonl", tmp_path / "saved"
    with pytest.raises(snet.BoxError, match="got a late record"):
        inline.submit(per_minute(lateness=5), records, lpel.write(sink), checkpoint=saved).wait()
    inline.submit(per_minute(lateness="5min"), records, lpel.write(sink), checkpoint=saved).wait()
    assert counted(lpel.read(sink)) == minutes(records)


@pytest.mark.parametrize("by", ["t", None])
def test_one_merge_catches_up_on_logs_and_then_runs_live(inline, tmp_path, eventually, by):
    logs = {name: write(tmp_path / f"{name}.jsonl", READINGS[n::3]) for n, name in enumerate("ab")}
    logs["quiet"] = write(tmp_path / "quiet.jsonl", [])
    source = lpel.merge(by=by, **{name: lpel.read(log, follow=True) for name, log in logs.items()})
    out = []
    job = inline.submit(snet.tee(snet.map(dict), per_minute()), source, out.append)
    eventually(lambda: job.report().records_finished == 2000)
    write(logs["a"], [{"device": "d0", "t": START + 9000}] * 2)
    eventually(lambda: sum(record.get("n", 0) for record in out.copy()) == 2000)
    job.cancel()
    times = [record["t"] for record in out if "t" in record]
    assert times == sorted(times)


def test_a_merge_by_time_waits_a_moment_for_a_generator_and_not_for_ever(inline):
    def hesitant():
        time.sleep(0.05)
        yield from ({"t": t} for t in (1, 3))
        over.wait()

    over = threading.Event()
    results = iter(inline.submit(snet.map(dict), lpel.merge(a=hesitant(), b=[{"t": 2}, {"t": 4}], by="t")))
    assert [next(results)["t"] for _ in range(4)] == [1, 2, 3, 4]
    over.set()


def test_a_wrong_date_does_not_hold_up_its_source_in_a_live_merge(tmp_path):
    wrong = lpel.read(write(tmp_path / "b.jsonl", [{"t": t} for t in (10**9, 5, 6)]))
    times = [record["t"] for record in lpel.merge(a=({"t": t} for t in range(50)), b=wrong, by="t")]
    assert times.index(10**9) < times.index(6)


@pytest.mark.parametrize("shape", [60, snet.sliding(60, 25), snet.session(7)])
@pytest.mark.parametrize(
    "written", [int, lambda t: t + 0.25, lambda t: f"2024-01-01T00:{t // 60:02}:{t % 60:02}Z"]
)
@pytest.mark.parametrize("key", [None, "k", ("k", "v")])
def test_a_window_gives_the_same_from_columns_as_from_records(
    inline, tmp_path, monkeypatch, shape, written, key
):
    rng = random.Random(0)
    records = [
        {"k": rng.choice("abc"), "t": written(rng.randrange(3600)), "v": rng.randrange(3), "x": rng.random()}
        for _ in range(1500)
    ]
    net = snet.window(shape, key, time="t", n=snet.count(), mean=snet.mean("x"), top=snet.max("v"))
    with monkeypatch.context() as patch:
        patch.setattr("snet.state.column_gate._FEWEST_RECORDS", 10**6)
        expected, tables, merged = list(inline.submit(net, records)), [], Results.merged
    monkeypatch.setattr("snet.state.column_gate._FEWEST_RECORDS", 10)
    monkeypatch.setattr(Results, "merged", staticmethod(lambda shares: tables.append(1) or merged(shares)))
    assert list(inline.submit(net, lpel.read(write(tmp_path / "in.jsonl", records)))) == expected
    assert tables
