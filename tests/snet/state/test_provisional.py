"""Early results and updates, against plain loops."""

import itertools
import math
import os
import random
import statistics
import time
from collections import Counter, defaultdict

import pytest

import lpel
import snet
from snet.engine.keyed import Emitted, Moment, Partition, gather
from snet.engine.marks import Marks
from tests.snet.state.driver import Driver, readings, shuffled_run
from tests.snet.state.test_event_time import Feed, write

SEEDS = range(int(os.environ.get("LPEL_SEEDS", 20)))
SHAPES = [(10, 10), (30, 10), (25, 10), (60, 60)]


@pytest.fixture
def inline():
    with lpel.launch(inline=True, cores=2) as instance:
        yield instance


def aggregates(seed):
    """With `collect` they do not combine."""
    some = {"ns": snet.collect("n")} if seed % 2 else {}
    return {"count": snet.count(), "total": snet.sum("n"), "middle": snet.quantile("n", 0.5), **some}


def totals(numbers, seed):
    some = {"ns": list(numbers)} if seed % 2 else {}
    return {"count": len(numbers), "total": sum(numbers), "middle": statistics.median(numbers), **some}


def ends_of(time, size, every):
    return sorted(range(time // every * every + size, time, -every))


def tick(driver):
    """What the lanes give when the moment for changed totals has come."""
    mark = driver.watermark.mark if driver.watermark else -math.inf
    moment, shares = Moment(0, marks=Marks(mark, 0, "number", emits_changes=True)), []
    for lane, _ in driver.lanes:
        shares.append(Emitted())
        list(lane.consume(None if driver.watermark else Partition(0), moment, shares[-1]))
    return gather(shares)[1]


@pytest.mark.parametrize("seed", SEEDS)
def test_late_records_update_their_windows(seed):
    rng = random.Random(seed)
    (size, every), kept, lateness = rng.choice(SHAPES), rng.choice([3, 10, 45]), rng.choice([0, 4])
    records = readings(seed, count=200, disorder=rng.choice([5, 40, 90]))
    windows, expected, mark, late = defaultdict(list), defaultdict(list), -math.inf, 0

    def emit(place, final):
        bounds = {"k": place[0], "start": place[1] - size, "end": place[1]}
        expected[place].append(bounds | totals(windows[place], seed) | {"final": final})

    def move(to):
        for place in windows:
            if mark < place[1] + kept <= to:
                emit(place, True)
            elif mark < place[1] <= to:
                emit(place, False)
        return to

    for record in records:
        mark = move(max(mark, record["t"] - lateness))
        ends = ends_of(record["t"], size, every)
        late += ends[0] + kept <= mark
        for end in (end for end in ends if end + kept > mark):
            windows[record["k"], end].append(record["n"])
            if end <= mark:
                emit((record["k"], end), False)
    move(math.inf)

    options = {"lateness": lateness, "late": "count", "max_jump": math.inf, "update_for": kept}
    net = snet.window(snet.sliding(size, every), "k", time="t", **options, **aggregates(seed))
    results, found_late = shuffled_run(net, records, seed)
    found = defaultdict(list)
    for result in results:
        found[result["k"], result["end"]].append(result)
    assert (found, found_late) == (expected, late)
    assert shuffled_run(net, records, seed + 1000)[0] == results


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", ["fold", "window", "closing window"])
def test_just_the_totals_that_changed_come_early(kind, seed):
    rng = random.Random(seed)
    (size, every), records = rng.choice(SHAPES), readings(seed, count=150, disorder=20)
    if kind == "fold":
        net = snet.fold("k", emit_every=1, **aggregates(seed))
    else:
        options = {"lateness": 0, "update_for": 20} if kind == "closing window" else {}
        net = snet.window(
            snet.sliding(size, every), "k", time="t", emit_every=1, **options, **aggregates(seed)
        )
    driver, numbers, results, table = Driver(net, 3, hurried=seed % 3 == 0), defaultdict(list), [], {}

    def take(some):
        for result in some:
            place = result["k"], result.get("end")
            assert not table.get(place, {}).get("final")
            table[place] = result
        results.extend((result, repr(result)) for result in some)

    def shown():
        return {place: {name: result[name] for name in aggregates(seed)} for place, result in table.items()}

    for start, stop in itertools.pairwise([0, *sorted(rng.sample(range(150), 15)), 150]):
        take(driver.feed(records[start:stop]))
        for record in records[start:stop]:
            for end in [None] if kind == "fold" else ends_of(record["t"], size, every):
                numbers[record["k"], end].append(record["n"])
        if rng.random() < 0.4:
            driver.resume(rng.choice([1, 2, 5]))
        if rng.random() < 0.6:
            before, early = shown(), tick(driver)
            take(early)
            assert shown() == {place: totals(each, seed) for place, each in numbers.items()}
            assert len(early) == sum(before.get(place) != now for place, now in shown().items())
    take(driver.end())
    assert shown() == {place: totals(each, seed) for place, each in numbers.items()}
    assert all(result["final"] for result in table.values())
    assert len({tuple(result) for result, _ in results}) == 1
    assert all(repr(result) == then for result, then in results)


def test_a_day_in_a_zone_is_updated():
    days = snet.tumbling("1d", zone="Europe/Berlin")
    driver = Driver(snet.window(days, time="t", lateness=0, update_for="1h", n=snet.count()), live=True)

    def feed(*times):
        return [(w["n"], w["final"]) for w in driver.feed([{"t": f"2024-10-{t}+01:00"} for t in times])]

    assert feed("27T01:00", "27T23:59", "27T23:59") == []
    assert feed("28T00:00", "28T00:59") == [(3, False)]
    assert feed("27T12:00") == [(4, False)]
    assert feed("28T01:00", "28T01:00") == [(4, True)]
    with pytest.raises(snet.BoxError, match="lateness is 0s and update_for is 60min"):
        feed("27T12:00")


def counts(**options):
    return snet.window(10, "k", time="t", n=snet.count(), **options)


@pytest.mark.parametrize("first", [counts(emit_every=1), counts(update_for=1), snet.fold(emit_every=1)])
@pytest.mark.parametrize(
    "later",
    [
        snet.fold(n=snet.sum("n")),
        snet.window(snet.counted(2)),
        snet.map(dict) >> snet.window(60, time="start"),
        snet.tee(snet.finals(), snet.map(dict)) >> snet.join("a", "b", key="k"),
        snet.dedupe("k"),
    ],
)
def test_a_later_step_with_state_is_refused(inline, first, later):
    with pytest.raises(snet.ProgramError, match=r"more than once.*Put snet\.finals\(\) between"):
        inline.submit(first >> later, [])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: counts(emit_every=0), "emit_every must be a positive duration"),
        (lambda: counts(update_for=True), "update_for must be a positive duration"),
        (lambda: counts(update_for=1, final=snet.count()), "rename your own"),
        (lambda: snet.fold("final", emit_every=1), "rename your own"),
        (lambda: snet.window(snet.session(5), time="t", emit_every=1), "no fixed bounds"),
        (lambda: snet.window(5, time=snet.ARRIVAL, update_for=1), "no record is late"),
        (lambda: list(lpel.stream(snet.finals(), [{"n": 1}], inline=True)), "needs the label 'final'"),
    ],
)
def test_bad_arguments_are_refused(make, message):
    with pytest.raises(snet.Error, match=message):
        make()


def test_a_later_window_waits_for_the_final_results(anywhere):
    tens = counts(lateness=0, update_for=15, emit_every=0.01)
    with Feed() as feed:
        net = tens >> snet.finals() >> snet.window(20, time="start", n=snet.sum("n"))
        results = iter(anywhere.submit(net, feed))
        feed.put(1, 11, 30, 30, k="a")
        time.sleep(0.1)
        feed.put(12, 35, 35, k="a")
        assert next(results) == {"start": 0, "end": 20, "n": 3}


@pytest.mark.parametrize("when", [None, "t", snet.ARRIVAL])
def test_totals_come_by_the_clock_and_a_stop_is_not_final(anywhere, eventually, when):
    options, results = {"n": snet.count(), "emit_every": 0.05}, []
    net = snet.window("1000y", "k", time=when, **options) if when else snet.fold("k", **options)

    def seen():
        return [(result["k"], result["n"], result["final"]) for result in results]

    with Feed() as feed:
        job = anywhere.submit(net, feed, results.append)
        for count, key in enumerate("aba", 1):
            feed.put(1, k=key)
            eventually(lambda count=count: len(results) == count)
        time.sleep(0.15)
        assert seen() == [("a", 1, False), ("b", 1, False), ("a", 2, False)]
        job.stop()
        job.wait()
    assert seen()[3:] == [("a", 2, False), ("b", 1, False)]
    assert len({tuple(result) for result in results}) == 1


def test_a_fold_gains_early_results_and_owes_them_after_a_resume(inline, tmp_path, eventually):
    log, out = tmp_path / "log.jsonl", tmp_path / "out.jsonl"

    def run(keys, emit_every, is_done):
        source = lpel.read(write(log, [{"k": key} for key in keys]), follow=True)
        net = snet.fold("k", n=snet.count(), emit_every=emit_every)
        job = inline.submit(net, source, lpel.write(out), checkpoint=tmp_path / "saved")
        eventually(lambda: job.report().records_finished >= len(keys) and is_done(job.report()))
        time.sleep(0.2)
        job.stop()
        job.wait()

    run("ab", None, bool)
    run("a", "1h", bool)
    run("", "1h", lambda report: report.records_out)
    run("b", None, bool)
    assert list(lpel.read(out)) == [{"k": "a", "n": 2, "final": False}]


def test_killed_cores_leave_an_upserted_table_right(tmp_path):
    def kill_once(record):
        mark = tmp_path / f"killed-{record['n']}"
        if record["n"] in (300, 700) and not mark.exists():
            mark.touch()
            os._exit(1)
        return record

    def slowly():
        for record in records:
            time.sleep(0.001)
            yield record

    records, running, upserts = readings(1, count=1000, disorder=30), [], []
    days = snet.tumbling("1min", zone="Asia/Kolkata")
    minutes = snet.window(days, "k", time="t", lateness=0, update_for=30, emit_every=0.03, n=snet.count())
    net = snet.map(kill_once) >> snet.tee(
        minutes >> snet.to("table"), snet.fold("k", n=snet.count(), emit_every=0.03) >> snet.to("running")
    )
    lpel.run(net, slowly(), {"table": upserts.append, "running": running.append}, cores=2)
    table = {(result["k"], result["start"]): (result["n"], result["final"]) for result in upserts}
    expected = Counter((record["k"], record["t"] // 60 * 60) for record in records)
    assert table == {place: (n, True) for place, n in expected.items()}
    assert sum(result["final"] for result in upserts) == len(expected)
    for key, n in Counter(record["k"] for record in records).items():
        *early, last = [(result["n"], result["final"]) for result in running if result["k"] == key]
        assert early
        assert (early, last) == (sorted({(count, False) for count, _ in early}), (n, True))
    assert len(list(tmp_path.glob("killed-*"))) == 2
