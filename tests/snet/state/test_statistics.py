"""The aggregates beyond sums, against plain Python, with random cuts, lanes, pauses and resumes."""

import math
import random
import statistics
from collections import defaultdict
from decimal import Decimal

import numpy as np
import pytest

import lpel
import snet
from tests.snet.state.driver import shuffled_run, whole


def is_odd(record):
    return record["n"] % 2


def aggregates(where=None):
    return {
        "count": snet.count(where=where),
        "sum": snet.sum("u", where=where),
        "mean": snet.mean("u", where=where),
        "least": snet.min("v", where=where),
        "most": snet.max("v", where=where),
        "distinct": snet.distinct("u", where=where),
        "p90": snet.quantile("v", 0.9, where=where),
        "std": snet.std("v", where=where),
        "first": snet.first("v", where=where),
        "last": snet.last("v", where=where),
        "cheapest": snet.first("n", by="u", where=where),
        "top": snet.top(3, by="u", of="n", where=where),
    }


def expected(records):
    """For records in the order that counts."""
    us, vs = [r["u"] for r in records], [r["v"] for r in records if r["v"] is not None]
    return {
        "count": len(records),
        "sum": sum(us),
        "mean": sum(us) / len(us) if us else None,
        "least": min(vs, default=None),
        "most": max(vs, default=None),
        "distinct": len(set(us)),
        "p90": pytest.approx(np.quantile(vs, 0.9), rel=1e-14) if vs else None,
        "std": pytest.approx(statistics.stdev(vs), rel=1e-14) if len(vs) > 1 else None,
        "first": vs[0] if vs else None,
        "last": vs[-1] if vs else None,
        "cheapest": min(records, key=lambda r: r["u"])["n"] if us else None,
        "top": [r["n"] for r in sorted(records, key=lambda r: -r["u"])[:3]],
    }


def shuffled(seed, count=150):
    rng = random.Random(seed)
    values = [lambda: None, lambda: rng.randrange(9), lambda: 1e9 + rng.random()]
    return [
        {
            "n": n,
            "k": rng.choice("abc"),
            "t": rng.randrange(120),
            "u": rng.randrange(6),
            "v": rng.choice(values)(),
        }
        for n in range(count)
    ]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("shape", [None, snet.tumbling(20), snet.sliding(30, 10), snet.session(4)], ids=str)
def test_every_aggregate_equals_plain_python_in_any_order(shape, seed):
    records, where = shuffled(seed), is_odd if seed % 2 else None
    step = (
        snet.window(shape, "k", time="t", **aggregates(where))
        if shape
        else snet.fold("k", **aggregates(where))
    )

    results, _ = shuffled_run(step, records, seed)

    assert results == whole(step, records)
    assert {result["k"] for result in results} == set("abc")
    for result in results:
        bounds = {label: result[label] for label in ("k", "start", "end") if label in result}
        own = [r for r in records if r["k"] == result["k"] and (not where or where(r))]
        if shape:
            own = sorted((r for r in own if result["start"] <= r["t"] < result["end"]), key=lambda r: r["t"])
        assert result == bounds | expected(own)


def test_lists_and_own_aggregates_take_where_and_keep_none():
    own = snet.aggregate(lambda seen, value: (*seen, value), (), of="v", where=is_odd)
    step = snet.fold(
        all=snet.collect("v", where=is_odd), changes=snet.collect("v", repeats=False, where=is_odd), own=own
    )
    records = [{"n": 0}, {"n": 1, "v": None}, {"n": 3, "v": None}, {"n": 5, "v": 2}]
    assert whole(step, records) == [{"all": [None, None, 2], "changes": [None, 2], "own": (None, None, 2)}]


def test_sketches_are_close_and_do_not_depend_on_the_cuts():
    rng, groups = random.Random(0), defaultdict(list)
    records = [
        {"k": n % 50 == 0, "user": f"u{rng.randrange(9000)}", "v": rng.lognormvariate(0, 2)}
        for n in range(12_000)
    ]
    step = snet.fold(
        "k", users=snet.distinct("user", approximate=True), p95=snet.quantile("v", 0.95, approximate=True)
    )
    for record in records:
        groups[record["k"]].append(record)

    results, _ = shuffled_run(step, records, 1)

    assert results == whole(step, records)
    for result in results:
        own = groups[result["k"]]
        assert result["users"] == pytest.approx(len({r["user"] for r in own}), rel=0 if result["k"] else 0.03)
        assert result["p95"] == pytest.approx(
            np.quantile([r["v"] for r in own], 0.95, method="lower"), rel=0.01
        )


@pytest.mark.parametrize("approximate", [False, True])
def test_awkward_values(approximate):
    def of(aggregate, *values):
        return whole(snet.fold(x=aggregate), [{"v": value} for value in values])[0]["x"]

    distinct, median = (
        snet.distinct("v", approximate=approximate),
        snet.quantile("v", 0.5, approximate=approximate),
    )
    assert of(distinct, 1, 1.0, "1", None, float("nan"), float("nan"), (1, "a"), 0, "") == 6
    assert math.isnan(of(median, 1, math.nan))
    assert of(median, -math.inf, Decimal(2), np.float32(2), 2, math.inf) == pytest.approx(2, rel=0.01)
    assert of(median, math.inf, math.inf, 0) == math.inf
    assert of(median, None) is None
    assert of(snet.std("v"), 1e300, -1e300) == pytest.approx(math.sqrt(2) * 1e300)


@pytest.mark.parametrize(
    ("aggregate", "bad", "complaint"),
    [
        (snet.quantile("v", 0.5), {"v": "3"}, "needs a number, but got the text '3'"),
        (snet.distinct("v"), {"v": [1]}, "cannot count the list"),
        (snet.top(1, by="v"), {"v": "3"}, "needs a number to rank by"),
        (snet.std("v"), {}, "needs 'v'"),
    ],
)
def test_a_bad_value_is_named_and_changes_no_total(aggregate, bad, complaint):
    step, good, letters, results = snet.fold(n=snet.count(), x=aggregate), [{"v": 1}, {"v": 2}], [], []
    lpel.run(step, [good[0], bad, good[1]], results.append, errors=letters.append, inline=True)
    assert results == whole(step, good)
    with pytest.raises(snet.BoxError, match=complaint):
        lpel.run(step, [good[0], bad], inline=True)


def test_they_combine_on_cores(session):
    records = shuffled(0, 3000)
    step = snet.window(snet.sliding(30, 10), "k", time="t", **aggregates(is_odd))
    assert list(session.submit(step, records)) == whole(step, records)


@pytest.mark.parametrize(
    "make", [lambda: snet.quantile("v", 95), lambda: snet.top(0, by="v"), lambda: snet.count(where="v")]
)
def test_wrong_arguments_are_refused_at_once(make):
    with pytest.raises(snet.ProgramError):
        make()
