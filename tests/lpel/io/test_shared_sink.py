"""Cores write one ordered file, which is the same as the client would have written."""

import gzip
import json
import os

import duckdb
import pyarrow.parquet as pq
import pytest

import lpel
import snet
from lpel.client import submission
from lpel.io import shared_sink
from lpel.io.file_sink import FileSink
from lpel.io.parquet.joining import JoinedParts
from lpel.io.parquet.sink import ParquetSink

COUNT = 40_000


@pytest.fixture(scope="module")
def session():
    with lpel.launch(cores=2) as session:
        yield session


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setattr(submission, "_LARGE_INPUT_BYTES", 1)
    monkeypatch.setattr(shared_sink, "_ERRAND_BYTES", 100_000)
    (path := tmp_path / "in.jsonl").write_text(
        "".join(f'{{"n": {n}, "line": "{n:40}"}}\n' for n in range(COUNT))
    )
    return lpel.read(path)


@pytest.mark.parametrize("name", ["out.jsonl", "out.jsonl.gz", "out.txt"])
def test_the_client_writes_nothing(session, source, tmp_path, monkeypatch, name):
    net = snet.box(lambda n: {"x": float("nan") if n % 10_000 == 0 else 0.5})
    lpel.run(net, source, lpel.write(tmp_path / f"expected-{name}"), inline=True)
    monkeypatch.setattr(FileSink, "take", lambda self, payload: pytest.fail("the client got bytes"))
    report = session.submit(net, source, lpel.write(tmp_path / name)).wait()
    got, expected = ((tmp_path / each).read_bytes() for each in (name, f"expected-{name}"))
    assert gzip.decompress(got) == gzip.decompress(expected) if name.endswith("gz") else got == expected
    assert ["4 NaN" in warning for warning in report.warnings] == [True] * ("json" in name)


@pytest.mark.parametrize("names", [["a.csv"], ["a.csv.gz"], ["a.jsonl", "b.csv"]])
def test_the_client_writes_only_rows_that_change_the_columns(session, source, tmp_path, monkeypatch, names):
    net = snet.box(
        lambda n: {"x": "=1"} if n % 10_000 == 0 else {"x": 1, "y": 2} if n == 39_999 else {"x": 0}
    )
    if len(names) > 1:
        net >>= snet.tee(snet.where(lambda r: r["n"] % 3) >> snet.to("a.jsonl"), snet.to("b.csv"))

    def sinks(folder):
        (tmp_path / folder).mkdir()
        files = {name: lpel.write(tmp_path / folder / name) for name in names}
        return files if len(names) > 1 else files[names[0]]

    expected = lpel.run(net, source, sinks("inline"), inline=True)
    reserve, reserved = FileSink.reserve, []
    monkeypatch.setattr(FileSink, "reserve", lambda *given: reserved.append(given) or reserve(*given))

    report = session.submit(net, source, sinks("cores")).wait()

    assert reserved
    assert [text.replace("/cores/", "/inline/") for text in report.warnings] == expected.warnings
    for name in names:
        read = gzip.decompress if name.endswith("gz") else bytes
        assert len({read((tmp_path / each / name).read_bytes()) for each in ("inline", "cores")}) == 1


@pytest.mark.parametrize("least", [0, COUNT])
def test_cores_encode_one_parquet_file(session, source, tmp_path, monkeypatch, least):
    # The last records widen a type and bring a label, so earlier parts are written again.
    late = snet.box(lambda n: {"x": n} if n < 39_000 else {"x": 0.5, "tags": [{"a": n}]})
    net = snet.where(lambda record: record["n"] >= least) >> late
    lpel.run(net, source, lpel.write(tmp_path / "expected.parquet"), inline=True)
    (tmp_path / "out.parquet").write_text("earlier")
    monkeypatch.setattr(JoinedParts, "part_bytes", 300_000)
    monkeypatch.setattr(ParquetSink, "take", lambda self, payload: pytest.fail("the client got bytes"))

    session.submit(net, source, lpel.write(tmp_path / "out.parquet", overwrite=True)).wait()

    assert sorted(os.listdir(tmp_path)) == ["expected.parquet", "in.jsonl", "out.parquet"]
    assert pq.read_table(tmp_path / "out.parquet") == pq.read_table(tmp_path / "expected.parquet")
    if not least:
        assert pq.read_metadata(tmp_path / "out.parquet").num_row_groups > 1
        assert duckdb.read_parquet(str(tmp_path / "out.parquet")).sum("n").fetchall() == [
            (sum(range(COUNT)),)
        ]


def test_a_file_that_replaces_a_read_only_one_can_be_opened_until_it_is_finished(tmp_path):
    (path := tmp_path / "out.jsonl").touch(0o400)
    sink = lpel.write(path, overwrite=True)
    sink.open()
    partial, *_ = sink.reserve(b"", 0)
    assert os.stat(partial).st_mode & 0o777 == 0o600
    sink.close()
    assert path.stat().st_mode & 0o777 == 0o400


@pytest.mark.parametrize("name", ["out.jsonl", "out.parquet"])
def test_a_failed_job_leaves_no_file(session, source, tmp_path, name):
    with pytest.raises(snet.BoxError):
        session.submit(
            snet.where(lambda r: 1 / (r["n"] - 39_000)), source, lpel.write(tmp_path / name)
        ).wait()
    assert os.listdir(tmp_path) == ["in.jsonl"]


def test_a_lost_core_costs_no_line(session, source, tmp_path):
    (trap := tmp_path / "trap").touch()

    @snet.box
    def die_once(n):
        if n == 30_000 and trap.exists():
            trap.unlink()
            os._exit(1)
        return {}

    report = session.submit(die_once >> snet.select("n"), source, lpel.write(tmp_path / "out.jsonl")).wait()
    assert (report.cores_lost, report.records_in) == (1, COUNT)
    assert [json.loads(line)["n"] for line in (tmp_path / "out.jsonl").read_text().split()] == list(
        range(COUNT)
    )


def test_a_record_that_kills_cores_is_singled_out_of_its_range(session, source, tmp_path):
    net = snet.where(lambda r: r["n"] != 5 or os._exit(1)) >> snet.select("n")
    errors = []
    report = session.submit(net, source, lpel.write(tmp_path / "out.jsonl"), errors=errors.append).wait()
    assert [letter["record"] for letter in errors] == [{"n": 5, "line": f"{5:40}"}]
    assert (report.records_in, report.records_out) == (COUNT, COUNT - 1)
