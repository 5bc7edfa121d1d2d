"""Watermarks, silence, late records, and the forms that a time can take."""

import itertools
import math
import time
from datetime import UTC, date, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pytest

import snet
from tests.snet.state.driver import Driver, whole


def at(*times, **labels):
    return [{"t": t, "k": "x", **labels} for t in times]


def counts(shape=10, **options):
    return snet.window(shape, "k", **{"time": "t", "n": snet.count(), **options})


def idling(shape):
    return Driver(counts(shape, idle=1, late="count"), 5, live=True)


def spans(outputs):
    return [(output["start"], output["end"], output["n"]) for output in outputs]


def test_a_window_closes_with_the_second_record_that_passes_its_end_and_lateness():
    driver = Driver(counts(lateness=2))
    assert driver.feed(at(1, 11, 9, 12)) == []
    assert driver.feed(at(12, k="other")) == [{"k": "x", "start": 0, "end": 10, "n": 2}]


def test_late_records_are_counted_emitted_or_refused(caplog):
    records = at(1, 15, 2)
    driver = Driver(counts(late="count"))
    assert spans(driver.end(records)) == [(0, 10, 1), (10, 20, 1)]
    assert driver.late == 1
    assert "window 'tumbling 10 by k' has got a late record" in caplog.text
    assert whole(counts(late="emit"), records)[1] == {"t": 2, "k": "x", "late": True}
    with pytest.raises(snet.BoxError, match=r"(?s)window 'tumbling 10 by k' got a late record.*'t': 2"):
        whole(counts(late="raise"), records)


@pytest.mark.parametrize("shape", [10, snet.sliding(10, 5), snet.session(10)])
@pytest.mark.parametrize(("options", "live"), [({"lateness": 1}, False), ({"lateness": 1}, True), ({}, True)])
def test_a_late_record_is_a_bad_record_that_says_how_late_and_what_to_do(shape, options, live):
    rejected = []
    driver = Driver(counts(shape, **options), live=live, rejected=rejected)
    outputs = driver.end([*at(1, 61, 61), *at(2, why="delayed"), *at(62)])
    [error] = rejected
    assert error.record == {"t": 2, "k": "x", "why": "delayed"}
    assert "by k' got a late record: it is at least 59s older" in str(error)
    assert all(remedy in str(error) for remedy in ("lateness=", "errors=", "late='emit'", "late='count'"))
    assert {output["n"] for output in outputs} == {1, 3}
    assert driver.late == 1


@pytest.mark.parametrize(("size", "allowance"), [(2, 1), (60, 6), (3600, 10)])
def test_a_live_input_gets_a_small_allowance(size, allowance):
    driver = Driver(counts(size), live=True)
    assert driver.feed(at(0, *[size + allowance - 0.5] * 2, 1)) == []
    assert spans(driver.feed(at(*[size + allowance] * 2))) == [(0, size, 2)]


@pytest.mark.parametrize("options", [{}, {"lateness": math.inf}])
def test_an_input_that_ends_may_be_in_any_order(options):
    assert spans(whole(counts(**options), at(500, 501, 1, 502))) == [(0, 10, 1), (500, 510, 3)]


@pytest.mark.parametrize(("options", "wrong"), [({"lateness": 0}, 31), ({"late": "count"}, 60), ({}, 10**9)])
def test_one_wrong_date_makes_no_other_late(options, wrong):
    for place, cut in itertools.product(range(30), range(2)):
        times = [*range(place), wrong, *range(place, 30)]
        driver = Driver(counts(**options), live=True)
        outputs = driver.feed(at(*times[: place + cut])) + driver.feed(at(*times[place + cut :]))
        assert spans(outputs) == [(0, 10, 10), (10, 20, 10)]
        assert [output["n"] for output in driver.end()] == [10, 1]


def twice(t):
    yield from ({}, {})


@pytest.mark.parametrize("options", [{}, {"late": "count"}, {"idle": 5}])
@pytest.mark.parametrize(
    "copying",
    [snet.explode("k"), snet.flat_map(list), snet.box(twice), snet.tee(snet.map(dict), snet.map(dict))],
)
def test_copies_of_one_wrong_date_do_not_vouch_for_each_other(copying, options):
    for place, cut in itertools.product([0, 1, 12], range(3)):
        times = [t for t in [*range(place), 10**9, *range(place, 30)] for _ in range(2)]
        driver = Driver(copying >> counts(**options), live=True)
        outputs = driver.feed(at(*times[: 2 * place + cut])) + driver.feed(at(*times[2 * place + cut :]))
        assert spans(outputs) == [(0, 10, 20), (10, 20, 20)]
        assert [output["n"] for output in driver.end()] == [20, 2]


def test_a_repeated_time_is_trusted_in_one_branch_of_a_tee():
    driver = Driver(snet.tee(counts(lateness=0), snet.map(dict)), live=True)
    assert spans(driver.feed(at(1, 10, 10))) == [(0, 10, 1)]


def test_a_jump_is_trusted_once_the_next_record_confirms_it():
    driver = Driver(counts(lateness=0))
    assert driver.feed(at(1, 2, 10**9)) == []
    assert spans(driver.feed(at(10**9 - 1))) == [(0, 10, 2)]


@pytest.mark.parametrize(("max_jump", "closes"), [(20, False), (50, True), (math.inf, True)])
def test_max_jump_sets_what_is_trusted_at_once(max_jump, closes):
    assert bool(Driver(counts(lateness=0, max_jump=max_jump)).feed(at(1, 2, 50))) == closes


@pytest.mark.parametrize("shape", [10, snet.session(10)])
@pytest.mark.parametrize("live", [False, True])
def test_a_value_that_max_cannot_compare_with_an_earlier_batch_is_set_aside(shape, live):
    rejected, [odd] = [], at(3, v=date(2024, 1, 1))
    driver = Driver(counts(shape, all=snet.sum("t"), most=snet.max("v")), live=live, rejected=rejected)
    [result] = driver.feed(at(1, 2, v=1.5)) + driver.feed([odd]) + driver.end(at(4, v=2))
    assert (result["n"], result["all"], result["most"]) == (3, 7, 2)
    assert [error.record for error in rejected] == [odd]


@pytest.mark.parametrize("live", [False, True])
def test_a_value_that_max_cannot_compare_with_another_pane_is_set_aside(live):
    rejected, [odd] = [], at(13, v=date(2024, 1, 1))
    driver = Driver(counts(snet.sliding(20, 10), most=snet.max("v")), live=live, rejected=rejected)
    results = driver.feed(at(1, 2, v=1.5)) + driver.feed([odd]) + driver.end(at(14, v=2))
    assert [(result["n"], result["most"]) for result in results] == [(2, 1.5), (3, 2), (1, 2)]
    assert [error.record for error in rejected] == [odd]


def test_the_last_day_of_the_calendar_has_a_window():
    outputs = whole(counts("1d"), at("2024-01-01", "9999-12-31", "2024-01-01"))
    assert [(output["start"][:10], output["n"]) for output in outputs] == [
        ("2024-01-01", 2),
        ("9999-12-31", 1),
    ]


def test_merged_sources_hold_the_watermark_until_the_slowest_has_passed_or_ended():
    driver = Driver(counts(late="count"), sources=("a", "b"))
    assert driver.feed(at(1, 15, 25, 35, source="a")) == []
    assert spans(driver.feed(at(2, 12, source="b"))) == [(0, 10, 2)]
    assert spans(driver.feed(at(36, source="a"), reading="a")) == [(10, 20, 2), (20, 30, 1)]


def test_a_window_waits_only_for_the_sources_that_it_names():
    driver = Driver(counts(late="count", sources="a"), sources=("a", "b"))
    assert spans(driver.feed(at(1, 15, source="a"))) == [(0, 10, 1)]


def test_records_that_have_lost_their_source_still_move_the_watermark():
    assert spans(Driver(counts(late="count"), sources=("a", "b")).feed(at(1, 15))) == [(0, 10, 1)]


def test_a_window_follows_the_slowest_partition_that_has_a_backlog():
    driver = Driver(counts(lateness=0), live=True)
    assert driver.feed(at(1, 15, 35, 35), reading="0", backlog="12") + driver.wait(100) == []
    assert driver.feed(at(2, 25, 25), reading="1", backlog="2") == []
    assert spans(driver.feed(at(3, 11, 11), reading="2", backlog="2")) == [(0, 10, 3)]
    assert spans(driver.feed(at(12), reading="2") + driver.wait(0.01)) == [(10, 20, 4), (20, 30, 2)]


def test_a_batch_of_several_partitions_closes_nothing_until_they_have_caught_up():
    driver = Driver(counts(lateness=0), live=True)
    assert driver.feed(at(1, 25, 25, 2), reading="01", backlog="1") + driver.wait(100) == []
    assert spans(driver.feed(at(3), reading="1") + driver.wait(0.01)) == [(0, 10, 3)]


@pytest.mark.parametrize("spoke", [True, False])
def test_a_merged_source_that_has_caught_up_holds_nothing_back_for_long(spoke):
    driver = Driver(counts(), live=True, sources=("a", "b"))
    driver.feed(at(0, 0, source="b", k="y") if spoke else [], reading="b")
    assert driver.feed(at(1, 15, 15, source="a"), reading="a") + driver.wait(0.9) == []
    assert (0, 10, 1) in spans(driver.wait(0.2))


def test_a_source_that_never_reaches_a_step_does_not_hold_it_back():
    driver, outputs = Driver(counts(), live=True, sources=("a", "b")), []
    for tick in range(30):
        outputs += driver.feed([*at(tick / 2, source="a"), {"bypass": True}], reading="ab") + driver.wait(0.5)
    assert spans(output for output in outputs if "n" in output) == [(0, 10, 20)]


@pytest.mark.parametrize("times", [[7], [6, 7]])
@pytest.mark.parametrize(("shape", "end"), [(10, 10), (snet.session(3), 10)])
def test_with_idle_time_runs_on_at_the_rate_of_the_wall(shape, end, times):
    driver = idling(shape)
    driver.feed(at(*times))
    assert driver.wait(3.9) == []
    assert [(output["end"], output["n"]) for output in driver.wait(0.2)] == [(end, len(times))]
    assert driver.alarm is None


def test_silence_closes_only_what_is_open():
    driver = idling(10)
    driver.feed(at(1, 2))
    assert spans(driver.wait(1000)) == [(0, 10, 2)]
    assert spans(driver.end([*at(3), *at(4, k="y"), *at(11)])) == [(10, 20, 1)]
    assert driver.late == 2


@pytest.mark.parametrize(("live", "idle"), [(False, "1s"), (True, None)])
def test_silence_means_nothing_in_a_replay_or_without_idle(live, idle):
    driver = Driver(counts(idle=idle, lateness=0), live=live)
    driver.feed(at(1, 2))
    assert driver.alarm is None
    driver.now += 1000
    assert driver.feed([], silence=1000) == []


def test_a_source_that_is_held_back_is_not_silent():
    driver = idling(10)
    driver.feed(at(1, 2))
    driver.now += 100
    assert driver.feed([], silence=0) == []


def test_a_window_closes_when_all_of_a_live_sources_records_go_elsewhere():
    driver = idling(10)
    driver.feed(at(1, 2))
    driver.now += 100
    driver.feed([{"bypass": True}])
    assert spans(driver.wait(0)) == [(0, 10, 2)]


def test_a_wrong_date_before_a_silence_closes_nothing_early():
    driver = idling(10)
    driver.feed(at(1, 2, 10**9))
    assert driver.wait(5) == []
    assert spans(driver.feed(at(3, 10))) == [(0, 10, 3)]


@pytest.mark.parametrize("shape", [10, snet.session(10)])
@pytest.mark.parametrize("before", [[], [0, 0]])
def test_a_wrong_date_that_a_silence_acted_on_is_taken_back(shape, before):
    driver = idling(shape)
    driver.feed(at(*before, 10**9))
    assert driver.wait(60)[-1]["start"] == 10**9
    assert spans(driver.feed(at(20, 20, 30))) == [(20, 30, 2)]
    assert driver.late == 0


def test_a_left_join_gives_up_on_a_partner_when_both_sources_are_idle():
    driver = Driver(snet.join("a", "b", key="k", time="t", within=5, how="left", idle=1), live=True)
    [record] = at(1, source="a")
    assert driver.feed([record]) + driver.wait(6.9) == []
    assert driver.wait(0.2) == [{"k": "x", "a": record, "b": None}]


def test_a_pause_makes_no_record_late_whose_partners_still_wait():
    driver = Driver(snet.join("a", "b", key="k", time="t", within=60, idle=1), live=True)
    driver.feed(at(0, 0, source="a") + at(0, 0, source="b", k="y"))
    driver.now += 30
    driver.feed([], silence=30)
    assert len(driver.feed(at(1, source="b"))) == 2


@pytest.mark.parametrize("shape", [10, snet.session(10)])
def test_a_window_that_a_stop_brings_out_early_says_so(shape):
    outputs = Driver(counts(shape), live=True).feed(at(0, 30, 31), ends=True, stopped=True)
    assert [output.get("partial") for output in outputs] == [None, True]


def test_a_record_that_a_stop_leaves_without_a_partner_says_so():
    driver = Driver(snet.join("a", "b", key="k", time="t", within=5, how="left"), live=True)
    assert driver.feed(at(1, source="a"), ends=True, stopped=True)[0]["partial"] is True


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


@pytest.mark.parametrize(
    ("given", "options", "unit"),
    [(1e11, {}, "ms"), (1_700_000_000_000_000, {}, "us"), (np.int64(17 * 10**17), {"time_unit": "ms"}, "ns")],
)
def test_a_number_that_is_plainly_finer_than_its_unit_is_refused(given, options, unit):
    with pytest.raises(snet.BoxError, match=f"thousands of years away.* pass time_unit='{unit}'"):
        whole(counts(**options), at(1, given))
    assert len(whole(counts(time_unit=unit), at(given))) == 1


def test_a_large_number_counts_seconds_if_the_user_says_so():
    assert spans(whole(counts(time_unit="s"), at(10**11))) == [(10**11, 10**11 + 10, 1)]


def test_the_hour_that_comes_twice_in_autumn_has_two_windows():
    first = datetime(2024, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"))
    outputs = whole(counts("1h"), at(first.replace(fold=1), first, first))
    assert [(output["start"].hour, output["n"]) for output in outputs] == [(0, 2), (1, 1)]
