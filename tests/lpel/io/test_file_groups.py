"""Many small files go in few batches, and nothing but the cost shows it."""

import gzip
import json
import random

import pytest
from msgspec.structs import replace

import lpel
import snet
from lpel.io import file_groups
from lpel.io.chunk import Several, unpack_input
from lpel.io.delimited import layout
from lpel.io.file_groups import FileGroup
from lpel.io.named_files import Unseen
from lpel.io.splits import Splitting
from lpel.wire.payloads import unpack
from tests.lpel.io.test_splits import SEEDS, SHARING, chunks_of, read

GATHERING = replace(SHARING, may_gather=True)


def write_folder(folder, chance, *, is_tidy=False):
    for number in range(12):
        count = chance.choice([70, 100] if is_tidy else [0, 1, 70, 100])
        lines = [json.dumps({"file": number, "n": n}) for n in range(count)]
        if not is_tidy and chance.random() < 0.3:
            lines.insert(count // 2, chance.choice(["", "{", '{"other": 1}']))
        text = chance.choice(["\n", "\r\n"]).join(lines).encode()
        (path := folder / f"day={number // 5}" / f"{number:02}.jsonl").parent.mkdir(
            parents=True, exist_ok=True
        )
        if chance.random() < 0.3:
            path, text = path.with_suffix(".jsonl.gz"), gzip.compress(text)
        path.write_bytes(text)
    return folder


def unpacked(chunk):
    """As the cores would, each of which gets a copy."""
    first, *rest = chunk.unpacked()
    return [first, *(each for later in rest for each in unpacked(later))]


def test_groups_give_every_line_once_with_its_file_and_number(tmp_path, monkeypatch):
    grouped = 0
    for seed in range(SEEDS // 4):
        chance = random.Random(seed)
        monkeypatch.setattr(file_groups, "_MAX_UNPACKED_BYTES", chance.choice([1, 1 << 20]))
        monkeypatch.setattr(file_groups, "_FEWEST_HANDED_ITEMS", chance.choice([30, 1000]))
        folder, skip = write_folder(tmp_path / str(seed), chance), chance.choice([0, 0, 1, 250])
        chunks = list(chunks_of(folder, lambda: chance.choice([1, 50, 900]), GATHERING, skip))  # noqa: B023
        grouped += any(type(chunk) is FileGroup for chunk in chunks)
        expected = read(chunks_of(folder, lambda: 50, Splitting(), skip))
        assert read(each for chunk in chunks for each in unpacked(chunk)) == expected, seed
        assert read(chunks) == expected, seed
    assert grouped


def test_the_client_reads_a_group_for_a_core_that_sees_other_files(tmp_path):
    for number in range(4):
        (tmp_path / f"{number}.txt").write_text(f"{number}\n")
    reader = lpel.read(tmp_path).open()
    reader.use_splits(GATHERING)
    _, (_, payload) = reader.take(1, 1), reader.take(100, 1)
    (tmp_path / "3.txt").write_text("other\n")
    with pytest.raises(Unseen):
        unpack_input(payload)
    assert read([unpack(payload).carried(bool)]) == ([{"line": "1"}, {"line": "2"}, {"line": "other"}], [], 3)


@pytest.mark.parametrize("is_tidy", [True, False])
def test_a_job_counts_the_real_lines_of_groups(tmp_path, monkeypatch, is_tidy):
    monkeypatch.setattr(file_groups, "_MAX_UNPACKED_BYTES", 4000)
    monkeypatch.setattr(file_groups, "_FEWEST_HANDED_ITEMS", 30)
    folder, out, letters = write_folder(tmp_path, random.Random(1), is_tidy=is_tidy), [], []
    records, errors, _ = read(chunks_of(folder, lambda: 50, Splitting()))
    report = lpel.run(
        snet.where(lambda r: "n" in r), lpel.read(folder), out.append, errors=letters.append, inline=True
    )
    assert out == [record for record in records if "n" in record]
    assert (len(letters), report.records_in) == (len(errors), len(records) + len(errors))


def test_a_damaged_file_in_a_group_is_named(tmp_path):
    for number in range(4):
        (tmp_path / f"{number}.txt.gz").write_bytes(gzip.compress(b"line\n")[: -5 if number == 2 else None])
    with pytest.raises(lpel.InputError, match=r"2\.txt\.gz"):
        read(chunks_of(tmp_path, lambda: 50, GATHERING))


def test_small_csv_files_share_batches_and_layouts(tmp_path, monkeypatch):
    bodies = ["1,a\n2,b\n", '3,"c,d"\n', '"4,000,000",e\n', "5,f\n"]
    for number, body in enumerate(bodies):
        (tmp_path / f"{number}.csv").write_text("n,text\n" + body)
    [chunk] = chunks_of(tmp_path, lambda: 50, GATHERING)
    assert type(chunk) is Several
    assert chunk.chunks[0].layout == chunk.chunks[1].layout != chunk.chunks[2].layout
    monkeypatch.setattr(layout, "_goes_on", lambda earlier, text: False)
    assert read([chunk]) == read(chunks_of(tmp_path, lambda: 50, Splitting()))
    assert [record["n"] for record in read([chunk])[0]] == [1, 2, 3, 4_000_000, 5]
