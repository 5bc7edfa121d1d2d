import contextlib
import json
import os
import shutil
import threading
import tracemalloc
from itertools import islice

import pytest

import lpel
import snet
from governor import Decision, Policy
from lpel.connectors.follow import rotation

SAME = snet.map(dict)


def append(path, text):
    with open(path, "a", newline="") as file:
        file.write(text)


def numbers(start, stop):
    return "".join(f"{n}\n" for n in range(start, stop))


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "app.log"
    path.touch()
    return path


@pytest.fixture
def follow(inline, log, eventually):
    def start(path=log, session=inline, **options):
        seen = []
        job = session.submit(SAME, lpel.read(path, follow=True, **options), lambda r: seen.append(r["line"]))

        def expect(*lines):
            eventually(lambda: len(seen) >= len(lines))
            assert seen == list(lines)

        return job, expect

    return start


def test_lines_come_whole_as_they_are_written(anywhere, log, follow):
    append(log, "\ufeffone\r\ntw")
    job, expect = follow(session=anywhere)
    expect("one")
    append(log, "o\nthr")
    expect("one", "two")
    job.stop()
    assert job.wait(30).records_out == 2


def test_a_renamed_log_is_read_for_as_long_as_a_worker_still_writes_to_it(log, follow, monkeypatch):
    monkeypatch.setattr(rotation, "GRACE_SECONDS", 600)
    monkeypatch.setattr("lpel.connectors.follow.source.GRACE_SECONDS", 0.05)
    append(log, "a\n")
    _, expect = follow()
    expect("a")
    old = log.rename(log.with_name("app.log.1"))
    append(log, "b\n")
    expect("a", "b")
    append(old, "late\nlast without an end")
    expect("a", "b", "late")
    monkeypatch.setattr(rotation, "GRACE_SECONDS", 0)
    expect("a", "b", "late", "last without an end")


def test_truncation_joins_the_line_that_it_cut(log, follow, caplog):
    append(log, "first\nsec")
    _, expect = follow()
    expect("first")
    log.write_text("ond\nthird, which makes the file longer than it was\n")
    expect("first", "second", "third, which makes the file longer than it was")
    assert "was truncated" in caplog.text


def test_the_cut_line_is_joined_though_the_truncation_comes_before_the_next_read(log):
    append(log, "first\nsec")
    with contextlib.closing(iter(lpel.read(log, follow=True))) as records:
        assert next(records) == {"line": "first"}
        log.write_text("ond\n")
        assert next(records) == {"line": "second"}


def test_old_files_may_vanish_while_the_copy_is_looked_for(log, monkeypatch):
    def list_and_remove(folder, scandir=os.scandir):
        append(old := log.with_name("app.log.2"), "about to be compressed\n")
        entries = list(scandir(folder))
        old.unlink()
        return contextlib.nullcontext(entries)

    append(log, "a\n")
    with contextlib.closing(iter(lpel.read(log, follow=True))) as records, monkeypatch.context() as patch:
        assert next(records) == {"line": "a"}
        append(log, "b\n")
        copy_and_truncate(log, 1)
        patch.setattr(os, "scandir", list_and_remove)
        assert next(records) == {"line": "b"}


def test_a_link_is_followed_to_each_new_file(tmp_path, follow):
    link = tmp_path / "current"
    for name in "ab":
        (tmp_path / name).mkdir()
        append(tmp_path / name / "log", f"{name}1\n")
    link.symlink_to(tmp_path / "a" / "log")
    _, expect = follow(link)
    append(link, "a2\n")
    expect("a1", "a2")
    link.unlink()
    link.symlink_to(tmp_path / "b" / "log")
    expect("a1", "a2", "b1")
    append(link, "b2\n")
    expect("a1", "a2", "b1", "b2")


def rename(log, turn):
    log.rename(f"{log}.{turn}")
    log.touch()


def copy_and_truncate(log, turn):
    shutil.copy(log, f"{log}.{turn}")
    os.truncate(log, 0)


@pytest.mark.parametrize("rotate", [rename, copy_and_truncate])
def test_a_reader_that_is_behind_misses_nothing_of_a_rotation(log, rotate):
    append(log, numbers(0, 100_000))
    records = iter(lpel.read(log, follow=True))
    first = next(records)
    rotate(log, 1)
    append(log, numbers(100_000, 100_010))
    lines = [first["line"], *(next(records)["line"] for _ in range(100_009))]
    records.close()
    assert lines == numbers(0, 100_010).split()


@pytest.mark.parametrize("rotate", [rename, copy_and_truncate])
def test_kill_and_resume_across_rotations(log, tmp_path, kill_and_resume, inline, eventually, rotate):
    (tmp_path / "count.py").write_text(
        "import snet\nnet = snet.stateful(lambda n, r: (n + 1, {'n': n, **r}), None, 0)\n"
    )
    append(log, numbers(0, 1000))
    turns = iter(range(1, 9))

    def rotate_twice():
        for turn in next(turns), next(turns):
            rotate(log, turn)
            os.utime(f"{log}.{turn}", (turn, turn))
            append(log, numbers(turn * 1000, turn * 1000 + 1000))

    arguments = ["count.py", "-i", log, "--follow", "-o", "out.jsonl", "--rate", 500]
    done = kill_and_resume(*arguments, between=rotate_twice)
    net = snet.stateful(lambda n, r: (n + 1, {"n": n, **r}), None, 0)
    source, sink = lpel.read(log, follow=True), lpel.write(tmp_path / "out.jsonl")
    job = inline.submit(net, source, sink, checkpoint=tmp_path / "saved", accept_changes=True)
    eventually(lambda: job.report().records_finished >= 5000 - done)
    job.stop()
    job.wait(30)

    assert 0 < done < 5000
    assert list(lpel.read(tmp_path / "out.jsonl")) == [{"n": n, "line": str(n)} for n in range(5000)]


@pytest.mark.parametrize("rotate", [rename, copy_and_truncate])
def test_a_log_that_was_empty_at_the_checkpoint_is_found_after_rotations(log, rotate):
    append(log, "before the job\n")
    rotate(log, 1)
    os.utime(f"{log}.1", (1, 1))
    source = lpel.read(log, follow=True)
    with contextlib.closing(source.resume(None)) as reader:
        position = reader.position(0)
    for turn in 2, 3:
        append(log, f"{turn}\n")
        rotate(log, turn)
        os.utime(f"{log}.{turn}", (turn, turn))
    append(log, "4\n")
    with contextlib.closing(source.resume(position)) as reader:
        assert [chunk.data for chunk in islice(reader.chunks(), 3)] == [b"2\n", b"3\n", b"4\n"]


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv", "out.jsonl.gz", "out.parquet"])
def test_each_stop_leaves_a_whole_file_and_the_next_run_goes_on(log, tmp_path, inline, eventually, name):
    def run(count):
        sink = lpel.write(tmp_path / name)
        job = inline.submit(
            SAME, lpel.read(log, follow=True, format="jsonl"), sink, checkpoint=tmp_path / "c"
        )
        eventually(lambda: job.report().records_finished == count)
        job.stop()
        job.wait(30)
        return list(lpel.read(tmp_path / name))

    append(log, '{"n": 1}\n')
    assert run(1) == run(0) == [{"n": 1}]
    append(log, '{"n": 2}\n{"n": 3, "new": 4}\n')
    assert [(record["n"], record.get("new")) for record in run(2)] == [(1, None), (2, None), (3, 4)]


def test_a_partial_file_or_log_that_has_gone_meanwhile_is_refused(log, tmp_path, inline, eventually):
    def start():
        sink = lpel.write(tmp_path / "out.jsonl")
        return inline.submit(SAME, lpel.read(log, follow=True), sink, checkpoint=tmp_path / "saved")

    append(log, "old\n")
    job = start()
    eventually(lambda: job.report().records_finished)
    job.stop()
    job.wait(30)
    next(tmp_path.glob("*.partial")).unlink()
    with pytest.raises(lpel.OutputError, match="what the earlier run wrote is gone"):
        start()
    log.write_text("another log\n")
    with pytest.raises(lpel.CheckpointError, match="is gone, changed"):
        start()


def test_starting_at_the_end_still_names_the_line_of_an_error(log, inline):
    append(log, "old\n" * 5 + '{"half": ')
    good, bad = [], []
    source = lpel.read(log, follow=True, format="jsonl", start="latest")
    job = inline.submit(SAME, source, errors=bad.append)
    append(log, '1}\nnonsense\n{"n": 2}\n')
    results = iter(job)
    good += [next(results), next(results)]
    job.stop()
    assert [*good, *results] == [{"half": 1}, {"n": 2}]
    assert "app.log, line 7" in bad[0]["error"]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_a_log_in_utf_16_is_refused(log, encoding):
    log.write_text("one\ntwo\n", encoding)
    with pytest.raises(lpel.InputError, match="line 1: this is not UTF-8"):
        next(iter(lpel.read(log, follow=True)))


@pytest.mark.parametrize(
    ("options", "line"),
    [({}, "caf\\xe9 \\x81"), ({"encoding": "cp1252"}, "café \\x81"), ({"encoding": "latin-1"}, "café \x81")],
)
def test_a_bad_byte_does_not_end_a_log(log, follow, options, line):
    log.write_bytes(b"one\ncaf\xe9 \x81\nthree\n")
    job, expect = follow(**options)
    expect("one", line, "three")
    job.stop()
    assert any("encoding=" in warning for warning in job.wait(30).warnings) == ("\\" in line)


def test_a_line_with_a_bad_byte_is_set_aside_if_the_job_asks_for_that(log, inline, eventually):
    log.write_bytes(b"caf\xe9\ntwo\n")
    seen, errors = [], []
    job = inline.submit(SAME, lpel.read(log, follow=True), seen.append, errors=errors.append)
    eventually(lambda: seen and errors)
    job.stop()
    assert seen == [{"line": "two"}]
    with pytest.raises(lpel.OptionError, match="does not end in one byte"):
        lpel.read(log, follow=True, encoding="utf-16")


def test_a_log_says_whether_lines_are_waiting(log):
    log.write_text(numbers(0, 60_000))
    with contextlib.closing(lpel.read(log, follow=True).open()) as reader:
        assert reader.has_backlog()
        assert [chunk.backlog for chunk in islice(reader.chunks(), 2)] == [("",), ()]
        assert not reader.has_backlog()


def test_a_log_that_has_only_carriage_returns_does_not_just_seem_silent(log, follow, eventually, caplog):
    append(log, "10%\r90%\r")
    _, expect = follow()
    eventually(lambda: "only a line feed ends" in caplog.text)
    append(log, "done\n")
    expect("10%\r90%\rdone")


def test_an_endless_line_is_refused_in_bounded_memory(log):
    with open(log, "wb") as file:
        file.write(b"fine\nx")
        file.truncate(4_000_000_000)
    tracemalloc.start()
    try:
        with pytest.raises(lpel.InputError, match="line 2: over 64,000,000 bytes"):
            list(lpel.read(log, follow=True))
        assert tracemalloc.get_traced_memory()[1] < 150_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("ending", ["stop", "cancel"])
@pytest.mark.parametrize("merged", [False, True])
def test_a_silent_log_is_left_alone_and_is_closed_with_its_job(log, inline, monkeypatch, ending, merged):
    reads, read = [], rotation.RotatingLog.read
    monkeypatch.setattr(rotation.RotatingLog, "read", lambda self: reads.append(self) or read(self))
    source = lpel.read(log, follow=True)
    job = inline.submit(SAME, lpel.merge(log=source) if merged else source, print)
    while not reads:
        job.report()
    with pytest.raises(TimeoutError):
        job.wait(0.5)
    getattr(job, ending)()
    assert job._ended.wait(30)
    [rotating] = reads
    assert rotating.files == []


def test_the_governor_sees_what_is_still_unread(log, eventually):
    backlogs, go_on = [], threading.Event()

    class Watching(Policy):
        def decide(self, observation):
            backlogs.append(observation.backlog)
            return Decision(None, "watching")

    append(log, "a line\n" * 500_000)
    with lpel.launch(inline=True, chip="scc-island", governor=Watching()) as session:
        job = session.submit(SAME, lpel.read(log, follow=True), lambda record: go_on.wait())
        eventually(lambda: backlogs and backlogs[-1])
        backlog, report = backlogs[-1], job.report()
        job.cancel()
        go_on.set()
    assert report.records_in < 400_000
    assert 500_000 - report.records_finished <= backlog <= 500_000


def test_the_error_rates_example(log, inline, eventually):
    from examples.error_rates import net

    line = '192.0.2.1 - - [01/Jan/2026:10:{:02}:{:02} +0000] "GET /a\\" 500 b HTTP/1.1" {} 12 "-" "curl"\n'
    rates = []
    inline.submit(net, lpel.read(log, follow=True), rates.append)
    append(log, "".join(line.format(n // 4, n % 4 * 15, 503 if n in (1, 4, 5) else 200) for n in range(11)))
    eventually(lambda: len(rates) == 2)
    assert json.dumps([(r["requests"], r["error_rate"]) for r in rates]) == "[[4, 0.25], [4, 0.5]]"
