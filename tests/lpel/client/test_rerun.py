"""A job on a cluster has lost both copies of a payload. Here the conductor is only told so."""

import itertools
import json
import time

import pytest

import lpel
import snet
from lpel.client.submission import Submission
from lpel.errors import PayloadsLost
from lpel.wire import messages as m
from lpel.wire.pickled import Pickled

COUNT = 300


@pytest.fixture
def as_cluster(session, monkeypatch):
    """Gives what each run has submitted."""
    submits, send = [], session._link.send

    def noting(message):
        send(message)
        if type(message) is m.Submit:
            submits.append(message)

    monkeypatch.setattr(session._link.engine, "is_local", False)
    monkeypatch.setattr(session._link, "send", noting)
    return submits


@pytest.fixture
def source(tmp_path):
    (tmp_path / "in.jsonl").write_text("".join(json.dumps({"x": x}) + "\n" for x in range(COUNT)))
    return lpel.read(tmp_path / "in.jsonl")


def counting_until(gate):
    def count(n, record):
        while record["x"] == COUNT // 2 and not gate.exists():
            time.sleep(0.005)
        return n + 1, {"n": n + 1}

    return snet.stateful(count, initial=0)


def lose(session, submit):
    session._link.send(m.Failed(submit.job, Pickled(PayloadsLost("lost"))))


@pytest.mark.parametrize(
    ("name", "options"),
    [("out.jsonl", {}), ("out.csv", {}), ("out.parquet", {}), ("out", {"parts": True, "format": "csv"})],
)
@pytest.mark.parametrize("has_checkpoints", [False, True])
def test_the_output_is_that_of_one_run(
    session, as_cluster, source, tmp_path, eventually, name, options, has_checkpoints
):
    saving = {"checkpoint": tmp_path / "saved", "checkpoint_every": "1ms"} if has_checkpoints else {}
    sink = lpel.write(tmp_path / name, **options)
    job = session.submit(counting_until(tmp_path / "gate"), source, sink, rate=5000, **saving)
    eventually(lambda: job.report().records_in > COUNT // 2)

    lose(session, as_cluster[0])
    eventually(lambda: len(as_cluster) == 2)
    assert job.status() == job.report().status == "running"
    (tmp_path / "gate").touch()
    report = job.wait()

    written = lpel.read(tmp_path / name, format=options.get("format"))
    assert [record["n"] for record in written] == list(range(1, COUNT + 1))
    assert (job.status(), report.records_skipped + report.records_in) == ("finished", COUNT)
    assert any("so the job ran again" in warning for warning in report.warnings)
    assert session.jobs().count(job) == 1


def test_the_conductor_keeps_the_payloads_of_a_job_that_gets_no_further(
    session, as_cluster, source, tmp_path, eventually
):
    job = session.submit(counting_until(tmp_path / "gate"), source, lpel.write(tmp_path / "out.jsonl"))
    for runs in (2, 3):
        lose(session, as_cluster[-1])
        eventually(lambda runs=runs: len(as_cluster) == runs)
    job.cancel()

    with pytest.raises(lpel.Cancelled):
        job.wait()
    assert [submit.stays_on_nodes for submit in as_cluster] == [True, True, False]
    assert not list(tmp_path.glob("*out*"))


def test_only_a_job_whose_source_and_sinks_can_go_back_leaves_its_payloads_on_the_nodes(source, tmp_path):
    def can_go_back(source, sink, **options):
        submission = Submission(snet.map(dict), source, sink, options, travels=True)
        submission.outputs.abandon()
        return submission.can_go_back

    file = lpel.write(tmp_path / "out.jsonl")
    rolling = lpel.write(tmp_path / "out", parts=True, format="jsonl", roll="1s")

    assert can_go_back(source, file)
    assert can_go_back(source, rolling, checkpoint=tmp_path / "saved")
    assert not can_go_back(source, rolling)
    assert not can_go_back(itertools.repeat({}), file)
    assert not can_go_back(source, file, errors=print)
    assert not any(can_go_back(source, sink) for sink in (None, print, lpel.write("-")))
