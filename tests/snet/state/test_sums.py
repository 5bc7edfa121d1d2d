"""A fold's sums are those of exact arithmetic, rounded once, however the terms are shared out."""

import math
import random
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

import snet
from snet.state.aggregates import Aggregates
from snet.state.sums import exact, layers


def summed(values, rng):
    """In shares of random sizes."""
    aggregate = exact(snet.sum("v"))
    add, total = Aggregates({"sum": aggregate}, "test", ()).compile(), aggregate.start()
    values = list(values)
    while values:
        share, size = [aggregate.start()], rng.choice([1, 3, 200])
        for value in values[:size]:
            add(share, (value,))
        total, values = aggregate.merge(total, share[0]), values[size:]
    return aggregate.finish(total)


def wild_float(rng):
    return rng.uniform(-1, 1) * 10.0 ** rng.choice([0, 0, 5, 17, -30, -320, 250])


@pytest.mark.parametrize("seed", range(20))
def test_floats_and_integers_are_summed_exactly(seed):
    rng = random.Random(seed)
    values = [wild_float(rng) for _ in range(300)] + rng.choices([3, -(2**53) - 1, 10**40], k=seed)
    # Nearly everything cancels, so any rounding on the way would show.
    values += [-value for value in values if abs(value) > 1e18]
    rng.shuffle(values)

    assert summed(values, rng) == float(sum(map(Fraction, values)))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0.1] * 10, "1.0"),
        ([1, 2, None], "3"),
        ([1, 0.0], "1.0"),
        ([True, True], "2"),
        ([1e308] * 100 + [-1e308] * 99, "1e+308"),
        ([1e308] * 100, "inf"),
        ([1.0] * 100 + [-math.inf], "-inf"),
        ([math.inf, -math.inf] * 100, "nan"),
        ([math.nan] + [1.0] * 100, "nan"),
        ([Decimal("1e30"), Decimal("0.01"), Decimal("-1e30"), 1], "Decimal('1.01')"),
        ([Decimal("1e30"), 0.5, Decimal("0.25"), -(10**30)], "0.75"),
        ([Decimal("Infinity"), 0.5], "inf"),
        ([np.timedelta64(5, "ns"), None, np.timedelta64(2, "ns")], "np.timedelta64(7,'ns')"),
        ([Fraction(1, 3)] * 3, "Fraction(1, 1)"),
        ([np.array([200, 1], np.uint8)] * 2, "array([400,   2])"),
        ([np.array([0.5, math.inf], np.float32)] * 3 + [1], "array([2.5, inf], dtype=float32)"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_the_order_of_the_terms_does_not_matter(values, expected):
    for rng in map(random.Random, range(8)):
        assert repr(summed(rng.sample(values, len(values)), rng)) == expected


def test_a_total_stays_small_while_it_is_beyond_the_range_of_floats():
    aggregate = exact(snet.sum("v"))
    add, totals = Aggregates({"sum": aggregate}, "test", ()).compile(), [aggregate.start()]

    for value in [1.7e308, 0.5] * 1000:
        add(totals, (value,))

    assert len(totals[0]) < 100
    assert aggregate.finish(aggregate.merge(totals[0], [0, *[-1.7e308] * 1000])) == 500


@pytest.mark.parametrize("seed", range(5))
def test_arrays_are_summed_exactly_element_by_element(seed):
    rng = random.Random(seed)
    arrays = np.array([wild_float(rng) for _ in range(1500 * 6)]).reshape(1500, 2, 3)

    assert summed(arrays, rng).tolist() == np.apply_along_axis(math.fsum, 0, arrays).tolist()


def test_layers_can_be_summed_in_any_order_without_rounding():
    rng = random.Random(1)
    values = np.array([wild_float(rng) for _ in range(2000)])

    sums = [Fraction(np.random.default_rng(1).permutation(layer).sum()) for layer in layers(values)]

    assert sum(sums) == sum(map(Fraction, values))


@pytest.mark.parametrize("step", [snet.fold, lambda **named: snet.window(snet.counted(99), **named)])
@pytest.mark.parametrize(
    "values",
    [
        [np.array([2**62, 1])] * 5,
        [np.array([2**64 - 1, 0], np.uint64), np.array([-1, 1])] * 3,
        [np.array([200, 1], np.uint8)] * 5,
        [np.array([2**63 - 1, 0]), 1, 2**70],
        [np.int64(2**62)] * 5,
        [np.array(2**62)] * 5,
    ],
)
def test_sums_and_means_of_integers_never_wrap(anywhere, step, values):
    [result] = anywhere.submit(step(total=snet.sum("v"), mean=snet.mean("v")), [{"v": v} for v in values])
    expected = sum(np.asarray(value).astype(object) for value in values)
    assert np.asarray(result["total"]).tolist() == np.asarray(expected).tolist()
    assert np.asarray(result["mean"], float) == pytest.approx(np.asarray(expected / len(values), float))


def test_a_sum_of_arrays_that_fits_is_of_int64_whatever_it_was_on_its_way(anywhere):
    records = [{"v": np.array([sign * 2**62])} for sign in (1, 1, 1, -1, -1)]
    [result] = anywhere.submit(snet.fold(total=snet.sum("v")), records)
    assert (result["total"].dtype, result["total"].tolist()) == (np.int64, [2**62])
