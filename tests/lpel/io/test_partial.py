"""What killed runs leave beside an output, and what must stay there."""

import os
import shutil
import subprocess
import sys

import pytest

import lpel
import snet


def run(path, **options):
    lpel.run(snet.map(dict), [{"n": 0}], lpel.write(path, overwrite=True), inline=True, **options)


def begun(path, checkpoint=None):
    sink = lpel.write(path, overwrite=True)
    if checkpoint:
        sink = sink.with_checkpoints or sink
        checkpoint.mkdir(exist_ok=True)
        (checkpoint / "checkpoint").touch()
        sink.use_folder(checkpoint / "output")
    sink.open()
    sink.write([{"n": 1}])
    return sink


def test_the_next_run_in_a_folder_removes_what_a_killed_one_left(tmp_path):
    script = (
        "import lpel, os\nfor name in 'a.csv', 'b.jsonl':\n  (sink := lpel.write(name)).open()\nos._exit(1)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | {"PYTHONPATH": os.getcwd()})
    assert list(tmp_path.glob("b.jsonl.*.partial"))

    run(tmp_path / "a.csv")

    assert os.listdir(tmp_path) == ["a.csv"]


def test_a_running_job_and_files_that_are_not_known_to_be_abandoned_are_left_alone(tmp_path):
    (released := tmp_path / "a.jsonl.0123abcd.partial").touch()
    running = begun(tmp_path / "a.jsonl")

    run(tmp_path / "a.jsonl")
    running.close()

    assert list(lpel.read(tmp_path / "a.jsonl")) == [{"n": 1}]
    assert sorted(os.listdir(tmp_path)) == ["a.jsonl", released.name]


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
@pytest.mark.parametrize("then", ["resumed", "moved", "deleted", "begun again"])
def test_what_a_checkpoint_needs_stays_as_long_as_the_checkpoint(name, then, tmp_path):
    (tmp_path / "out").mkdir()
    path, checkpoint = tmp_path / "out" / name, tmp_path / "saved"
    run(path)
    killed = begun(path, checkpoint)
    saved = killed.save()
    killed.suspend()

    if then == "moved":
        checkpoint = checkpoint.rename(tmp_path / "moved")
        run(path.with_name("other.csv"))
        path.with_name("other.csv").unlink()
    elif then == "begun again":
        (again := begun(path, checkpoint)).save()
        again.close()
    else:
        if then == "deleted":
            shutil.rmtree(checkpoint)
        run(path)
    if then in ("resumed", "moved"):
        resumed = lpel.write(path, overwrite=True)
        resumed = resumed.with_checkpoints or resumed
        resumed.use_folder(checkpoint / "output")
        resumed.resume(saved)
        resumed.close()

    assert list(lpel.read(path)) == [{"n": 0 if then == "deleted" else 1}]
    assert os.listdir(path.parent) == [name]


def test_parts_that_a_checkpoint_needs_are_replaced_only_when_asked(tmp_path):
    killed = begun(tmp_path / "a.parquet", tmp_path / "saved")
    killed.checkpointed(killed.save())
    killed.suspend()

    with pytest.raises(lpel.OutputError, match="exists"):
        lpel.write(tmp_path / "a.parquet").check()
    shutil.rmtree(tmp_path / "saved")
    lpel.write(tmp_path / "a.parquet").check()


def test_files_are_written_where_there_are_no_locks(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "fcntl", None)

    begun(tmp_path / "a.csv").close()

    assert os.listdir(tmp_path) == ["a.csv"]
