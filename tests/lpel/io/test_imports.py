"""Arrow imports pandas at the least excuse, which costs every core half a second."""

import datetime
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq

PROGRAM = """
import sys, lpel, snet

by_record = snet.box(lambda n: {"m": n / 2}) >> snet.select("n", "m", "text")
lpel.run(by_record, lpel.read("in.jsonl"), lpel.write("1.jsonl"), inline=True)
assert not {"numpy", "pyarrow"} & sys.modules.keys()

in_columns = snet.box(lambda n: {"m": n + 1}, columns=True)
for net, source, sink, options in [
    (in_columns, "in.jsonl", "2.csv", {}),
    (in_columns, "quoted.csv", "3.jsonl", {}),
    (by_record, "padded.csv", "4.parquet", {}),
    (by_record, "in.jsonl", "5", {"partition_by": "text"}),
    (snet.box(lambda line: {}, columns="arrow"), "in.txt", "6.txt", {}),
    (in_columns, "in.parquet", "7.jsonl", {}),
    (by_record, "in.parquet", "8.parquet", {}),
]:
    lpel.run(net, lpel.read(source), lpel.write(sink, **options), inline=True)
    assert "pandas" not in sys.modules, sink
"""


def test_reading_and_writing_files_imports_no_more_than_it_needs(tmp_path):
    numbers = range(3000)
    for name, header, line in [
        ("in.jsonl", "", '{"n": %d, "text": "a"}\n'),
        ("quoted.csv", "text,n\n", '"Some, or ""all""",%d\n'),
        ("padded.csv", "n, text\n", "%d, a \n"),
        ("in.txt", "", "line %d\n"),
    ]:
        (tmp_path / name).write_text(header + "".join(line % n for n in numbers))
    moments = [datetime.datetime(2025, 1, 1, tzinfo=datetime.UTC)] * len(numbers)
    table = pa.table({"n": numbers, "text": ["a", None] * 1500, "narrow": pa.array([1.1, None] * 1500, "f4")})
    table = table.append_column("at", pa.array(moments)).append_column(
        "items", pa.array([[n] for n in numbers])
    )
    pq.write_table(table, tmp_path / "in.parquet")
    subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, check=True)
