"""What the governors make of a deadline, in virtual time. LPEL_SEEDS asks for more inputs."""

import os
import random

import pytest

import lpel
import snet
from governor import GovernorError
from hwmodel import load_chip
from hwmodel.hull import ladder
from lpel.client.submission import Submission
from lpel.simulation.batch_comparison import joules_by_deadline
from lpel.simulation.floor import batch_floor_joules
from tests.lpel.deadline.virtual import SHAPES, Client, costs, run

SEEDS = range(int(os.environ.get("LPEL_SEEDS", "400")) // 80)
CHIPS = ["scc-island", "rk3588"]


def work_of(chip, seconds):
    """So much that it takes this long at top speed."""
    return seconds * ladder(load_chip(chip, cores=1 if chip == "host" else None))[-1].speed


@pytest.mark.parametrize("seed", SEEDS)
def test_a_feasible_deadline_is_met_within_three_percent_of_the_best_plan(seed):
    rng, shape, chip = random.Random(seed), list(SHAPES)[seed % 5], CHIPS[seed % 2]
    work, deadline = work_of(chip, 20), 20 * rng.uniform(1.1, 2.2)

    [report] = run(chip, Client(costs(shape, work, seed=seed), deadline=deadline))

    assert (report.governor, report.deadline_met, report.warnings) == ("deadline", True, [])
    assert 1 <= report.joules / batch_floor_joules(work, load_chip(chip), deadline) < 1.03
    assert 0 < report.records_sampled < 0.01 * report.records_in


@pytest.mark.parametrize("seed", SEEDS)
def test_few_and_uneven_records_are_in_time_whenever_top_speed_is(seed):
    rng, shape, chip = random.Random(seed), list(SHAPES)[seed % 5], CHIPS[seed % 2]
    uneven = costs(shape, work_of(chip, 10), records=rng.choice([100, 400, 1500]), spread=0.3, seed=seed)
    [top] = run(chip, Client(uneven), governor="max")

    [report] = run(chip, Client(uneven, deadline=top.seconds * rng.uniform(1.1, 2)))

    assert report.deadline_met


def test_the_job_finishes_early_unless_the_chip_stays_on():
    chip, even = load_chip("scc-island"), costs("even", 40, records=4000)
    idle = ladder(chip)[0].watts
    [early] = run(chip.name, Client(even, deadline=20))
    [steady] = run(chip.name, Client(even, deadline=20), governor=f"deadline,idle_watts={idle}")

    assert early.seconds < 8 and early.mean_mhz == pytest.approx(533, rel=0.02)
    assert next(iter(early.decisions)) == "finishing early is cheapest"
    assert 19 < steady.seconds <= 20
    assert early.joules < steady.joules
    assert joules_by_deadline(steady, chip) < 1.03 * batch_floor_joules(40, chip, 20, idle)
    assert joules_by_deadline(steady, chip) < joules_by_deadline(early, chip)


def test_a_stall_like_one_that_has_been_seen_is_allowed_for():
    client = Client(costs("even", 110, records=8000), deadline=20)
    [report] = run("scc-island", client, stalls=[(3, 3.9), (19.15, 20.05)])
    assert report.deadline_met


def test_a_margin_is_left_unused():
    [report] = run(
        "scc-island", Client(costs("even", 60, records=2000), deadline=10), governor="deadline,margin=0.1"
    )
    assert 8.7 < report.seconds <= 9


def test_slots_gives_each_block_the_lowest_frequency_that_fits():
    # With slots of 2 s less 5%, blocks of 4 s and 9 s of work fit at 229 MHz and at 533 MHz.
    blocks = [0.004] * 2000 + [0.009] * 2000
    [report] = run("scc-island", Client(blocks, deadline=8), governor="slots,blocks=4")

    def mhz_at(at):
        return round(next(row["mhz"] for row in report.timeline if row["t"] > at))

    assert (mhz_at(1), mhz_at(2.5), mhz_at(4), mhz_at(6)) == (229, 229, 533, 533)
    assert report.deadline_met


def test_slots_misses_a_deadline_that_deadline_meets_when_a_block_outgrows_its_slot():
    skewed = [0.002] * 3000 + [0.03] * 1000
    [slots], [ours] = (run("scc-island", Client(skewed, deadline=6), governor=g) for g in ("slots", None))
    assert (slots.deadline_met, ours.deadline_met) == (False, True)
    assert "missed by" in str(slots)


@pytest.mark.parametrize("chip", ["scc-island", "host"])
def test_a_hopeless_deadline_is_told_of_early_and_gets_top_speed(chip):
    client = Client(costs("costly last", work_of(chip, 20), records=5000), deadline=10)

    [report] = run(chip, client, ask_at=[5])

    [(at, text)] = client.printed
    assert at < 4 and "the deadline of 10.0 s cannot be met" in text
    assert report.seconds < 20.5 and report.deadline_met is False
    assert report.warnings[0] in text
    assert client.progress[0].predicted_seconds == pytest.approx(report.seconds, rel=0.15)
    assert "late" in client.progress[0].describe_deadline()


@pytest.mark.parametrize("governor", [None, "max", "ema"])
def test_the_finish_is_predicted_under_any_governor_and_a_named_one_stays(governor):
    client = Client(costs("costly last", 80, records=8000), deadline=13)

    [report] = run("scc-island", client, governor=governor, ask_at=[2, 6])

    assert report.governor == (governor or "deadline")
    assert report.seconds == pytest.approx(10 if governor else 13, rel=0.04)
    assert [r.predicted_seconds for r in client.progress] == pytest.approx([report.seconds] * 2, rel=0.08)
    assert report.predicted_seconds is None


@pytest.mark.parametrize("chip", CHIPS)
def test_deadlines_that_equal_shares_would_miss_are_all_met(chip):
    urgent = Client(costs("rising", work_of(chip, 4), records=4000), start=1, deadline=5)
    patient = Client(costs("costly last", work_of(chip, 6), records=4000), deadline=13)
    reports = run(chip, urgent, patient)
    assert [(report.deadline_met, report.warnings) for report in reports] == [(True, [])] * 2
    assert reports[1].seconds > 12


def test_a_hopeless_job_does_not_take_a_feasible_one_with_it():
    hopeless = Client(costs("even", 100, records=4000), deadline=5)
    feasible = Client(costs("even", 50, records=4000), deadline=9)
    assert [report.deadline_met for report in run("scc-island", hopeless, feasible)] == [False, True]


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("load", [0.1, 0.45])
def test_a_deadline_and_a_latency_target_are_both_served(chip, load):
    stream = Client(costs("even", work_of(chip, 12 * load), records=1200), rate=100, latency=0.8)
    batch = Client(costs("costly last", work_of(chip, 3.5), records=4000), start=1, deadline=10)

    streamed, batched = run(chip, stream, batch)

    assert streamed.latency_p99 < 0.8
    assert batched.deadline_met and batched.seconds > 8 * (load > 0.4 or chip == "scc-island")
    assert batched.mean_mhz < 0.97 * load_chip(chip).top.mean_mhz


def test_a_deadline_takes_more_than_its_equal_share_but_starves_nobody():
    plain = Client(costs("even", 80, records=4000))
    batch = Client(costs("even", 48, records=4000), deadline=8)
    assert run("scc-island", plain, batch, ask_at=[4])[1].deadline_met
    assert plain.progress[0].records_finished > 50


FILTER = snet.where(lambda record: record["n"] % 10 == 0 or record["n"] > 4000, name="light")
BEHIND = {
    "state behind a filter": FILTER
    >> snet.stateful(lambda n, r: (n, r), lambda r: r["n"] % 97, 0, name="heavy"),
    "a box behind a fold": snet.fold(lambda r: r["n"] % 100, c=snet.count(), name="light")
    >> snet.map(dict, name="heavy"),
}


@pytest.mark.parametrize("kind", BEHIND)
def test_time_is_kept_for_work_that_no_sample_reaches(kind):
    job = {"net": BEHIND[kind], "source": [{"n": n} for n in range(5000)], "chip": "scc-island"}
    job["service"] = {"light": 0.005, "heavy": 0.05}
    top = lpel.simulate(governor="max", **job)

    report = lpel.simulate(deadline=1.4 * top.seconds, **job)

    assert (report.deadline_met, report.records_out) == (True, top.records_out)
    assert report.joules < top.joules


def test_a_trace_is_compared_as_one_batch():
    trace = lpel.Trace([0, 50], [3000, 1000], 100, work=[1, 3])
    comparison = lpel.compare(trace=trace, service=0.02, chip="scc-island", deadline="14s")
    rows = {row["governor"]: row for row in comparison.rows()}
    assert list(rows) == ["max", "slots", "deadline"]
    assert 0 < rows["deadline"]["above_floor"] < 0.03 < rows["max"]["above_floor"]
    assert rows["max"]["joules_by_deadline"] > rows["max"]["joules"]
    assert "with a deadline of 14.0 s" in str(comparison)


@pytest.mark.parametrize("governor", ["slots", "deadline"])
def test_a_governor_for_deadlines_says_that_it_had_none(governor):
    [report] = run("scc-island", Client(costs("even", 8, records=100)), governor=governor)
    assert "no deadline" in report.warnings[0]


@pytest.mark.parametrize(
    "governor", ["slots,blocks=0", "slots,margin=1", "deadline,idle_watts=-1", "deadline,margin=2"]
)
def test_a_senseless_parameter_is_named(governor):
    with pytest.raises(GovernorError, match=governor.partition(",")[2].partition("=")[0]):
        run("scc-island", Client([1.0], deadline=5), governor=governor)


@pytest.mark.parametrize(
    ("net", "held"),
    [
        (snet.fold("k", n=snet.count()), "totals"),
        (snet.fold("k", all=snet.collect("v")), "values"),
        (snet.window(snet.tumbling("1s"), "k", time="t", n=snet.count()), "totals"),
        (snet.window(snet.tumbling("1s"), "k", time="t", lateness=1, all=snet.collect("v")), None),
        (snet.stateful(lambda state, record: (state, record), "k", 0), None),
        (snet.dedupe("k"), None),
    ],
)
def test_time_is_kept_at_the_end_only_for_state_that_is_then_given_out(net, held):
    stages = Submission(net, [], None, {"deadline": 1}, travels=False).message(2).stages
    assert [stage.holds_back for stage in stages if stage.keyed] == [held]
