"""When a detached job runs again, and what is kept of it."""

import json
import shutil
from pathlib import Path

import pytest

import lpel
from lpel.api.sharing.detached import DetachedJobs
from lpel.api.sharing.records import JobRecord
from lpel.api.sharing.store import JobStore
from lpel.wire.messages import Node


def record(checkpoint="saved", **fields):
    return JobRecord(id=1, name="job", submitted=0.0, checkpoint=checkpoint, **fields)


def fail(job, position=0, seconds=1.0):
    job.begin_run(0.0)
    job.note_position(position)
    return job.fail("broken", seconds, most_restarts=3)


def test_pauses_double_until_a_job_that_gets_no_further_is_given_up():
    job = record()

    assert [fail(job) for _ in range(3)] == [0.5, 1, 2]
    assert job.status == "running"
    fail(job)

    assert (job.status, job.restarts, len(job.causes)) == ("failed", 3, 3)
    assert job.error == "broken\nIt failed 4 times without getting any further."


@pytest.mark.parametrize("run", [lambda n: {"position": n}, lambda n: {"seconds": 3600}])
def test_a_job_that_gets_further_or_runs_for_long_is_never_given_up(run):
    job = record()

    assert {fail(job, **run(n)) for n in range(100)} == {0.5}
    assert (job.status, job.restarts, len(job.causes)) == ("running", 100, 20)


def test_a_job_without_checkpoints_fails_at_once():
    fail(job := record(checkpoint=None))

    assert (job.status, job.error, job.restarts) == ("failed", "broken", 0)


def test_a_stopped_server_is_no_failure_of_the_job():
    job = record()
    for _ in range(10):
        job.begin_run(0.0)
        job.suspend("stopped", 1.0)
    job.suspend("stopped between two runs", 2.0)

    assert (job.status, job.failures, job.restarts) == ("running", 0, 10)


def test_jobs_share_a_checkpoint_folder_on_one_machine_or_in_object_storage():
    there, restarted = Node("1", "worker", "10.0.0.2"), Node("2", "worker", "10.0.0.2")

    assert record(node=there).shares_checkpoints_with(record(node=restarted))
    assert record("s3://a/b", node=there).shares_checkpoints_with(record("s3://a/b"))
    assert not record(node=there).shares_checkpoints_with(record())
    assert not record(None).shares_checkpoints_with(record(None))


def resumed(folder):
    store = JobStore("default", folder)
    jobs = DetachedJobs("default", store, 7, lambda: None)
    jobs.resume()
    store.close()
    return [job.listing() for job in jobs.all()]


def test_a_new_server_says_what_became_of_the_jobs_that_cannot_go_on(tmp_path, caplog):
    store = JobStore("default", tmp_path)
    store.add(JobRecord(id=1, name="old", submitted=1, checkpoint="saved", release="RALPEL 0.0"), b"secret")
    store.add(JobRecord(id=2, name="unsaved", submitted=2, began=2), b"secret")
    store.close()
    (newer := store.folder / "000000000003.json").write_text(json.dumps({"format": 2}))

    old, unsaved = resumed(tmp_path)

    assert (old.status, "detached by RALPEL 0.0" in old.error) == ("failed", True)
    assert (unsaved.status, unsaved.error) == ("failed", "the machine went down")
    assert not any(b"secret" in path.read_bytes() for path in store.folder.iterdir())
    assert (newer.exists(), "from a newer release" in caplog.text) == (True, True)


def test_a_record_of_format_1_opens(tmp_path):
    (tmp_path / "default").mkdir(0o700)
    shutil.copy(Path(__file__).with_name("job-format-1.json"), tmp_path / "default")

    [job] = resumed(tmp_path)

    assert (job.name, job.status, job.causes[0].cause) == ("nightly", "finished", "the conductor died")


def test_a_folder_of_jobs_is_private_and_serves_one_server(tmp_path):
    store = JobStore("default", tmp_path)
    store.add(record(), b"")

    assert {path.stat().st_mode & 0o077 for path in (store.folder, *store.folder.iterdir())} == {0}
    with pytest.raises(lpel.InstanceError, match="another server keeps its jobs"):
        JobStore("default", tmp_path)
    store.close()
    store.folder.chmod(0o777)
    with pytest.raises(lpel.InstanceError, match="only you can enter"):
        JobStore("default", tmp_path)
