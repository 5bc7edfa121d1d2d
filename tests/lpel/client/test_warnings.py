"""Warnings are shown as they arise, and once."""

import logging
import queue

import pytest

import lpel
import snet
from snet.model.warning import MAX_TOPICS, FirstOfEach, topic, warn


@pytest.fixture(autouse=True)
def prompt(monkeypatch):
    monkeypatch.setattr("lpel.client.warnings._FIRST_LOOK_SECONDS", 0.02)


def test_a_source_a_box_and_a_sink_each_warn_once_while_the_job_runs(anywhere, caplog, eventually):
    records = queue.SimpleQueue()

    def source():
        for record in iter(records.get, None):
            warn(f"line {record['x']} is odd")
            yield record

    net = snet.map(lambda record: warn(f"{record['x']} is large") or record)
    job = anywhere.submit(net, source(), lambda record: warn("the disk is slow"))
    for x in (1, 1, 1):
        records.put({"x": x})
    expected = ["line 1 is odd", "1 is large", "the disk is slow"]

    eventually(lambda: caplog.messages == expected)
    assert job.report().warnings == expected
    records.put({"x": 2})
    records.put(None)
    assert job.wait().warnings == caplog.messages == expected


def test_the_reports_own_warnings_come_on_a_live_job_and_again_only_with_a_new_total(caplog, eventually):
    records = queue.SimpleQueue()
    with lpel.launch(inline=True) as session:
        job = session.submit(snet.map(lambda r: 1 / 0), iter(records.get, None), print, errors=lambda r: None)
        records.put({})
        eventually(lambda: caplog.messages)
        for record in ({}, {}, None):
            records.put(record)
        job.wait()

    assert [text.split(" failed")[0] for text in caplog.messages] == ["1 of the records", "3 of the records"]


def test_a_stream_shows_them_on_standard_error_unless_logging_is_set_up(capsys, monkeypatch):
    monkeypatch.setattr(logging.getLogger("lpel"), "propagate", False)

    list(lpel.stream(snet.map(lambda record: 1 / 0), [{}], errors=lambda record: None, inline=True))

    assert capsys.readouterr().err.count("lpel: warning: 1 of the records failed") == 1


def test_the_command_shows_each_once(command, tmp_path):
    (tmp_path / "p.py").write_text(
        "import snet\nfrom snet.model.warning import warn\nnet = snet.map(lambda r: warn('odd') or 1 / 0)"
    )

    done = command("run", "p.py", "--inline", "--errors", "bad.jsonl", stdin="{}\n")

    assert (done.stderr.count("warning: odd"), done.stderr.count("warning: 1 of the records")) == (1, 1)


def test_texts_that_differ_only_in_figures_are_one_warning_and_their_number_is_bounded():
    assert topic("a.csv: 1 cell took 5.0 ms") == topic("a.csv: 2,000 cells took 1.20 s")
    assert topic("part-1.csv is empty") != topic("part-2.csv is empty")
    first = FirstOfEach((heard := []).append)
    for n in range(1000):
        first(f"key{n} is odd")
    assert len(heard) == MAX_TOPICS
