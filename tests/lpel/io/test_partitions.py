import datetime as dt
import decimal
import os

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lpel
import snet
from lpel.io.parts import sink as folder_sink

same = snet.map(dict)
NULL = "__HIVE_DEFAULT_PARTITION__"


def save(path, records, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    return lpel.run(same, records, lpel.write(path, **options), inline=True)


def by_duckdb(pattern):
    relation = duckdb.connect().sql(f"from '{pattern}' order by n")
    return [dict(zip(relation.columns, row, strict=True)) for row in relation.fetchall()]


def in_order(source):
    return sorted(source, key=lambda record: record["n"])


def files_in(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    "texts",
    [
        ["1", "-20", NULL, "NULL"],
        ["01", "2"],
        ["1.5", "true"],
        ["9" * 19],
        ["2024-01-02", "2024-1-3"],
        ["2024-02-30"],
        ["2024-01-02 03:04:05"],
        ["2024-01-02T03:04:05"],
        ["2024-01-02 03:04:05", "2024-01-03"],
        ["a%20b+c%2F%C3%A9", "%zz", "NULL", "", "x.partial"],
    ],
)
def test_folders_give_the_values_that_duckdb_gives(texts, tmp_path):
    for n, text in enumerate(texts):
        save(tmp_path / "year=2024" / "batch" / f"_key={text}" / "a.parquet", [{"n": n}])

    expected = [sorted(record.items()) for record in by_duckdb(tmp_path / "**" / "*.parquet")]
    assert repr([sorted(record.items()) for record in in_order(lpel.read(tmp_path))]) == repr(expected)


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl.gz", "a.parquet", "a.txt", "a.xml"])
def test_every_format_has_the_labels_of_its_folders(name, tmp_path):
    record = {"<n>": 1} if "xml" in name else {"line": "x"}
    for key in (1, 2):
        save(tmp_path / f"key={key}" / name, [record] * 100)
    expected = [record | {"key": key} for key in (1, 2) for _ in range(100)]
    second = snet.box(lambda key: key == 2, columns=True)

    assert list(lpel.read(tmp_path / "*" / name)) == expected
    assert list(lpel.stream(second, lpel.read(tmp_path), inline=True)) == expected[100:]
    assert list(lpel.stream(same, lpel.read(tmp_path), inline=True, rate=1e6)) == expected
    assert next(iter(lpel.read(tmp_path, types={"key": str})))["key"] == "1"
    assert next(iter(lpel.read(tmp_path, partitions=False))) == record


def test_only_folders_of_the_dataset_count_and_a_files_own_column_stays(tmp_path):
    save(file := tmp_path / "run=3" / "sales" / "a=1" / "b=2" / "x.jsonl", [{"b": "own"}])
    before = lpel.read(tmp_path / "run=3" / "sales").fingerprint()

    assert list(lpel.read(file)) == list(lpel.read(tmp_path / "run=3" / "sales")) == [{"b": "own", "a": 1}]
    file.parent.parent.rename(file.parent.parent.with_name("a=2"))
    assert lpel.read(tmp_path / "run=3" / "sales").fingerprint() != before


@pytest.mark.parametrize("name", ["out.parquet", "out.csv.gz", "out.jsonl"])
def test_any_text_names_one_folder_and_comes_back(name, tmp_path):
    texts = ["../../x", "..", "/", "a\\b", "a=b", "", " ", "é\n", "%41", "*", "NULL", NULL, None, "x.partial"]
    records = [{"n": n, "key": text, "odd": n % 2} for n, text in enumerate(texts)]

    save(tmp_path / name, records, partition_by=["key", "odd"])

    assert os.listdir(tmp_path) == [name]
    assert [path.count("/") for path in files_in(tmp_path / name)] == [2] * len(texts)
    assert in_order(lpel.read(tmp_path / name)) == records
    assert by_duckdb(tmp_path / name / "*" / "*" / f"*{name.removeprefix('out')}") == records


@pytest.mark.parametrize(
    "key",
    [
        pa.array([1], pa.int8()),
        pa.array(["123"]),
        pa.array([True]),
        pa.array([1.1], pa.float32()),
        pa.array([decimal.Decimal("1.50")]),
        pa.array([dt.datetime(2024, 1, 2, 3, tzinfo=dt.UTC)]),
        pa.array([dt.date(2024, 1, 2)]),
    ],
    ids=lambda key: str(key.type),
)
def test_parquet_keeps_the_type_of_a_label_that_went_into_a_folders_name(key, tmp_path):
    pq.write_table(table := pa.table({"n": [1], "key": key}), tmp_path / "in.parquet")

    save(tmp_path / "parts", lpel.read(tmp_path / "in.parquet"), partition_by="key")
    save(tmp_path / "out.parquet", lpel.read(tmp_path / "parts"))

    assert pq.read_table(tmp_path / "out.parquet") == table
    assert pq.read_table(tmp_path / "parts").column_names == ["n", "key"]


@pytest.mark.parametrize("name", ["out.parquet", "out.csv"])
@pytest.mark.parametrize("replaces", [False, True])
def test_a_resumed_job_undoes_the_parts_after_its_checkpoint(name, replaces, tmp_path):
    path = tmp_path / name
    if replaces:
        save(path, [{"n": 9, "key": "old"}], partition_by="key")
    first, second = (lpel.write(path, partition_by="key", overwrite=replaces) for _ in range(2))
    first.open()
    first.write([{"n": 1, "key": "a"}, {"n": 2, "key": "b"}])
    first.checkpointed(saved := first.save())
    first.write([{"n": 3.5, "key": "a"}, {"n": 4, "key": "lost"}])
    first.save()
    first.suspend()

    second.resume(saved)
    second.write([{"n": 3.5, "key": "b"}])
    second.close()

    assert in_order(lpel.read(path)) == [{"n": 1, "key": "a"}, {"n": 2, "key": "b"}, {"n": 3.5, "key": "b"}]
    assert (os.listdir(tmp_path), sorted(os.listdir(path))) == ([name], ["key=a", "key=b"])
    assert "csv" in name or len({pq.read_schema(part).types[0] for part in path.rglob("*.parquet")}) == 1


@pytest.mark.parametrize("name", ["out", "out.csv"])
@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"n": 1}, "names 'key', but a record has only"),
        ({"key": 1}, "nothing to write"),
        ({"n": 1, "key": [1]}, "a folder is named by"),
        ({"n": 1, "key": "é" * 50}, "too long"),
    ],
)
def test_a_record_without_a_folder_fails_the_job_and_leaves_the_old_output(name, record, message, tmp_path):
    save(tmp_path / name, old := [{"n": 1, "key": 1}], partition_by="key")

    with pytest.raises(lpel.OutputError, match=message):
        save(tmp_path / name, [record], partition_by="key", overwrite=True)

    assert (os.listdir(tmp_path), list(lpel.read(tmp_path / name))) == ([name], old)


def test_only_a_folder_of_parts_is_replaced_and_only_when_asked(tmp_path, monkeypatch):
    save(out := tmp_path / "out", [], partition_by="key")
    records = [{"n": n, "key": n} for n in range(3)]

    assert list(lpel.read(out)) == []
    with pytest.raises(lpel.OutputError, match="exists"):
        save(out, records, partition_by="key")
    save(out, records, partition_by="key", overwrite=True)
    (out / "key=1" / "thesis_next.tex").touch()
    with pytest.raises(lpel.OutputError, match="it is a folder"):
        save(out, records, partition_by="key", overwrite=True)
    monkeypatch.setattr(folder_sink, "MAX_PARTITIONS", 2)
    with pytest.raises(lpel.OutputError, match="over 2 folders"):
        save(tmp_path / "many", records, partition_by="key")


def test_the_command_writes_partitions_on_cores_with_checkpoints(command, tmp_path):
    (tmp_path / "net.py").write_text("import snet\nnet = snet.map(dict)\n")
    (tmp_path / "in.csv").write_text(
        "shop,n\n" + "".join(f"s{n % 3},{n}\n" for n in range(5000)) + "Total,1\n"
    )

    output = ["-o", "out", "--partition-by", "shop", "--checkpoint", "saved"]
    done = command("run", "net.py", "-i", "in.csv", "--totals", "skip", *output)

    assert done.returncode == 0, done.stderr
    assert by_duckdb(tmp_path / "out" / "*" / "*.parquet") == [
        {"n": n, "shop": f"s{n % 3}"} for n in range(5000)
    ]
