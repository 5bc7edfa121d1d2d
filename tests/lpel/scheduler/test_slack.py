"""A latency target is spent on groups, with nothing set by hand. All of it runs in virtual time."""

import random
from itertools import pairwise

import pytest

import snet
from benchmarks.groups import CASES, Case, Clock, made_up, run_in_virtual_time
from lpel.scheduler.costs import Cost


def grouped(clock, sizes, per_call=0.020, per_row=0.0005, **options):
    def model(x):
        sizes.append(len(x))
        clock.seconds += per_call + per_row * len(x)
        return {}

    return snet.box(model, **options)


def plain(clock, seconds):
    def work(x):
        clock.seconds += seconds
        return {}

    return snet.box(work)


def run(net, clock, count, rate, **options):
    records = [{"x": x, "key": x % 7} for x in range(count)]
    return run_in_virtual_time(net, clock, records, rate and [x / rate for x in range(count)], **options)


def test_a_cost_is_told_apart_into_calls_and_rows_despite_a_slow_first_call():
    cost, rng = Cost(), random.Random(0)
    cost.learn(1, 5.0, is_cold=True)
    for _ in range(100):
        rows = rng.randint(1, 32)
        cost.learn(rows, (0.02 + 0.0005 * rows) * rng.uniform(0.95, 1.05))
    for _ in range(500):
        cost.learn(10, 0.025)

    assert (cost.per_call, cost.per_row) == pytest.approx((0.02, 0.0005), rel=0.1)


def test_a_target_makes_groups_that_cost_a_tenth_of_single_calls():
    clock = Clock()
    singly = run(grouped(clock, [], batch=32), clock, 200, 20)
    together = run(grouped(clock, [], batch=32), clock, 200, 20, latency="2s")

    assert together.cpu_seconds < singly.cpu_seconds / 10
    assert together.latency_max <= 2


def test_a_wait_that_was_set_still_limits_the_hold():
    clock = Clock()

    assert run(grouped(clock, [], batch=32, wait="100ms"), clock, 100, 20, latency="2s").latency_max < 0.13


@pytest.mark.parametrize("is_bursty", [False, True])
@pytest.mark.parametrize("case", CASES[1::3], ids=str)
def test_learnt_groups_are_nearly_as_cheap_as_the_best_wait(case, is_bursty):
    load = made_up(is_bursty=is_bursty, records=500)
    report = case.run(*load)

    assert report.latency_p99 <= case.target
    assert report.cpu_seconds <= 1.1 * case.best_wait(*load).cpu_seconds


def test_pairs_are_tried_where_two_single_calls_would_miss_the_target():
    report = Case(0.07, 0.002, 8, 3.6, 0.43).run([n + 1.0 for n in range(200)], [1.0] * 200)

    assert report.stages[0].firings < 115
    assert report.latency_p99 <= 0.43


@pytest.mark.parametrize(
    ("front", "rate"),
    [
        (lambda clock: snet.where(lambda record: record["x"] % 10 == 0), 200),
        (lambda clock: snet.dedupe("x"), 20),
        (lambda clock: plain(clock, 0.005), 20),
    ],
    ids=["filter", "keyed", "slow"],
)
@pytest.mark.parametrize("fuse", [True, False])
def test_groups_fill_behind_other_steps(front, rate, fuse):
    clock, sizes = Clock(), []
    net = front(clock) >> grouped(clock, sizes, batch=32)
    report = run(net, clock, 25 * rate, rate, latency="2s", fuse=fuse)

    assert sum(sizes) == 500
    assert len(sizes) <= 20
    assert report.latency_p99 <= 2


def test_groups_fill_behind_a_filter_in_a_job_without_a_target():
    clock, sizes = Clock(), []
    run(snet.where(lambda record: record["x"] % 10 == 0) >> grouped(clock, sizes, batch=32), clock, 9000, 0)

    assert sum(sizes[-10:-1]) >= 9 * 28


def test_a_column_box_with_a_costly_call_gets_many_rows():
    clock, sizes = Clock(), []
    report = run(grouped(clock, sizes, columns=True), clock, 1000, 100, latency="500ms")

    assert len(sizes) < 40
    assert report.latency_p99 <= 0.5


def test_plain_boxes_of_a_few_milliseconds_share_firings():
    clock = Clock()
    report = run(plain(clock, 0.003), clock, 500, 100, latency="100ms")

    assert report.stages[0].firings < 150
    assert report.latency_max <= 0.1


def test_a_target_that_cannot_be_met_leaves_groups_full_enough_to_keep_up():
    clock = Clock()

    assert run(grouped(clock, [], batch=32), clock, 2000, 500, latency="10ms").latency_max < 0.5


def test_light_work_with_a_target_is_observed_seldom_and_only_when_something_else_happens():
    clock = Clock()
    report = run(plain(clock, 1e-5), clock, 4000, 200, latency="100ms")
    times = [row["t"] for row in report.timeline]

    assert len(times) == 5
    assert all(4 < later - earlier < 4.1 for earlier, later in pairwise(times))
