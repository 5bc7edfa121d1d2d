"""Windows in a zone, against a walk along that zone's clock."""

import functools
import os
import queue
import random
from bisect import bisect_right
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

import lpel
import snet
from snet.columns.table import Table
from tests.snet.state.driver import Driver, shuffled_run, whole

SEEDS = int(os.environ.get("LPEL_SEEDS", 1))
# Zones and days on which their clocks did something odd.
CHANGES = [
    ("Europe/Berlin", "2024-03-31"),
    ("Europe/Berlin", "2024-10-27"),
    ("America/Sao_Paulo", "2017-10-15"),  # No midnight.
    ("America/Sao_Paulo", "2018-02-18"),  # From midnight back to 23:00.
    ("America/Havana", "2020-11-01"),  # Two midnights, on the first of a month.
    ("America/St_Johns", "2006-10-29"),  # From 00:01 back into the day before.
    ("Australia/Lord_Howe", "2024-04-07"),  # By half an hour.
    ("Australia/Lord_Howe", "2024-10-06"),
    ("Pacific/Apia", "2011-12-30"),  # No such day.
    ("Asia/Kathmandu", "1986-01-01"),
    ("Asia/Kolkata", "2024-02-29"),
]
# The step that a reading of the clock is in, and how many days the records cover.
STEPS = {
    "20min": (lambda at: (at.date(), at.hour, at.minute // 20), 1),
    "1h": (lambda at: (at.date(), at.hour), 1),
    "2h": (lambda at: (at.date(), at.hour // 2), 1),
    "1d": (lambda at: at.date(), 4),
    "1w": (lambda at: at.isocalendar()[:2], 20),
    "1mo": (lambda at: (at.year, at.month), 40),
}
THREE = {"20min": "1h", "1h": "3h", "2h": "6h", "1d": "3d", "1w": "3w", "1mo": "3mo"}


def seconds(text):
    return int(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp())


@functools.cache
def bounds_of(zone, day, every):
    (step_of, days), zone = STEPS[every], ZoneInfo(zone)
    stride, reach = (60, 2) if days == 1 else (900, days * 4)
    times = range(seconds(day) - reach * 86400, seconds(day) + reach * 86400, stride)
    bounds, highest = [], step_of(datetime.fromtimestamp(times[0], zone))
    for time in times[1:]:
        at = datetime.fromtimestamp(time, zone)
        is_repeat = {"20min": at.minute % 20, "1h": at.minute}.get(every) == 0
        if step_of(at) > highest or is_repeat:
            bounds.append(time)
        highest = max(highest, step_of(at))
    return bounds


@pytest.mark.parametrize("every", STEPS)
@pytest.mark.parametrize(("zone", "day"), CHANGES)
def test_windows_follow_the_clock(zone, day, every):
    bounds, reach = bounds_of(zone, day, every), STEPS[every][1] * 86400
    for seed in range(SEEDS * 2):
        rng = random.Random(f"{zone}{day}{every}{seed}")
        times = [seconds(day) + rng.randrange(-reach, reach) for _ in range(60)]
        times += [b + by for b in bounds if abs(b - seconds(day)) < reach for by in (-1, 0)]
        steps, options = rng.choice([1, 3]), rng.choice([{}, {"lateness": 0}])
        times = sorted(times) if options else rng.sample(times, len(times))
        records = [{"k": rng.randrange(2), "t": time} for time in times]
        expected = defaultdict(list)
        for record in records:
            after = bisect_right(bounds, record["t"])
            for last in range(after, after + steps):
                expected[record["k"], bounds[last - steps], bounds[last]].append(record["t"])
        shape = (
            snet.tumbling(every, zone=zone) if steps == 1 else snet.sliding(THREE[every], every, zone=zone)
        )
        listed = {"all": snet.collect("t")} if seed % 2 else {}
        net = snet.window(shape, "k", time="t", total=snet.sum("t"), **listed, **options)
        windows, _ = shuffled_run(net, records, seed)
        found = [((w["k"], w["start"], w["end"]), w["total"]) for w in windows]
        assert sorted(found) == sorted((place, sum(times)) for place, times in expected.items())
        assert [w["end"] for w in windows] == sorted(w["end"] for w in windows)


def bounds(shape, time):
    [window] = whole(snet.window(shape, time="t", n=snet.count()), [{"t": time}])
    return window["start"], window["end"]


def test_bounds_have_the_offset_of_the_zone():
    days = snet.tumbling("1d", zone=ZoneInfo("Europe/Berlin"))
    long_day = "2024-10-27T00:00:00+02:00", "2024-10-28T00:00:00+01:00"
    assert bounds(days, "2024-10-27T12:00:00-05:00") == long_day
    assert bounds(days, "2024-10-26T22:30") == long_day
    start, end = bounds(days, datetime(2024, 10, 27, 5, tzinfo=UTC))
    assert (start.isoformat(), end.isoformat(), end - start) == (*long_day, timedelta(hours=25))
    assert bounds(days, "9999-12-31T12:00")[0] == "9999-12-31T00:00:00+01:00"
    assert bounds(snet.tumbling("1y"), "0001-01-01") == ("0001-01-01T00:00:00", "0002-01-01T00:00:00")


@pytest.mark.parametrize(
    ("size", "origin", "start", "end"),
    [
        ("1d", "2020-01-01T06:00", "2024-03-30T06:00:00+01:00", "2024-03-31T06:00:00+02:00"),
        ("1d", "2020-07-01T04:00Z", "2024-03-30T06:00:00+01:00", "2024-03-31T06:00:00+02:00"),
        ("1w", "2024-01-07", "2024-03-31T00:00:00+01:00", "2024-04-07T00:00:00+02:00"),
        ("3mo", None, "2024-01-01T00:00:00+01:00", "2024-04-01T00:00:00+02:00"),
        ("1 year", "2001-04-06", "2023-04-06T00:00:00+02:00", "2024-04-06T00:00:00+02:00"),
    ],
)
def test_an_origin_is_on_the_clock_of_the_zone(size, origin, start, end):
    assert bounds(snet.tumbling(size, zone="Europe/Berlin", origin=origin), "2024-03-31T01:00Z") == (
        start,
        end,
    )


def test_a_silence_closes_a_long_day():
    net = snet.window(snet.tumbling("1d", zone="Europe/Berlin"), time="t", idle=1, n=snet.count())
    driver = Driver(net, live=True)
    assert driver.feed([{"t": "2024-10-27T00:00+02:00"}] * 2) == []
    assert driver.wait(24.9 * 3600) == []
    assert [window["n"] for window in driver.wait(0.2 * 3600)] == [2]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: snet.tumbling("1d", zone="berlin"), "Did you mean 'Europe/Berlin'"),
        (lambda: snet.tumbling("1d", zone="Europe"), "must name a time zone"),
        (lambda: snet.tumbling("1d", zone=""), "must name a time zone"),
        (lambda: snet.tumbling("1.5mo"), "whole number of months"),
        (lambda: snet.tumbling("0y"), "whole number of months"),
        (lambda: snet.sliding("1mo", "1d"), "mixes months"),
        (lambda: snet.sliding("3d", "2d", zone="UTC"), "multiple of `every`"),
        (lambda: snet.window(snet.tumbling("1mo", origin="2024-01-31"), time="t"), "1 to 28"),
    ],
)
def test_bad_shapes_are_refused(make, message):
    with pytest.raises(snet.ProgramError, match=message):
        make()


HOURLY = [{"t": seconds("2024-09-28") + n * 1800} for n in range(2000)]


def local(form):
    zone = ZoneInfo("Europe/Berlin")
    return list(Counter(datetime.fromtimestamp(r["t"], zone).strftime(form) for r in HOURLY).values())


def berlin(size, time="t", n=None, **options):
    return snet.window(snet.tumbling(size, zone="Europe/Berlin"), time=time, n=n or snet.count(), **options)


@pytest.mark.parametrize("size", ["1d", "1mo"])
def test_tables_are_cut_like_records(size):
    driver = Driver(berlin(size))
    parts = driver.operator.scatter_table(Table({"t": [r["t"] for r in HOURLY]}, len(HOURLY)), 1)
    assert parts[0].rows.columns["records"].tolist() == local("%F" if size == "1d" else "%m")


def test_a_month_closes_with_its_last_day(anywhere):
    net = berlin("1d") >> berlin("1mo", "start", snet.sum("n"))
    source = HOURLY[: local("%m")[0] + 4]
    feed = queue.Queue()
    for record in source:
        feed.put(record)
    results = iter(anywhere.submit(net, iter(feed.get, None)))
    try:
        assert next(results)["n"] == local("%m")[0]
    finally:
        feed.put(None)


def test_days_resume_but_not_in_another_zone(tmp_path, eventually):
    sink, saved = tmp_path / "out.jsonl", tmp_path / "saved"
    with lpel.launch(inline=True, cores=2) as inline:
        job = inline.submit(berlin("1d", name="days"), HOURLY, lpel.write(sink), checkpoint=saved, rate=2000)
        eventually(lambda: job.report().records_finished > 100)
        job.stop()
        job.wait()
        other = snet.window(snet.tumbling("1d", zone="Asia/Tokyo"), time="t", n=snet.count(), name="days")
        with pytest.raises(Exception, match="zone was Europe/Berlin and is now Asia/Tokyo"):
            inline.submit(other, HOURLY, lpel.write(sink), checkpoint=saved).wait()
        inline.submit(berlin("1d", name="days"), HOURLY, lpel.write(sink), checkpoint=saved).wait()
    assert [window["n"] for window in lpel.read(sink)] == local("%F")
