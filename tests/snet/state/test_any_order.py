"""Whole jobs with every shape of window and join, alone and chained, against DuckDB.

`LPEL_SEEDS=20` runs more seeds.
"""

import itertools
import os
import random
import threading

import pytest

import lpel
import snet
from tests.snet.state import oracle
from tests.snet.state.driver import readings
from tests.snet.state.oracle import STATISTICS

SEEDS = range(int(os.environ.get("LPEL_SEEDS", "1")))


def windows(records, size, every):
    return oracle.fixed_windows(records, size, every, lateness=10**9)


def as_readings(results, time, value):
    return [{"n": n, "k": r["k"], "t": r[time], "v": r[value]} for n, r in enumerate(results)]


def fixed(size, every, time="t", value="v", **options):
    named = {
        name: snet.count() if a.of is None else getattr(snet, a.kind)(value) for name, a in STATISTICS.items()
    }
    return snet.window(snet.sliding(size, every), "k", time=time, **named, **options)


def sessions(gap, **options):
    return snet.window(snet.session(gap), "k", time="t", **STATISTICS, **options)


def pairs(how):
    def numbers(pair):
        return {side: pair[side]["n"] if pair[side] else -1 for side in "ab"}

    net = snet.join("a", "b", key="k", time="t", within=(3, 7), how=how) >> snet.map(numbers)
    return net, lambda records: [{"a": a, "b": b} for a, b in oracle.pairs(records, 3, 7, how)]


def left_join_then_window():
    def expected(records):
        by_number = {record["n"]: record for record in records}
        lefts = [by_number[a] | {"v": b} for a, b in oracle.pairs(records, 0, 40, "left")]
        return windows(lefts, 10, 10)

    join = snet.join("a", "b", key="k", time="t", within=(0, 40), how="left")
    flat = snet.map(lambda pair: pair["a"] | {"v": pair["b"]["n"] if pair["b"] else -1})
    return join >> flat >> fixed(10, 10), expected


def time_to_live():
    def note_start(start, record):
        return (record["t"], {"k": record["k"], "start": record["t"]}) if start is None else (start, None)

    net = snet.stateful(note_start, "k", ttl=7, time="t")
    return net, lambda records: [{"k": s["k"], "start": s["start"]} for s in oracle.sessions(records, 7)]


def by_record(net):
    """An aggregate of the user's own keeps a window from totalling in panes."""
    own = snet.aggregate(lambda total, _: total + 1, 0, merge=lambda a, b: a + b)
    return net(own=own) >> snet.map(lambda result: {k: v for k, v in result.items() if k != "own"})


CASES = {
    "tumbling": (fixed(10, 10), lambda records: windows(records, 10, 10)),
    "sliding": (fixed(10, 4), lambda records: windows(records, 10, 4)),
    "sliding by record": (
        by_record(lambda **own: fixed(10, 4, **own)),
        lambda records: windows(records, 10, 4),
    ),
    "session": (sessions(8), lambda records: oracle.sessions(records, 8)),
    "session by record": (by_record(lambda **own: sessions(8, **own)), lambda r: oracle.sessions(r, 8)),
    **{f"{how} join": pairs(how) for how in ("inner", "left", "right", "outer")},
    "time to live": time_to_live(),
    "windows on ends": (
        fixed(10, 5) >> fixed(60, 20, "end", "total"),
        lambda r: windows(as_readings(windows(r, 10, 5), "end", "total"), 60, 20),
    ),
    "windows on sessions": (
        sessions(8) >> fixed(20, 20, "start", "total"),
        lambda r: windows(as_readings(oracle.sessions(r, 8), "start", "total"), 20, 20),
    ),
    "windows on a left join": left_join_then_window(),
}
cases = pytest.mark.parametrize(("name", "seed"), list(itertools.product(CASES, SEEDS)))


def canonical(results):
    rows = ([(label, float(v) if type(v) is int else v) for label, v in sorted(r.items())] for r in results)
    return sorted(map(repr, rows))


def scrambled(name, seed):
    rng = random.Random(f"{name}{seed}")
    records = readings(rng.random(), count=1000)
    match rng.randrange(4):
        case 0:
            records.reverse()
        case 1:
            records.sort(key=lambda record: record["k"])
        case _:
            rng.shuffle(records)
    return records, rng


class Stalling(lpel.Source):
    """Stored records, whose reading stalls after so many."""

    live = False

    def __init__(self, records, count=None):
        self.records, self.count = records, count
        self.stalled, self.may_go_on = threading.Event(), threading.Event()

    def __iter__(self):
        for number, record in enumerate(self.records):
            if number == self.count:
                self.stalled.set()
                self.may_go_on.wait()
            yield record

    def fingerprint(self):
        return "records"


@cases
def test_an_input_that_ends_gives_the_batch_answer_in_one_order_anywhere(session, name, seed):
    (net, expected), (records, _) = CASES[name], scrambled(name, seed)
    results = list(lpel.stream(net, records, inline=True))
    assert canonical(results) == canonical(expected(records))
    assert list(session.submit(net, records, state_memory="10kB")) == results
    assert list(lpel.stream(net, records, inline=True, cores=2, rate=1e5)) == results


@cases
def test_it_does_so_after_stops_on_other_numbers_of_cores(name, seed, tmp_path):
    (net, expected), (records, rng) = CASES[name], scrambled(name, seed)
    for count in [*sorted(rng.sample(range(1000), 2)), None]:
        source, options = Stalling(records, count), {"state_memory": rng.choice(["10kB", "1GB"])}
        with lpel.launch(inline=True, cores=rng.randint(1, 2)) as instance:
            sink = lpel.write(tmp_path / "out.jsonl")
            job = instance.submit(net, source, sink, checkpoint=tmp_path / "saved", **options)
            if count is not None:
                source.stalled.wait()
                job.stop()
            job.wait()
            source.may_go_on.set()
    assert canonical(lpel.read(tmp_path / "out.jsonl")) == canonical(expected(records))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("live", [False, True])
def test_it_does_so_when_cores_are_killed(live, seed, tmp_path):
    def kill_once(record):
        mark = tmp_path / str(record.get("n", "result"))
        if record.get("n", 333) % 333 == 0 and not mark.exists():
            mark.touch()
            os._exit(1)
        return record

    records = readings(seed, count=1000) if live else scrambled("kills", seed)[0]
    nets, oracles = zip(*CASES.values(), strict=True)
    tagged = [
        net >> snet.map(lambda result, case=case: result | {"case": case}) for case, net in enumerate(nets)
    ]
    net = snet.map(kill_once) >> snet.tee(*tagged) >> snet.map(kill_once)
    job = lpel.stream(net, iter(records) if live else records, cores=2, state_memory="100kB")
    expected = [result | {"case": case} for case, each in enumerate(oracles) for result in each(records)]
    assert canonical(job) == canonical(expected)
    assert len(list(tmp_path.iterdir())) == 5


@pytest.mark.parametrize(
    ("name", "seed"), [(name, seed) for name in CASES for seed in SEEDS if name != "time to live"]
)
def test_each_record_of_a_live_input_is_in_a_result_or_set_aside(name, seed):
    (net, expected), letters = CASES[name], []
    records = readings(f"{name}{seed}", count=1000, disorder=70)
    results = list(lpel.stream(net, iter(records), inline=True, cores=2, errors=letters.append))
    late = {letter["record"]["n"] for letter in letters}
    assert 0 < len(late) == len(letters)
    assert all("got a late record" in letter["error"] for letter in letters)
    in_time = [record for record in records if record["n"] not in late]
    if "sliding" in name or "ends" in name:
        # A late record still counts in those of its windows that are open.
        assert len(expected(in_time)) <= len(results) <= len(expected(records))
        assert sum(r["records"] for r in results) >= sum(r["records"] for r in expected(in_time))
    else:
        assert canonical(results) == canonical(expected(in_time))
