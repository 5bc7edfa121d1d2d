"""Detached jobs outlive their client, the conductor and the server. benchmarks/restarts.py adds Ray."""

import contextlib
import json
import signal
import time

import psutil
import pytest

import lpel
import snet
from tests.lpel.api.conftest import serving
from tests.lpel.client.processes import actors, is_alive
from tests.lpel.metrics.scraper import Reading

# Nothing passes record N until the file `gate` holds a higher number.
PROGRAM = """
import pathlib, time, snet, rules

def add(total, record):
    while int(pathlib.Path("gate").read_text() or 0) <= record["x"]:
        time.sleep(0.01)
    total += rules.weight(record["x"])
    return total, {"total": total}

net = snet.stateful(add, lambda record: record["x"] % 3, initial=0)
"""
COUNT = 400


@pytest.fixture
def submit(registry, tmp_path, monkeypatch, command):
    monkeypatch.setenv("LPEL_REGISTRY", str(tmp_path / "registry"))
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "rules.py").write_text("def weight(x):\n    return x\n")
    (tmp_path / "in.jsonl").write_text("".join(f'{{"x": {x}}}\n' for x in range(COUNT)))
    (tmp_path / "gate").write_text("200")

    def submit(name, *options):
        files = ("-i", "in.jsonl", "-o", f"{name}.jsonl", "--rate", 1000, "--checkpoint-every", "20ms")
        done = command("submit", "program.py", "--detach", *files, *options)
        return done.stdout.strip() or done.stderr

    return submit


def totals(path):
    return [record["total"] for record in lpel.read(path)]


def exact():
    return [sum(range(x % 3, x + 1, 3)) for x in range(COUNT)]


def conductor_of(server):
    [found] = actors("Conductor", psutil.Process(server.pid))
    return found


def causes(job):
    return [restart.cause for restart in job.restart_causes]


def test_a_job_resumes_after_the_conductor_froze_with_the_code_that_was_submitted(
    submit, tmp_path, eventually, command
):
    with (
        serving(tmp_path, "--cores", "1", "--restarts", "3") as server,
        lpel.connect() as session,
    ):
        job = session.job(submit("out", "--checkpoint", "saved"))
        eventually(lambda: job.report().records_out)
        (tmp_path / "rules.py").write_text("def weight(x):\n    return -1\n")
        (tmp_path / "program.py").unlink()

        (conductor := conductor_of(server)).suspend()
        # News of other children must not keep the supervisor from looking.
        supervisor = conductor.parent()
        while is_alive(conductor):
            with contextlib.suppress(psutil.NoSuchProcess):
                supervisor.send_signal(signal.SIGCHLD)
            time.sleep(0.1)
        eventually(lambda: job.restarts, 120)
        (tmp_path / "gate").write_text(str(COUNT))
        job.wait(120)

        assert totals(tmp_path / "out.jsonl") == exact()
        assert causes(job) == ["the conductor died"]
        reading = Reading(server)
        assert reading.sum("restarts_total", role="conductor") == reading.sum("job_restarts_total") == 1
        assert command("jobs").stdout.splitlines()[1].endswith("1           the conductor died")


def test_only_unfinished_jobs_with_checkpoints_come_back_with_the_server(
    submit, tmp_path, eventually, command
):
    with serving(tmp_path, "--cores", "2") as server, lpel.connect() as session:
        finished = session.detach(snet.map(dict), [{}], lpel.write(tmp_path / "done.csv"))
        finished.wait(120)
        live = {"net": snet.map(dict), "source": [{"x": 1}] * 1000, "rate": 0.001}
        unsaved = session.detach(sink=lpel.write(tmp_path / "unsaved.csv"), **live)
        cancelled = session.detach(sink=lpel.write(tmp_path / "c.csv"), checkpoint=tmp_path / "c", **live)
        cancelled.cancel()
        job = session.job(submit("out", "--checkpoint", "saved"))
        twin = submit("twin", "--checkpoint", "saved")
        psutil.Process(job.pid).kill()
        eventually(lambda: job.restarts and job.pid)
        server.kill()
    with serving(tmp_path, "--cores", "1"):
        eventually(lambda: job.pid)
    (tmp_path / "gate").write_text(str(COUNT))

    with serving(tmp_path):
        job.wait(120)
        listed = {each["id"]: each for each in json.loads(command("jobs", "--json").stdout)}

    assert totals(tmp_path / "out.jsonl") == exact()
    assert f"in use by the job {job.id}" in twin
    assert (causes(job)[:2], causes(job)[-1]) == (
        ["its client was killed by SIGKILL", "the server died"],
        "the server was stopped",
    )
    assert [(each["status"], each["restarts"]) for each in listed.values()] == [
        *(("finished", 0), ("failed", 0), ("cancelled", 0)),
        ("finished", job.restarts),
    ]
    assert (listed[finished.id]["records_out"], listed[unsaved.id]["error"]) == (1, "the server died")


def test_a_job_that_keeps_failing_ends_as_failed(submit, tmp_path):
    with serving(tmp_path, "--cores", "1", "--restarts", "1"), lpel.connect() as session:
        divide, sink = snet.box(lambda x: {"y": 1 / x}), lpel.write(tmp_path / "out.csv")
        job = session.detach(divide, [{"x": 0}], sink, checkpoint=tmp_path / "saved")

        with pytest.raises(lpel.Error, match=r"(?s)ZeroDivisionError.*failed 2 times"):
            job.wait(120)
        assert job.restarts == 1
