"""A merge of files that end gives what `heapq.merge` of their records gives, wherever it is cut."""

import csv
import heapq
import itertools
import json
import random
from operator import itemgetter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lpel
import snet
from lpel.errors import InputError
from lpel.io import file_source
from lpel.io.chunk import unpack_input
from lpel.io.named_files import MountedFile, Unseen
from lpel.io.splits import OpenFile, Splitting
from lpel.wire.payloads import unpack


def stream(chance, count, disorder):
    times = [n * 500 // count + chance.randint(0, disorder) for n in range(count)]
    return [{"n": n, "time": time} for n, time in enumerate(times)]


def stored(path, records):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(records), path)
    elif path.suffix == ".csv":
        with path.open("w") as file:
            csv.writer(file).writerows([records[0], *(record.values() for record in records)])
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return lpel.read(path) if path.suffix else records


def in_batches(source, chance, skip=0, splitting=None, opened=unpack_input):
    reader, records, errors = source.open(), [], []
    if splitting:
        reader.use_splits(splitting)
    reader.skip(skip)
    while taken := reader.take(chance.choice([1, 7, 500, 3000]), 0):
        records += opened(taken[1]).records(errors.append)[0]
    reader.close()
    return records, errors


@pytest.mark.parametrize("by", ["time", itemgetter("time"), None])
@pytest.mark.parametrize("disorder", [0, 3, 1000])
@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".parquet", ""])
def test_the_order_is_that_of_taking_one_record_at_a_time(tmp_path, suffix, disorder, by):
    chance = random.Random(disorder)
    streams = {name: stream(chance, count, disorder) for name, count in [("a", 2500), ("b", 90), ("c", 3100)]}
    paths = {"a": tmp_path / f"a{suffix}", "b": tmp_path / "b.jsonl", "c": tmp_path / f"c{suffix}"}
    source = lpel.merge(**{name: stored(paths[name], streams[name]) for name in streams}, by=by)
    named = [[record | {"source": name} for record in records] for name, records in streams.items()]
    in_turn = filter(None, itertools.chain(*itertools.zip_longest(*named)))
    expected = list(heapq.merge(*named, key=itemgetter("time")) if by else in_turn)

    assert in_batches(source, chance) == (expected, [])
    assert in_batches(source, chance, skip=2345) == (expected[2345:], [])
    assert list(source) == expected


@pytest.mark.parametrize("by", ["time", None])
def test_blank_and_malformed_lines_leave_the_others_in_order(tmp_path, by):
    chance = random.Random(1)
    records = stream(chance, 3000, 0)
    lines = [json.dumps(record) for record in records]
    lines[1500:1500] = ["", '{"time": 1,', "  "]
    (tmp_path / "a.jsonl").write_text("\n".join(lines))

    found, [error] = in_batches(lpel.merge(a=lpel.read(tmp_path / "a.jsonl"), b=records, by=by), chance)

    assert "a.jsonl, line 1502" in str(error)
    assert [record["n"] for record in found if record["source"] == "a"] == list(range(3000))
    assert len(found) == 6000 and (not by or found == sorted(found, key=itemgetter("time", "source")))


@pytest.mark.parametrize("blank", ["", " ,\r", "n,time", '\ufeffn,"time"', '"n",time', "Total,9"])
@pytest.mark.parametrize("folder", ["in", "day=1"])
def test_a_row_of_csv_that_gives_no_record_takes_no_turn(tmp_path, blank, folder):
    rows = [f"{n},{n}" for n in range(2100)]
    (tmp_path / folder).mkdir()
    (path := tmp_path / folder / "a.csv").write_text("\n".join(["n,time", *rows[:1024], blank, *rows[1024:]]))
    source = lpel.merge(a=lpel.read(path, totals="skip" if "Total" in blank else None), b=[{}] * 2100)
    assert [record["source"] for record in in_batches(source, random.Random(0))[0]] == ["a", "b"] * 2100


@pytest.mark.parametrize(
    ("odd", "message"),
    [({}, "goes by 'time'"), ({"time": "noon"}, "in order"), ({"time": 9, "source": "b"}, "has its own")],
)
def test_a_record_that_has_no_place_is_explained(tmp_path, session, odd, message):
    records = stream(random.Random(1), 300, 0)
    source = lpel.merge(a=stored(tmp_path / "a.jsonl", [*records[:99], odd]), b=records, by="time")

    with pytest.raises(InputError, match=message):
        session.submit(snet.select("n"), source, lambda record: None).wait()


@pytest.mark.parametrize("by", ["time", itemgetter("time"), None])
@pytest.mark.parametrize("seed", range(6))
def test_cores_read_the_lines_of_merged_files_for_themselves(tmp_path, monkeypatch, by, seed):
    monkeypatch.setattr(file_source, "MIN_FILE_BYTES", 0)
    chance, sizes = random.Random(seed), []
    for name, count in [("a", 2500), ("b", 900), ("c", 3100)]:
        lines = [json.dumps(record | {"pad": "é" * 30}) for record in stream(chance, count, seed % 3)]
        if seed > 2:
            lines.insert(
                chance.randrange(count), chance.choice(["", "  ", '{"time": 1,', '{"time": 1}\r{"time": 1}'])
            )
        ending = chance.choice(["\n", "\r\n"])
        (tmp_path / f"{name}.jsonl").write_bytes(
            (ending.join(lines) + ending * (seed % 2)).encode("utf-8-sig")
        )
    source = lpel.merge(**{name: lpel.read(tmp_path / f"{name}.jsonl") for name in "abc"}, by=by)

    def on_this_machine(payload):
        sizes.append(len(payload[0] if type(payload) is list else payload))
        return unpack_input(payload)

    def on_a_node_without_the_files(payload):
        with monkeypatch.context() as patch:
            patch.setattr(MountedFile, "_read_ends", lambda file: None)
            try:
                return unpack_input(payload)
            except Unseen as unseen:
                split = unpack(unseen.args[0])
        return split.carried(lambda: False)

    expected = repr(in_batches(source, chance, 1234))
    assert repr(in_batches(source, chance, 1234, Splitting(OpenFile.of), on_this_machine)) == expected
    assert (
        repr(in_batches(source, chance, 1234, Splitting(MountedFile.of), on_a_node_without_the_files))
        == expected
    )
    if seed <= 2 and not callable(by):
        assert sum(sizes) < (tmp_path / "a.jsonl").stat().st_size / 10
