"""The planner knows which labels can make a difference, and when in doubt says all."""

import functools
from operator import itemgetter

import pytest

import snet
from snet.model.labels import ALL, NONE, Labels, labels_read
from snet.planner.plan import Plan

NAME = "a"


class Limits:
    def allows(self, record):
        return record["a"] < self["b"]


def reassigns(record):
    record = record["inner"]
    return record["a"]


def writes(record):
    record["a"] = 1


def adds_in_place(record):
    record["a"] += 1


def in_a_branch(record):
    if "a" in record and record.get("b", 0) > 1:
        return record["c"]["deep"]
    return record.get("d")


@pytest.mark.parametrize(
    ("key", "labels"),
    [
        (None, ""),
        ("a", "a"),
        (("a", "b"), "ab"),
        (itemgetter("a", "b"), "ab"),
        (lambda r: 1, ""),
        (lambda r, scale=2: r["a"] * scale > r["b"], "ab"),
        (lambda r: "a" not in r, "a"),
        (in_a_branch, "abcd"),
        (Limits().allows, "a"),
    ],
)
def test_constant_labels_are_found(key, labels):
    assert labels_read(key) == Labels.of(*labels)


@pytest.mark.parametrize(
    "function",
    [
        lambda r: r,
        lambda r: r[NAME],
        lambda r: r["a" + NAME],
        lambda r: r["a" if NAME else "b"],
        lambda r: r.get("a" + NAME),
        lambda r: r.get("a", r),
        lambda r: (NAME or "a") in r,
        lambda r: (r if NAME else {})[NAME],
        lambda r: r.pop("a"),
        lambda r: len(r) and r["a"],
        lambda r: {**r, "a": 1},
        lambda r: any(r[label] for label in "ab"),
        lambda r: locals(),
        lambda *records: records[0]["a"],
        reassigns,
        writes,
        adds_in_place,
        len,
        functools.partial(lambda other, r: r["a"], {}),
    ],
)
def test_any_other_use_of_the_record_may_read_all(function):
    assert labels_read(function) == ALL


def test_sets_of_all_but_some_labels():
    most = ALL.without("a", "b")
    assert most.among("abc") == ["c"]
    assert (most | Labels.of("a")).among("abc") == ["a", "c"]
    assert (most | ALL.without("b", "c")).among("abc") == ["a", "c"]
    assert Labels.of("a").without("a") == NONE


BOX = snet.box(lambda a, b=0: {"c": a}, drop=["d"])


@pytest.mark.parametrize(
    ("net", "labels"),
    [
        (BOX, ALL.without("d")),
        (BOX >> snet.select("c", "d"), Labels.of("a", "b", "c")),
        (snet.box(lambda a, **rest: rest) >> snet.select("c"), ALL),
        (snet.where(lambda r: r["a"]) >> snet.select(b="c"), Labels.of("a", "c")),
        (snet.map(lambda r: {"x": r["a"]}) >> BOX, Labels.of("a")),
        (snet.lookup([{"a": 1, "b": 2}], "a") >> snet.select("c"), Labels.of("a", "b", "c")),
        (snet.tee(snet.select("a"), snet.select("b") >> snet.to("b")), Labels.of("a", "b")),
        (snet.branch(lambda r: r["c"], snet.select("a"), snet.select("b")), Labels.of("a", "b", "c")),
        (snet.explode("a") >> snet.select("b").split("c"), Labels.of("a", "b", "c")),
        (BOX.star("c") >> snet.select("c"), ALL),
        ((BOX | snet.box(lambda e: {})) >> snet.select("c"), ALL),
    ],
)
def test_what_a_net_needs(net, labels):
    plan = Plan(net)
    assert plan.needed[plan.graph.entry] == labels
