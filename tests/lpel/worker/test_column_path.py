"""A chunk that goes in structs or columns gives what its whole records give one by one, errors included."""

import itertools
import json
import os
import random

import pyarrow as pa
import pytest

import lpel
import snet
from lpel.connectors.decoding import Decoding, Messages
from lpel.io.chunk import SplitterReader, pack_chunk
from lpel.io.formats import JsonLines
from lpel.io.json_sink import JsonEncoder
from lpel.io.parquet.reading import ParquetRows, to_stream
from lpel.io.partitions import LabelledChunk, PartitionEncoder
from lpel.wire.messages import Fire
from lpel.wire.payloads import pack, unpack
from lpel.wire.pickled import Pickled
from lpel.wire.program import Program
from lpel.worker.firing import Firings
from snet.columns.table import Table
from snet.engine.machine import Context
from snet.planner.plan import Plan
from snet.state.columnar import vectors

SEEDS = int(os.environ.get("LPEL_SEEDS", "150"))
CALLS = []


def run(net, payload, *, encodes=True, sets_aside=True, clock=lambda: 0.0):
    """The outputs as text, the dead letters, the calls that were made, and the number of firings."""
    CALLS.clear()
    program = Program(Pickled(net), 1, encoder=JsonEncoder(None) if encodes else None, sets_aside=sets_aside)
    firings = Firings(program, Context(clock=clock), None)
    firings.prepare()
    waiting, out, letters, fired = [Fire(0, 0, 0.0, 0, [payload], 1.0, 2)], [], [], 0
    while waiting:
        if isinstance(work := waiting.pop(0), str):
            out.append(work)
            continue
        result, fired = firings.fire(work), fired + 1
        letters += unpack(result.rejected[1]) if result.rejected else []
        waiting[:0] = [
            Fire(0, 0, 0.0, 0, piece.payloads, 1.0, 2, resume=piece.resume)
            if piece.stage == 0
            else "".join(text_of(payload, piece.count, encodes) for payload in piece.payloads)
            for piece in result.pieces
        ]
    return "".join(out), [(e["box"], e["error"], repr(e["record"])) for e in letters], CALLS.copy(), fired


def text_of(payload, count, encodes):
    text = payload[:-8].decode() if encodes else "".join(f"{record}\n" for record in unpack(payload))
    assert text.count("\n") == count
    return text


def by_record(net, chunk, **options):
    records = chunk.records(lambda error: None)[0]
    return run(net, pack([(Plan(net).graph.entry, (), records)], (), ""), **options)


def json_chunk(lines, **spelling):
    data = b"".join(
        (line if type(line) is bytes else json.dumps(line, **spelling).encode()) + b"\n" for line in lines
    )
    return JsonLines("in.jsonl", "utf-8", 1, len(lines), data)


def noted(name, value):
    CALLS.append((name, value))
    return value


def random_step(chance):
    odd = chance.randrange(300)

    def shifty(n, b=-1):
        noted("shifty", n)
        return [{"c": n}, {"d": b}, None, [{"c": 1}, {"c": 2}], iter([{"c": 3}]), 7, {1: 2}][
            kind * (n == odd)
        ]

    class Counter:
        def __init__(self):
            self.result = {"c": 0}

        def __call__(self, *, n):
            self.result["c"] += 1
            return self.result

    kind = chance.randrange(7)
    return chance.choice(
        [
            snet.where(lambda r: noted("where", r["n"]) % 5),
            snet.where(lambda r: "c" in r or r.get("b", 0) > 1),
            snet.where(lambda r: 1 / (r["n"] - odd)),
            snet.where(lambda r: len(r) > 2),
            snet.box(lambda n, a: {"a": noted("box", a), "e": 1 / (n - odd)}, drop=["b"]),
            snet.box(lambda n: {"x": 1, "y": 2} if n != odd else {"y": 2, "x": 1}),
            snet.box(lambda n: {"x": 1} if n != odd else {"y": 2}, outputs=["x"]),
            snet.box(lambda n: {"e": float("nan")}),
            snet.box(shifty),
            snet.box(Counter),
            snet.map(lambda r: {"n": r["n"], "a": r.get("b")} if r["n"] != odd else [None, 3][kind % 2]),
            snet.lookup([{"n": n, "c": -n} for n in range(250)], "n", how=chance.choice(["left", "inner"])),
            snet.lookup({1: "one"}, lambda r: r["n"] % 3, into="a"),
            snet.select("n", "a", b="text"),
            snet.select("n", *chance.sample(["a", "b", "c", "text"], 2)),
            snet.flat_map(lambda r: [{"n": r["n"], "a": 1}] * 2),
        ]
    )


def random_chunk(chance):
    records = [{"n": n, "text": f"é{n}", "a": n / 2, "b": n % 3, "unused": [n]} for n in range(200)]
    if (form := chance.randrange(6)) == 0:
        return ParquetRows("in.parquet", 1, 200, to_stream(pa.Table.from_pylist(records)))
    for record in chance.sample(records, chance.randrange(3)):
        label = chance.choice(["a", "b", "c", "unused"])
        record["text"] = record.pop("text") if chance.random() < 0.5 else record["text"]
        chance.choice([lambda: record.pop(label, None), lambda: record.update({label: 5})])()  # noqa: B023
    if form == 1:
        payloads = [json.dumps(record).encode() for record in records]
        decoding = Decoding(
            "topic", "json", chance.choice([{}, {"c": "offset"}]), chance.choice(["", "gone"])
        )
        return Messages(decoding, payloads, {"offset": [5] * 200})
    chunk = json_chunk(records, ensure_ascii=form == 3, separators=chance.choice([(",", ":"), None]))
    return LabelledChunk(chunk, {"c": 9}) if form == 2 else chunk


def test_random_programs_agree_with_whole_records():
    for seed in range(SEEDS):
        chance = random.Random(seed)
        net = random_step(chance)
        for _ in range(chance.randrange(3)):
            net >>= random_step(chance)
        if chance.random() < 0.6:
            net >>= snet.select("n", *chance.sample(["a", "text", "c"], chance.randrange(3)))
        chunk, encodes = random_chunk(chance), chance.random() < 0.5
        ticks = itertools.count(0, chance.choice([0, 0, 0.2]))
        got = run(net, pack_chunk(chunk, ""), encodes=encodes, clock=ticks.__next__)
        expected = by_record(net, chunk, encodes=encodes)
        assert got[:2] == expected[:2], seed
        assert sorted(got[2], key=repr) == sorted(expected[2], key=repr), seed


@pytest.mark.parametrize(
    "line",
    [
        b'{"n": 1, "x": "\xff"}',
        b'{"n": 1, "x": "\x01"}',
        b'{"n": 1, "x": [1,]}',
        b'{"n": 1, "x": 01}',
        b'{"n": 1}{"n": 2}',
        b'{"n": 1},{"n": 2}',
        b'{"n": 1, "x": "cut',
        b"[1]",
    ],
)
def test_a_fault_in_a_label_that_nothing_needs_is_still_found(line):
    good = [{"n": n, "x": "x"} for n in range(100)]
    out, letters, *_ = run(snet.select("n"), pack_chunk(json_chunk([*good, line, b"", *good]), ""))
    assert out.count("\n") == 200
    assert [error.split(":")[0] for _, error, _ in letters] == ["in.jsonl, line 101"]


def test_an_error_that_ends_the_job_has_the_whole_record():
    net = snet.box(lambda n: {"m": n - 70}) >> snet.where(lambda r: 1 / r["m"]) >> snet.select("n")
    with pytest.raises(snet.BoxError, match="ZeroDivisionError") as raised:
        run(net, pack_chunk(json_chunk([{"id": "x", "n": n} for n in range(100)]), ""), sets_aside=False)
    assert raised.value.record == {"id": "x", "n": 70, "m": 0}


@pytest.mark.parametrize("last", [snet.select("tags"), snet.where(lambda r: True)], ids=["some", "all"])
def test_a_value_that_was_changed_in_place_stays_so_in_a_row_that_leaves_the_loop(last):
    tagging = snet.box(lambda n, tags: tags.append(n) or {})
    net = tagging >> snet.box(lambda n: {"odd" if n == 70 else "usual": 1}) >> last
    out = run(net, pack_chunk(json_chunk([{"n": n, "tags": []} for n in range(100)]), ""))[0]
    assert [json.loads(line)["tags"] for line in out.split()] == [[n] for n in range(100)]


def test_labels_that_nothing_needs_are_not_decoded(monkeypatch):
    monkeypatch.delattr(JsonLines, "records")
    net = snet.where(lambda r: r["n"] > 97) >> snet.box(lambda n: {"m": -n}) >> snet.select("m")
    out, *_, fired = run(net, pack_chunk(json_chunk([{"n": n, "x": "x"} for n in range(100)]), ""))
    assert (out, fired) == ('{"m":-98}\n{"m":-99}\n', 1)


@pytest.mark.parametrize(
    "odd", ['"z": NaN', '"z": 1e999', '"z": "\\ud800"', f'"z": {10**30}', '"v": null', '"n": 0']
)
@pytest.mark.parametrize("shape", [None, snet.sliding(900, 300)])
def test_records_that_are_ranked_stay_lines_until_they_have_won(tmp_path, monkeypatch, shape, odd):
    lines = [f'{{"k": {n % 7}, "v": {n * 31 % 101}, "n": {n}, "more": [{n}]}}' for n in range(4000)]
    lines[2999] = lines[2999][:-1] + f", {odd}}}"
    (path := tmp_path / "in.jsonl").write_text("\n".join(lines))
    picks = {"best": snet.top(40, by="v"), "last": snet.last(), "pair": snet.first(by=("k", "n"))}
    net = snet.window(shape, "k", time="n", **picks) if shape else snet.fold("k", **picks)
    expected = list(lpel.stream(net, list(lpel.read(path)), inline=True))
    decode, decoded = vectors.Undecoded.tolist, []
    monkeypatch.setattr(vectors.Undecoded, "tolist", lambda self: decoded.extend(self.items) or decode(self))
    # Batches grow with the machine's speed.
    take, sizes = SplitterReader.take, itertools.cycle([5, 900])
    monkeypatch.setattr(SplitterReader, "take", lambda self, wanted, entry: take(self, next(sizes), entry))

    outputs = list(lpel.stream(net, lpel.read(path), inline=True))

    assert repr(outputs) == repr(expected)
    assert bytes in map(type, decoded)


def test_a_chunk_that_overruns_its_budget_is_handed_back_whole():
    net = snet.box(lambda n: {"m": 1 / (n - 90)}) >> snet.select("n")
    chunk = json_chunk([{"n": n, "x": "x"} for n in range(400)])
    out, letters, _, fired = run(net, pack_chunk(chunk, ""), clock=itertools.count(0, 0.3).__next__)
    assert fired > 3
    assert [json.loads(line)["n"] for line in out.split()] == [n for n in range(400) if n != 90]
    assert [record for *_, record in letters] == ["{'n': 90, 'x': 'x'}"]


@pytest.mark.parametrize("separators", [(",", ":"), None])
def test_a_record_that_keeps_all_its_labels_needs_no_dict(monkeypatch, separators):
    monkeypatch.delattr(JsonLines, "records")
    chunk = json_chunk([{"x": [1, {"y": 2}], "n": 1, "z": None}] * 100, separators=separators)
    out = run(snet.box(lambda n: {"m": n}, drop=["x"]), pack_chunk(chunk, ""))[0]
    assert out == '{"n":1,"z":null,"m":1}\n' * 100


@pytest.mark.parametrize(
    "days", [["a"] * 5000, ["a"] * 3000 + ["b"] * 2000, [1, True, "1", None, 1.0] * 1000]
)
def test_a_table_goes_to_the_same_folders_as_its_records(days):
    table = Table({"n": list(range(5000)), "day": days}, 5000)
    encoder = PartitionEncoder(("day",), JsonEncoder(None))
    assert encoder.encode_table(table) == encoder(table.records())


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_generator_that_came_out_of_columns_is_brought_back_on_another_core(is_shared):
    net = snet.box(lambda n: ({"m": m} for m in range(40_000)) if n == 0 else {"m": -n}) >> snet.select("m")
    payload = pack_chunk(json_chunk([{"n": n, "x": "x"} for n in range(-70, 30)]), "")
    program = Program(Pickled(net), 1)
    out, work = [], [Fire(0, 0, 0.0, 0, [payload], 1.0, 2, share=is_shared)]
    first_firing = None
    while work:
        if isinstance(fire := work.pop(0), list):
            out += fire
            continue
        firings = Firings(program, Context(clock=itertools.count(0, 1e-4).__next__), None)
        firings.prepare()
        following = []
        for piece in firings.fire(fire).pieces:
            if piece.stage:
                following.append([record["m"] for each in piece.payloads for record in unpack(each)])
            elif piece.trail:
                piece.trail.first_firing = first_firing = piece.trail.first_firing or first_firing
                following.append(Fire(0, 0, 0.0, 0, fire.payloads, 1.0, 2, trail=piece.trail))
            else:
                following.append(Fire(0, 0, 0.0, 0, piece.payloads, 100.0, 2))
        work[:0] = following
    assert out == [*range(70, 0, -1), *range(40_000), *range(-1, -30, -1)]
    assert is_shared or first_firing
