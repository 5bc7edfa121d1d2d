"""From file to file, keyed steps take columns or lines and send lines. They give what whole records give."""

import json
import time

import pytest

import lpel
import snet
from lpel.io.formats import encode_jsonl
from snet.model.labels import ALL, Labels
from snet.planner.plan import Plan

COUNT = 6000


def click(n):
    return {"user": f"u{n * 7 % 23}", "t": n // 3 - n % 5, "v": n % 11, "tags": [n % 2], "pad": "é" * 150}


def untidy(n):
    """Some records differ in their labels or their order, or have what only Python's own json reads."""
    record = dict(reversed(click(n).items())) if n % 1000 == 999 else click(n)
    line = json.dumps(record | {"more": n} if n % 700 == 699 else record, ensure_ascii=n % 2)
    return {2500: line[:-1] + ', "big": 1e999}', 4500: line + "\n"}.get(n, line)


def total(state, click):
    state += click["v"]
    return None if state > 90 else state, {"user": click["user"], "total": state} if click["v"] else None


def remember(seen, click):
    seen[:] = [*seen[-2:], click["t"]]
    return seen, [click | {"seen": seen}] * (click["v"] % 3)


def slow_now_and_then(result):
    time.sleep(0.02 * (result["total"] == 90 and result["user"] == "u1"))
    return result | {"half": result["total"] / 2}


def picked(pair):
    right = pair["b"]
    return {"user": pair["user"], "left": pair["a"] and pair["a"]["v"], "right": right and right["t"]}


TOTALS = snet.stateful(total, "user", 0)
ONE_SOURCE = {
    "labels": TOTALS,
    "whole records": snet.stateful(remember, lambda click: click["v"], list),
    "no key": snet.stateful(total, initial=0),
    "steps around": snet.where(lambda c: c["v"] != 3) >> TOTALS >> snet.where(lambda r: r["total"] % 2),
    "a slow step after": TOTALS >> snet.map(slow_now_and_then),
    "not a number": TOTALS >> snet.map(lambda r: {"x": float("nan") if r["total"] == 90 else r["total"]}),
    "ttl": snet.stateful(remember, ("user", "v"), list, ttl=100, time="t"),
    "dedupe": snet.dedupe(("user", "t")),
    "dedupe within": snet.dedupe("user", within=20, time="t", lateness=9) >> snet.select("t", "v"),
    "silence": snet.silence(8, "user", time="t") >> snet.map(lambda alert: {"v": alert["last"]["v"]}),
    "a later step needs less": snet.dedupe(("user", "t"))
    >> snet.stateful(lambda n, c: (n + 1, {"n": n, "more": c.get("tags"), "t": c["t"]}), "v", 0),
    "a fold needs less": snet.dedupe(("user", "t")) >> snet.fold("v", latest=snet.max("t")),
    "branches": snet.tee(TOTALS >> snet.select("total"), snet.select("v")),
}
TWO_SOURCES = {
    "interval": snet.join("a", "b", key="user", time="t", within=4, how="outer") >> snet.map(picked),
    "unbounded": snet.join("a", "b", key=("user", "t"), how="left") >> snet.map(picked),
    "asof": snet.asof("a", "b", key="user", time="t"),
    "tests before": snet.where(lambda c: c["source"] == "a" or c["v"] > 3)
    >> snet.where(lambda c: c["v"] != 5)
    >> snet.join("a", "b", key=("user", "t")),
    "tests and labels": snet.where(lambda c: c["v"] > 3 if c["source"] == "a" else c["t"] % 3)
    >> snet.stateful(total, lambda c: c["user"] if c["source"] == "a" else c["v"], 0),
}


@pytest.fixture(scope="module")
def clicks(tmp_path_factory):
    path = tmp_path_factory.mktemp("keyed") / "clicks.jsonl"
    path.write_text("\n".join(map(untidy, range(COUNT))))
    return path


def by_record(net, records):
    """Unfused, a record goes through each step by itself, and a generator gives nothing to trim."""
    return encode_jsonl(list(lpel.stream(net, list(records), inline=True, fuse=False)))


@pytest.mark.parametrize("name", ONE_SOURCE)
@pytest.mark.filterwarnings("ignore:.*NaN")
def test_a_file_gives_what_its_records_give(session, clicks, tmp_path, name):
    expected = by_record(ONE_SOURCE[name], lpel.read(clicks))

    for options in ({}, {"checkpoint": tmp_path / "saved"}):
        sink = lpel.write(tmp_path / "out.jsonl", overwrite=True)
        report = session.submit(ONE_SOURCE[name], lpel.read(clicks), sink, **options).wait()

        assert (tmp_path / "out.jsonl").read_bytes() == expected
        assert (report.records_in, report.records_out) == (COUNT, expected.count(b"\n"))


@pytest.mark.parametrize("by", ["t", None])
@pytest.mark.parametrize("name", TWO_SOURCES)
def test_merged_files_give_what_their_records_give(session, clicks, tmp_path, name, by):
    (tmp_path / "b.jsonl").write_text("\n".join(map(untidy, range(0, COUNT, 20))))
    source = lpel.merge(a=lpel.read(clicks), b=lpel.read(tmp_path / "b.jsonl"), by=by)

    report = session.submit(TWO_SOURCES[name], source, lpel.write(tmp_path / "out.jsonl")).wait()

    assert (tmp_path / "out.jsonl").read_bytes() == by_record(TWO_SOURCES[name], source)
    assert report.records_in == COUNT + COUNT // 20


@pytest.mark.parametrize(
    ("odd", "message"),
    [({"v": "high"}, "not supported"), ({"source": "b"}, "has its own"), ({"user": ["u1"]}, "not hashable")],
)
def test_a_fault_in_a_merged_file_is_explained(session, tmp_path, odd, message):
    records = [click(n) | odd if n == 900 else click(n) for n in range(1000)]
    (tmp_path / "a.jsonl").write_bytes(encode_jsonl(records))
    source = lpel.merge(a=lpel.read(tmp_path / "a.jsonl"), b=list(map(click, range(1000))))
    net = snet.where(lambda click: click["v"] >= 0) >> TOTALS

    with pytest.raises((snet.BoxError, lpel.InputError), match=message):
        session.submit(net, source, lpel.write(tmp_path / "out.jsonl")).wait()


@pytest.mark.parametrize("net", [TOTALS, snet.dedupe("user")], ids=["labels", "whole records"])
def test_a_record_without_a_key_is_shown_whole(session, tmp_path, net):
    records = [*map(click, range(COUNT)), *[{"usr": "u1", "v": 1}] * 100]
    (tmp_path / "in.jsonl").write_bytes(encode_jsonl(records))

    with pytest.raises(snet.MissingLabel, match="usr"):
        session.submit(net, lpel.read(tmp_path / "in.jsonl"), lpel.write(tmp_path / "out.jsonl")).wait()


def test_a_misspelt_label_is_shown_with_the_labels_that_there_are(session, clicks, tmp_path):
    net = snet.stateful(lambda total, click: (total + click["w"], None), "user", 0)

    with pytest.raises(snet.BoxError) as raised:
        session.submit(net, lpel.read(clicks), lpel.write(tmp_path / "out.jsonl")).wait()

    assert raised.value.record.keys() >= click(0).keys()


def kept_if_true(pair):
    return {"x": pair["a"] or 1}


def renamed_twice(pair):
    left = pair["a"]
    other = left
    return {"x": other["x"]}


def changed(pair):
    pair["a"]["x"] = 1
    return {"y": len(pair["b"])}


@pytest.mark.parametrize(
    ("after", "labels"),
    [
        (snet.map(picked), ["v", "t"]),
        (snet.where(lambda p: p["a"] is None or "x" in p["b"]) >> snet.select("user"), ["x"]),
        (snet.fold(lambda p: p["a"].get("x"), n=snet.count(where=lambda p: not p["b"])), ["x"]),
        (snet.where(lambda p: p["a"]["x"]) >> snet.select("a"), None),
        (snet.where(lambda p: p["a"]["x"]), None),
        (snet.select(b="a", a="b") >> snet.map(lambda p: {"x": p["a"]["x"]}), None),
        (snet.map(lambda p: {"x": p["a"]["x"], "all": p["a"]}), None),
        (snet.map(lambda p: {"x": p.get("a")["x"]}), None),
        (snet.map(kept_if_true), None),
        (snet.map(renamed_twice), None),
        (snet.map(changed), None),
    ],
)
def test_a_join_needs_what_later_steps_read_inside_its_pairs(after, labels):
    plan = Plan(snet.join("a", "b", key="user") >> after)

    assert plan.needed[plan.graph.entry] == (ALL if labels is None else Labels.of("source", "user", *labels))
