"""A checkpoint can tell the program that it was made with from one that would give other results."""

from functools import partial

import pytest

import snet
from snet.planner.fingerprint import code_of, shape_of
from snet.planner.plan import Plan


def scaled(a, by=1):
    return {"b": a * by}


@pytest.mark.parametrize(
    ("make", "before", "after"),
    [
        (lambda of: snet.fold(x=snet.sum(of)), "a", "b"),
        (lambda aggregate: snet.fold(x=aggregate("a")), snet.min, snet.max),
        (lambda aggregate: snet.window(1, time="t", x=aggregate("a")), snet.sum, snet.count),
        (lambda unit: snet.window(1, time="t", time_unit=unit), "s", "ms"),
    ],
)
def test_state_with_another_meaning_has_another_shape(make, before, after):
    assert shape_of(Plan(make(before))) == shape_of(Plan(make(before))) != shape_of(Plan(make(after)))


@pytest.mark.parametrize(
    "make",
    [
        lambda value: snet.box(partial(scaled, by=value)),
        lambda value: snet.box(lambda a, by=value: scaled(a, by)),
        lambda value: snet.box(scaled, drop=[value]),
        lambda value: snet.box(scaled, inputs=[value]),
        lambda value: snet.box(scaled).feedback(value),
        lambda value: snet.stateful(scaled, initial=value),
    ],
)
def test_a_changed_plain_value_is_changed_code(make):
    assert code_of(Plan(make("a"))) == code_of(Plan(make("a"))) != code_of(Plan(make("b")))
