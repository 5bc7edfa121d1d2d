import datetime
import decimal
import os

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lpel
import snet


def write(path, batches, **options):
    sink = lpel.write(path, **options)
    sink.open()
    try:
        for batch in batches:
            sink.write(batch)
        sink.close()
    except BaseException:
        sink.abort()
        raise


def test_values_survive_from_parquet_to_parquet(tmp_path):
    columns = {
        "small": pa.array([1, None], pa.int8()),
        "huge": pa.array([2**53 + 1, 2], pa.uint64()),
        "kind": pa.array(["a", "a"]).dictionary_encode(),
        "at": pa.array([datetime.datetime(2024, 1, 2, 3, tzinfo=datetime.UTC), None]),
        "price": [decimal.Decimal("1.50"), None],
        "nested": [{"a": [1, 2]}, {"a": []}],
    }
    pq.write_table(pa.table(columns), tmp_path / "in.parquet")

    keep = snet.box(lambda kind: kind == "a", columns=True)
    lpel.run(keep, lpel.read(tmp_path / "in.parquet"), lpel.write(tmp_path / "out.parquet"), inline=True)

    assert pq.read_table(tmp_path / "out.parquet").to_pylist() == pa.table(columns).to_pylist()


@pytest.mark.parametrize("size", [1, 3])
def test_the_schema_fits_all_records_however_they_were_cut(size, tmp_path):
    records = [{"a": None, "b": 1}, {"a": "x", "b": 2.5, "s": {"x": 1}}, {"late": True, "s": {"y": 2}}]

    write(tmp_path / "out.parquet", [records[at : at + size] for at in range(0, 3, size)])

    assert repr(pq.read_table(tmp_path / "out.parquet").to_pydict()) == repr(
        {"a": [None, "x", None], "b": [1.0, 2.5, None], "s": [None, {"x": 1, "y": None}, {"x": None, "y": 2}],
         "late": [None, None, True]}
    )  # fmt: skip


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("values", [[1, "x"], [2.5, True], [2**53 + 1, 0.5], [1, 2**70]])
def test_values_that_no_type_holds_exactly_are_refused(values, size, tmp_path):
    records = [{"price": value} for value in values]

    with pytest.raises(lpel.OutputError, match="price"):
        write(tmp_path / "out.parquet", [records[at : at + size] for at in range(0, 2, size)])
    assert not os.listdir(tmp_path)


def test_parts_that_others_can_read_keep_one_schema(tmp_path, monkeypatch):
    monkeypatch.setattr("lpel.io.parts.sink.PART_BYTES", 1)
    sink = lpel.write(tmp_path / "out.parquet", parts=True)
    sink.open()
    seen = []
    for record in ({"n": 1}, {"n": 2.5, "late": "x"}):
        sink.write([record])
        sink.checkpointed(sink.save())
        seen.append(duckdb.sql(f"from '{tmp_path}/out.parquet/*.parquet'").fetchall())
    sink.close()

    assert seen == [[(1,)], [(1.0, None), (2.5, "x")]]
    assert sorted(os.listdir(tmp_path / "out.parquet")) == ["part-000000.parquet", "part-000001.parquet"]
    with pytest.raises(lpel.OutputError, match="exists"):
        write(tmp_path / "out.parquet", [])


def test_only_a_folder_of_parts_is_ever_replaced(tmp_path):
    (tmp_path / "out.parquet").mkdir()
    (tmp_path / "out.parquet" / "thesis.tex").touch()

    with pytest.raises(lpel.OutputError, match="it is a folder"):
        write(tmp_path / "out.parquet", [], overwrite=True)


def test_parts_that_a_checkpoint_of_format_1_refers_to_are_resumed(tmp_path):
    pq.write_table(pa.table({"n": pa.array([1, 2], pa.int8())}), tmp_path / "in.parquet")
    (out := tmp_path / "out.parquet").mkdir()
    (out / "_UNFINISHED").touch()
    for number in range(2):
        pq.write_table(pa.table({"n": [1]}), out / f"part-00000{number}.parquet")
    sink = lpel.write(out).with_checkpoints
    sink.expect(lpel.read(tmp_path / "in.parquet"))

    sink.resume({"path": str(out), "folder": str(out), "parts": 1, "rows": 1})
    sink.write([{"n": 2}])
    sink.close()

    assert pq.read_table(out) == pa.table({"n": [1, 2]})
