import contextlib
import json
import os
import random
import subprocess
import sys
import time
from collections import Counter

import psutil
import pytest

import lpel
import snet

SEEDS = range(int(os.environ.get("LPEL_SEEDS", "1")))
FILES = {"odd": "odd.csv", "even": "even.jsonl.gz", "seen": "seen.parquet", "tens": "tens.jsonl"}
PROGRAM = """
import os, snet

def mortal(record):
    if record["id"] % 500 == 250 and not os.path.exists(mark := f"died-{record['id']}"):
        open(mark, "w").close()
        os._exit(1)
    return record

net = snet.map(mortal) >> snet.tee(
    snet.branch(lambda record: record["id"] % 2, snet.to("odd"), snet.to("even")),
    snet.stateful(lambda n, record: (n + 1, {"id": record["id"], "seen": n}), "key", 0) >> snet.to("seen"),
    snet.window(snet.tumbling(10), time="id", lateness=0, total=snet.sum("key"))
    >> snet.select("total") >> snet.to("tens"),
)
"""

halves = snet.branch(lambda record: record["id"] % 2, snet.to("odd"), snet.to("even"))
RECORDS = [{"id": n} for n in range(600)]


def expected_of(records):
    counts, seen = Counter(), []
    for record in records:
        seen.append({"id": record["id"], "seen": counts[record["key"]]})
        counts[record["key"]] += 1
    tens = [{"total": sum(r["key"] for r in records[n : n + 10])} for n in range(0, len(records), 10)]
    return {"odd": records[1::2], "even": records[::2], "seen": seen, "tens": tens}


@pytest.mark.parametrize("seed", SEEDS)
def test_every_sink_gets_its_records_once_and_in_order_through_lost_cores_and_kills(seed, tmp_path):
    rng = random.Random(seed)
    records = [{"id": n, "key": rng.randrange(20)} for n in range(1500)]
    (tmp_path / "in.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    (tmp_path / "program.py").write_text(PROGRAM)
    checkpoint = tmp_path / "saved" / "checkpoint"

    def start():
        arguments = "run program.py -i in.jsonl --checkpoint saved --checkpoint-every 20ms --rate 1500 --json"
        outputs = [f"--output={name}={file}" for name, file in FILES.items()]
        varied = [f"--cores={rng.randint(1, 2)}", *["--no-fuse"] * rng.randrange(2)]
        command = [sys.executable, "-m", "lpel", *arguments.split(), *outputs, *varied]
        return subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True)

    for _ in range(2):
        with start() as run:
            versions, wanted = set(), rng.randint(4, 7)
            while len(versions) < wanted and run.poll() is None:
                versions.add(checkpoint.exists() and checkpoint.read_bytes())
                time.sleep(0.002)
            time.sleep(rng.uniform(0, 0.03))
            with contextlib.suppress(psutil.NoSuchProcess):
                psutil.Process(run.pid).kill()
    with start() as run:
        report = json.loads(run.stdout.read())

    assert run.returncode == 0
    assert {name: list(lpel.read(tmp_path / file)) for name, file in FILES.items()} == expected_of(records)
    assert sum(report["records_by_sink"].values()) == report["records_out"]
    assert not list(tmp_path.glob("*.partial"))


def test_files_and_functions_mix_and_the_report_counts_each(anywhere, tmp_path):
    net = snet.tee(halves, snet.where(lambda record: False) >> snet.to("none"))
    odd, large = [], [record | {"text": f"{record['id']:9000}"} for record in RECORDS]
    sinks = {
        "even": lpel.write(tmp_path / "even.jsonl"),
        "odd": odd.append,
        "none": lpel.write(tmp_path / "none"),
    }

    report = anywhere.submit(net, large, sinks).wait()

    assert (odd, list(lpel.read(tmp_path / "even.jsonl"))) == (large[1::2], large[::2])
    assert (tmp_path / "none").read_text() == ""
    assert report.records_by_sink == {"odd": 300, "even": 300, "none": 0}
    assert "300 to odd, 300 to even, 0 to none" in str(report)


def test_results_are_counted_when_they_are_discarded_sampled_or_simulated():
    odd, counts = [], {"odd": 300, "even": 300}
    sinks = {"odd": odd.append, "even": len}

    assert lpel.run(halves, RECORDS, inline=True).records_by_sink == counts
    assert lpel.run(halves, RECORDS, sinks, inline=True, deadline=0.3).records_by_sink == counts
    assert lpel.simulate(halves, RECORDS, sinks, service=0.001, rate=100).records_by_sink == counts
    assert odd == RECORDS[1::2] * 2


def test_sinks_that_do_not_fit_the_net_or_each_other_are_refused_before_any_is_touched(tmp_path):
    def refused(message, sinks, net=halves, **options):
        with pytest.raises(lpel.OutputError, match=message):
            lpel.run(net, RECORDS, sinks, inline=True, **options)

    def file(name="a.jsonl", **options):
        return lpel.write(tmp_path / name, **options)

    (tmp_path / "link.jsonl").symlink_to("a.jsonl")
    refused("sends to 'even', but no sink has that name", {"odd": file(), "evn": print})
    refused("nothing can reach the sink 'third'", {"odd": file(), "even": print, "third": print})
    refused("needs a dict of sinks", file())
    refused("the net has no snet.to", {"odd": file()}, net=snet.map(dict))
    refused("To write a file, pass lpel.write", {"odd": "odd.csv", "even": print})
    refused("'odd' and the sink 'even' both write", {"odd": file(), "even": file("link.jsonl")})
    refused("both write standard output", {"odd": lpel.write("-"), "even": lpel.write("-")})
    refused("the sink for errors both write", {"odd": file(), "even": print}, errors=file())
    refused("is inside", {"odd": file("d", partition_by="id"), "even": file("d/e.csv")})
    refused("one object", dict.fromkeys(["odd", "even"], lpel.Sink()))
    assert os.listdir(tmp_path) == ["link.jsonl"]


@pytest.mark.parametrize("method", ["open", "write", "close"])
@pytest.mark.parametrize("failing", ["odd", "even"])
def test_a_sink_that_fails_leaves_the_other_as_a_failed_job_does(method, failing, tmp_path):
    (tmp_path / "out.csv").write_text("earlier")
    broken = type("Broken", (lpel.Sink,), {"write": lambda *_: None, method: lambda *_: 1 / 0})()
    file = lpel.write(tmp_path / "out.csv", overwrite=True)

    with pytest.raises(ZeroDivisionError):
        lpel.run(halves, RECORDS, {"odd": file, "even": file, failing: broken}, inline=True)

    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out.csv", "earlier")]


def test_no_file_gets_its_name_if_another_cannot(tmp_path):
    def intruding():
        yield from RECORDS
        (tmp_path / "even").write_text("another's")

    with pytest.raises(lpel.OutputError, match="even exists"):
        lpel.run(
            halves, intruding(), {name: lpel.write(tmp_path / name) for name in ("odd", "even")}, inline=True
        )

    assert os.listdir(tmp_path) == ["even"]


@pytest.mark.parametrize("last", ["even.csv", "even.parquet"])
def test_the_next_run_finishes_the_outputs_that_were_not_yet_closed(last, tmp_path, monkeypatch):
    def run():
        sinks = {"odd": lpel.write(tmp_path / "odd.jsonl"), "even": lpel.write(tmp_path / last)}
        lpel.run(halves, RECORDS, sinks, checkpoint=tmp_path / "saved", inline=True)

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("lpel.io.json_sink.JsonSink.close", lambda self: 1 / 0)
        run()
    run()

    assert [list(lpel.read(tmp_path / name)) for name in (last, "odd.jsonl")] == [RECORDS[::2], RECORDS[1::2]]


def stop_halfway(net, sinks, folder, eventually):
    halting = lpel.Trace([0, 0.5], [200, 400], end=400)
    with lpel.launch(inline=True) as session:
        job = session.submit(net, RECORDS, sinks, checkpoint=folder / "saved", trace=halting)
        eventually(lambda: job.report().records_finished > 100)
        job.stop()
        return job.wait().records_in


def test_a_sink_may_come_or_go_only_with_accept_changes(tmp_path, eventually):
    def resume(*names, **options):
        net = snet.tee(*map(snet.to, names))
        sinks = {name: lpel.write(tmp_path / f"{name}.jsonl") for name in names}
        return lpel.run(net, RECORDS, sinks, checkpoint=tmp_path / "saved", inline=True, **options)

    sinks = {name: lpel.write(tmp_path / f"{name}.jsonl") for name in "ab"}
    done = stop_halfway(snet.tee(snet.to("a"), snet.to("b")), sinks, tmp_path, eventually)
    with pytest.raises(lpel.CheckpointError, match="'c' gets only the results from here on"):
        resume("a", "c")
    report = resume("a", "c", accept_changes=True)

    assert "what the sink 'b' has written stays unfinished" in report.warnings
    assert [list(lpel.read(tmp_path / f"{name}.jsonl")) for name in "ac"] == [RECORDS, RECORDS[done:]]
    assert resume("a", "c").records_in == 0
    with pytest.raises(lpel.CheckpointError, match="has finished, and it had other sinks"):
        resume("a", "d", accept_changes=True)


class Upserts(lpel.Sink):
    idempotent = True

    def __init__(self, table):
        self.table = table

    def open(self):
        self.held = []

    def write(self, records):
        self.held += records

    def flush(self):
        self.table |= {record["id"]: record for record in self.held}
        self.held = []

    close = flush


class AsyncUpserts(Upserts):
    async def flush(self):
        super().flush()


@pytest.mark.parametrize("kind", [Upserts, AsyncUpserts])
@pytest.mark.parametrize("seed", SEEDS)
def test_idempotent_sinks_lose_nothing_through_failures(kind, seed, tmp_path):
    odd, even, calls = {}, {}, []
    failures = set(random.Random(seed).sample(range(201, 600, 2), 3))

    @lpel.idempotent
    def upsert(record):
        calls.append(record)
        if record["id"] in failures:
            failures.remove(record["id"])
            raise ConnectionError
        odd[record["id"]] = record

    def run():
        options = {"checkpoint": tmp_path, "checkpoint_every": "5ms", "rate": 3000, "inline": True}
        return lpel.run(halves, RECORDS, {"odd": upsert, "even": kind(even)}, **options)

    while failures:
        with pytest.raises(ConnectionError):
            run()

    assert run().records_skipped > 0
    assert (list(odd.values()), list(even.values())) == (RECORDS[1::2], RECORDS[::2])
    calls.clear()
    assert (run().status, calls) == ("finished", [])


def test_only_a_sink_that_says_so_counts_as_idempotent(tmp_path, eventually):
    def run(odd):
        lpel.run(halves, RECORDS, sinks | {"odd": odd}, checkpoint=tmp_path / "saved", inline=True)

    sinks = {"odd": lpel.idempotent(len), "even": lpel.idempotent(len)}
    stop_halfway(halves, sinks, tmp_path, eventually)

    with pytest.raises(lpel.CheckpointError, match=r"the sink 'odd' cannot resume.*lpel\.idempotent"):
        run(len)
    with pytest.raises(lpel.CheckpointError, match="the sink 'odd' is of another kind"):
        run(lpel.write(tmp_path / "odd"))
    with pytest.raises(lpel.OutputError, match="for your own sinks"):
        lpel.idempotent(lpel.write("-"))


HALVES = 'import snet\nnet = snet.branch(lambda r: int(r["line"]) % 2, snet.to("odd"), snet.to("even"))'


@pytest.mark.parametrize(
    ("program", "outputs", "message"),
    [
        (HALVES, "", "--output odd=FILE --output even=FILE"),
        (HALVES, "-o out.csv", "each output needs its name"),
        (HALVES, "-o odd=a -o odd=b", "odd= is given twice"),
        (HALVES, "-o odd=a", "sends to 'even', but no sink"),
        (HALVES, "-o odd=a.csv -o even=b.csv --columns line", "are for one output"),
        ("import snet\nnet = snet.map(dict)", "-o odd=a -o even=b", "the net has no snet.to"),
    ],
)
def test_the_command_line_says_what_is_wrong_with_its_outputs(program, outputs, message, command, tmp_path):
    (tmp_path / "program.py").write_text(program)

    done = command("run", "program.py", *outputs.split())

    assert (done.returncode, message in done.stderr) == (1, True), done.stderr


def test_one_output_may_be_a_pipe_and_options_go_to_those_that_they_suit(command, tmp_path):
    (tmp_path / "program.py").write_text(HALVES)
    options = ["-o", "odd=-", "-o", "even=a=b.csv", "--output-delimiter", ";", "--inline", "--json"]

    done = command("run", "program.py", *options, stdin="1\n2\n")

    assert (done.stdout, (tmp_path / "a=b.csv").read_text().split()) == ('{"line":"1"}\n', ["line", "2"])
