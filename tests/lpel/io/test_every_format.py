"""What holds for every format: exact counts, skipping, compression, several files and resuming."""

import gzip
import os
import random
import threading

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lpel
import snet
from lpel.io.block import refuse
from lpel.wire.payloads import unpack

same = snet.map(dict)
NAMES = ["a.txt", "a.jsonl", "a.csv", "a.tsv.gz", "a.jsonl.zst", "a.csv.bz2", "a.log.xz", "a.parquet"]


def records_for(name, count):
    if ".txt" in name or ".log" in name:
        return [{"line": f"line {n}"} for n in range(count)]
    return [{"n": n, "text": f'a "{n}"' + "\nb" * (n % 3 == 0)} for n in range(count)]


def save(path, records):
    lpel.run(same, records, lpel.write(path), inline=True)
    return path


@pytest.mark.parametrize("name", NAMES)
def test_a_reader_counts_skips_and_draws_exactly(name, tmp_path):
    rng, records = random.Random(name), records_for(name, 3000)
    for number in range(3):
        some, path = records[number * 1000 :][:1000], tmp_path / f"{number + 9}{name}"
        pq.write_table(pa.Table.from_pylist(some), path, 300) if "parquet" in name else save(path, some)

    for skipped in (0, 1, 300, 1000, 1777, 3000, 4000):
        reader, read = lpel.read(tmp_path).open(), []
        reader.skip(skipped)
        while skipped % 2 == 0 and (taken := reader.take(wanted := rng.choice([1, 50, 700]), 0)):
            read += unpack(taken[1]).records(refuse)[0]
            assert taken[0] == wanted or (skipped + len(read)) % 1000 == 0
        items = []
        reader.draw([None] * 3000, items)
        for at in range(0, len(items), 333):
            read += unpack(reader.pack(items[at : at + 333], 0)).records(refuse)[0]
        reader.close()

        assert read == records[skipped:]


@pytest.mark.parametrize("name", [*NAMES, "a.xml"])
@pytest.mark.parametrize("stop", ["before the next save", "after the next save", "after closing"])
@pytest.mark.parametrize("replaces", [False, True])
def test_a_sink_resumes_from_what_it_saved(name, stop, replaces, tmp_path):
    path = tmp_path / name
    records = [{"<n>": n} for n in range(30)] if "xml" in name else records_for(name, 30)
    if "line" not in records[0]:
        records[15]["<late>"] = 1
    if replaces:
        save(path, records[:1])
    first, second = (lpel.write(path, overwrite=replaces) for _ in range(2))
    first, second = first.with_checkpoints or first, second.with_checkpoints or second
    first.open()
    first.write(records[:10])
    saved, done = first.save(), 10
    first.write(records[10:])
    if stop != "before the next save":
        later = first.save()
    if stop == "after closing":
        saved, done = later, 30
        first.close()
    else:
        first.suspend()
        assert not replaces or list(lpel.read(path)) == records[:1]

    second.resume(saved)
    second.write(records[done:])
    second.save()
    second.close()

    assert [{k: v for k, v in record.items() if v is not None} for record in lpel.read(path)] == records
    assert os.listdir(tmp_path) == [name]


@pytest.mark.parametrize("name", NAMES)
def test_an_empty_output_can_be_read(name, tmp_path):
    assert list(lpel.read(save(tmp_path / name, []))) == []


@pytest.mark.parametrize("name", ["a.csv.gz", "a.jsonl.zst", "a.txt.xz", "a.txt.bz2", "a.parquet"])
def test_a_truncated_file_is_an_error_and_not_a_short_input(name, tmp_path):
    path = save(tmp_path / name, records_for(name, 2000))
    path.write_bytes(path.read_bytes()[:-50])

    with pytest.raises(lpel.InputError, match=name):
        list(lpel.read(path))


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.txt"])
def test_a_pipe_gives_each_record_as_soon_as_it_is_whole(name, tmp_path):
    records = records_for(name, 3)
    data = save(tmp_path / f"whole.{name}", records).read_bytes()
    os.mkfifo(tmp_path / name)
    seen = threading.Event()

    def write():
        with open(tmp_path / name, "wb", buffering=0) as pipe:
            pipe.write(data[:-2])
            assert seen.wait(30)
            pipe.write(data[-2:])

    threading.Thread(target=write, daemon=True).start()
    results = lpel.stream(same, lpel.read(tmp_path / name), inline=True)
    early = [next(results), next(results)]
    seen.set()

    assert [*early, *results] == records


def test_a_pattern_or_folder_is_read_in_order_and_keeps_the_kinds_of_columns(tmp_path):
    (tmp_path / "day2.csv").write_text("zip,n\n00123,1\n")
    (tmp_path / "day10.csv.gz").write_bytes(gzip.compress(b"n;zip\n2;12345\n"))
    (tmp_path / "_SUCCESS").touch()
    before = lpel.read(tmp_path).fingerprint()

    assert list(lpel.read(tmp_path)) == [{"zip": "00123", "n": 1}, {"n": 2, "zip": "12345"}]
    assert list(lpel.read(tmp_path / "day*")) == list(lpel.read(tmp_path))
    assert before == lpel.read(tmp_path).fingerprint() != lpel.read(tmp_path, types={"n": str}).fingerprint()
    (tmp_path / "notes.txt").touch()
    with pytest.raises(lpel.InputError, match="several formats"):
        lpel.read(tmp_path)
    with pytest.raises(lpel.InputError, match="no file matches"):
        lpel.read(tmp_path / "*.parquet")
