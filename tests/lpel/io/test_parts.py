"""Folders of parts. Jobs on cores use the errands; a sink by itself shows what readers see at each step."""

import contextlib
import os
import pickle
import queue
import random
import shutil
import signal

import duckdb
import pyarrow.dataset
import pytest

import lpel
import snet
from lpel.io.parts import sink as parts
from lpel.io.parts import staging

same = snet.map(dict)
ROWS = [{"n": n, "line": f"row {n}"} for n in range(3000)]


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(parts, "PART_BYTES", 4000)


def numbers(path):
    """As three readers find them."""
    if not list(path.rglob("part-*")):
        return []
    found = [record["n"] for record in lpel.read(path)]
    if path.suffix == ".parquet":
        database = duckdb.connect(config={"autoinstall_known_extensions": False})
        assert sorted(
            n for (n,) in database.sql(f"select n from '{path}/**/*.parquet'").fetchall()
        ) == sorted(found)
        assert sorted(pyarrow.dataset.dataset(path).to_table()["n"].to_pylist()) == sorted(found)
    return found


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv.gz", "a.tsv", "a.parquet", "a.txt.zst", "a.xml"])
def test_the_parts_in_order_hold_what_one_file_would(session, small_parts, name, tmp_path):
    records = [{"<n>": n} for n in range(3000)] if "xml" in name else ROWS
    lpel.run(same, records, lpel.write(tmp_path / f"whole-{name}"), inline=True)

    session.submit(same, records, lpel.write(tmp_path / name, parts=True)).wait()

    assert list(lpel.read(tmp_path / name)) == list(lpel.read(tmp_path / f"whole-{name}"))
    assert sorted(os.listdir(tmp_path)) == [name, f"whole-{name}"]
    assert {part.removesuffix(name[1:])[:5] for part in os.listdir(tmp_path / name)} == {"part-"}


def test_the_client_writes_nothing_and_a_small_output_is_one_part(session, tmp_path, monkeypatch):
    monkeypatch.setattr(staging.Staging, "add", None)
    net = snet.tee(snet.to("all"), snet.box(lambda n: {"odd": n % 2}) >> snet.to("apart"))
    sinks = {
        "all": lpel.write(tmp_path / "all.parquet", parts=True),
        "apart": lpel.write(tmp_path / "apart.csv", partition_by="odd"),
    }

    session.submit(net, ROWS, sinks, checkpoint=tmp_path / "saved", checkpoint_every="1ms").wait()

    assert os.listdir(tmp_path / "all.parquet") == ["part-000000.parquet"]
    assert len(list((tmp_path / "apart.csv").rglob("part-*"))) == 2
    assert numbers(tmp_path / "all.parquet") == sorted(numbers(tmp_path / "apart.csv")) == list(range(3000))


def test_the_client_writes_what_the_cores_cannot_see(session, tmp_path, monkeypatch):
    """The cores find a folder at the same path, but it is not the one that this run has marked."""
    monkeypatch.setattr(staging.Staging, "claim", lambda self: None)
    monkeypatch.setattr(staging.Staging, "is_claimed", lambda self: True)
    add, added = staging.Staging.add, []
    monkeypatch.setattr(staging.Staging, "add", lambda *a, **k: added.append(1) or add(*a, **k))

    session.submit(same, ROWS, lpel.write(tmp_path / "out.parquet", parts=True)).wait()

    assert (added, numbers(tmp_path / "out.parquet")) == ([1], list(range(3000)))


@pytest.mark.parametrize("has_checkpoints", [False, True])
def test_an_endless_job_commits_by_time_though_its_source_is_silent(
    anywhere, has_checkpoints, tmp_path, eventually
):
    (log := tmp_path / "in.jsonl").write_text("")
    lpel.run(same, [{"n": -1}], lpel.write(out := tmp_path / "out.jsonl", parts=True), inline=True)
    options = {"checkpoint": tmp_path / "saved", "checkpoint_every": "10ms"} if has_checkpoints else {}
    sink = lpel.write(out, roll="100ms", overwrite=True)
    job = anywhere.submit(same, lpel.read(log, follow=True), sink, **options)

    def shown():
        assert job.status() == "running"
        # The earlier output goes at any moment.
        with contextlib.suppress(FileNotFoundError):
            return "".join(part.read_text() for part in sorted(out.glob("part-*")))

    for n in range(2):
        with log.open("a") as file:
            print(f'{{"n":{n}}}', file=file)
        eventually(lambda: (out / "_UNFINISHED").exists() and shown() == log.read_text())
    job.stop()
    job.wait()

    assert numbers(out) == [0, 1]
    assert {*os.listdir(tmp_path)} - {"saved"} == {"in.jsonl", "out.jsonl"}


def test_parts_that_have_rolled_outlast_a_failure_and_are_not_replaced_unasked(session, tmp_path, eventually):
    records, out = queue.SimpleQueue(), tmp_path / "out.parquet"
    job = session.submit(
        snet.box(lambda n: {"x": 1 / n}), iter(records.get, None), lpel.write(out, roll="10ms")
    )
    records.put({"n": 1})
    eventually(lambda: any(out.glob("part-*")))
    records.put({"n": 0})

    with pytest.raises(snet.BoxError):
        job.wait()
    records.put(None)
    with pytest.raises(lpel.OutputError, match="exists"):
        lpel.run(same, [], lpel.write(out, roll="10ms"), inline=True)
    assert (numbers(out), os.listdir(tmp_path)) == ([1], ["out.parquet"])


def test_a_core_that_dies_while_it_writes_a_part_costs_nothing(small_parts, tmp_path):
    mark = tmp_path / "died"

    @snet.box
    def rig(n):
        if not hasattr(add := staging.Staging.add, "is_rigged"):

            def dying(*arguments, **options):
                name = add(*arguments, **options)
                if not mark.exists():
                    mark.touch()
                    os.kill(os.getpid(), signal.SIGKILL)
                return name

            dying.is_rigged, staging.Staging.add = True, dying
        return {}

    report = lpel.run(rig, ROWS, lpel.write(tmp_path / "out.parquet", parts=True), cores=1)

    assert report.cores_lost == 1
    assert numbers(tmp_path / "out.parquet") == list(range(3000))
    assert sorted(os.listdir(tmp_path)) == ["died", "out.parquet"]


class Killed(BaseException):
    pass


@pytest.mark.parametrize("seed", range(int(os.environ.get("LPEL_SEEDS", 6))))
def test_whenever_a_run_is_killed_readers_see_only_what_a_checkpoint_covers(seed, tmp_path, monkeypatch):
    chance = random.Random(seed)
    monkeypatch.setattr(parts, "PART_BYTES", chance.choice([1, 2000, 1 << 20]))
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    out = tmp_path / chance.choice(["out.parquet", "out.csv"])
    options = {"parts": True, "partition_by": chance.choice([None, "key"]), "overwrite": seed % 3 == 0}
    if options["overwrite"]:
        lpel.run(same, [{"n": -1, "key": 0}], lpel.write(out, **options), inline=True)
    # A type widens half-way.
    records = [{"n": n, "key": n % 3, "x": n if n < 30 else n + 0.5} for n in range(60)]
    checkpoint, replace = (None, 0), os.replace

    def mortal(*paths):
        if "out." in str(paths[1]).removeprefix(str(tmp_path)) and chance.random() < 0.08:
            raise Killed
        replace(*paths)

    def run(sink):
        nonlocal checkpoint
        saved, done = checkpoint
        sink.resume(pickle.loads(saved)) if saved else sink.open()
        while done < len(records):
            sink.write(some := records[done : done + chance.randint(1, 8)])
            done += len(some)
            if done == len(records):
                sink.end(is_complete=True)
            if done == len(records) or chance.random() < 0.5:
                checkpoint = (pickle.dumps(saved := sink.save()), done)
                sink.checkpointed(saved)
        sink.close()

    monkeypatch.setattr(os, "replace", mortal)
    while True:
        (sink := lpel.write(out, **options)).use_folder(tmp_path / "saved" / "output")
        try:
            run(sink)
            break
        except Killed:
            sink._folder.suspend()
        seen = [record["n"] for record in lpel.read(out)] if list(out.rglob("part-*")) else []
        assert seen == [-1] or (len(set(seen)) == len(seen) and set(seen) <= set(range(checkpoint[1])))

    assert sorted(numbers(out)) == list(range(60))
    assert os.listdir(tmp_path) == [out.name] and not (out / "_UNFINISHED").exists()


def test_a_checkpoint_whose_staged_records_are_gone_is_refused(tmp_path):
    (first := lpel.write(tmp_path / "out.csv", parts=True)).open()
    first.write(ROWS)
    first.checkpointed(saved := first.save())
    first.suspend()
    shutil.rmtree(saved["staging"])

    with pytest.raises(lpel.OutputError, match="gone or changed"):
        lpel.write(tmp_path / "out.csv", parts=True).resume(saved)


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("-", {"parts": True}, "need a folder"),
        ("out", {"roll": "soon"}, "roll"),
        ("out", {"roll": 0}, "roll must be"),
        ("mqtt://localhost/a", {"roll": "1s"}, "takes neither parts"),
    ],
)
def test_what_cannot_be_a_folder_is_refused(path, options, message):
    with pytest.raises(lpel.Error, match=message):
        lpel.write(path, **options).check()


@pytest.mark.parametrize("had_parts", [False, True])
def test_a_job_resumes_only_in_the_form_that_it_began_with(had_parts, tmp_path):
    def run(parts):
        sink = lpel.write(tmp_path / "out.csv", parts=parts)
        lpel.run(same, ROWS[:1], sink, inline=True, checkpoint=tmp_path / "saved")

    run(had_parts)
    with pytest.raises(lpel.OutputError, match=r"in parts, not as one|as one file, not in parts"):
        run(not had_parts)


def test_the_command_writes_parts(command, tmp_path):
    (tmp_path / "net.py").write_text("import snet\nnet = snet.map(dict)\n")

    done = command("run", "net.py", "-o", "out.txt.gz", "--roll", "1min", stdin="a\nb\n")

    assert done.returncode == 0, done.stderr
    assert os.listdir(tmp_path / "out.txt.gz") == ["part-000000.txt.gz"]
    assert list(lpel.read(tmp_path / "out.txt.gz")) == [{"line": "a"}, {"line": "b"}]
