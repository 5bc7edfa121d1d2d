"""Large parts wait unopened for the end of the input. Nothing shows whether a part was large."""

import os
import random

import pytest

import snet
from lpel.io.formats import encode_jsonl
from snet.engine.lazy_records import ColumnRecords, JsonRecords, MixedRecords
from snet.state import column_gate
from snet.state.sorting import blocks, matching, merging
from tests.snet.state.driver import Driver, readings

SEEDS = range(int(os.environ.get("LPEL_SEEDS", 8)))
SOURCES = ("a", "b")


def add(total, record):
    return total + 1, {"n": record["n"], "total": total}


def wait(total, record, timers):
    timers.after(record["n"] % 9)
    return None if record["n"] % 5 == 0 else total + 1, {"n": record["n"]} if record["n"] % 3 else None


def ring(total, timer, timers):
    return total, {"k": timer.key, "at": timer.time, "total": total}


def key_of(record):
    return record["k"] if record["source"] == "a" else record["j"]


NETS = {
    "ttl": lambda **timing: snet.stateful(add, "k", 0, ttl=9, time="t", **timing),
    "process": lambda **timing: snet.process(wait, key_of, 0, on_timer=ring, time="t", **timing),
    "silence": lambda **timing: snet.silence(20, "k", time="t", **timing),
    "dedupe": lambda **timing: snet.dedupe("k", within=15, time="t", **timing),
    "join": lambda **timing: snet.join("a", "b", key="k", time="t", within=7, how="outer", **timing),
    "left join": lambda **timing: snet.join(
        "a", "b", key={"a": ("k", "j"), "b": ("j", "k")}, time="t", within=(0, 30), how="left", **timing
    ),
    "inner join": lambda **timing: snet.join("b", "a", key=key_of, time="t", within=(5, 0), **timing),
    "asof": lambda **timing: snet.asof("a", "b", key="k", time="t", **timing),
    "inner asof": lambda **timing: snet.asof(
        "a", "b", key={"a": "k", "b": "j"}, time="t", how="inner", **timing
    ),
}


def untidy(rng, count):
    """Keys may be equal but differ in type, many times are the same, and a table repeats its rows."""
    keys = rng.choice([[0], [0, 1, 1.0, True, "x", None], range(9), range(200), "abcde"])
    records = readings(rng.random(), count, rng.choice([0, 0, 40, 100_000]))
    coarse, has_repeats = rng.choice([1, 1, 10, 1000]), rng.random() < 0.3
    for record in records:
        record |= {"k": rng.choice(keys), "j": rng.choice(keys), "t": record["t"] // coarse}
        record |= {"n": rng.choice([1, 1.0]), "v": 0} if has_repeats else {}
        record["source"] = record.pop("source")
    return records


def lazily(records, rng):
    """As slices of a batch from merged files."""

    def of_source(some, source):
        own = [{label: r[label] for label in r if label != "source"} for r in some if r["source"] == source]
        columns = ColumnRecords(
            {label: [r[label] for r in own] for label in own[0]} if own else {}, len(own), source
        )
        return JsonRecords(encode_jsonl(own).splitlines(keepends=True), columns) if is_json else columns

    size, is_json = rng.choice([7, 50, 1000]), rng.random() < 0.3
    slices = [records[first : first + size] for first in range(0, len(records), size)]
    return [
        MixedRecords.of([of_source(some, s) for s in SOURCES], bytes(r["source"] == "b" for r in some))
        for some in slices
    ]


def make_small(monkeypatch, rng):
    """So that a few records fill many blocks and rounds, and reach every limit."""
    monkeypatch.setattr(column_gate, "_FEWEST_RECORDS", 4)
    for module in (blocks, merging):
        monkeypatch.setattr(module, "BLOCK_ROWS", 16)
    monkeypatch.setattr(merging, "_MOST_OPEN", rng.choice([3, 48]))
    monkeypatch.setattr(merging, "_MOST_OPEN_BYTES", rng.choice([5000, 10**7]))
    monkeypatch.setattr(merging, "_QUEUED_AT_ONCE", 4)
    monkeypatch.setattr(matching, "_FEWEST_NEW", rng.choice([1, 20]))
    monkeypatch.setattr(matching, "_MOST_KEPT", rng.choice([25, 1000]))
    monkeypatch.setattr(matching, "_RESULTS_AT_ONCE", 30)


def in_batches(records, rng):
    while records:
        size = rng.choice([3, 60, 150])
        yield records[:size]
        records = records[size:]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", NETS)
def test_blocks_on_changing_lanes_give_what_single_records_do(name, seed, monkeypatch):
    rng = random.Random(f"{name} {seed}")
    records, stopped = untidy(rng, 400), rng.random() < 0.1
    for record in rng.sample(records, rng.choice([0, 0, 0, 2])):
        record[rng.choice(["replica", "bypass"])] = 1
    plain = Driver(NETS[name](), 1, sources=SOURCES)
    packing = Driver(NETS[name](), 2, sources=SOURCES, hurried=rng.random() < 0.3)
    monkeypatch.setattr(plain.operator.gate, "attempt", lambda *given, **named: None)
    make_small(monkeypatch, rng)

    for batch in in_batches(records, rng):
        is_lazy = rng.random() < 0.8 and len(set(map(len, batch))) == 1 == len(batch[0]) - 5
        assert packing.feed(batch, lazy=is_lazy and lazily(batch, rng)) == plain.feed(batch)
        if rng.random() < 0.3:
            packing.resume(rng.choice([1, 2, 3]))

    assert any(context.storage.disk for _, context in packing.lanes)
    assert repr(packing.feed([], ends=True, stopped=stopped)) == repr(
        plain.feed([], ends=True, stopped=stopped)
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_blocks_outlast_a_change_of_lateness(seed, monkeypatch):
    rng = random.Random(seed)
    net, records = NETS[rng.choice(["process", "join", "asof", "dedupe"])], readings(seed, 450, 10)
    runs = [(records[first : first + 150], rng.choice([{}, {"lateness": 30}])) for first in (0, 150, 300)]
    make_small(monkeypatch, rng)

    def outputs(*, packs):
        given, driver = [], Driver(net(), 2, sources=SOURCES)
        for batch, timing in runs:
            driver.operator = Driver(net(**timing), sources=SOURCES).operator
            driver.watermark = type(driver.watermark)(driver.operator.rules, driver.watermark.save())
            if not packs:
                monkeypatch.setattr(driver.operator.gate, "attempt", lambda *given, **named: None)
            driver.resume()
            given += driver.feed([record | {"j": 0} for record in batch])
        return given + driver.end()

    assert outputs(packs=True) == outputs(packs=False) != []


@pytest.mark.parametrize("how", ["inner", "outer", "dedupe"])
@pytest.mark.parametrize("seed", SEEDS)
def test_steps_without_bounds_give_the_same_from_slices(how, seed, monkeypatch):
    monkeypatch.setattr("snet.state.unbounded_join._FEWEST_PARKED", 10)
    rng = random.Random(seed)
    net = snet.dedupe("k") if how == "dedupe" else snet.join("a", "b", key="k", how=how)
    plain, parking = Driver(net, 1), Driver(net, 2, hurried=seed % 4 == 0)
    for turn in range(10):
        first, sources = rng.randrange(3) * 400, rng.choice(["a", "b", "a", "ab"])
        records = [
            {"k": first + rng.randrange(500), "n": [turn, n], "source": rng.choice(sources)}
            for n in range(rng.choice([3, 90]))
        ]
        assert parking.feed(records, lazy=lazily(records, rng)) == plain.feed(records)
        if rng.random() < 0.4:
            parking.resume(rng.choice([1, 2, 3]))

    assert parking.end() == plain.end()


@pytest.mark.parametrize("is_parked", [False, True])
def test_records_without_a_partner_show_their_key_as_it_first_came(is_parked, monkeypatch):
    monkeypatch.setattr("snet.state.unbounded_join._FEWEST_PARKED", 1)
    driver = Driver(snet.join("a", "b", key="k", how="left"), 1)
    for keys in ([1, 1.0], [True]):
        records = [{"k": key, "source": "a"} for key in keys]
        driver.feed(records, lazy=is_parked and lazily(records, random.Random(0)))
        driver.resume()

    assert [repr(result["k"]) for result in driver.end()] == ["1"] * 3


def test_a_join_without_a_bound_keeps_a_repeated_text_once():
    sources = [
        ColumnRecords(
            {"k": list(range(50)), "city": ["Oslo"] * 50, "v": [1, 1.0] * 25}, 50, name, is_json=True
        )
        for name in SOURCES
    ]
    records = MixedRecords(sources, b"\0\1" * 50)

    pairs = Driver(snet.join("a", "b", key="k"), 1).feed(list(records), lazy=[records])

    assert len({id(pair["a"]["city"]) for pair in pairs}) == 1
    assert [repr(pair["a"]["v"]) for pair in pairs] == ["1", "1.0"] * 25
