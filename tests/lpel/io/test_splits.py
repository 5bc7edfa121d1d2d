"""Cores read large files for themselves, and nothing but the cost shows it."""

import json
import os
import random
import shutil
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lpel
import snet
from lpel.client.checkpoints.folder import CheckpointFolder
from lpel.io import file_source, lines, splits
from lpel.io.chunk import unpack_input
from lpel.io.delimited import boundaries, layout, ranges
from lpel.io.delimited import chunk as csv_chunk
from lpel.io.delimited import rows as csv_rows
from lpel.io.line_ranges import LineRange
from lpel.io.parquet import splitting
from lpel.io.splits import OpenFile, Splitting
from lpel.wire.payloads import unpack
from snet.model.labels import Labels

SEEDS = int(os.environ.get("LPEL_SEEDS", "60"))
SHARING = Splitting(OpenFile.of, may_exceed=True)


@pytest.fixture(autouse=True)
def small_files_are_split(monkeypatch):
    monkeypatch.setattr(file_source, "MIN_FILE_BYTES", 0)


def chunks_of(path, sizes, splitting=SHARING, skip=0, **options):
    reader = lpel.read(path, **options).open()
    reader.use_splits(splitting)
    reader.skip(skip)
    while taken := reader.take(sizes(), 1):
        yield unpack_input(taken[1])


def read(chunks):
    """The records, the errors, and how many items there proved to be."""
    records, errors, items = [], [], 0
    for chunk in chunks:
        records += chunk.records(lambda error: errors.append(str(error)))[0]
        items += chunk.count + chunk.surplus
    return records, errors, items


def write_lines(path, count):
    path.write_text("".join(json.dumps({"n": n, "pad": "x" * (n % 50)}) + "\n" for n in range(count)))
    return path


@pytest.mark.parametrize("name", ["in.jsonl", "in.txt"])
def test_ranges_give_every_line_once_with_its_number(tmp_path, monkeypatch, name):
    monkeypatch.setattr(splits, "_COUNTED_BYTES", 97)
    for seed in range(SEEDS):
        chance = random.Random(seed)
        odd = [b"", b"{", b"\xff", b'{"n": "%s"}' % (b"x" * 9000)]
        texts = [
            b'{"n": %d}' % n if n < 9 or chance.random() < 0.9 else chance.choice(odd) for n in range(80)
        ]
        ends = chance.choice([[b"\n"], [b"\r\n"], [b"\n", b"\r\n", b"\n", b"\r"]])
        data = chance.choice([b"", b"\xef\xbb\xbf"]) + b"".join(line + chance.choice(ends) for line in texts)
        (path := tmp_path / f"{seed}{name}").write_bytes(data + chance.choice([b"", b'{"n": -1}']))
        skip = chance.choice([0, 0, 1, 37, 80])
        chunks = list(chunks_of(path, lambda: chance.choice([1, 2, 30]), skip=skip))  # noqa: B023
        assert all(type(chunk) is LineRange for chunk in chunks)
        assert read(chunks) == read(chunks_of(path, lambda: 50, Splitting(), skip)), seed


@pytest.fixture
def short_looks(monkeypatch):
    monkeypatch.setattr(lines, "_READ_BYTES", 50)
    monkeypatch.setattr(layout, "SAMPLE_LINES", 5)
    monkeypatch.setattr(boundaries, "BLOCK_BYTES", 100)
    monkeypatch.setattr(boundaries, "_FIRST_LOOK_BYTES", 7)
    monkeypatch.setattr(boundaries, "_LOOK_COST", 2)
    monkeypatch.setattr(ranges, "_MANY_CELLS", 1000)
    monkeypatch.setattr(csv_rows, "_FEWEST_SCANNED_BYTES", 40)
    monkeypatch.setattr(boundaries, "NEAR_BYTES", 300)
    monkeypatch.setattr(boundaries, "MAX_QUOTED_BYTES", 400)


def test_ranges_of_csv_give_every_row_once_on_any_core(tmp_path, short_looks):
    odd = ["", "1", '1,"a,""b"""', "1,a\rb", '1,5" disk', '1,""', "1," + "x" * 500, '"1","\n"', '"\n","\n,"']
    odd += ['1,"a\n2,b\n3,c"', '1,"' + "2,like a row\n" * 28 + '"', '1,"' + '2,""\n' * 50 + '3,"""']

    def on_any_core(chunks):
        for chunk in chunks:
            if chance.random() < 0.7:
                boundaries._known_starts.cache_clear()
            yield chunk

    for seed in range(SEEDS):
        chance = random.Random(seed)
        some, usual = chance.sample(odd, chance.choice([1, 2, 8])), chance.choice([0.97, 0.5, 0])
        rows = [f"{n},text" if n < 9 or chance.random() < usual else chance.choice(some) for n in range(90)]
        text = chance.choice(["\n", "\r\n"]).join(["n,a", *rows, chance.choice(["", "5,last"])])
        (path := tmp_path / f"{seed}.csv").write_bytes(text.encode(chance.choice(["utf-8", "utf-8-sig"])))
        skip = chance.choice([0, 0, 37])
        chunks = list(chunks_of(path, lambda: chance.choice([1, 4, 30]), skip=skip))  # noqa: B023
        assert all(type(chunk) is ranges.RowRange for chunk in chunks)
        assert read(on_any_core(chunks)) == read(chunks_of(path, lambda: 50, Splitting(), skip)), seed


def test_counting_quotes_finds_the_rows_that_parsing_does(monkeypatch):
    monkeypatch.setattr(csv_rows, "_FEWEST_SCANNED_BYTES", 0)
    chance = random.Random(0)
    for _ in range(50 * SEEDS):
        data = "".join(chance.choices([*'"",\n\n a\r', ',"', '"\n'], k=chance.randrange(14))).encode() + b"\n"
        dialect = csv_rows.Dialect(padded=chance.random() < 0.3)
        assert dialect.all_row_ends(data) == list(dialect.row_ends(data)), data


@pytest.mark.parametrize(("cell", "is_split"), [('"a\nb"', True), ('"a\n"', False), ('"\na\n"', False)])
def test_csv_whose_rows_cannot_be_told_from_its_cells_is_gone_through_once(tmp_path, cell, is_split):
    (path := tmp_path / "in.csv").write_text(
        '"n","a"\n' + "".join(f'"{n}",{cell}\n' * is_split or f"{n},{cell}\n" for n in range(200))
    )
    chunks = list(chunks_of(path, lambda: 30))
    assert {type(chunk) is ranges.RowRange for chunk in chunks} == {is_split}
    assert read(chunks) == ([{"n": n, "a": cell.strip('"')} for n in range(200)], [], 200)


def test_a_line_end_of_two_bytes_may_lie_across_two_reads(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "_READ_BYTES", 4)
    (path := tmp_path / "in.csv").write_bytes(b"n,a\r\n" + b'1,"b\r\nc"\r\n' * 20)
    for way in SHARING, Splitting():
        assert read(chunks_of(path, lambda: 3, way)) == ([{"n": 1, "a": "b\r\nc"}] * 20, [], 20)


@pytest.mark.parametrize("odd", ['"two\nlines"', '"a ""b"""', "1,too many", '5" disk'])
def test_a_large_chunk_of_csv_is_parsed_a_block_at_a_time(tmp_path, monkeypatch, odd):
    rows = [f"{n},{odd if n > 1000 and n % 7 == 0 else 'text'}\n" for n in range(1500)]
    (path := tmp_path / "in.csv").write_text("n,a\n" + "".join(rows))
    [chunk] = chunks_of(path, lambda: 2000, Splitting())
    expected = read([chunk])
    monkeypatch.setattr(csv_chunk, "_PARSED_BYTES", 100)
    monkeypatch.setattr(csv_chunk, "_PARSED_ROWS", 70)

    assert read([chunk]) == expected
    assert chunk.trimmed_records(Labels.of("n", "a"), lambda error: None)[0] == expected[0]
    assert (chunk.table().records() == expected[0]) if odd[0] == '"' else chunk.table() is None


@pytest.mark.parametrize(("rows", "where"), [(5, "before the end of the file"), (100, "within")])
def test_a_range_of_csv_names_the_line_of_a_quote_that_stays_open(tmp_path, short_looks, rows, where):
    (path := tmp_path / "in.csv").write_text("n,a\n" + "1,text\n" * 30 + '2,"open\n' + "3,text\n" * rows)
    with pytest.raises(lpel.InputError, match=f"line 32: a quote is opened here and not closed {where}"):
        read(chunks_of(path, lambda: 4))


@pytest.mark.parametrize("text", ["[\n" + '{"n": 1},\n' * 20 + '{"n": 1}]', '{\n  "n": 1\n}\n' * 21])
def test_json_that_is_not_in_lines_is_not_cut_by_bytes(tmp_path, text):
    (path := tmp_path / "in.json").write_text(text)
    assert read(chunks_of(path, lambda: 3))[0] == [{"n": 1}] * 21


def test_a_file_may_be_renamed_deleted_or_appended_to_under_a_job(tmp_path):
    chunks = list(chunks_of(path := write_lines(tmp_path / "in.jsonl", 100), lambda: 10))
    with path.open("a") as file:
        file.write('{"n": 100}\n')
    path.rename(tmp_path / "old").unlink()
    write_lines(path, 3)
    assert [record["n"] for record in read(chunks)[0]] == list(range(100))


@pytest.mark.parametrize("text", ["", '{"n": 1}\n' * 1000])
def test_a_file_that_is_rewritten_under_a_job_fails_it(tmp_path, text):
    chunks = list(chunks_of(path := write_lines(tmp_path / "in.jsonl", 100), lambda: 10))
    path.write_text(text)
    with pytest.raises(lpel.InputError, match=r"in\.jsonl was changed while the job was reading it"):
        read(chunks)


@pytest.mark.parametrize("group_rows", [700, 5000])
def test_cores_decode_the_needed_columns_of_row_groups(tmp_path, monkeypatch, group_rows):
    monkeypatch.setattr(splitting, "_FEWEST_HANDED_ROWS", 1)
    monkeypatch.setattr(splitting, "_MAX_UNPACKED_BYTES", 25_000)
    table = pa.table({"text": [f"row {n}" for n in range(9000)], "n": range(9000)})
    pq.write_table(table, path := tmp_path / "in.parquet", row_group_size=group_rows)
    sizes = iter([3, 1024, 5, 1024, 1024, 9000, 9000])
    needed = Splitting(OpenFile.of, Labels.of("n"), may_exceed=True)
    chunks = list(chunks_of(path, sizes.__next__, needed, skip=10))
    assert type(chunks[1]) is splitting.RowGroups
    records, errors, items = read(chunks)
    assert records == table[10:13].to_pylist() + [{"n": n} for n in range(13, 9000)]
    assert (errors, items) == ([], 8990)


def test_the_client_reads_what_cores_cannot(tmp_path):
    reader = lpel.read(write_lines(tmp_path / "in.jsonl", 100)).open()
    reader.use_splits(Splitting())
    assert unpack(reader.take(100, 1)[1]).data == (tmp_path / "in.jsonl").read_bytes()


@pytest.mark.parametrize("options", [{"inline": True}, {"cores": 2}, {"cores": 2, "deadline": 60}], ids=str)
def test_the_books_count_real_lines(tmp_path, options):
    folder = tmp_path / "in" / "day=1"
    folder.mkdir(parents=True)
    # Lines that grow longer, so that every guess is wrong.
    texts = [json.dumps({"n": n, "pad": "x" * (n // 500)}) for n in range(30_000)]
    texts[20_000], texts[25_000] = "", "{"
    (folder / "a.jsonl").write_text("\n".join(texts))
    shutil.copy(folder / "a.jsonl", folder / "b.jsonl")
    out, errors = [], []
    net = snet.select("n", "day")
    report = lpel.run(net, lpel.read(tmp_path / "in"), out.append, errors=errors.append, **options)
    assert out == [{"n": n, "day": 1} for n in range(30_000) if n not in (20_000, 25_000)] * 2
    assert [letter["error"].split(":")[0][-19:] for letter in errors] == [
        f"{c}.jsonl, line 25001" for c in "ab"
    ]
    assert (report.records_in, report.records_finished) == (59_998, 59_996)


def test_a_job_resumes_from_the_line_that_its_checkpoint_had_reached(tmp_path, monkeypatch):
    texts = (json.dumps({"n": n, "pad": "x" * (n // 300)}) + "\n" for n in range(60_000))
    (tmp_path / "in.jsonl").write_text("".join(texts))
    (trap := tmp_path / "trap").touch()
    write, mark = CheckpointFolder.write, tmp_path / "has saved"

    def noting(folder, saved):
        write(folder, saved)
        if saved.position:
            mark.touch()

    monkeypatch.setattr(CheckpointFolder, "write", noting)

    @snet.box
    def check(n):
        # A slow disk must not let the failure overtake the first checkpoint.
        if 50_000 < n < 55_000 and not mark.exists():
            time.sleep(0.01)
        if n == 55_000 and trap.exists():
            raise OSError
        return {}

    def run():
        source, sink = lpel.read(tmp_path / "in.jsonl"), lpel.write(tmp_path / "out.jsonl")
        options = {"checkpoint": tmp_path / "saved", "checkpoint_every": 1e-6, "inline": True}
        return lpel.run(check >> snet.select("n"), source, sink, **options)

    with pytest.raises(snet.BoxError):
        run()
    trap.unlink()
    report = run()
    assert report.records_skipped > 0
    assert report.records_skipped + report.records_in == 60_000
    assert list(lpel.read(tmp_path / "out.jsonl")) == [{"n": n} for n in range(60_000)]
