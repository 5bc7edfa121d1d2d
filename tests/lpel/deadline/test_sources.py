"""Which sources may have a deadline, and that sampling them changes no result."""

import contextlib
import gzip
import itertools
import os
import random
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lpel
import snet
from lpel.client.checkpoints.checkpointer import Checkpointer
from lpel.deadline.survey import survey
from lpel.io.chunk import unpack_input
from lpel.io.given import as_source
from lpel.io.lines import Lines
from lpel.io.parquet.splitting import _Decoder
from lpel.io.splits import OpenFile, Splitting
from lpel.wire import messages as m
from lpel.wire.payloads import pack
from snet.planner.plan import Plan

COUNT = 12_000
RECORDS = [{"n": n, "text": "a\nb" if n % 7 == 0 else "x" * (n % 50 + 1)} for n in range(COUNT)]


@pytest.fixture(scope="module")
def inline():
    with lpel.launch(inline=True) as session:
        yield session


def written(path, records=RECORDS):
    lpel.run(snet.map(dict), records, lpel.write(path), inline=True)
    return path


def several_files(folder):
    for part, (start, stop) in enumerate(itertools.pairwise([0, 5, 7000, 7000, COUNT - 1, COUNT])):
        written(folder / f"{part}.jsonl", RECORDS[start:stop])
    return lpel.read(folder / "*.jsonl")


SOURCES = {
    "list": lambda folder: RECORDS,
    "generate": lambda folder: lpel.generate(lambda n: {"n": n}, range(COUNT)),
    "jsonl": lambda folder: lpel.read(written(folder / "in.jsonl")),
    "csv": lambda folder: lpel.read(written(folder / "in.csv")),
    "gzip": lambda folder: lpel.read(written(folder / "in.jsonl.gz")),
    "parquet": lambda folder: lpel.read(written(folder / "in.parquet")),
    "pattern": several_files,
    "merge": lambda folder: lpel.merge(a=RECORDS[:3000], b=RECORDS[3000:], by="n"),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_each_record_is_seen_once_and_leaves_in_order(kind, inline, tmp_path):
    seen = []
    numbered = snet.stateful(lambda count, record: (count + 1, {"n": record["n"], "at": count}), None, 0)
    net = snet.map(lambda record: seen.append(record["n"]) or record) >> numbered

    job = inline.submit(net, SOURCES[kind](tmp_path), deadline="1h")

    assert list(job) == [{"n": n, "at": n} for n in range(COUNT)]
    assert seen != sorted(seen) == list(range(COUNT))
    report = job.wait()
    assert 0 < report.records_sampled < 0.01 * COUNT
    assert (report.deadline, report.deadline_met) == (3600, True)


@pytest.mark.parametrize("count", [0, 1, 2, 9, 40])
def test_a_short_input_is_no_different(count, inline):
    assert list(inline.submit(snet.map(dict), RECORDS[:count], deadline="1h")) == RECORDS[:count]


def test_a_collection_that_shuffles_itself_is_read_once_and_not_sampled(inline):
    class Shuffled:
        def __len__(self):
            return COUNT

        def __iter__(self):
            return iter(random.sample(RECORDS, COUNT))

    job = inline.submit(snet.map(dict), Shuffled(), deadline="1h")
    assert sorted(record["n"] for record in job) == list(range(COUNT))
    assert job.wait().records_sampled == 0


def test_a_malformed_line_in_a_sample_is_named_by_its_number(inline, tmp_path):
    (tmp_path / "in.jsonl").write_text('{"n": 1}\n' * 4999 + "oops\n")
    with pytest.raises(lpel.InputError, match="line 5000"):
        list(inline.submit(snet.map(dict), lpel.read(tmp_path / "in.jsonl"), deadline="1h"))


def test_a_damaged_file_fails_the_job(inline, tmp_path):
    (tmp_path / "in.gz").write_bytes(
        gzip.compress(random.Random(0).randbytes(10**6).hex("\n", 8).encode())[:-50]
    )
    with pytest.raises(lpel.InputError, match=r"in\.gz"):
        list(inline.submit(snet.map(dict), lpel.read(tmp_path / "in.gz"), deadline="1h"))


@pytest.mark.parametrize("guess", [1, 500, 50_000, 5_000_000])
def test_a_survey_counts_exactly_and_reaches_the_end_however_bad_its_guess(guess):
    found = survey(as_source([{"n": n} for n in range(50_000)]).open().glance, repr, guess)
    assert found.items == 50_000 < found.spots[-1].end + found.size
    assert len(found.spots) < 800
    assert all(spot.seen.last(1) == [{"n": spot.end - 1}] for spot in found.spots)


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (lambda log: iter(RECORDS), "a list_iterator does not say how many records it has"),
        (lambda log: lpel.merge(a=RECORDS, b=(record for record in RECORDS)), "a generator does not say"),
        (lambda log: lpel.read(log, follow=True), "may never end"),
    ],
)
def test_a_source_of_unknown_length_is_refused_with_the_reason(source, reason, inline, tmp_path):
    (tmp_path / "log").touch()
    with pytest.raises(lpel.OptionError, match=f"a deadline needs a source of known length.*{reason}"):
        inline.submit(snet.map(dict), source(tmp_path / "log"), deadline="1h")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"deadline": "soon"}, "deadline must be a positive duration"),
        ({"deadline": 5, "latency": 1}, "not both"),
        ({"deadline": 5, "rate": 10}, "cannot have a rate"),
    ],
)
def test_options_that_contradict_a_deadline_are_refused(options, message, inline):
    with pytest.raises(lpel.OptionError, match=message):
        inline.submit(snet.map(dict), RECORDS, **options)


def test_a_checkpoint_keeps_no_sample_that_holds_a_class_from_the_script(tmp_path):
    class Key:
        pass

    def sampled(first, key):
        return m.Sampled(first, 1, [m.Piece(1, 1, [], {0: pack([key], (), "a test")})], {0: 0.1}, 0, [])

    job = (
        tmp_path / "saved",
        Plan(snet.map(dict)),
        as_source(RECORDS[:9]),
        {"sink": lpel.write(tmp_path / "out.jsonl")},
    )
    job[3]["sink"].open()
    with contextlib.closing(Checkpointer(*job, accept_changes=False, travels=False)) as first:
        first.save(m.Snapshot(2, ahead=[sampled(5, Key()), sampled(7, "plain")]))
    job[3]["sink"].abort()

    with contextlib.closing(Checkpointer(*job, accept_changes=False, travels=False)) as second:
        assert second.snapshot(2).ahead == [sampled(5, "plain")]


def long_lines(count):
    """Of unequal length, so that the number in a range of bytes is never the one that was guessed."""
    return [{"n": n, "text": "x" * (n * 7919 % 300)} for n in range(count)]


def row_groups(folder, records):
    for part in range(2):
        (folder / f"part={part}").mkdir()
        half = records[part * len(records) // 2 :][: len(records) // 2]
        pq.write_table(pa.Table.from_pylist(half), folder / f"part={part}/in.parquet", row_group_size=400)
    return folder


def small_files(folder, records):
    for part in range(8):
        written(folder / f"{part}.jsonl", records[part * len(records) // 8 :][: len(records) // 8])
    return folder


BY_OFFSET = {
    "jsonl": lambda folder, records: written(folder / "in.jsonl", records),
    "csv": lambda folder, records: written(folder / "in.csv", records),
    "folder": small_files,
    "parquet": row_groups,
}


@pytest.mark.parametrize("kind", BY_OFFSET)
def test_a_survey_reads_little_of_an_input_that_has_offsets(kind, tmp_path, monkeypatch):
    records = long_lines(40_000)
    source, taken = lpel.read(BY_OFFSET[kind](tmp_path, records)), []
    for reads in (Lines, _Decoder):
        monkeypatch.setattr(reads, "cut", lambda self, n, cut=reads.cut: taken.append(n) or cut(self, n))
    with contextlib.closing(source.open()) as reader:
        reader.use_splits(Splitting(OpenFile.of, is_sampled=True, is_survey=True))
        found = survey(reader.glance, lambda items: reader.pack(items, 0), source.extent().items)
        last = unpack_input(reader.pack(found.spots[-1].seen.last(found.size), 0)).records(None)[0]

    assert sum(taken) < 0.1 * len(records)
    assert found.items == pytest.approx(len(records), rel=0.05)
    assert last[-1]["n"] > 0.99 * len(records)


@pytest.mark.parametrize("kind", ["csv", "folder"])
def test_samples_by_offset_outlast_two_stops_and_no_record_is_seen_twice(kind, inline, tmp_path, eventually):
    records, reports = long_lines(16_000), []
    (tmp_path / "in").mkdir()
    path, out = BY_OFFSET[kind](tmp_path / "in", records), tmp_path / "out.jsonl"

    def note(record):
        os.write(seen, b"%07d " % record["n"])
        while os.path.exists(f"{tmp_path}/gate{os.fstat(seen).st_size // 8}"):
            time.sleep(0.005)
        return record

    with open(tmp_path / "seen", "ab") as file:
        seen = file.fileno()
        for stops in (True, True, False):
            count = min(os.fstat(seen).st_size // 8 + 3000, len(records))
            (gate := tmp_path / f"gate{count if stops else 0}").touch()
            options = {"deadline": "1h", "checkpoint": tmp_path / "saved"}
            job = inline.submit(snet.map(note), lpel.read(path), lpel.write(out), **options)
            if stops:
                eventually(lambda count=count: os.fstat(seen).st_size // 8 == count)
                job.stop()
            gate.unlink()
            reports.append(job.wait())

    numbers = list(map(int, (tmp_path / "seen").read_text().split()))
    assert [record["n"] for record in lpel.read(out)] == list(range(len(records)))
    assert sorted(numbers) == list(range(len(records))) != numbers
    assert sum(report.records_in for report in reports) == len(records)
