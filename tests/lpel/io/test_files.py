import json
import os

import numpy as np
import pytest

import lpel
import snet
from lpel.io import lines

same = snet.map(lambda record: record)


def through(path, **options):
    """The records of a file, which must be the same on the cores as in a plain loop."""
    records = list(lpel.stream(same, lpel.read(path, **options), inline=True))
    assert list(lpel.read(path, **options)) == records
    return records


@pytest.mark.parametrize(
    "data", [b"a\n\n\xc3\xa9\n", b"a\n\n\xc3\xa9", b"a\r\n\r\n\xc3\xa9\r\n", b"\xef\xbb\xbfa\r\r\xc3\xa9\r"]
)
def test_text_gives_its_lines_however_it_was_saved(tmp_path, data):
    (tmp_path / "in.log").write_bytes(data)

    assert through(tmp_path / "in.log") == [{"line": "a"}, {"line": ""}, {"line": "é"}]


def test_only_line_ends_end_lines(tmp_path):
    (tmp_path / "in").write_text("a\x0cb\u2028c\n")

    assert through(tmp_path / "in") == [{"line": "a\x0cb\u2028c"}]


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 3001), ("utf-16", 1), ("utf-16-le", 1)])
def test_another_encoding_is_refused_with_its_line_or_read_when_named(tmp_path, encoding, line):
    (tmp_path / "in.txt").write_text("a\n" * 3000 + "é\n", encoding=encoding)

    with pytest.raises(lpel.InputError, match=f"in.txt, line {line}: this is not utf-8"):
        through(tmp_path / "in.txt")
    assert through(tmp_path / "in.txt", encoding=encoding)[-1] == {"line": "é"}


@pytest.mark.parametrize("name", ["in", "in.csv", "in.jsonl"])
@pytest.mark.parametrize(("top", "kind"), [(b"PAR1\x15\x04", "Parquet"), (b"PK\x03\x04\x14\0", "a ZIP")])
def test_a_file_of_another_format_than_its_name_says_is_named_for_what_it_is(tmp_path, name, top, kind):
    (tmp_path / name).write_bytes(top + b"\n")
    with pytest.raises(lpel.InputError, match=f"is not text, but {kind}"):
        list(lpel.read(tmp_path / name))


def test_json_lines_keep_big_numbers_and_skip_blank_lines(tmp_path):
    (tmp_path / "in.JSONL").write_text('\n{"n": 123456789012345678901234567890}\r\n  \n{"n": 0.1}')

    report = lpel.run(same, lpel.read(tmp_path / "in.JSONL"), inline=True)

    assert through(tmp_path / "in.JSONL") == [{"n": 123456789012345678901234567890}, {"n": 0.1}]
    assert (report.records_in, report.records_finished) == (2, 2)


def test_json_lines_may_have_the_nan_that_python_writes(tmp_path):
    (tmp_path / "in.jsonl").write_text(json.dumps({"a": float("nan"), "b": float("-inf")}))

    assert repr(list(lpel.read(tmp_path / "in.jsonl"))) == "[{'a': nan, 'b': -inf}]"


@pytest.mark.parametrize("bad", ['{"a": ', "[1]", '{"a": 1} {"a": 2}', '{"a":' * 100_000], ids=range(4))
def test_a_malformed_json_line_is_named(tmp_path, bad):
    (tmp_path / "in.jsonl").write_text('{"a": 1}\n\n' * 2500 + bad + '\n{"a": 1}\n')

    with pytest.raises(lpel.InputError, match=r"in.jsonl, line 5001: "):
        through(tmp_path / "in.jsonl")


def test_a_line_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 100)
    monkeypatch.setattr(lines, "_READ_BYTES", 16)
    (tmp_path / "in.txt").write_text("short\n" + "x" * 1000)

    with pytest.raises(lpel.InputError, match="line 2: over 100"):
        through(tmp_path / "in.txt")


def test_a_missing_input_or_an_empty_folder_is_refused_at_once(tmp_path):
    with pytest.raises(lpel.InputError, match=r"gone\.txt: No such file"):
        lpel.read(tmp_path / "gone.txt")
    with pytest.raises(lpel.InputError, match="holds no files"):
        lpel.read(tmp_path)


def test_file_to_file_on_ray(session, tmp_path):
    rows = [json.dumps({"n": n, "text": "é\n" * (n % 3)}) for n in range(30_000)]
    (tmp_path / "in.jsonl").write_text("\n".join(rows))

    session.submit(same, lpel.read(tmp_path / "in.jsonl"), lpel.write(tmp_path / "out.jsonl")).wait()

    written = (tmp_path / "out.jsonl").read_text().splitlines()
    assert list(map(json.loads, written)) == list(map(json.loads, rows))


def test_numpy_values_are_written_as_numbers(tmp_path):
    lpel.run(same, [{"a": np.arange(2), "b": np.float64(0.5)}], lpel.write(tmp_path / "out"), inline=True)

    assert (tmp_path / "out").read_text() == '{"a":[0,1],"b":0.5}\n'


def test_an_existing_output_needs_overwrite_and_may_be_the_input(tmp_path):
    path = tmp_path / "words.txt"
    path.write_text("a\nb\n")
    path.chmod(0o600)

    with pytest.raises(lpel.OutputError, match="exists"):
        lpel.run(same, [], lpel.write(path))
    upper = snet.box(lambda line: {"line": line.upper()})
    lpel.run(upper, lpel.read(path), lpel.write(path, overwrite=True), inline=True)

    assert (path.read_text(), path.stat().st_mode & 0o777) == ("A\nB\n", 0o600)


@pytest.mark.parametrize(
    ("name", "message"),
    [("out.jsonl", "cannot write 'value': JSON has no object"), ("out.txt", "labelled 'line'")],
)
def test_a_failed_job_leaves_the_old_output_and_nothing_else(tmp_path, name, message):
    (tmp_path / name).write_text("old")
    records = [{"line": "fine"}] * 5000 + [{"value": object()}]

    with pytest.raises(lpel.OutputError, match=message):
        lpel.run(same, records, lpel.write(tmp_path / name, overwrite=True), inline=True)

    assert (os.listdir(tmp_path), (tmp_path / name).read_text()) == ([name], "old")


def test_a_full_disk_is_a_clear_error():
    with pytest.raises(lpel.OutputError, match="/dev/full: No space left"):
        lpel.run(same, [{"a": 1}], lpel.write("/dev/full"), inline=True)


def test_merge_names_each_source_and_takes_turns_or_goes_by_a_label():
    left, right = [{"t": 1}, {"t": 2}, {"t": 9}], [{"t": 5}]

    def order(merged):
        return [(record["source"], record["t"]) for record in merged]

    assert order(lpel.merge(a=left, b=right)) == [("a", 1), ("b", 5), ("a", 2), ("a", 9)]
    assert order(lpel.merge(a=left, b=right, by="t")) == [("a", 1), ("a", 2), ("b", 5), ("a", 9)]
    with pytest.raises(lpel.InputError, match="has its own"):
        list(lpel.merge(a=[{"source": "web"}]))
