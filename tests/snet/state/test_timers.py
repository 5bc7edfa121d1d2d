"""`snet.process`, `silence` and `dedupe`, against plain loops. `LPEL_SEEDS=20` runs more seeds."""

import os
import random

import pytest

import snet
from snet.state.watermark import RESUME_SECONDS, STALLED_SECONDS, Watermark
from tests.snet.state import oracle
from tests.snet.state.driver import Driver, readings, shuffled_run, whole

SEEDS = range(6 * int(os.environ.get("LPEL_SEEDS", "1")))


def at(*times, k="x", **labels):
    return [{"k": k, "t": time, **labels} for time in times]


def restart(driver, downtime):
    driver.resume()
    driver.watermark = Watermark(driver.operator.rules, driver.watermark.save())
    driver.now += downtime
    # The conductor begins with a tick.
    return driver.feed([], silence=0.0)


def juggle(count, record, timers):
    """Sets, moves and cancels timers as the record's number has it."""
    rng = random.Random(record["n"])
    name = rng.choice(["a", "b", 3])
    if rng.random() < 0.2:
        timers.cancel(name)
    else:
        timers.after(rng.randint(1, 30), name)
    return None if rng.random() < 0.1 else count + 1, {"k": record["k"], "t": timers.now, "count": count}


def ring(count, timer, timers):
    if timer.name == "a" and count % 3:
        timers.at(timer.time + 4, f"echo of {timer.time}")
    return count or None, [{"k": timer.key, "t": timer.time, "name": str(timer.name), "count": count}] * 2


class PlainTimers(dict):
    def after(self, delay, name):
        self[name] = self.now + delay

    def at(self, time, name):
        if self.now <= self.latest:
            self[name] = time

    def cancel(self, name):
        self.pop(name, None)


def juggled(records, fires_at_end=True):
    """Each key by itself, one second at a time."""
    outputs, latest = [], max(record["t"] for record in records)
    for key in {record["k"] for record in records}:
        state, timers, own = 0, PlainTimers(), {}
        timers.latest = latest
        for record in records:
            own.setdefault(record["t"], []).extend([record] * (record["k"] == key))
        for timers.now in range(min(own), latest + (40 if fires_at_end else 1)):
            for name in [name for name, time in timers.items() if time == timers.now]:
                del timers[name]
                outputs += ring(state, snet.Timer(key, timers.now, name), timers)[1]
            for record in own.get(timers.now, ()):
                state, output = juggle(state, record, timers)
                state = state or 0
                outputs.append(output)
    return outputs


def juggler(**options):
    return snet.process(juggle, "k", 0, on_timer=ring, time="t", **options)


def silences(records, gap):
    latest, last = max(r["t"] for r in records), {(r["k"], r["t"]): r for r in records}
    return [
        {"k": s["k"], "start": s["end"] - gap, "end": s["end"], "last": last[s["k"], s["end"] - gap]}
        for s in oracle.sessions(records, gap)
        if s["end"] <= latest
    ]


def firsts(records, within):
    passed = []
    for record in records:
        if not any(p["k"] == record["k"] and abs(p["t"] - record["t"]) < within for p in passed):
            passed.append(record)
    return passed


def by_time(records):
    return sorted(records, key=lambda record: record["t"])


@pytest.mark.parametrize("seed", SEEDS)
def test_records_and_timers_come_in_the_order_of_time(seed):
    records, at_end = readings(seed, disorder=20), ["fire", "drop"][seed % 2]
    outputs = whole(juggler(at_end=at_end), records)
    assert sorted(map(repr, outputs)) == sorted(map(repr, juggled(records, at_end == "fire")))
    assert outputs == by_time(outputs)
    assert shuffled_run(juggler(at_end=at_end), records, seed) == (outputs, 0)
    assert shuffled_run(juggler(at_end=at_end, lateness=20), records, seed, live=True) == (outputs, 0)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_silence_is_the_end_of_a_session(seed):
    records = readings(seed, disorder=20)
    outputs = whole(snet.silence(8, "k", time="t"), records)
    assert sorted(map(repr, outputs)) == sorted(map(repr, silences(records, 8)))
    assert shuffled_run(snet.silence(8, "k", time="t"), records, seed) == (outputs, 0)
    assert shuffled_run(snet.silence(8, "k", time="t", lateness=20), records, seed, live=True) == (outputs, 0)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_record_disproves_an_alert_unless_it_is_called_late(seed):
    records = readings(seed, disorder=12)
    outputs, _ = shuffled_run(snet.silence(8, "k", time="t", late="emit"), records, seed, live=True)
    late = {output["n"] for output in outputs if "late" in output}
    alerts = [output for output in outputs if "late" not in output]
    assert late and alerts
    for alert in alerts:
        inside = {r["n"] for r in records if r["k"] == alert["k"] and alert["start"] < r["t"] < alert["end"]}
        assert inside <= late


@pytest.mark.parametrize("seed", SEEDS)
def test_dedupe_passes_on_the_first_of_each_key(seed):
    records = readings(seed, disorder=20)
    assert shuffled_run(snet.dedupe(("k", "v")), records, seed)[0] == [
        r for n, r in enumerate(records) if not any((p["k"], p["v"]) == (r["k"], r["v"]) for p in records[:n])
    ]
    assert shuffled_run(snet.dedupe("k", within=9, time="t"), records, seed)[0] == firsts(by_time(records), 9)
    outputs, _ = shuffled_run(snet.dedupe("k", within=9, time="t", late="emit"), records, seed, live=True)
    late = {output["n"] for output in outputs if "late" in output}
    assert [o for o in outputs if "late" not in o] == firsts([r for r in records if r["n"] not in late], 9)


@pytest.mark.parametrize(
    "net",
    [
        snet.dedupe("k", within=5, time="t"),
        snet.silence(5, "k", time="t"),
        snet.process(
            lambda _, record, timers: (timers.after(5) or 1, None),
            "k",
            on_timer=lambda *_: (None, None),
            time="t",
        ),
    ],
)
def test_keys_that_are_done_with_are_forgotten(net):
    driver = Driver(net, live=True)
    for start in range(0, 1000, 50):
        driver.feed([{"k": time, "t": time} for time in range(start, start + 50)])
    assert sum(map(len, driver.stores)) < 20


def reminder(**options):
    def on_record(_, record, timers):
        timers.after(record.get("delay", "5min"))
        return None, None

    return snet.process(on_record, "k", on_timer=lambda _, timer, __: (None, {"k": timer.key}), **options)


def keys(outputs):
    return [output["k"] for output in outputs]


def both(**options):
    return pytest.mark.parametrize("net", [reminder(**options), snet.silence("5min", "k", **options)])


@both(time=snet.ARRIVAL)
def test_a_timer_fires_by_the_wall_clock(net):
    driver = Driver(net, live=True)
    assert driver.feed(at(0) + at(0, k="y")) + driver.wait(200) + driver.feed(at(0)) + driver.wait(99) == []
    assert keys(driver.wait(2)) == ["y"]
    assert keys(driver.wait(1000)) == ["x"]
    assert driver.alarm is None


@pytest.mark.parametrize("time", ["t", snet.ARRIVAL])
@pytest.mark.parametrize("live", [False, True])
def test_a_stop_fires_no_timer(time, live):
    for net in (reminder(time=time), snet.silence("5min", "k", time=time)):
        driver = Driver(net, live=live)
        assert driver.feed(at(0) + at(1000, k="y"), ends=True, stopped=True) == []


@both(time=snet.ARRIVAL)
def test_after_downtime_timers_wait_for_the_backlog(net):
    driver = Driver(net, live=True)
    outputs = driver.feed(at(0) + at(0, k="dead")) + restart(driver, 3600) + driver.wait(RESUME_SECONDS - 1)
    for _ in range(20):
        outputs += driver.feed(at(0, k="y"), reading=["p"], backlog=["p"]) + driver.wait(20)
    assert outputs + driver.feed(at(0), reading=["p"]) == []
    assert keys(driver.wait(1)) == ["dead"]


def test_a_backlog_that_never_comes_holds_timers_only_for_a_while():
    driver = Driver(reminder(time=snet.ARRIVAL), live=True)
    assert driver.feed(at(0, delay=1), reading=["p"], backlog=["p"]) + driver.wait(STALLED_SECONDS - 1) == []
    assert keys(driver.wait(2)) == ["x"]


def test_what_was_sent_during_downtime_may_be_lost_so_a_silence_starts_again():
    driver = Driver(snet.silence("5min", "k", time=snet.ARRIVAL), live=True)
    assert driver.feed(at(0)) + restart(driver, 3600) + driver.wait(299) == []
    assert keys(driver.wait(2)) == ["x"]


@both(time="t", idle="5s")
def test_with_idle_timers_fire_when_all_keys_fall_silent(net):
    driver = Driver(net, live=True)
    assert driver.feed(at(0, 1, 100)) + driver.wait(300) == []
    assert keys(driver.wait(20)) == ["x"]


@both(time="t", idle="5s")
def test_a_wrong_date_before_a_pause_fires_nothing_early(net):
    driver = Driver(net, live=True)
    assert driver.feed(at(0, 1) + at(10**10, k="y")) + driver.wait(290) == []
    assert keys(driver.wait(30)) == ["x"]


def test_a_timer_that_repeats_ends_with_the_input():
    def again(_, timer, timers):
        timers.after(10)
        return None, {"t": timer.time}

    net = snet.process(lambda _, r, timers: (r["t"] or timers.at(10), None), on_timer=again, time="t")
    assert whole(net, at(35, 0)) == [{"t": 10}, {"t": 20}, {"t": 30}, {"t": 40}]


def test_a_timer_in_the_past_fires_next_and_times_keep_their_form():
    def on_record(_, record, timers):
        timers.at("2024-01-01T00:00:00Z")
        return None, {"now": timers.now}

    net = snet.process(on_record, on_timer=lambda _, t, timers: (None, {t.time: timers.now}), time="t")
    now = "2024-06-01T00:00:00+00:00"
    assert whole(net, at(now)) == [{"now": now}, {"2024-01-01T00:00:00+00:00": now}]


def test_a_call_that_fails_sets_no_timer_and_a_timer_that_fails_is_set_aside():
    def on_record(_, record, timers):
        timers.after(1, "first")
        timers.after(record["delay"])
        return None, None

    errors = []
    net = snet.process(on_record, "k", on_timer=lambda _, t, __: (None, {"n": 1 / len(t.name)}), time="t")
    assert whole(net, at(0, delay="soon") + at(0, k="y", delay=2), rejected=errors) == [{"n": 0.2}]
    assert "cannot set a timer" in str(errors[0]) and "'soon'" in str(errors[0])
    assert "on a timer, raised ZeroDivisionError" in str(errors[1])
    assert errors[1].record == {"k": "y", "timer": "", "time": 2}


def test_a_record_behind_the_watermark_is_late():
    with pytest.raises(snet.BoxError, match="got a late record"):
        Driver(reminder(time="t"), live=True).feed(at(10, 11, 12, 3))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: reminder(time=None), "needs time="),
        (lambda: reminder(time="t", at_end="keep"), "at_end must be"),
        (lambda: snet.process(juggle, on_timer=None, time="t"), "on_timer= needs a function"),
        (lambda: snet.silence("soon", time="t"), "a silence"),
        (lambda: snet.silence(5, "last", time="t"), "cannot be its key"),
        (lambda: snet.dedupe("k", within="1h"), "needs time="),
        (lambda: snet.dedupe("k", time="t"), "time= but no within="),
        (lambda: snet.dedupe(None), "a key is a label"),
    ],
)
def test_bad_arguments_are_explained(make, message):
    with pytest.raises(snet.ProgramError, match=message):
        make()
