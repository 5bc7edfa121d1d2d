"""Folders of parts, splits and checkpoints in object storage. test_enclosed.py runs these."""

import errno
import itertools
import json
import os

import pyarrow.dataset
import pytest

import lpel
import snet
from lpel.client.checkpoints import stored
from lpel.client.checkpoints.saved import Saved
from lpel.io.objects.path import ObjectPath
from lpel.io.objects.url import object_at
from tests.s3 import ACCESS_KEY, SECRET_KEY

same = snet.map(dict)
ROWS = [{"n": n, "key": n % 3} for n in range(300)]


def save(url, records, **options):
    return lpel.run(same, records, lpel.write(url, **options), inline=True)


def in_order(url):
    return sorted(lpel.read(url), key=lambda record: record["n"])


def test_cores_write_partitions_that_replace_an_earlier_output_only_when_asked(s3, session, bucket):
    name = "out.csv.gz"
    save(url := f"s3://{bucket}/{name}", [{"n": -1, "key": 7}], partition_by="key")

    with pytest.raises(lpel.OutputError, match="exists"):
        save(url, ROWS, partition_by="key")
    with pytest.raises(snet.BoxError):
        failing = snet.box(lambda n: {"x": 1 / (n - 299)})
        session.submit(failing, ROWS, lpel.write(url, parts=True, overwrite=True)).wait()
    assert s3.keys(bucket) == [f"{name}/key=7/part-000000{name[3:]}"]
    session.submit(same, ROWS, lpel.write(url, partition_by="key", overwrite=True)).wait()

    assert s3.keys(bucket) == [f"{name}/key={key}/part-000001{name[3:]}" for key in range(3)]
    assert in_order(url) == ROWS


def test_a_run_that_was_given_up_commits_nothing_and_readers_see_no_staged_part(
    s3, bucket, tmp_path, monkeypatch
):
    monkeypatch.setattr("lpel.io.parts.sink.PART_BYTES", 1)
    first, second = (lpel.write(f"s3://{bucket}/out/") for _ in range(2))
    first.open()
    first.write(ROWS[:100])
    first.checkpointed(first.save())
    first.write(ROWS[100:200])
    saved = first.save()
    first.write([{"n": -1, "key": 0}])
    stale = first.save()

    with object_at(f"s3://{bucket}").bucket.files() as files:
        assert pyarrow.dataset.dataset(f"{bucket}/out", filesystem=files).to_table().to_pylist() == ROWS[:100]
    assert list(lpel.read(f"s3://{bucket}/out/**")) == ROWS[:100]
    second.resume(saved)
    with pytest.raises(lpel.OutputError, match="taken it over"):
        first.checkpointed(stale)
    with pytest.raises(lpel.OutputError, match="taken the output over"):
        first.write([{"n": -2, "key": 0}])
    first.abort()
    second.write([{"n": n, "key": n % 3 + 0.0} for n in range(200, 300)])
    second.close()

    assert list(lpel.read(f"s3://{bucket}/out")) == ROWS
    assert s3.keys(bucket) == [f"out/part-00000{n}.parquet" for n in range(3)]


def test_readers_see_no_part_of_a_commit_that_was_cut_short(s3, bucket, monkeypatch):
    def listed():
        return s3.get(f"{bucket}/out/_symlink_format_manifest/manifest").decode().split()

    def rename_some(staged, target, rename=ObjectPath.rename):
        # The last to begin, since a failure cancels those that have not.
        if next(renames) == 2:
            raise OSError(errno.EIO, "it is gone")
        rename(staged, target)

    monkeypatch.setattr("lpel.io.parts.sink._ROLL_SECONDS", -1)
    url, renames = f"s3://{bucket}/out", itertools.count()
    first, second = (lpel.write(url, partition_by="key") for _ in range(2))
    first.use_checkpoint("saved")
    first.open()
    first.write(ROWS[:100])
    first.checkpointed(first.save())
    first.write(ROWS[100:])
    saved = first.save()
    with monkeypatch.context() as patch, pytest.raises(lpel.OutputError, match="it is gone"):
        patch.setattr(ObjectPath, "rename", rename_some)
        first.checkpointed(saved)

    assert sum(key.endswith("/part-000001.parquet") for key in s3.keys(bucket)) == 2
    assert listed() == [f"{url}/key={key}/part-000000.parquet" for key in range(3)]
    assert in_order(url) == ROWS[:100]
    second.resume(saved)
    assert (len(listed()), in_order(url)) == (6, ROWS)


@pytest.mark.parametrize("output", ["out.jsonl", "out.parquet"])
def test_a_failed_job_resumes_with_nothing_on_its_disk(s3, session, bucket, output, tmp_path, monkeypatch):
    # The cores must fetch their own ranges.
    monkeypatch.delattr("lpel.io.chunk.Chunk.carried")
    records = [{"n": n, "key": n % 7, "padding": "x" * 40} for n in range(20_000)]
    s3.put(f"{bucket}/in.jsonl", "".join(json.dumps(record) + "\n" for record in records).encode())
    (fault := tmp_path / "fault").touch()

    @snet.box
    def check(n):
        if n == 19_000 and fault.exists():
            raise ValueError
        return {}

    def run():
        net = check >> snet.window(snet.counted(100), "key", total=snet.sum("n"))
        source, sink = lpel.read(f"s3://{bucket}/in.jsonl"), lpel.write(f"s3://{bucket}/{output}")
        return session.submit(
            net, source, sink, checkpoint=f"s3://{bucket}/saved", checkpoint_every="1ms"
        ).wait()

    with pytest.raises(snet.BoxError):
        run()
    for key in s3.keys(bucket):
        assert not any(secret.encode() in s3.get(f"{bucket}/{key}") for secret in (ACCESS_KEY, SECRET_KEY))
    fault.unlink()
    report = run()
    run()

    net = snet.window(snet.counted(100), "key", total=snet.sum("n"))
    assert list(lpel.read(f"s3://{bucket}/{output}")) == list(lpel.stream(net, records, inline=True))
    assert report.records_skipped + report.records_in == len(records) and SECRET_KEY not in report.to_json()
    written = output if output == "out.jsonl" else f"{output}/part-000000.parquet"
    assert s3.keys(bucket) == ["in.jsonl", written, "saved/checkpoint", "saved/lock"]


def test_a_folder_is_refused_while_its_job_lives_and_taken_over_when_that_is_silent(bucket, monkeypatch):
    class Keeping(lpel.Sink):
        def use_folder(self, folder):
            self.file = folder / "journal"

    def opened():
        folder = stored.StoredCheckpoints(f"s3://{bucket}/saved")
        folder.lend_to(lpel.Source(), {"sink": (sink := Keeping())})
        return folder, sink.file

    first, file = opened()
    file.parent.mkdir()
    for text in ("old", "newer"):
        file.write_text(text)
        first.write(saved := Saved(program={}, source=""))
    monkeypatch.setattr(stored.time, "sleep", lambda seconds: first._give_sign_of_life())
    with pytest.raises(lpel.CheckpointError, match="in use by another job"):
        opened()
    first._is_closed.set()
    monkeypatch.setattr(stored.time, "sleep", lambda seconds: None)
    second, file = opened()
    second.restore(saved)

    assert file.read_text() == "newer"
    assert len(object_at(f"s3://{bucket}/saved/kept").listing()) == 1
    with pytest.raises(lpel.CheckpointError, match="taken over"):
        first.write(saved)
    first.close()
    second.close()


def test_checkpoints_that_cannot_be_kept_there_are_refused(bucket, tmp_path):
    def run(checkpoint, source=ROWS):
        lpel.run(same, source, lpel.write(tmp_path / "out.jsonl"), inline=True, checkpoint=checkpoint)

    with pytest.raises(lpel.CheckpointError, match="no bucket named 'nowhere'"):
        run("s3://nowhere/saved")
    with pytest.raises(lpel.OptionError, match="a prefix of their own"):
        run(f"s3://{bucket}")
    with pytest.raises(lpel.CheckpointError, match="MQTT needs its checkpoints on a disk"):
        run(f"s3://{bucket}/saved", lpel.read("mqtt://127.0.0.1:1/a", client_id="a"))
    assert not os.listdir(tmp_path)
