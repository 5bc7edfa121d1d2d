"""Watermarks, silence, late records, and the forms that a time can take."""

import math
import time
from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pytest

import snet
from tests.snet.state.driver import Driver, whole


def at(*times, **labels):
    return [{"t": t, "k": "x", **labels} for t in times]


def counts(shape=10, **options):
    return snet.window(shape, "k", **{"time": "t", "n": snet.count(), **options})


def spans(outputs):
    return [(output["start"], output["end"], output["n"]) for output in outputs]


def test_a_window_closes_with_the_record_that_passes_its_end_and_lateness():
    driver = Driver(counts(lateness=2))
    assert driver.feed(at(1, 11, 9)) == []
    assert driver.feed(at(12, k="other")) == [{"k": "x", "start": 0, "end": 10, "n": 2}]


def test_late_records_are_counted_emitted_or_refused():
    records = at(1, 15, 2)
    driver = Driver(counts())
    assert spans(driver.end(records)) == [(0, 10, 1), (10, 20, 1)]
    assert driver.late == 1
    assert whole(counts(late="emit"), records)[1] == {"t": 2, "k": "x", "late": True}
    with pytest.raises(snet.BoxError, match=r"(?s)window 'tumbling 10 by k' got a late record.*'t': 2"):
        whole(counts(late="raise"), records)


def test_endless_lateness_takes_records_in_any_order():
    assert spans(whole(counts(lateness=math.inf), at(500, 501, 1, 502))) == [(0, 10, 1), (500, 510, 3)]


@pytest.mark.parametrize("place", range(4))
def test_one_record_from_the_far_future_makes_no_other_late(place):
    times = [1, 2, 11, 21]
    times.insert(place, 10**9)
    driver = Driver(counts())
    assert spans(driver.feed(at(*times))) == [(0, 10, 2), (10, 20, 1)]
    assert spans(driver.end()) == [(20, 30, 1), (10**9, 10**9 + 10, 1)]
    assert driver.late == 0


def test_a_jump_is_trusted_once_the_next_record_confirms_it():
    driver = Driver(counts())
    assert driver.feed(at(1, 2, 10**9)) == []
    assert spans(driver.feed(at(10**9 - 1))) == [(0, 10, 2)]


def test_max_jump_sets_what_counts_as_far():
    assert spans(whole(counts(max_jump=20), at(1, 2, 50, 3))) == [(0, 10, 3), (50, 60, 1)]


def test_the_last_day_of_the_calendar_has_a_window():
    outputs = whole(counts("1d"), at("2024-01-01", "9999-12-31", "2024-01-01"))
    assert [(output["start"][:10], output["n"]) for output in outputs] == [
        ("2024-01-01", 2),
        ("9999-12-31", 1),
    ]


def test_merged_sources_hold_the_watermark_until_the_slowest_has_passed_or_ended():
    driver = Driver(counts(), sources=("a", "b"))
    assert driver.feed(at(1, 15, 25, 35, source="a")) == []
    assert spans(driver.feed(at(2, 12, source="b"))) == [(0, 10, 2)]
    assert spans(driver.feed(at(36, source="a"), ended=("b",))) == [(10, 20, 2), (20, 30, 1)]


def test_a_window_waits_only_for_the_sources_that_it_names():
    driver = Driver(counts(sources="a"), sources=("a", "b"))
    assert spans(driver.feed(at(1, 15, source="a"))) == [(0, 10, 1)]


def test_records_that_have_lost_their_source_still_move_the_watermark():
    assert spans(Driver(counts(), sources=("a", "b")).feed(at(1, 15))) == [(0, 10, 1)]


@pytest.mark.parametrize("times", [[7], [6, 7]])
@pytest.mark.parametrize(("shape", "end"), [(10, 10), (snet.session(3), 10)])
def test_after_a_second_of_silence_time_runs_on_at_the_rate_of_the_wall(shape, end, times):
    driver = Driver(counts(shape), live=True)
    driver.feed(at(*times))
    assert driver.wait(3.9) == []
    assert [(output["end"], output["n"]) for output in driver.wait(0.2)] == [(end, len(times))]
    assert driver.alarm is None


@pytest.mark.parametrize("lanes", [1, 5])
def test_silence_closes_only_what_is_open(lanes):
    driver = Driver(counts(), lanes, live=True)
    driver.feed(at(1, 2))
    assert spans(driver.wait(1000)) == [(0, 10, 2)]
    assert spans(driver.end([*at(3), *at(4, k="y"), *at(11)])) == [(10, 20, 1)]
    assert driver.late == 2


@pytest.mark.parametrize(("live", "idle"), [(False, "1s"), (True, None)])
def test_silence_means_nothing_in_a_replay_or_without_idle(live, idle):
    driver = Driver(counts(idle=idle), live=live)
    driver.feed(at(1, 2))
    assert driver.alarm is None
    assert driver.feed([], silence=1000) == []


def test_a_source_that_is_held_back_is_not_silent():
    driver = Driver(counts(), live=True)
    driver.feed(at(1, 2))
    driver.now += 100
    assert driver.feed([], silence=0) == []


def test_a_window_closes_when_all_of_a_live_sources_records_go_elsewhere():
    driver = Driver(counts(), live=True)
    driver.feed(at(1, 2))
    driver.now += 100
    driver.feed([{"bypass": True}])
    assert spans(driver.wait(0)) == [(0, 10, 2)]


def test_a_wrong_date_before_a_silence_closes_nothing_early():
    driver = Driver(counts(), live=True)
    driver.feed(at(1, 2, 10**9))
    assert driver.wait(5) == []
    assert spans(driver.feed(at(3, 10))) == [(0, 10, 3)]


@pytest.mark.parametrize("shape", [10, snet.session(10)])
@pytest.mark.parametrize("before", [[], [0, 0]])
def test_a_wrong_date_that_a_silence_acted_on_is_taken_back(shape, before):
    driver = Driver(counts(shape), live=True)
    driver.feed(at(*before, 10**9))
    assert driver.wait(60)[-1]["start"] == 10**9
    assert spans(driver.feed(at(20, 20, 30))) == [(20, 30, 2)]
    assert driver.late == 0


@pytest.mark.parametrize("spoke", [True, False])
def test_a_silent_source_does_not_hold_back_a_busy_one_for_ever(spoke):
    driver = Driver(counts(), live=True, sources=("a", "b"))
    outputs = driver.feed(at(0, 0, source="b", k="y") if spoke else [])
    for tick in range(24):
        outputs += driver.feed(at(tick / 2, source="a")) + driver.wait(0.5)
    assert (0, 10, 20) in spans(outputs)


def test_a_left_join_gives_up_on_a_partner_when_both_sources_are_silent():
    driver = Driver(snet.join("a", "b", key="k", time="t", within=5, how="left"), live=True)
    [record] = at(1, source="a")
    assert driver.feed([record]) + driver.wait(5.9) == []
    assert driver.wait(0.2) == [{"k": "x", "a": record, "b": None}]


def test_a_pause_makes_no_record_late_whose_partners_still_wait():
    driver = Driver(snet.join("a", "b", key="k", time="t", within=60), live=True)
    driver.feed(at(0, 0, source="a") + at(0, 0, source="b", k="y"))
    driver.now += 30
    driver.feed([], silence=30)
    assert len(driver.feed(at(1, source="b"))) == 2


def test_arrival_windows_close_by_the_clock():
    driver = Driver(counts(time=snet.ARRIVAL))
    assert driver.feed([{"k": "x"}] * 2) + driver.wait(9) + driver.feed([{"k": "x"}]) == []
    assert spans(driver.wait(1)) == [(1000, 1010, 3)]


@pytest.mark.parametrize(
    ("given", "start", "options"),
    [
        (7200.5, 7200, {}),
        (-1, -3600, {}),
        (np.int64(7201), 7200, {}),
        (7_200_500, 7_200_000, {"time_unit": "ms"}),
        (7_200 * 10**9 - 1, 3_600 * 10**9, {"time_unit": "ns"}),
        ("2024-03-31 02:30:00", "2024-03-31 02:00:00", {}),
        ("2024-03-31T02:30:00+05:30", "2024-03-30T21:00:00+00:00", {}),
        (datetime(2024, 3, 31, 2, 30), datetime(2024, 3, 31, 2), {}),
        (
            datetime(2024, 1, 1, 9, tzinfo=timezone(timedelta(hours=1))),
            datetime(2024, 1, 1, 8, tzinfo=UTC),
            {},
        ),
        (date(2024, 3, 31), datetime(2024, 3, 31), {}),
        (np.datetime64("2024-03-31T02:30", "ns"), datetime(2024, 3, 31, 2), {}),
    ],
)
def test_bounds_take_the_form_of_the_times_in_any_zone(given, start, options, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "NPT-5:45")
        time.tzset()
        [output] = whole(counts("1h", **options), at(given))
    time.tzset()
    assert output["start"] == start


def test_decimal_fractions_fall_in_the_window_that_they_name():
    outputs = whole(counts("100ms"), at(*(tenth / 10 for tenth in range(50))))
    assert [output["start"] for output in outputs] == [tenth / 10 for tenth in range(50)]


def test_an_origin_aligns_days_to_a_zone():
    net = counts(snet.tumbling("1d", origin="2000-01-01T00:00+02:00"))
    assert whole(net, at("2024-05-17T23:00Z"))[0]["start"] == "2024-05-17T22:00:00+00:00"


@pytest.mark.parametrize(
    "bad", [None, math.nan, math.inf, True, "", "noon", "1700010112345", [1], np.datetime64("NaT", "s")]
)
def test_a_bad_time_is_refused_with_its_record(bad):
    with pytest.raises(snet.BoxError, match=r"window 'tumbling 10 by k' cannot read .* as a time") as raised:
        whole(counts(), [*at(1), *at(bad, k="culprit")])
    assert raised.value.record["k"] == "culprit"
