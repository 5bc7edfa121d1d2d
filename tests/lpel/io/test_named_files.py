"""Splits of files that cores open by name, as they do on a cluster."""

import json
import os
import pickle
import shutil

import pytest

import lpel
import snet
from lpel.errors import MalformedRecord
from lpel.io import named_files
from lpel.io.chunk import Chunk

ROWS = [{"n": n, "text": "x" * (20 + n % 50)} for n in range(30_000)]


@pytest.fixture
def cluster(session, monkeypatch):
    """Gives the splits that the client has had to read."""
    monkeypatch.setattr(session._link.engine, "is_local", False)
    carry, carried = Chunk.carried, []
    monkeypatch.setattr(Chunk, "carried", lambda *given: carried.append(given[0]) or carry(*given))
    return carried


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "a.csv"])
@pytest.mark.parametrize("is_seen", [True, False])
def test_the_client_reads_just_what_the_cores_cannot(session, cluster, name, is_seen, tmp_path, monkeypatch):
    (tmp_path / "in" / "key=1").mkdir(parents=True)
    lpel.run(snet.map(dict), ROWS, lpel.write(tmp_path / "in" / "key=1" / name), inline=True)
    if not is_seen:
        monkeypatch.setattr(named_files, "identity_of", lambda status: ())

    job = session.submit(snet.map(dict), lpel.read(tmp_path / "in"))

    assert list(job) == [row | {"key": 1} for row in ROWS]
    assert (job.wait().records_in, bool(cluster)) == (len(ROWS), not is_seen)


def test_a_line_keeps_its_number_when_the_client_reads_it(session, cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(named_files, "identity_of", lambda status: ())
    lines = [json.dumps(row) for row in ROWS]
    lines[29_000] = "{"
    (tmp_path / "a.jsonl").write_text("\n".join(lines))

    with pytest.raises(MalformedRecord, match="line 29001:"):
        list(session.submit(snet.map(dict), lpel.read(tmp_path / "a.jsonl")))


@pytest.mark.parametrize("other", ["copy", "pipe", "folder", "nothing"])
def test_another_file_at_the_same_path_is_not_taken_for_it(other, tmp_path):
    (path := tmp_path / "a").write_text("text")
    with path.open("rb") as stream:
        sent = pickle.dumps(named_files.shared_file("a", stream, is_local=False))
    pickle.loads(sent).open_on_core(None)
    path.rename(original := tmp_path / "original")
    makers = {"copy": lambda path: shutil.copy2(original, path), "pipe": os.mkfifo, "folder": os.mkdir}
    makers.get(other, str)(path)

    with pytest.raises(named_files.Unseen):
        pickle.loads(sent).open_on_core(None)
