"""Files and values as pandas, NumPy and spreadsheets make them."""

import json

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lpel
import snet
from snet.model.net import Identity

BY_RECORD = snet.map(dict)


@snet.box(columns=True)
def by_column(n):
    return {"n": n}


def copied(source, path, net=BY_RECORD, **options):
    lpel.run(net, source, lpel.write(path, **options), inline=True)
    return path


@pytest.mark.parametrize("net", [BY_RECORD, by_column], ids=["records", "columns"])
def test_floats_of_32_bits_are_written_with_their_own_digits(session, tmp_path, net):
    row = {
        "n": 1,
        "f": 1.1,
        "wide": float(np.float32(1.1)),
        "l": [0.1, None],
        "s": {"x": 2.2},
        "m": {"k": 3.3},
    }
    narrow = pa.float32()
    kinds = [
        pa.int64(),
        narrow,
        pa.float64(),
        pa.list_(narrow),
        pa.struct({"x": narrow}),
        pa.map_("string", narrow),
    ]
    rows = [row, dict.fromkeys(row) | {"n": 2}] * 100
    pq.write_table(
        pa.Table.from_pylist(rows, pa.schema(zip(row, kinds, strict=True))), tmp_path / "in.parquet"
    )
    for name in ("out.jsonl", "out.csv"):
        session.submit(net, lpel.read(tmp_path / "in.parquet"), lpel.write(tmp_path / name)).wait()
    assert list(lpel.read(tmp_path / "out.jsonl")) == rows
    assert [each["f"] for each in lpel.read(tmp_path / "out.csv")] == [1.1, None] * 100


def test_short_floats_round_to_what_they_were(tmp_path):
    values = np.random.default_rng(0).integers(0, 2**32, 5000, np.uint32).view(np.float32)
    values = values[np.isfinite(values)]
    table = pa.table({"f": values, "half": np.full(len(values), 1.1, np.float16), "p": [1] * len(values)})
    records = list(lpel.read(copied(table, tmp_path / "out.jsonl", partition_by="p")))
    assert [each["f"] for each in records] == [float(str(value)) for value in values]
    assert {each["half"] for each in records} == {1.1}


def test_a_value_that_has_outgrown_32_bits_keeps_its_digits(tmp_path):
    changed = iter([1 / 3, "text", [1 / 3], 1e300])
    net = snet.map(lambda record: {"f": next(changed)})
    path = copied(pa.table({"f": np.ones(4, np.float32)}), tmp_path / "out.jsonl", net)
    assert [each["f"] for each in lpel.read(path)] == [1 / 3, "text", [1 / 3], 1e300]


def test_numpy_and_pandas_values_keep_their_meaning_as_text(tmp_path):
    missing = {"a": np.datetime64("NaT"), "b": np.timedelta64("NaT"), "c": pd.NaT, "d": pd.NA}
    record = missing | {
        "f": np.float32(1.1),
        "grid": np.array([[0.5, 2]], np.float32),
        "times": np.array(["2024-01-01", "NaT"], "M8[ns]"),
        "span": np.timedelta64(5, "ns"),
    }
    assert json.loads(copied([record], tmp_path / "out.jsonl").read_text()) == dict.fromkeys(missing) | {
        "f": 1.1,
        "grid": [[0.5, 2]],
        "times": ["2024-01-01T00:00:00.000000000", None],
        "span": "PT0.000000005S",
    }
    path = copied([missing | {"nan": np.float32("nan"), "inf": -np.inf}], tmp_path / "out.csv")
    assert path.read_text().splitlines()[1] == ",,,,nan,-inf"


def test_an_index_that_pandas_keeps_only_as_a_range_is_a_column(tmp_path):
    frame = pd.DataFrame({"v": range(3000)}, pd.RangeIndex(9000, 0, -3, name="id"))
    frame.to_parquet(path := tmp_path / "in.parquet", row_group_size=700)
    assert pq.read_schema(path).names == ["v"]
    assert list(lpel.read(path)) == frame.reset_index().to_dict("records")
    pq.write_table(pq.read_table(path).slice(1, 1), tmp_path / "filtered.parquet")
    frame.reset_index(drop=True)[:1].to_parquet(tmp_path / "unnamed.parquet")
    assert [*lpel.read(tmp_path / "filtered.parquet"), *lpel.read(tmp_path / "unnamed.parquet")] == [
        {"v": 1},
        {"v": 0},
    ]


def test_only_columns_that_repeat_get_a_dictionary(tmp_path):
    numbers = np.arange(140_000)
    nested = pa.StructArray.from_arrays([numbers % 3], ["x"])
    table = pa.table({"n": numbers, "kind": numbers % 5, "nested": nested})
    path = copied(table, tmp_path / "out.parquet", Identity())
    group = pq.read_metadata(path).row_group(0)
    assert [group.column(n).has_dictionary_page for n in range(3)] == [False, True, True]
    assert pa.table(duckdb.read_parquet(str(path))).equals(table)


@pytest.mark.parametrize("rows", [2, 500])
@pytest.mark.parametrize("total", ["  Total,3", "Total  ,3"])
def test_a_padded_row_of_totals_is_noticed(tmp_path, rows, total):
    (path := tmp_path / "in.csv").write_text("shop,n\n" + "x,1\n" * rows + total + "\n")
    with pytest.raises(Exception, match="row of totals"):
        list(lpel.read(path))


@pytest.mark.parametrize("rows", [1, 500])
def test_joined_files_of_text_lose_their_second_header(tmp_path, rows):
    (path := tmp_path / "in.csv").write_text(("\ufeffname,town\n" + "ann,bonn\n" * rows) * 2)
    assert list(lpel.read(path)) == [{"name": "ann", "town": "bonn"}] * (2 * rows)
