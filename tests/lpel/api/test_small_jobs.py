import json
import os
import signal
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

import lpel
import snet
from lpel.api import small_jobs
from lpel.client import trial
from lpel.io.file_source import FileSource

RECORDS = [{"k": n % 3, "n": n} for n in range(300)]
TOTALS = snet.where(lambda record: record["n"] % 2) >> snet.fold("k", total=snet.sum("n"))

# It warns that no key of its table is a number.
UNMATCHED = snet.lookup({"a": 1}, "n", into="row", how="left")


@pytest.fixture(autouse=True)
def small_jobs_use_cores():
    """Takes the place of the fixture that would have no job tried."""


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "in.jsonl").write_text("".join(json.dumps(record) + "\n" for record in RECORDS))
    return path


@pytest.fixture
def started(monkeypatch):
    """The commands that this process starts. However slow the machine, no trial is given up."""
    commands, start = [], subprocess.Popen
    monkeypatch.setattr(
        subprocess, "Popen", lambda words, **more: commands.append(words) or start(words, **more)
    )
    monkeypatch.setattr(trial, "_TRIAL_SECONDS", 1000)
    return commands


def test_a_small_pure_job_starts_no_process_and_gives_what_cores_give(path, tmp_path, started):
    def source():
        return lpel.merge(a=lpel.read(path), b=lpel.read(path))

    report = lpel.run(TOTALS, source(), lpel.write(tmp_path / "small.jsonl"))
    assert (started, report.status, report.records_in, report.cores) == ([], "finished", 600, 1)

    lpel.run(TOTALS, source(), lpel.write(tmp_path / "cores.jsonl"), engine="processes")
    assert len(started) == 1
    assert (tmp_path / "small.jsonl").read_text() == (tmp_path / "cores.jsonl").read_text()


def test_the_warnings_of_a_small_job_are_shown_once(path, started, caplog):
    report = lpel.run(UNMATCHED, lpel.read(path))

    assert (started, len(report.warnings), caplog.text.count("can find no row")) == ([], 1, 1)


def test_a_small_job_that_fails_raises_once_and_leaves_no_file(path, tmp_path, started):
    with pytest.raises(snet.BoxError, match="ZeroDivisionError"):
        lpel.run(
            snet.map(lambda r: {"n": 1 / (r["n"] - 200)}), lpel.read(path), lpel.write(tmp_path / "o.csv")
        )

    assert (started, os.listdir(tmp_path)) == ([], ["in.jsonl"])


def test_a_signal_lets_a_tried_job_drain_and_report(path, started, monkeypatch, capsys):
    def signalled(job, items, ends_soon=trial.ends_soon):
        signal.raise_signal(signal.SIGTERM)
        return ends_soon(job, items)

    monkeypatch.setattr(trial, "ends_soon", signalled)
    # Ray leaves a handler of its own in a process where it has run.
    earlier = signal.signal(signal.SIGTERM, signal.SIG_DFL)
    try:
        with pytest.raises(SystemExit) as exit:
            lpel.run(TOTALS, lpel.read(path))
    finally:
        signal.signal(signal.SIGTERM, earlier)

    assert (started, exit.value.code) == ([], 128 + signal.SIGTERM)
    assert " records in, " in capsys.readouterr().err


def test_only_jobs_that_can_be_run_twice_unseen_are_tried(path, tmp_path):
    file, out = lpel.read(path), lpel.write(tmp_path / "out.jsonl")
    (table := tmp_path / "in.csv").write_text("n\n1\n")
    with open(large := tmp_path / "large.jsonl", "wb") as holes:
        holes.truncate(10**7)

    def is_tried(net=TOTALS, source=file, sink=out, **options):
        return small_jobs.items_if_small(net, source, sink, options) is not None

    assert is_tried() and is_tried(sink={"a": out}, errors=out, chip="host", cores=None, inline=False)
    assert is_tried(source=lpel.read(table, types={"n": str}))
    assert not is_tried(snet.map(lambda record: os.abort()))
    for source in RECORDS, lpel.read(large), lpel.read(table, types={"n": print}), lpel.merge(a=file, b=[]):
        assert not is_tried(source=source)
    assert not is_tried(source=lpel.merge(a=file, by=lambda record: print(record)))
    for sink in print, lpel.write("-"), lpel.write(tmp_path / "rolled", roll=1), {"a": out, "b": print}:
        assert not is_tried(sink=sink)
    for options in {"errors": print}, {"cores": 2}, {"chip": "scc"}, {"metrics_port": 0}, {"checkpoint": "c"}:
        assert not is_tried(**options)


@pytest.mark.parametrize(
    ("name", "options"), [("out.csv.gz", {}), ("out.parquet", {}), ("out", {"parts": True})]
)
def test_a_job_that_takes_long_starts_again_on_cores(
    path, tmp_path, started, monkeypatch, caplog, name, options
):
    def ends_soon(job, items):
        # It is judged once it has written something. Its input has no end, unless cores have been started.
        while not job.report().records_out:
            pass
        for constant in ("_TRIAL_SECONDS", "_MAX_SECONDS", "_LOOK_SECONDS"):
            monkeypatch.setattr(trial, constant, 0)
        return judge(job, items)

    class Stalling(FileSource):
        def open(self):
            return super().open() if started else lpel.Source.open(Endless())

    class Endless(lpel.Source):
        def __iter__(self):
            while True:
                yield from RECORDS

    judge, source = trial.ends_soon, lpel.read(path)
    source.__class__ = Stalling
    monkeypatch.setattr(trial, "ends_soon", ends_soon)
    net = snet.map(lambda record: {"n": 1 // (record["n"] % 100)}) >> UNMATCHED

    report = lpel.run(
        net, source, lpel.write(tmp_path / name, **options), errors=lpel.write(tmp_path / "bad")
    )

    assert (len(started), report.status, report.records_in) == (1, "finished", 300)
    assert caplog.text.count("can find no row") == 1
    written = pq.read_table(tmp_path / name) if "csv" not in name else list(lpel.read(tmp_path / name))
    assert (len(written), len((tmp_path / "bad").read_text().splitlines())) == (297, 3)
    assert sorted(os.listdir(tmp_path)) == ["bad", "in.jsonl", name]


LIST_MODULES = """
import sys, lpel, snet
from lpel.client import trial
trial._TRIAL_SECONDS = 1000
lpel.run(snet.where(lambda record: record["n"]), lpel.read("in.jsonl"), lpel.write("out.jsonl"))
print(*sys.modules)
"""
UNUSED = """
asyncio cloudpickle concurrent csv governor.target hashlib importlib.abc lpel.conductor.census
lpel.io.delimited.cells lpel.runtime.processes numpy pyarrow snet.planner.fingerprint snet.state.aggregates
lpel.deadline.estimate logging socket statistics subprocess tempfile zoneinfo
"""


def test_a_small_job_loads_no_module_that_it_does_not_use(path):
    done = subprocess.run(
        [sys.executable, "-c", LIST_MODULES], cwd=path.parent, capture_output=True, text=True
    )

    assert done.returncode == 0, done.stderr
    assert set(UNUSED.split()) & set(done.stdout.split()) == set()


@pytest.mark.parametrize("engine", [[], ["--engine", "processes"]])
def test_files_beside_a_program_do_not_stand_in_for_modules_that_are_loaded_late(path, command, engine):
    for name in ("csv", "fractions", "json", "shutil", "socket", "statistics", "tomllib", "zoneinfo"):
        (path.parent / f"{name}.py").write_text("raise SystemExit('imported')")
    (path.parent / "program.py").write_text("import snet\nnet = snet.fold('k', mean=snet.mean('n'))")

    done = command("run", "program.py", "-i", "in.jsonl", "-o", "out.csv", *engine)

    assert done.returncode == 0, done.stderr
    assert len((path.parent / "out.csv").read_text().splitlines()) == 4
