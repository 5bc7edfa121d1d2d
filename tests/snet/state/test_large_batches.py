"""Large parts wait unopened for the end of the input. Nothing shows whether a part was large."""

import random

import pytest

import snet
from snet.engine.lazy_records import ColumnRecords
from tests.snet.state.driver import Driver, readings


def add(total, record):
    return total + 1, {"n": record["n"], "total": total}


def wait(total, record, timers):
    timers.after(record["n"] % 9)
    return None if record["n"] % 5 == 0 else total + 1, {"n": record["n"]} if record["n"] % 3 else None


def ring(total, timer, timers):
    return total, {"k": timer.key, "at": timer.time, "total": total}


NETS = {
    "ttl": snet.stateful(add, "k", 0, ttl=9, time="t"),
    "process": snet.process(wait, "k", 0, on_timer=ring, time="t"),
    "silence": snet.silence(20, "k", time="t"),
    "dedupe": snet.dedupe("k", within=15, time="t"),
    "join": snet.join("a", "b", key="k", time="t", within=7, how="outer"),
    "asof": snet.asof("a", "b", key="k", time="t"),
}


@pytest.mark.parametrize("disorder", [0, 40, 100_000])
@pytest.mark.parametrize("name", NETS)
def test_large_batches_on_changing_lanes_give_what_small_ones_do(name, disorder):
    rng, records = random.Random(disorder), readings(5, 6000, disorder)
    for record in records:
        record["k"] = rng.randrange(12)
    small, large = Driver(NETS[name], 1, sources=("a", "b")), Driver(NETS[name], 2, sources=("a", "b"))
    for first in range(0, len(records), 200):
        assert not small.feed(records[first : first + 200])
    for first in range(0, len(records), 1200):
        assert not large.feed(records[first : first + 1200])
        large.resume(rng.choice([1, 2, 3]))

    assert any(context.storage.disk for _, context in large.lanes)
    assert large.end() == small.end() != []


def in_columns(operator):
    """Have its batches come as they do from a file."""
    scatter = operator.scatter

    def scatter_lazily(batch, *arguments, **options):
        if records := batch.records:
            batch.records = ColumnRecords(
                {label: [r[label] for r in records] for label in records[0]}, len(records)
            )
        return scatter(batch, *arguments, **options)

    operator.scatter = scatter_lazily


@pytest.mark.parametrize("how", ["inner", "outer"])
@pytest.mark.parametrize("seed", range(4))
def test_a_join_without_bounds_gives_the_same_if_it_parks_batches(how, seed):
    rng, net = random.Random(seed), snet.join("a", "b", key="k", how=how)
    plain, parking = Driver(net, 1), Driver(net, 2, hurried=seed == 0)
    in_columns(parking.operator)
    for turn in range(10):
        first, count, sources = (
            rng.randrange(3) * 4000,
            rng.choice([30, 900]),
            rng.choice(["a", "b", "a", "ab"]),
        )
        records = [
            {"k": first + rng.randrange(5000), "n": (turn, n), "source": rng.choice(sources)}
            for n in range(count)
        ]
        assert parking.feed(records) == plain.feed(records)
        if rng.random() < 0.4:
            parking.resume(rng.choice([1, 2, 3]))

    assert parking.end() == plain.end()
