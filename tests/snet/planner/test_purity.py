import functools
import importlib
import json
import math
import operator
import os
import re
import time
from datetime import datetime, timedelta

import pytest

import snet
from snet.planner.purity import is_pure

LIMIT, NAMES, SEEN, KINDS = 10, {"a": "first"}, [], {"a", "b"}
WORD, NESTED = re.compile(r"(\w+) +"), re.compile(r"(a+)+$")


def helper(value):
    return math.sqrt(value) ** 2 < LIMIT


def counts(record):
    global LIMIT
    LIMIT += 1


def spins(record):
    while record["n"]:
        record["n"] -= 1


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def imports(record):
    import os

    os.abort()


def stores(record):
    NAMES[record["k"]] = 1


def stores_by_alias(record):
    names = NAMES
    names |= record


def remembers(record, seen=[]):  # noqa: B006
    seen.append(record)


def counter():
    calls = 0

    def count(record):
        nonlocal calls
        calls += 1

    return count


def nests(record):
    def inner(n):
        return n and inner(n - 1) + inner(n - 1)

    return inner(record["n"])


def splits(line):
    for word in line.lower().split():
        if word not in KINDS:
            yield {"word": word}


def raises(record):
    raise ValueError(f"no {record['n']}")


def changes_its_state(state, record):
    state.append(record["n"])
    return state, {"n": len(state)}


def keeper():
    pass


keeper.values = []


class Model:
    def __call__(self, record):
        return record


PURE = [
    snet.map(dict),
    snet.map(raises),
    snet.box(splits),
    snet.where(lambda r: helper(r["n"]) and r["k"] in {"a", "b"}),
    snet.box(lambda line: {"words": re.findall(r"[a-z]+", re.sub("'", "", line))}),
    snet.where(functools.partial(lambda find, r: find(r["k"]), WORD.search)),
    snet.where(operator.itemgetter("n")),
    snet.map(lambda r: {"name": NAMES.get(r["k"]), "word": WORD.match(r["k"])[1]}),
    snet.map(lambda r: {"at": datetime.fromisoformat(r["at"]) + timedelta(days=1), **json.loads(r["j"])}),
    snet.flat_map(lambda r: [{"n": n} for n in sorted(r["all"], key=lambda n: -n) if n]),
    snet.stateful(changes_its_state, "k", initial=[]),
    snet.lookup({"a": {"n": 1}}, "k") >> snet.dedupe("k", within="1h", time="at"),
    snet.window(snet.tumbling("1d", zone="Europe/Berlin"), "k", time="at", p=snet.quantile("n", 0.5)),
    snet.fold("k", n=snet.std("n"), all=snet.collect("n"), most=snet.top(2, by="n")),
    snet.tee(snet.select("a") >> snet.to("a"), snet.explode("b") >> snet.to("b")),
]
IMPURE_FUNCTIONS = [
    counts, spins, imports, stores, stores_by_alias, remembers, counter(), nests, print, SEEN.append, Model(),
    Model().__call__, time.sleep, functools.partial(lambda seen, r: seen.append(r), SEEN),
    lambda r: fibonacci(r["n"]),
    lambda r: SEEN.append(r),
    lambda r: keeper.values.append(r),
    lambda r: print(r),
    lambda r: os.getpid(),
    lambda r: sum(range(r["n"])),
    lambda r: 10 ** r["n"],
    lambda r: 1 << (r["n"] or 2),
    lambda r: math.factorial(r["n"]),
    lambda r: NESTED.match(r["k"]),
    lambda r: re.match("(a+)+$", r["k"]),
    lambda r: re.match(r["pattern"], "text"),
    lambda r: re.match("(", r["k"]),
    lambda r: r.__class__,
    lambda r: [os.abort() for _ in r],
    lambda r: sorted(r, key=lambda _: time.sleep(1)),
    lambda r: undefined,  # noqa: F821
    # Each process has an order of its own for a set.
    lambda r: list({r["a"], r["b"]}),
    lambda r: list(KINDS),
    lambda r: list(r.keys() - ["a"]),
    lambda r: hash(r["k"]),
]  # fmt: skip


@pytest.mark.parametrize("net", PURE, ids=repr)
def test_plain_computing_is_pure(net):
    assert is_pure(net)


def test_every_nexmark_query_is_pure():
    assert [n for n in range(23) if not is_pure(importlib.import_module(f"examples.nexmark.q{n}").net)] == []


@pytest.mark.parametrize("function", IMPURE_FUNCTIONS, ids=range(len(IMPURE_FUNCTIONS)))
def test_a_function_with_effects_or_no_bound_is_found_wherever_it_stands(function):
    nets = [
        snet.map(function),
        snet.select("a") | snet.branch(function, snet.select("b")),
        snet.box(function, inputs=["a"]),
        snet.fold(function, n=snet.count()),
        snet.window("1s", time="at", n=snet.count(where=function)),
        snet.fold("k", top=snet.top(1, by=function)),
        snet.fold("k", own=snet.aggregate(function, 0)),
        snet.stateful(function, "k"),
        snet.lookup({"a": {"n": 1}}, function),
        snet.join("a", "b", key={"a": "k", "b": function}),
    ]
    assert [net for net in nets if is_pure(net)] == []


@pytest.mark.parametrize(
    "net",
    [
        snet.box(Model),
        snet.box(splits, timeout=1),
        snet.box(splits, retries=1),
        snet.box(splits, threads=2),
        snet.box(splits, batch=8),
        snet.map(dict).star("done"),
        snet.map(dict).feedback("again"),
        snet.lookup({"a": {"n": Model()}}, "k"),
        snet.stateful(changes_its_state, "k", initial=Model()),
        snet.stateful(lambda seen, r: (seen.update(r) or seen, {"all": list(seen)}), "k", initial=set),
        snet.map(lambda r: NAMES) >> snet.map(lambda r: r.clear()),
        snet.stateful(lambda state, r: (state["seen"].append(r) or state, None), initial={"seen": SEEN}.copy),
        snet.stateful(lambda state, r: (state[0](r) or state, None), initial=[remembers]),
    ],
    ids=repr,
)
def test_steps_that_need_a_core_are_not_pure(net):
    assert not is_pure(net)
