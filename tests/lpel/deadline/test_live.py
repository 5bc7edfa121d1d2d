"""Deadlines on real Ray and from the command line. They are far off or hopeless, so no speed matters."""

import asyncio
import json
import os
import time
from pathlib import Path

import lpel
import snet
from lpel.cli.progress import progress_line

COUNT = 20_000
ROOT = Path(__file__).parents[3]
running_total = snet.stateful(lambda total, r: (total + r["n"], {"total": total + r["n"]}), None, 0)
TOTALS = [{"total": n * (n + 1) // 2} for n in range(COUNT)]


def numbers():
    return lpel.generate(lambda n: {"n": n}, range(COUNT))


def noting(path):
    def note(record):
        with open(path, "a") as file:
            file.write(f"{record['n']}\n")
        return record

    return snet.map(note)


def noted(path):
    return list(map(int, path.read_text().split()))


def test_samples_run_only_once_and_keep_their_place(session, tmp_path):
    job = session.submit(noting(tmp_path / "seen") >> running_total, numbers(), deadline="1h")

    assert list(job) == TOTALS
    assert sorted(noted(tmp_path / "seen")) == list(range(COUNT))
    assert job.wait().records_sampled
    assert "deadline 3,600 s met" in str(job.wait())


def test_a_sample_that_kills_its_core_costs_no_result(session, tmp_path):
    def fragile(record):
        if record["n"] == COUNT - 1 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return record

    with lpel.launch(cores=2) as own:
        job = own.submit(snet.map(fragile) >> running_total, numbers(), deadline="1h")
        assert list(job) == TOTALS
        assert job.wait().cores_lost == 1


def test_a_job_that_is_stopped_and_resumed_runs_no_sample_again(session, tmp_path, eventually):
    seen, gate = tmp_path / "seen", tmp_path / "gate"

    def wait_halfway(record):
        while record["n"] == COUNT // 3 and not gate.exists():
            time.sleep(0.01)
        return record

    net = noting(seen) >> running_total >> snet.map(lambda r: r | {"n": int((2 * r["total"]) ** 0.5)})

    def submit():
        sink = lpel.write(tmp_path / "out.jsonl")
        return session.submit(
            net >> snet.map(wait_halfway), numbers(), sink, deadline="1h", checkpoint=tmp_path / "c"
        )

    job = submit()
    try:
        eventually(lambda: seen.exists() and COUNT - 1 in noted(seen))
        job.stop()
    finally:
        gate.touch()
    job.wait()

    assert submit().wait().status == "finished"
    assert [record["total"] for record in lpel.read(tmp_path / "out.jsonl")] == [r["total"] for r in TOTALS]
    assert sorted(noted(seen)) == list(range(COUNT))


def test_the_host_predicts_and_warns_although_it_cannot_be_slowed(session, eventually, caplog):
    slow = snet.map(lambda record: time.sleep(0.005) or record)
    job = session.submit(slow, lpel.generate(lambda n: {}, range(10**5)), lambda record: None, deadline="1s")
    try:
        eventually(lambda: job.report().warnings, seconds=60)
        report = job.report()
    finally:
        job.cancel()

    assert report.predicted_seconds > 1
    assert "predicted finish" in progress_line(report, report)
    assert "the deadline of 1.00 s cannot be met" in caplog.text


def test_a_job_that_only_waits_is_told_long_before_its_deadline_that_it_will_be_late(eventually):
    @snet.box(concurrency=1)
    async def ask(n):
        await asyncio.sleep(0.01)
        return {}

    with lpel.launch(inline=True) as inline:
        job = inline.submit(
            ask, lpel.generate(lambda n: {"n": n}, range(10**8)), lambda _: None, deadline="10min"
        )
        try:
            eventually(lambda: job.report().warnings)
            assert job.report().predicted_seconds > 600
        finally:
            job.cancel()


def test_the_command_line(command):
    job = [ROOT / "examples/long_words.py", "--deadline", "10min", "--chip", "scc-island", "--json"]
    text = ["--input", ROOT / "examples/data/voyage.txt"]

    live = json.loads(command("run", *job, *text, "--inline", "--output", "out.jsonl").stdout)
    simulated = json.loads(command("simulate", *job, *text, "--service", "10ms").stdout)
    piped = command("run", *job, stdin="a line\n")

    for report in (live, simulated):
        assert (report["deadline"], report["deadline_met"]) == (600, True)
    assert (simulated["governor"], simulated["records_out"]) == ("deadline", live["records_out"])
    assert piped.returncode == 1
    assert "standard input can be read only once" in piped.stderr
