"""Whole jobs give the same results and dead letters however awkward values are cut into batches.

`LPEL_SEEDS=20` runs more seeds.
"""

import math
import os
import random
from datetime import date
from decimal import Decimal

import numpy as np
import pytest

import lpel
import snet
from lpel.scheduler.admission import Admission
from snet.state import column_gate

SEEDS = int(os.environ.get("LPEL_SEEDS", "1"))
DAY = date(2024, 1, 1)
STEPS = {
    "fold": lambda **named: snet.fold("k", **named),
    "tumbling": lambda **named: snet.window(20, "k", time="t", **named),
    "sliding": lambda **named: snet.window(snet.sliding(30, 10), "k", time="t", lateness=99, **named),
    "session": lambda **named: snet.window(snet.session(9), "k", time="t", **named),
}
AGGREGATES = [
    {"low": snet.min("v"), "high": snet.max("v")},
    {"high": snet.max("v"), "last": snet.last("n")},
    {"total": snet.sum("v"), "about": snet.quantile("v", 0.5, approximate=True)},
    {"total": snet.sum("v")},
    {"first": snet.first("n", by="v"), "best": snet.top(2, by=("v", "k"), of="n", ties=True)},
    {"last": snet.last("n", by="v")},
]
AWKWARD = [
    [DAY, date(2024, 1, 2)],
    [math.nan, Decimal(1), True, None],
    [10**400, 2**53 + 1, -0.0],
    ["7", DAY],
    [np.ones(2), np.ones(3)],
]


@pytest.fixture(scope="module")
def inline():
    with lpel.launch(inline=True, cores=2) as session:
        yield session


@pytest.fixture
def run(inline, monkeypatch):
    def run(net, records, size, *, in_columns=False, sets_aside=True):
        monkeypatch.setattr(Admission, "_batch_size", lambda *given: size)
        monkeypatch.setattr(column_gate, "_FEWEST_RECORDS", 1 if in_columns else math.inf)
        results, letters = [], []
        inline.submit(net, records, results.append, errors=letters.append if sets_aside else "raise").wait()
        return results, [(letter["record"], letter["error"]) for letter in letters]

    return run


@pytest.mark.parametrize("seed", range(5 * SEEDS))
@pytest.mark.parametrize("step", STEPS)
def test_awkward_values(run, step, seed):
    rng = random.Random(f"{step} {seed}")
    net = STEPS[step](n=snet.count(), **rng.choice(AGGREGATES))
    records = [
        {"n": n, "k": n % 2, "t": n // 2 - rng.choice([0, 0, 15]), "v": rng.choice([0, 0.0, 1, 1.0, 2])}
        for n in range(90)
    ]
    for record in [records[0], *rng.sample(records, 4)]:
        record["v"] = rng.choice(AWKWARD[seed % len(AWKWARD)])

    outcomes = [run(net, records, 90), run(net, records, 7), run(net, records, 16, in_columns=True)]

    assert len({(repr(results), *sorted(map(repr, letters))) for results, letters in outcomes}) == 1


@pytest.mark.parametrize("size", [1, 4])
@pytest.mark.parametrize("step", ["fold", "tumbling", "session"])
def test_numbers_after_a_date_are_left_out_of_one_aggregate(run, step, size):
    net = STEPS[step](n=snet.count(), low=snet.min("v"))
    records = [{"k": "a", "t": 0, "v": value} for value in (DAY, 5, 3, 4)]
    cause = "cannot compare 3 with datetime.date(2024, 1, 1) for 'low'"

    [result], [(left_out, error)] = run(net, records, size, in_columns=True)
    with pytest.raises(snet.BoxError) as raised:
        run(net, records, size, sets_aside=False)

    assert (result["n"], result["low"], left_out["k"], left_out["low"]) == (4, DAY, "a", 3)
    assert cause in error
    assert cause in str(raised.value)


def test_nan_spreads_among_decimals(run):
    records = [{"v": value} for value in (Decimal(1), math.nan, Decimal(2))]

    assert repr(run(snet.fold(high=snet.max("v")), records, 3)) == "([{'high': nan}], [])"


def test_a_rank_with_a_member_that_has_no_order_is_refused(run):
    records = [{"a": 2, "b": 1}, {"a": 1, "b": None}]

    results, [(record, error)] = run(snet.fold(best=snet.first(by=("a", "b"))), records, 2)

    assert (results, record) == ([{"best": records[0]}], records[1])
    assert "cannot rank by (1, None)" in error


@pytest.mark.parametrize("value", [2**70, "\ud800", {1: 2, "a": 3}], ids=["huge", "half a pair", "odd keys"])
def test_a_list_with_an_awkward_value_can_have_checkpoints(inline, tmp_path, value):
    net, sink = snet.fold(n=snet.count()), lpel.idempotent(lambda record: None)

    assert inline.submit(net, [{"v": value}], sink, checkpoint=tmp_path).wait().records_out == 1
    with pytest.raises(lpel.CheckpointError, match="the input has changed"):
        inline.submit(net, [{"v": [value]}], sink, checkpoint=tmp_path).wait()
