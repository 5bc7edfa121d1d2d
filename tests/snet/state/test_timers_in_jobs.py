"""Timers, dedupe and tables in whole jobs: on disk, through stops and killed cores, and on the real clock."""

import json
import os
import queue
import random
import time

import pytest

import lpel
import snet
from tests.snet.state import oracle
from tests.snet.state.driver import readings
from tests.snet.state.test_any_order import SEEDS, Stalling, fixed, scrambled, windows
from tests.snet.state.test_tables import as_of, asof
from tests.snet.state.test_timers import by_time, firsts, juggled, juggler, reminder, silences

NUMBERS = snet.map(lambda pair: {side: pair[side]["n"] if pair[side] else -1 for side in "ab"})
EVENTS = snet.map(lambda pair: pair["a"] | {"v": pair["b"]["n"] if pair["b"] else -1})


def pairs(numbers):
    return [{"a": a, "b": b} for a, b in numbers]


def enriched(records):
    by_number = {record["n"]: record for record in records}
    return [by_number[a] | {"v": b} for a, b in as_of(records)]


def by_rest(records):
    return [record | {"k": str(record["n"] % 701)} for record in records]


def numbered(records):
    """The oracles break ties by `n`, and the steps by the order of the input."""
    return [record | {"n": n} for n, record in enumerate(records)]


CASES = [
    (juggler(), juggled),
    (snet.silence(8, "k", time="t"), lambda records: silences(records, 8)),
    (snet.dedupe("k", within=9, time="t"), lambda records: firsts(by_time(records), 9)),
    (snet.dedupe("t"), lambda records: list({r["t"]: r for r in reversed(records)}.values())),
    (asof() >> NUMBERS, lambda records: pairs(as_of(records))),
    (asof() >> EVENTS >> fixed(10, 10), lambda records: windows(enriched(records), 10, 10)),
    (
        snet.join("a", "b", key=lambda record: record["n"] % 701, how="outer") >> NUMBERS,
        lambda records: pairs(oracle.pairs(by_rest(records), 10**6, 10**6, "outer")),
    ),
]
ALL = snet.tee(
    *(net >> snet.map(lambda r, case=case: r | {"case": case}) for case, (net, _) in enumerate(CASES))
)


def canonical(results):
    return sorted(repr(sorted(json.loads(json.dumps(r), parse_int=float).items())) for r in results)


def expected(records):
    return canonical(r | {"case": case} for case, (_, answer) in enumerate(CASES) for r in answer(records))


@pytest.mark.parametrize("seed", SEEDS)
def test_any_order_gives_the_batch_answer_through_stops_on_other_numbers_of_cores(seed, tmp_path):
    records = numbered(scrambled("timers", seed)[0])
    for cores, count in enumerate([*sorted(random.Random(seed).sample(range(1000), 2)), None]):
        source, sink = Stalling(records, count), lpel.write(tmp_path / "out.jsonl")
        with lpel.launch(inline=True, cores=cores % 2 + 1) as instance:
            job = instance.submit(ALL, source, sink, checkpoint=tmp_path / "saved", state_memory="10kB")
            if count is not None:
                source.stalled.wait()
                job.stop()
            job.wait()
            source.may_go_on.set()
    assert canonical(lpel.read(tmp_path / "out.jsonl")) == expected(records)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("live", [False, True])
def test_killed_cores_change_nothing(live, seed, tmp_path):
    def kill_once(record):
        mark = tmp_path / str(record.get("n", "result"))
        if record.get("n", 444) % 444 == 0 and not mark.exists():
            mark.touch()
            os._exit(1)
        return record

    records = readings(seed, count=1000) if live else numbered(scrambled("kills", seed)[0])
    net = snet.map(kill_once) >> ALL >> snet.map(kill_once)
    job = lpel.stream(net, iter(records) if live else records, cores=2, state_memory="100kB")
    assert canonical(job) == expected(records)
    assert len(list(tmp_path.iterdir())) == 4


def test_a_resume_after_downtime_alerts_only_for_the_device_that_is_gone(tmp_path, monkeypatch):
    monkeypatch.setattr("snet.state.watermark.RESUME_SECONDS", 0.2)
    log, out = tmp_path / "log.jsonl", tmp_path / "out.jsonl"

    def start(instance):
        source, net = lpel.read(log, follow=True), reminder(time=snet.ARRIVAL)
        return instance.submit(net, source, lpel.write(out), checkpoint=tmp_path / "saved")

    def lines(*keys, delay):
        return "".join(json.dumps({"k": key, "delay": delay}) + "\n" for key in keys)

    def run_until(is_done):
        with lpel.launch(inline=True, cores=2) as instance:
            job, give_up = start(instance), time.monotonic() + 30
            while not is_done(job) and time.monotonic() < give_up:
                time.sleep(0.02)
            job.stop()
            job.wait()

    log.write_text(lines("alive", "gone", delay=1.5))
    run_until(lambda job: job.report().records_in == 2)
    time.sleep(1.5)
    with log.open("a") as file:
        file.write(lines(*["busy"] * 20_000, "alive", delay=3600))
    run_until(lambda job: job.report().records_out)
    assert list(lpel.read(out)) == [{"k": "gone"}]


def test_live_events_pass_a_quiet_table_and_close_later_windows():
    events = queue.Queue()
    source = lpel.merge(b=[{"k": "x", "t": 0, "n": 7}], a=iter(events.get, None))
    net = asof(lateness="100ms") >> EVENTS >> snet.tee(snet.map(dict), fixed(10, 10))
    results = iter(lpel.stream(net, source, inline=True))
    for time_ in (5, 25):
        events.put({"k": "x", "t": time_})
        assert next(results)["v"] == 7
    events.put({"k": "x", "t": 26})
    assert sorted(next(results).get("end", 0) for _ in range(2)) == [0, 10]
    events.put(None)
    assert [window["total"] for window in results] == [14]
