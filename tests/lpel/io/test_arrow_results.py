"""Results as a table, and a table's values in a lookup."""

import datetime as dt
import itertools

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import lpel
import snet

same = snet.map(dict)
TABLE = pa.table(
    {
        "n": pa.array([1, 2], pa.int8()),
        "f": pa.array([1.1, None], pa.float32()),
        "none": pa.nulls(2, pa.string()),
        "m": pa.array([{"a": 1}, {"b": None}], pa.map_(pa.string(), pa.int32())),
        "at": pa.array([1000, 2000], pa.timestamp("ns", "UTC")),
    }
)


def test_labels_keep_the_types_of_the_input_even_without_a_result(session):
    assert lpel.stream(same, TABLE, inline=True).to_arrow().equals(TABLE)
    assert session.submit(same, TABLE).to_arrow().equals(TABLE)
    assert session.submit(snet.where(lambda record: False), TABLE).to_arrow().equals(TABLE[:0])


def test_a_label_that_outgrows_its_type_is_widened_and_records_without_labels_count(session):
    grown = session.submit(snet.map(lambda record: {"n": record["n"] * 100}), TABLE).to_arrow()
    assert grown.equals(pa.table({"n": [100, 200]}))
    assert len(session.submit(same, [{}, {}]).to_arrow()) == 2


def test_other_libraries_take_the_results_through_arrows_interface(session):
    records = [{"a": 1}] * 200 + [{"a": 2.5, "late": "x"}]
    expected = [{"late": None} | record for record in records]
    assert pl.DataFrame(lpel.stream(same, records, inline=True)).to_dicts() == expected
    assert pa.table(session.submit(same, records)).to_pylist() == expected
    assert duckdb.from_arrow(lpel.stream(same, records, inline=True)).sum("a").fetchall() == [(202.5,)]
    next(begun := lpel.stream(same, records, inline=True))
    assert pa.table(begun).to_pylist() == expected[1:]


def test_endless_results_are_still_a_source(session):
    inner = session.submit(same, ({"n": n} for n in itertools.count()))
    outer = lpel.stream(same, lpel.stream(same, inner, inline=True), inline=True)
    assert next(outer) == {"n": 0}
    outer.close()
    inner.cancel()


def test_a_lookup_gives_the_values_that_a_source_does():
    frame = pd.DataFrame(
        {"v": [1.5, None], "at": pd.to_datetime([1000, None]), "span": pd.to_timedelta([1000, 2000])},
        pd.RangeIndex(1, 3, name="n"),
    )
    for table in (frame, TABLE, pl.DataFrame({"n": [1, 2], "t": [dt.time(1), None]})):
        found = list(lpel.stream(snet.lookup(table, "n"), [{"n": 1}, {"n": 2}], inline=True))
        assert repr(found) == repr(list(lpel.stream(same, table, inline=True)))
    with pytest.raises(snet.ProgramError, match="two columns called 'n'"):
        snet.lookup(pa.table([[1], [2]], ["n", "n"]), "n")


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.DataFrame({"a": [1, 2]}, pd.Index([7, 8], name="a")), "both called 'a'"),
        (pd.DataFrame({"a": [dt.date.min, dt.datetime(2020, 1, 1, 5)]}), "'a' mixes date and datetime"),
        (pd.DataFrame({"a": [dt.datetime(2020, 1, 1, tzinfo=z) for z in (None, dt.UTC)]}), "and zoned"),
        (pd.DataFrame({"a": ["x", b"y"]}), "mixes bytes and str"),
        (pd.DataFrame({"a": [1.5, True]}), "mixes bool and float"),
        (pl.DataFrame({"a": pl.Series([object()], dtype=pl.Object)}), "'a' holds Python objects"),
    ],
)
def test_a_frame_that_arrow_would_change_is_refused(frame, message):
    with pytest.raises(lpel.InputError, match=message):
        list(lpel.stream(same, frame, inline=True))


def test_periods_become_text_and_the_frame_is_left_as_it_was():
    frame = pd.DataFrame({"month": pd.PeriodIndex(["2024-01", None], freq="M"), "ok": [True, float("nan")]})
    before = frame.copy()
    assert list(lpel.stream(same, frame, inline=True)) == [
        {"month": "2024-01", "ok": True},
        {"month": None, "ok": None},
    ]
    assert frame.equals(before)
