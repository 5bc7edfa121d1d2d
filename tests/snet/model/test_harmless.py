"""What a key or test gives for a whole source is foreseen only if nothing else can come of it."""

import pytest

from snet.model.harmless import always_passes, is_harmless, labels_picked

LIMIT, CALLS = 5, 0
SEEN = []


def counting(record):
    global CALLS
    CALLS += 1
    return record["x"]


def extending(record):
    tags = record["x"]
    tags += (1,)
    return tags


@pytest.mark.parametrize(
    ("key", "labels"),
    [
        (lambda r: r["x"] if r["source"] == "a" else r["y"], "x"),
        (lambda r: r["x"] if r["source"] in ("b", "c") else (r["y"], r["x"]), ("y", "x")),
        (lambda r: r["x"] if "z" in r else r["y"], "y"),
        (lambda r: r["x"] or r["y"], None),
        (lambda r: r["y"] if r["x"] is None else r["x"], None),
        (lambda r: r["y"] if r["x"] is True else r["x"], None),
        (lambda r: r["y"] if r["x"] == 1 else r["x"], None),
        (lambda r: r["y"] if r["x"] != r["y"] else r["x"], None),
        (lambda r: r["y"] if r["x"] in (1, 2) else r["x"], None),
        (lambda r: r["y"] if "%s!" % r["x"] == "1!" else r["x"], None),  # noqa: UP031
        (lambda r: (r["x"], 1), None),
        (lambda r: r["x"] % 2, None),
        (lambda r: r["z"], None),
        (counting, None),
    ],
)
def test_a_key_is_a_column_only_if_no_value_decides_that(key, labels):
    assert labels_picked(key, "a", ["x", "y"]) == labels


def test_a_test_always_passes_only_if_the_source_decides_that():
    def is_wanted(record):
        return record["source"] == "a" or record["x"] > LIMIT

    assert always_passes(is_wanted, "a", ["x"])
    assert not always_passes(is_wanted, "b", ["x"])
    assert not always_passes(lambda record: record["x"], "a", ["x"])


@pytest.mark.parametrize("function", [counting, extending, lambda r: r["x"] in SEEN, lambda r: print(r), len])
def test_a_function_that_may_change_or_see_anything_else_is_not_harmless(function):
    assert not is_harmless(function)
