import itertools
import re
import threading
import time
from pathlib import Path

import pytest

import governor
import lpel
import snet
from lpel.conductor import job_series
from lpel.metrics import totals
from lpel.metrics.series import SERIES
from tests.lpel.metrics.scraper import Reading, assert_no_counter_fell


def numbers(count):
    return [{"x": x} for x in range(count)]


def finish(instance, count=10, net=None, **options):
    return instance.submit(net or snet.map(dict), numbers(count), lambda _: None, **options).wait()


def test_the_series_of_a_finished_job_agree_with_its_report():
    @snet.box
    def odd_ones(x):
        if x == 7:
            raise ValueError("unlucky")
        return {} if x % 2 else None

    with lpel.launch(inline=True, chip="scc-island", metrics_port=0) as instance:
        report = finish(instance, 200, odd_ones, name="odd", rate=1000, latency="1us", errors=lambda _: None)
        reading = Reading(instance)

    for series in ("offered", "in", "finished", "over_target"):
        assert reading.sum(f"records_{series}_total", job_name="odd") == pytest.approx(200)
    assert reading.sum("records_out_total") == report.records_out == 99
    assert reading.sum("records_dead_lettered_total") == 1
    assert reading.sum("latency_seconds_count") == pytest.approx(200)
    assert 0 < reading.sum("latency_seconds_sum") <= 200 * report.latency_max * 1.01
    under = [s for s in reading.samples("latency_seconds_bucket") if s.value >= 100 - 1e-6]
    assert float(under[0].labels["le"]) >= report.latency_p50
    assert reading.sum("stage_firings_total") == sum(stage.firings for stage in report.stages)
    assert reading.sum("stage_busy_seconds_total") == pytest.approx(reading.sum("tile_busy_seconds_total"))
    assert reading.sum("governor_decisions_total") == sum(report.decisions.values())
    assert reading.sum("island_energy_joules_total", energy="modelled") >= report.joules * 0.999 > 0
    assert reading.sum("jobs_ended_total", status="finished") == 1
    assert reading.sum("jobs_running") == reading.sum("backlog_records") == 0


def test_the_books_balance_and_no_counter_falls_while_jobs_of_one_name_come_and_go(watched, endless):
    @snet.box
    def slow(x):
        time.sleep(0.005)
        return {}

    readings = [Reading(watched)]
    jobs = []
    while len(jobs) < 4 or not readings[-1].sum("records_dropped_total"):
        jobs.append(endless(watched, slow, name="same", rate=2000, overflow="drop"))
        readings += [Reading(watched) for _ in range(3)]
        if len(jobs) > 1:
            jobs[-2].cancel()
    jobs[-1].cancel()
    readings.append(Reading(watched))

    for before, after in itertools.pairwise(readings):
        assert_no_counter_fell(before, after)
        parts = ("finished_total", "dropped_total", "cancelled_total", "in_flight")
        assert after.sum("records_in_total") == sum(after.sum(f"records_{part}") for part in parts)
    assert readings[-1].sum("records_cancelled_total") > 0
    assert readings[-1].sum("jobs_ended_total", status="cancelled") == len(jobs)


def test_a_job_that_is_held_back_shows_what_its_source_offers_and_that_its_sink_is_behind(
    watched, eventually
):
    release = threading.Event()
    job = watched.submit(snet.map(dict), itertools.repeat({}), lambda _: release.wait(), rate=500)
    readings = []

    def is_held_back():
        readings.append(now := Reading(watched))
        return now.sum("sink_behind") and now.sum("records_offered_total") > now.sum("records_in_total") + 51

    eventually(is_held_back)

    reading = readings[-1]
    release.set()
    job.cancel()
    assert reading.sum("sink_behind") == 1
    assert (
        reading.sum("backlog_records") - reading.sum("records_in_flight")
        == reading.sum("source_backlog_records")
        > 50
    )


@pytest.mark.parametrize(("policy", "saves"), [("max", False), (governor.Fixed(100), True)])
def test_energy_is_saved_only_below_top_speed(policy, saves):
    with lpel.launch(inline=True, chip="scc-island", governor=policy, metrics_port=0) as instance:
        finish(instance, 50, rate=100)
        reading = Reading(instance)

    used, at_top = reading.sum("island_energy_joules_total"), reading.sum("top_speed_energy_joules_total")
    assert 0 < used < 0.9 * at_top if saves else used == pytest.approx(at_top)


def test_each_step_shows_its_state_and_how_far_its_watermark_trails_the_clock(watched, eventually):
    release, began = threading.Event(), time.time()

    def hour_old():
        yield from ({"at": int(began) - 3600 + n, "key": n} for n in range(100))
        release.wait()

    net = snet.window(snet.tumbling("10s"), "key", time="at", lateness="5s", name="totals", n=snet.count())
    job = watched.submit(net >> snet.fold(name="all", n=snet.count()), hour_old(), lambda _: None)
    eventually(lambda: Reading(watched).sum("records_finished_total") == 100)
    reading, seconds = Reading(watched), time.time() - began
    release.set()
    job.wait()

    [lag] = reading.samples("stage_watermark_lag_seconds")
    assert "totals" in lag.labels["stage"]
    assert 3500 < lag.value < 3520 + seconds
    assert reading.sum("stage_watermark_allowance_seconds") == 15
    assert len(reading.samples("stage_state_bytes")) == 2
    assert reading.sum("stage_state_bytes") == reading.sum("state_bytes")


def test_a_job_shows_what_its_last_checkpoint_lacks(watched, eventually, tmp_path):
    for name, interval in {"often": "10ms", "seldom": "1h"}.items():
        options = {"checkpoint": tmp_path / name, "checkpoint_every": interval, "rate": 0.001}
        watched.submit(snet.map(dict), numbers(5), lpel.write(tmp_path / f"{name}.csv"), name=name, **options)

    def lacks():
        reading = Reading(watched)
        unsaved = [reading.sum("records_since_checkpoint", job_name=name) for name in ("often", "seldom")]
        return reading.sum("records_in_total"), unsaved

    eventually(lambda: lacks() == (2, [0, 1]))
    assert Reading(watched).sum("checkpoint_age_seconds", job_name="seldom") > 0
    for job in watched.jobs():
        job.cancel()


def test_a_missed_deadline_is_counted_once(watched):
    finish(watched, name="late", deadline="1us")
    finish(watched, name="timely", deadline="1h")

    missed = [Reading(watched).sum("deadlines_missed_total", job_name=name) for name in ("late", "timely")]
    assert missed == [1, 0]


def test_the_host_shows_no_frequency_or_voltage_since_nothing_reads_them(watched):
    reading = Reading(watched)

    assert reading.samples("tile_cores")
    assert reading.samples("tile_frequency_hertz") == reading.samples("island_voltage_volts") == []


def test_names_stay_text(watched):
    name = 'a"} 1\\n [bold]é'
    finish(watched, name=name, net=snet.box(lambda x: {}, name="\x1b[2Jclear\nall"))
    finish(watched, name="long" * 1000)

    reading = Reading(watched)

    assert reading.labels("jobs_running", "job_name") == {name, ("long" * 25)[:99] + "…"}
    assert "\ufffd[2Jclear\ufffdall" in reading.labels("stage_firings_total", "stage")


def test_the_series_of_an_ended_job_expire_and_those_of_a_running_one_do_not(watched, endless, monkeypatch):
    endless(watched, name="running")
    finish(watched, name="ended")
    assert Reading(watched).labels("records_in_total", "job_name") == {"running", "ended"}

    monkeypatch.setattr(job_series, "KEPT_SECONDS", 0)

    names = {s.labels.get("job_name") for family in Reading(watched).families for s in family.samples}
    assert names == {None, "running"}


def test_with_too_many_names_ended_jobs_give_way_and_then_the_rest_share_one(watched, endless, monkeypatch):
    monkeypatch.setattr(job_series, "MAX_NAMES", 2)
    for name in "abc":
        finish(watched, name=name)
    assert Reading(watched).labels("jobs_running", "job_name") == {"b", "c"}

    for name in "defg":
        endless(watched, name=name)

    reading = Reading(watched)
    assert reading.labels("jobs_running", "job_name") == {"d", "e", "(other)"}
    assert reading.sum("jobs_running", job_name="(other)") == 2


def test_stages_beyond_the_limit_are_counted_together(watched):
    net = snet.map(dict)
    for _ in range(job_series.MAX_STAGES + 5):
        net >>= snet.map(dict)
    report = finish(watched, net=net, fuse=False)

    reading = Reading(watched)

    assert len(reading.samples("stage_firings_total")) == job_series.MAX_STAGES + 1
    assert reading.sum("stage_firings_total") == sum(stage.firings for stage in report.stages)


def test_a_governor_that_never_repeats_itself_makes_a_bounded_number_of_series(endless):
    class Chatty(governor.Policy):
        period = 0.002

        def decide(self, observation):
            signals = {f"{number} at {observation.at}": 1 for number in range(7)}
            return governor.Decision(None, f"it is {observation.at}", signals=signals)

    with lpel.launch(inline=True, chip="scc-island", governor=Chatty(), metrics_port=0) as instance:
        job = endless(instance)
        signals, others = set(), 0
        while others < 10 or len(signals) < totals.MAX_SIGNALS:
            reading = Reading(instance)
            others = reading.sum("governor_decisions_total", reason="(other)")
            signals |= reading.labels("governor_signal", "signal")
        job.cancel()

    assert len(reading.samples("governor_decisions_total")) == totals.MAX_REASONS + 1
    assert len(signals) == totals.MAX_SIGNALS
    assert reading.labels("instance_info", "governor") == {"Chatty"}


def test_the_manual_lists_every_series_and_no_other():
    page = (Path(__file__).parents[3] / "docs/monitoring.md").read_text()
    rows = "".join(line for line in page.splitlines() if line.startswith("| `lpel_"))

    assert set(re.findall(r"`lpel_(\w+)", rows)) == set(SERIES)
