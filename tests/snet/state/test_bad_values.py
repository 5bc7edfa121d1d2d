"""A record that an aggregate cannot take is set aside, and the results are as if it had never come."""

import operator
from datetime import date

import numpy as np
import pytest

import lpel
import snet

OPERATORS = {
    "fold": lambda **named: snet.fold("k", **named),
    "shuffling fold": lambda **named: snet.fold("k", **named, own=snet.aggregate(max, 0, of="t")),
    "fold in a split": lambda **named: snet.fold(**named).split("k"),
    "tumbling": lambda **named: snet.window(10, "k", time="t", lateness=99, **named),
    "sliding": lambda **named: snet.window(snet.sliding(10, 5), "k", time="t", lateness=99, **named),
    "session": lambda **named: snet.window(snet.session(10), "k", time="t", lateness=99, **named),
    "counted": lambda **named: snet.window(snet.counted(2), "k", **named),
    "overlapping counts": lambda **named: snet.window(snet.counted(3, 1), "k", **named),
}


def assert_leaves_no_trace(net, good, bad, cause):
    # Bad records come first, alone under their key, between two sessions, and past the end of one.
    places = [("b", 0, bad), ("a", 0, bad), ("c", 1, bad), ("a", 1, good), ("b", 2, good), ("a", 16, good)]
    places += [("a", 8, bad), ("a", 20, bad), ("b", 3, good), ("b", 50, bad)]
    records, letters = [{"k": k, "t": t, "v": v} for k, t, v in places], []
    sound = [record for record in records if record["v"] is good]

    results = list(lpel.stream(net, records, inline=True, errors=letters.append))

    assert repr(results) == repr(list(lpel.stream(net, sound, inline=True)))
    assert [cause in letter["error"] for letter in letters] == [True] * (len(records) - len(sound))


@pytest.mark.parametrize("kind", OPERATORS)
def test_a_record_that_a_users_aggregate_fails_on(kind):
    net = OPERATORS[kind](
        n=snet.count(),
        seen=snet.aggregate(lambda total, v: total + 1, 0, of="v", merge=operator.add),
        inverses=snet.aggregate(lambda total, v: total + 1 / v, 0, of="v", merge=operator.add),
    )

    assert_leaves_no_trace(net, 2, 0, "ZeroDivisionError")


@pytest.mark.parametrize("kind", ["fold", "shuffling fold", "sliding"])
@pytest.mark.parametrize(
    ("aggregate", "bad"),
    [
        (snet.sum, [1]),
        (snet.sum, np.array(["1", "2"])),
        (snet.mean, date(2024, 1, 1)),
        (snet.max, [1]),
        (snet.max, np.ones(2)),
        (snet.min, {"amount": 1}),
    ],
)
def test_a_value_that_is_no_number(kind, aggregate, bad):
    net = OPERATORS[kind](n=snet.count(), last=snet.max("t"), x=aggregate("v"))

    assert_leaves_no_trace(net, 2, bad, f"needs a number for 'x', but got the {type(bad).__name__}")


def test_an_array_of_another_shape_is_not_counted():
    net, records = snet.window(snet.counted(2), n=snet.count(), x=snet.sum("v")), np.split(np.ones(7), [2, 5])

    [result] = lpel.stream(net, [{"v": v} for v in records], inline=True, errors=lambda letter: None)

    assert (result["n"], result["x"].tolist()) == (2, [2, 2])


def test_a_record_that_one_extreme_refuses_changes_no_other():
    records, letters = [{"a": 1, "b": 1}, {"a": 9, "b": date(2025, 1, 1)}, {"a": 2, "b": 2}], []
    net = snet.window(snet.counted(2), a=snet.max("a"), b=snet.max("b"))

    assert list(lpel.stream(net, records, errors=letters.append, inline=True)) == [{"a": 2, "b": 2}]
    assert len(letters) == 1
