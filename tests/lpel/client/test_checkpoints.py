import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import msgspec
import psutil
import pytest

import lpel
import snet
from tests.lpel.client.processes import is_alive

SAMPLE = Path(__file__).with_name("checkpoint-format-1")
RECORDS = [{"id": n, "key": n % 7, "source": "ab"[n % 2]} for n in range(600)]


def every_kind_of_state():
    """The stored sample was made with this net and `RECORDS`: change neither."""
    return snet.tee(
        snet.fold("key", n=snet.count(), mean=snet.mean("id")),
        snet.stateful(lambda n, record: (n + 1, {"seen": n}), "key", 0),
        snet.stateful(lambda n, record: (n + 1, {"fresh": n}), "key", 0, ttl=50, time="id"),
        snet.window(snet.sliding(40, 20), "key", time="id", top=snet.max("id")),
        snet.window(snet.session(8), "key", time="id", n=snet.count()),
        snet.window(snet.counted(9), "key", n=snet.sum("id")),
        snet.join("a", "b", key="key", time="id", within=8, how="outer"),
        snet.map(lambda record: {"ab"[record["id"] % 3 > 0]: record["id"]})
        >> snet.sync("a", "b").star({"a", "b"}),
    )


def undisturbed(net, records=RECORDS):
    return json.loads(json.dumps(list(lpel.stream(net, records, inline=True))))


def by_branch(records):
    """When a step that goes by time emits depends on whether its input is paced, but not what it emits."""
    return sorted(records, key=list)


def stop_halfway(net, source, folder, eventually, cores=2, **options):
    # After the first 200 they trickle, so the job is still there to stop however late that comes.
    halting = lpel.Trace([0, 0.5], [200, 400], end=400)
    with lpel.launch(inline=True, cores=cores) as session:
        sink = lpel.write(folder / "out.jsonl")
        job = session.submit(net, source, sink, checkpoint=folder / "saved", trace=halting, **options)
        eventually(lambda: job.report().records_finished > 100)
        job.stop()
        return job.wait()


def resume(net, source, folder, **options):
    return lpel.run(
        net, source, lpel.write(folder / "out.jsonl"), checkpoint=folder / "saved", inline=True, **options
    )


def test_a_stopped_job_resumes_on_another_core_count_and_a_finished_one_does_nothing(tmp_path, eventually):
    net = every_kind_of_state()

    stopped = stop_halfway(net, RECORDS, tmp_path, eventually)
    assert (stopped.status, (tmp_path / "out.jsonl").exists()) == ("stopped", False)
    resumed = resume(net, RECORDS, tmp_path, chip="scc-island", governor="max")
    again = resume(net, RECORDS, tmp_path)

    assert (resumed.records_skipped, resumed.records_in) == (stopped.records_in, 600 - stopped.records_in)
    assert (again.status, again.records_in) == ("finished", 0)
    assert by_branch(lpel.read(tmp_path / "out.jsonl")) == by_branch(undisturbed(net))
    assert sorted(os.listdir(tmp_path)) == ["out.jsonl", "saved"]


class Collecting(lpel.Sink):
    def __init__(self, records=()):
        self.records = list(records)

    def write(self, records):
        self.records += records

    def save(self):
        return len(self.records)

    def resume(self, saved):
        self.saved = saved
        del self.records[saved:]


def test_a_stored_checkpoint_of_format_1_opens(tmp_path):
    shutil.copytree(SAMPLE, tmp_path / "saved")
    expected, sink = list(lpel.stream(every_kind_of_state(), RECORDS, inline=True)), Collecting()

    report = lpel.run(every_kind_of_state(), RECORDS, sink, checkpoint=tmp_path / "saved", inline=True)

    assert 0 < report.records_skipped < 600
    assert sink.saved + len(sink.records) == len(expected)
    for labels in set(map(tuple, expected)):
        rest, whole = ([r for r in records if tuple(r) == labels] for records in (sink.records, expected))
        assert rest == whole[-len(rest) :]


def test_what_cannot_be_resumed_is_refused_with_its_cause(tmp_path, eventually):
    def counting(label="key", step=1):
        return snet.box(lambda id: {"id": id + step}) >> snet.fold(label, n=snet.count())

    stop_halfway(counting(), RECORDS, tmp_path, eventually)
    file = tmp_path / "saved" / "checkpoint"
    good = file.read_bytes()

    def refused(message, net=None, source=RECORDS, data=good):
        file.write_bytes(data)
        with pytest.raises(lpel.CheckpointError, match=message):
            resume(net or counting(), source, tmp_path)

    refused("the input has changed", source=[*RECORDS[:-1], {"id": 0, "key": 0}])
    refused("fold 'n by key' is gone, and its state is dropped", net=counting("id"))
    refused("^(?!.*is gone;).*is gone, and", net=counting("id"))
    one_more = counting().parts[0] >> snet.fold("key", n=snet.count(), m=snet.count())
    refused(r"^(?!.*(is gone|is new;)).*m=count\(\) in the fold 'n, m by key' is new", net=one_more)
    refused("the program has changed", net=counting(step=2))
    refused("it is damaged", data=good[:-1])
    refused("it is damaged", data=b"")
    refused("format 3, from a newer release", data=good.replace(b"checkpoint 2", b"checkpoint 3", 1))
    refused("a source that can be replayed", source=iter(RECORDS))
    with pytest.raises(lpel.CheckpointError, match="cannot be taken back"):
        list(lpel.stream(counting(), RECORDS, checkpoint=tmp_path / "saved"))
    with pytest.raises(lpel.OutputError, match="the checkpoint is of a job that wrote"):
        lpel.run(counting(), RECORDS, lpel.write(tmp_path / "other"), checkpoint=file.parent, inline=True)
    with lpel.launch(inline=True) as session:
        sink = lpel.write(tmp_path / "out.jsonl")
        job = session.submit(counting(), RECORDS, sink, checkpoint=file.parent, rate=0.1)
        with pytest.raises(lpel.CheckpointError, match="in use by another job"):
            resume(counting(), RECORDS, tmp_path)
        job.cancel()
    resume(counting(step=2), RECORDS, tmp_path, accept_changes=True)
    assert list(lpel.read(tmp_path / "out.jsonl")) == undisturbed(counting())


PROGRAM = """
import dataclasses, snet

@dataclasses.dataclass(frozen=True)
class Key:
    number: int

@snet.box
def check(id):
    return {"share": 1 / (id % 500)}

def add(total, record):
    return total + record["id"], record | {"sum": total}

net = check >> snet.stateful(add, lambda record: Key(record["key"]), 0)
"""


@pytest.fixture
def start(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "in.jsonl").write_text("".join(f'{{"id": {n}, "key": {n % 7}}}\n' for n in range(6000)))

    def start(options):
        command = [sys.executable, "-m", "lpel", "run", "program.py", *options.split()]
        return psutil.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    return start


def test_killing_everything_at_any_moment_loses_and_repeats_nothing(start, tmp_path, eventually):
    rng = random.Random(2)
    assert start("-i in.jsonl -o plain.jsonl --errors plain-errors.jsonl --inline").wait() == 0
    options = "-i in.jsonl -o out.jsonl --errors errors.jsonl --checkpoint saved --checkpoint-every 20ms"
    file = tmp_path / "saved" / "checkpoint"

    for where in ["--inline", "--cores 1", "--inline --cores 2", "--inline"]:
        before = file.exists() and file.stat().st_mtime_ns
        process = start(f"{options} --rate 500 {where}")
        eventually(lambda before=before: file.exists() and file.stat().st_mtime_ns != before)
        time.sleep(rng.uniform(0.1, 0.5))
        eventually(lambda: msgspec.msgpack.decode(file.read_bytes().partition(b"\n")[2])["position"])
        family = process.children(recursive=True)
        process.kill()
        process.communicate()
        # Nothing of a private instance outlives its owner for long.
        eventually(lambda family=family: not any(map(is_alive, family)))
        assert not (tmp_path / "out.jsonl").exists()
    last = start(f"{options} --inline")

    assert "resuming after" in last.communicate()[1]
    assert (tmp_path / "out.jsonl").read_bytes() == (tmp_path / "plain.jsonl").read_bytes()
    assert (tmp_path / "errors.jsonl").read_bytes() == (tmp_path / "plain-errors.jsonl").read_bytes()
    assert list(tmp_path.glob("*.partial")) == []


def has_written(folder):
    return any(path.stat().st_size for path in folder.glob("out.jsonl.*.partial"))


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
def test_the_first_signal_drains_checkpoints_and_reports(start, tmp_path, eventually, sent):
    options = (
        "-i in.jsonl -o out.jsonl --errors errors.jsonl --checkpoint saved --checkpoint-every 1h --inline"
    )
    process = start(f"{options} --rate 500")
    eventually(lambda: has_written(tmp_path))

    process.send_signal(sent)

    summary = process.communicate()[1]
    taken = summary.split(" records in")[0].split()[-1]
    assert (process.returncode, "(stopped)" in summary) == (128 + sent, True)
    assert f"resuming after {taken}\n" in start(options).communicate()[1]
    assert len((tmp_path / "out.jsonl").read_text().splitlines()) == 6000 - 12


def test_stopping_a_live_source_flushes_its_state_and_keeps_the_file(start, tmp_path, eventually):
    (tmp_path / "program.py").write_text(
        "import snet\nnet = snet.tee(snet.map(dict), snet.fold(None, n=snet.count()))"
    )
    process = start("-o out.jsonl --inline")
    process.stdin.write("a\nb\n")
    process.stdin.flush()
    eventually(lambda: any(path.read_text().count("\n") == 2 for path in tmp_path.glob("*.partial")))

    process.terminate()

    assert process.wait() == 0
    assert list(lpel.read(tmp_path / "out.jsonl")) == [{"line": "a"}, {"line": "b"}, {"n": 2}]
    process.communicate()


def test_the_second_signal_stops_at_once_and_keeps_the_previous_output(start, tmp_path, eventually):
    program = "import time, snet\nnet = snet.map(lambda record: open('stuck', 'w') and time.sleep(1000))"
    (tmp_path / "program.py").write_text(program)
    (tmp_path / "out.jsonl").write_text("previous")
    process = start("-i in.jsonl -o out.jsonl --overwrite --cores 1")
    eventually((tmp_path / "stuck").exists)

    process.send_signal(signal.SIGINT)
    while "finishing what is in flight" not in process.stderr.readline():
        pass
    process.send_signal(signal.SIGINT)

    assert process.communicate(timeout=30)[1] == "lpel: interrupted\n"
    assert (process.returncode, (tmp_path / "out.jsonl").read_text()) == (130, "previous")
    assert list(tmp_path.glob("*.partial")) == []
