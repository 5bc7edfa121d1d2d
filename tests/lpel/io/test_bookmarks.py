"""A job over files resumes at any point, with every item once, and without reading what it has finished."""

import gzip
import json
import os
import random
from functools import partial
from itertools import chain, count

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lpel
import snet
from lpel.client.checkpoints.folder import CheckpointFolder
from lpel.io import chunk, file_source, input_files, lines
from lpel.io.bookmark import Bookmark
from lpel.io.chunk import unpack_input
from lpel.io.delimited import boundaries, layout
from lpel.io.named_files import shared_file
from lpel.io.splits import Splitting

SEEDS = int(os.environ.get("LPEL_SEEDS", "8"))
SHARE = partial(shared_file, is_local=True)
WAYS = {
    "ranges": Splitting(SHARE, may_exceed=True),
    "groups": Splitting(SHARE, may_exceed=True, may_gather=True),
    "stream": Splitting(),
    "one by one": None,
}
ODD_LINES = [b"", b"  ", b"{", b"\xff", b"\xef\xbb\xbf{}", b'{"n": "%s"}' % (b"x" * 700)]
ODD_ROWS = [b"", b"1", b'1,"a,""b"""', b'1,5" disk', b'1,"a\r\n2,b\n3,c"', b'1,"ends\n"', b"1,\xff", b"1,007"]


@pytest.fixture(autouse=True)
def small_files_are_as_large_ones(monkeypatch):
    monkeypatch.setattr(file_source, "MIN_FILE_BYTES", 400)
    monkeypatch.setattr(lines, "_READ_BYTES", 61)
    monkeypatch.setattr(chunk, "_DRAWN_AHEAD", 7)
    monkeypatch.setattr(layout, "SAMPLE_LINES", 5)
    monkeypatch.setattr(boundaries, "_FIRST_LOOK_BYTES", 7)


def untidy(chance, kind, numbers, size):
    """The contents of one file."""
    if kind == "parquet":
        table = pa.table({"n": pa.array([next(numbers) for _ in range(size)], pa.int64())})
        pq.write_table(table, out := pa.BufferOutputStream(), row_group_size=17)
        return out.getvalue().to_pybytes()
    if kind == "json":
        return json.dumps([{"n": next(numbers)} for _ in range(size)], indent=1).encode()
    ends = chance.choice([[b"\n"], [b"\r\n"], [b"\r"], [b"\n", b"\r\n"] + [b"\r"] * (kind != "csv")])
    # What the cells of the first files are like settles how those of later ones are read.
    cell = chance.choice([b"", b"8", b"text"])
    usual, odd = (b"%d," + cell, ODD_ROWS) if kind == "csv" else (b'{"n": %d}', ODD_LINES)
    texts = [
        usual % next(numbers) if n < 9 or chance.random() < 0.8 else chance.choice(odd) for n in range(size)
    ]
    texts[:0] = [b"n,a"] if kind == "csv" and chance.random() < 0.9 + bool(size) else []
    data = b"".join(text + chance.choice(ends) for text in texts)
    return chance.choice([b"", b"\xef\xbb\xbf"]) + chance.choice([data, data.rstrip(b"\r\n")])


def write_folder(folder, chance, kind):
    folder.mkdir()
    numbers = count()
    for number in range(chance.choice([1, 1, 2, 7])):
        data = untidy(chance, kind, numbers, chance.choice([0, 3, 20, 120, 120]))
        if kind != "parquet" and chance.random() < 0.15:
            (folder / f"{number}.{kind}.gz").write_bytes(gzip.compress(data))
        else:
            (folder / f"{number}.{kind}").write_bytes(data)
    return folder


def batches(source, way, chance, start=None, skip=0):
    """Of one run: the records and errors of each batch, its real items, and the bookmark after it."""
    reader, sent, taken = source.resume(None), 0, []
    reader.use_bookmarks(start and msgspec.msgpack.decode(msgspec.msgpack.encode(start), type=Bookmark))
    if WAYS[way]:
        reader.use_splits(WAYS[way])
    reader.skip(skip)
    while True:
        wanted, items = chance.choice([1, 2, 9, 40]), []
        if WAYS[way] is None:
            reader.draw([None] * wanted, items)
        if not (
            batch := (len(items), reader.pack(items, 1)) if items else WAYS[way] and reader.take(wanted, 1)
        ):
            break
        taken.append(batch)
    reader.close()
    for items, payload in taken:
        block, errors, sent = unpack_input(payload), [], sent + items
        records = block[0][2] if type(block) is list else block.records(errors.append)[0]
        items += getattr(block, "surplus", 0)
        yield records, list(map(str, errors)), items, reader.bookmark(sent)


def in_one_run(source):
    records, errors, items, _ = zip(
        *batches(source, "stream", random.Random(0)), ([], [], 0, None), strict=True
    )
    return list(chain(*records)), list(chain(*errors)), sum(items)


def resumed_again_and_again(source, ways, chance):
    records, errors, position, bookmark = [], [], 0, None
    while True:
        # A reader that went by this count, and not by its bookmark, would find nothing.
        skip = 10**9 if bookmark and len(ways) == 1 else position
        left = chance.choice([1, 1, 3, 8])
        for some, bad, items, bookmark in batches(source, chance.choice(ways), chance, bookmark, skip):  # noqa: B007, B020
            records, errors, position, left = records + some, errors + bad, position + items, left - 1
            if not left:
                break
        else:
            return records, errors, position
        # Older checkpoints have none.
        bookmark = None if chance.random() < 0.1 else bookmark


@pytest.mark.parametrize("kind", ["jsonl", "txt", "csv", "json", "parquet"])
def test_every_item_comes_once_with_its_line_wherever_runs_end(tmp_path, kind):
    for seed in range(SEEDS):
        chance = random.Random(seed)
        source = lpel.read(write_folder(tmp_path / str(seed), chance, kind))
        expected = in_one_run(source)
        for ways in [list(WAYS)[seed % len(WAYS)]], list(WAYS):
            assert resumed_again_and_again(source, ways, chance) == expected, (seed, ways)


@pytest.mark.parametrize(
    "by", [None, "n", lambda record: len(repr(record)) % 5], ids=["turns", "label", "any"]
)
def test_a_merge_goes_on_in_the_same_order(tmp_path, monkeypatch, by):
    # A record without a number has no place.
    monkeypatch.setitem(globals(), "ODD_LINES", [b"", b"{", b'{"n": 7}', b'{"n": 90}'])
    monkeypatch.setitem(globals(), "ODD_ROWS", [b"", b"1", b'90,"a\nb"'])
    for seed in range(SEEDS // 4):
        chance = random.Random(f"{seed} {by is None}")
        sources = {
            kind: lpel.read(write_folder(tmp_path / f"{seed}{kind}", chance, kind))
            for kind in chance.sample(["jsonl", "csv", "json", "ndjson"], 2)
        }
        source = lpel.merge(**sources, listed=[{"n": n} for n in range(chance.choice([0, 70]))], by=by)
        ways = chance.sample(list(WAYS), chance.choice([1, len(WAYS)]))
        assert resumed_again_and_again(source, ways, chance) == in_one_run(source), (seed, ways)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("name", "head"), [("in.jsonl", ""), ("in.csv", "n\r\n")])
def test_few_items_lie_between_a_bookmark_and_its_offset(tmp_path, way, name, head):
    rows = (f"{n}\r\n" if head else f'{{"n": {n}}}\r\n' for n in range(1000, 1600))
    (path := tmp_path / name).write_bytes((head + "".join(rows)).encode())
    *_, (_, _, _, bookmark) = batches(lpel.read(path), way, random.Random(0))
    assert bookmark.items < 30
    assert bookmark.offset > path.stat().st_size - 200


def test_of_finished_files_only_those_that_settled_the_layout_are_opened(tmp_path, monkeypatch):
    for number, cell in enumerate(["", "a", "7", "8", "9"]):
        (tmp_path / f"{number}.csv").write_text(f"n,code\n{number},{cell}\n")
    source, chance, opened = lpel.read(tmp_path), random.Random(0), []
    bookmark = list(batches(source, "stream", chance))[3][-1]
    open_file = input_files.LocalFile.open
    monkeypatch.setattr(
        input_files.LocalFile, "open", lambda file: opened.append(file.name) or open_file(file)
    )

    assert [batch[0] for batch in batches(source, "stream", chance, bookmark, 4)] == [[{"n": 4, "code": "9"}]]
    assert list(map(os.path.basename, opened)) == ["0.csv", "1.csv", "3.csv", "4.csv"]


def run(source, folder, name, **options):
    sinks = [lpel.write(folder / f"{name}{part}.jsonl") for part in ("", "-errors")]
    return lpel.run(snet.select("n"), source, sinks[0], errors=sinks[1], inline=True, **options)


@pytest.fixture
def crashes(monkeypatch):
    """For each run: how many checkpoints that get further it writes before its disk fails."""
    write, left, reached = CheckpointFolder.write, [], [0]

    def failing(folder, saved):
        if left and saved.position > reached[0] and not saved.is_finished:
            if not left[0]:
                del left[0]
                raise lpel.CheckpointError("the disk has failed")
            left[0], reached[0] = left[0] - 1, saved.position
        write(folder, saved)

    monkeypatch.setattr(CheckpointFolder, "write", failing)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    monkeypatch.setattr(file_source, "_MAX_BATCH_LINES", 11)
    return left


@pytest.mark.parametrize(("kind", "options"), [("jsonl", {"deadline": 60}), ("csv", {}), ("ndjson", {})])
def test_a_job_that_fails_again_and_again_writes_what_an_undisturbed_one_does(
    tmp_path, crashes, kind, options
):
    chance, numbers = random.Random(1), count()
    (tmp_path / "in").mkdir()
    for number, size in enumerate([3, 200, 3, 3, 0, 200]):
        (tmp_path / "in" / f"{number}.{kind}").write_bytes(untidy(chance, kind, numbers, size))
    source = lpel.read(tmp_path / "in")
    source = lpel.merge(a=source, b=[{"n": -1}] * 99) if kind == "ndjson" else source
    run(source, tmp_path, "calm")
    crashes += [1] * 5
    saving = {"checkpoint": tmp_path / "saved", "checkpoint_every": 1e-6}
    while True:
        try:
            run(source, tmp_path, "out", **saving, **options)
            break
        except lpel.CheckpointError as error:
            assert "the disk has failed" in str(error)
    assert (tmp_path / "out.jsonl").read_text() == (tmp_path / "calm.jsonl").read_text()
    # Within a batch, the letters of lines that cannot be read come first.
    letters = [
        sorted((tmp_path / f"{name}-errors.jsonl").read_text().split("\n")) for name in ("out", "calm")
    ]
    assert letters[0] == letters[1]


@pytest.mark.parametrize("is_merged", [False, True])
def test_an_input_is_hashed_again_only_if_it_was_touched(tmp_path, monkeypatch, is_merged):
    (path := tmp_path / "in.jsonl").write_text('{"n": 1}\n')
    hashed, digest = [], input_files.LocalFile.digest
    monkeypatch.setattr(input_files.LocalFile, "digest", lambda file: hashed.append(1) or digest(file))

    def hashes_after(tick):
        for name in ("_FINE_TICK_NS", "_COARSE_TICK_NS"):
            monkeypatch.setattr(input_files, name, tick)
        hashed.clear()
        source = lpel.merge(a=lpel.read(path)) if is_merged else lpel.read(path)
        with lpel.launch(inline=True) as session:
            session.submit(
                snet.select("n"), source, lpel.write(tmp_path / "out.jsonl"), checkpoint=saved
            ).wait()
        return len(hashed)

    def replace_with(text):
        status = path.stat()
        (new := tmp_path / "new").write_text(text)
        os.utime(new, ns=(status.st_atime_ns, status.st_mtime_ns))
        new.replace(path)

    saved, long_ago, just_now = tmp_path / "saved", -(10**18), 10**18
    assert [hashes_after(long_ago), hashes_after(long_ago), hashes_after(just_now)] == [1, 0, 1]
    replace_with('{"n": 1}\n')
    assert hashes_after(long_ago) == 1
    replace_with('{"n": 2}\n')
    with pytest.raises(lpel.CheckpointError, match="the input has changed"):
        hashes_after(long_ago)
