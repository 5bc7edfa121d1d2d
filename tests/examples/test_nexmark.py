"""Each NEXMark query against DuckDB, on a minute of dense events and on two days of sparse ones."""

import json
from collections import Counter

import duckdb
import pytest

from benchmarks.nexmark.with_duckdb import QUERIES, connect
from examples.nexmark import generate, job


@pytest.fixture(scope="module", params=[100, 0.04], ids=["dense", "sparse"])
def site(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("nexmark")
    generate.write(folder, 5000, rate=request.param)
    return folder, connect(folder)


def comparable(record):
    def plain(label, value):
        if label in ("start", "end"):
            return (value + ".000")[:23]
        return float(f"{value:.12g}") if isinstance(value, float) else value

    return json.dumps({label: plain(label, value) for label, value in record.items()}, sort_keys=True)


def results_of(number, folder, output, session):
    session.submit(*job(f"q{number}", folder, output)).wait()
    if number == 10:
        rows = duckdb.read_csv(
            f"{output}/*/*/*.csv", all_varchar=True, hive_types_autocast=False
        ).to_arrow_table()
        return [row | {n: int(row[n]) for n in ("auction", "bidder", "price")} for row in rows.to_pylist()]
    results = [json.loads(line) for line in output.read_text().splitlines()]
    if number == 12:  # Where the wall clock cuts its windows is not the input's to say.
        totals = sum((Counter({each["bidder"]: each["bid_count"]}) for each in results), Counter())
        return [{"bidder": bidder, "bid_count": count} for bidder, count in totals.items()]
    return results


@pytest.mark.parametrize("number", range(23))
def test_a_query_equals_sql(site, number, session, tmp_path):
    folder, database = site
    rows = database.execute(QUERIES[number]).fetchall()
    expected = [dict(zip([column[0] for column in database.description], row, strict=True)) for row in rows]

    results = results_of(number, folder, tmp_path / ("log" if number == 10 else "out.jsonl"), session)

    assert expected or number == 8  # No two sparse events are within ten seconds.
    assert Counter(map(comparable, results)) == Counter(map(comparable, expected))
