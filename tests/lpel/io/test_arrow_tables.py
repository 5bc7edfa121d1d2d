import datetime as dt
import decimal
import random

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lpel
import snet
from lpel.io.given import as_source

same = snet.map(dict)
START = dt.datetime(2024, 3, 1, tzinfo=dt.UTC)
KINDS = {
    "arrow": lambda table: table,
    "batch": lambda table: table.combine_chunks().to_batches()[0],
    "stream": lambda table: table.to_reader(max_chunksize=70),
    "pandas": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_arrow,
    "duckdb": lambda table: duckdb.connect().from_arrow(table),
}


def readings(count=500, seed=0):
    """In no order of time."""
    rng = random.Random(seed)
    return [
        {
            "room": rng.choice(["hall", "a room with a long name", "küche"]),
            "at": START + dt.timedelta(seconds=rng.randrange(10_000)),
            "value": rng.choice([None, n]),
            "price": decimal.Decimal(n).scaleb(-2),
            "tags": [{"name": f"a tag that is no short text {n}"}] * (n % 3),
        }
        for n in range(count)
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_table_gives_its_rows_and_none_is_late(kind, session):
    records = readings()
    table, hourly = pa.Table.from_pylist(records), snet.window("1h", "room", time="at", n=snet.count())

    assert list(session.submit(same, KINDS[kind](table))) == records
    assert list(session.submit(hourly, KINDS[kind](table))) == list(session.submit(hourly, records))


@pytest.mark.parametrize("kind", ["pandas", "polars", "stream"])
def test_a_job_on_a_table_resumes_unless_the_table_has_changed(kind, tmp_path):
    table, failures = pa.Table.from_pylist(records := readings()), [records[100], records[400]]
    seen = {}

    @lpel.idempotent
    def store(record):
        if record in failures:
            failures.remove(record)
            raise ConnectionError
        seen[record["price"]] = record

    def run(table):
        options = {"checkpoint": tmp_path, "checkpoint_every": "5ms", "rate": 4000, "inline": True}
        return lpel.run(same, KINDS[kind](table), store, **options)

    while failures:
        with pytest.raises(ConnectionError):
            run(table)
    with pytest.raises(lpel.CheckpointError, match="the input has changed"):
        run(pa.concat_tables([table[1:], table[:1]]))

    assert run(pa.concat_tables([table[:77], table[77:]])).records_skipped > 0
    assert list(seen.values()) == records


def test_columns_stay_columns_from_source_to_result(monkeypatch):
    monkeypatch.setattr("snet.columns.table.Table.records", None)
    doubled = snet.box(lambda x: {"y": 2 * x}, columns=True, drop=["x"])

    table = lpel.stream(doubled, pl.DataFrame({"x": range(5000)}), inline=True).to_arrow()

    assert table.to_pydict() == {"y": list(range(0, 10_000, 2))}


def test_a_pandas_index_is_data_unless_it_only_numbers_the_rows():
    frame = pd.DataFrame({"id": [0, 1, 2], "x": [1.5, float("nan"), 3.5], 7: pd.Categorical(list("aba"))})

    assert list(as_source(frame.iloc[[2, 0, 1]][["x"]])) == [{"x": 3.5}, {"x": 1.5}, {"x": None}]
    assert next(iter(as_source(frame.set_index("id")))) == {"id": 0, "x": 1.5, "7": "a"}
    assert next(iter(as_source(frame.set_index("id", drop=False)))) == {"id": 0, "x": 1.5, "7": "a"}
    assert list(as_source(pd.Series([{"a": 1}, {"b": "c"}]))) == [{"a": 1}, {"b": "c"}]
    assert list(as_source(pd.DataFrame({"x": [1]}, index=[START]))) == [{"index": START, "x": 1}]
    assert list(as_source(frame[:0])) == []


def test_nanoseconds_and_narrow_types_reach_a_parquet_file(tmp_path):
    table = pa.table({"at": pa.array([1000, 1001], pa.timestamp("ns")), "n": pa.array([1, 2], pa.int8())})

    lpel.run(same, table, lpel.write(tmp_path / "out.parquet"), inline=True)

    assert pq.read_table(tmp_path / "out.parquet").equals(table)


def test_a_batch_carries_only_its_own_text():
    texts = [f"a text that is too long to lie inside its view {n}" for n in range(20_000)]
    frame = pl.DataFrame({"text": texts, "list": [[t] for t in texts], "struct": [{"t": t} for t in texts]})
    frame = frame.with_columns(category=pl.col("text").cast(pl.Categorical))
    frame = frame.with_columns(nested=pl.concat_list("category"))

    reader = as_source(frame).open()
    reader.skip(5000)
    chunk = next(reader.chunks())

    assert len(chunk.data) < 500_000
    assert chunk.records(None)[0] == frame[5000 : 5000 + chunk.count].to_dicts()


def broken_stream():
    def batches():
        yield pa.record_batch({"x": [1]})
        raise OSError("the line is down")

    return pa.RecordBatchReader.from_batches(pa.schema({"x": pa.int64()}), batches())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pd.DataFrame({"mixed": [1, "a"]}), "column mixed.*to_dict"),
        (lambda: pa.table([[1], [2]], names=["x", "x"]), "two columns called 'x'"),
        (lambda: pa.chunked_array([[1]]), "cannot read the ChunkedArray"),
        (broken_stream, "the line is down"),
    ],
)
def test_a_table_that_cannot_be_read_says_why(make, message):
    with pytest.raises(lpel.InputError, match=message):
        lpel.run(same, make(), inline=True)


def test_results_become_one_table_with_every_label_in_its_widest_type(session):
    records = [{"a": n} for n in range(20_000)] + [{"a": 0.5, "b": {"c": "d"}}]

    for table in (
        session.submit(same, records).to_arrow(),
        lpel.stream(same, records, inline=True).to_arrow(),
    ):
        assert table.schema == pa.schema({"a": pa.float64(), "b": pa.struct({"c": pa.string()})})
        assert table.to_pylist() == [{"b": None} | record for record in records]
    assert session.submit(same, []).to_arrow().num_rows == 0
    with pytest.raises(lpel.OutputError, match="cannot write 'a'"):
        session.submit(same, [*records, *[{"a": "text"}] * 10_000]).to_arrow()
