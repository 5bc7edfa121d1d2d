"""Checkpoints that release 0.1.0 wrote resume, and give what that release gave."""

import json
import lzma
import shutil
from pathlib import Path

import msgspec
import pytest
import xxhash

import lpel
import snet
from tests.lpel.client.format1 import programs

STORED = Path(__file__).with_name("stored")


def unpack(name, folder, **changes):
    shutil.copytree(STORED / name, folder, dirs_exist_ok=True)
    file = folder / "saved" / "checkpoint"
    saved = msgspec.msgpack.decode(file.read_bytes().partition(b"\n")[2])
    saved["outputs"] = programs.replaced(saved["outputs"], "FOLDER", str(folder))
    body = msgspec.msgpack.encode(saved | changes)
    file.write_bytes(f"ralpel checkpoint 1 {xxhash.xxh3_128_hexdigest(body)}\n".encode() + body)
    return file.parent


def rest(folder):
    return lzma.decompress((folder / "rest.xz").read_bytes()).decode().split("\n")


@pytest.mark.parametrize("net", programs.NETS, ids=lambda net: net.__name__)
@pytest.mark.parametrize("chip", ["host", "scc-island"])
def test_every_kind_of_state_resumes(net, chip, tmp_path):
    saved, sink = unpack(net.__name__, tmp_path), programs.Collecting()
    options = {"deadline": 60} if net is programs.with_deadline else {}

    with lpel.launch(chip=chip, governor=None if chip == "host" else "max", inline=True) as session:
        report = session.submit(
            net(), programs.source_of(net, tmp_path), sink, checkpoint=saved, **options
        ).wait()

    assert report.records_skipped > 0 and report.records_in > 0
    given, expected = list(map(repr, sink.records)), rest(tmp_path)
    # Steps that go by time now wait for the end of an input that ends, so their results mix differently.
    order = sorted if net in (programs.windows, programs.joins, programs.users_classes) else list
    assert order(given) == order(expected)


def test_classes_of_a_script_resume_on_cores(session, tmp_path):
    saved, sink = unpack("users_classes", tmp_path), programs.Collecting()
    session.submit(programs.users_classes(), programs.RECORDS, sink, checkpoint=saved).wait()
    assert sorted(map(repr, sink.records)) == sorted(rest(tmp_path))


@pytest.mark.parametrize(("source", "sink"), programs.FILE_KINDS)
def test_positions_in_files_resume(source, sink, tmp_path):
    saved, file = unpack(f"{source}-to-{sink}", tmp_path), tmp_path / f"in.{source}"
    if not file.exists():
        file.write_text(programs.text_of(source))

    def run(name, **options):
        path = tmp_path / f"{name}.{sink}"
        report = lpel.run(programs.running_total(), lpel.read(file), lpel.write(path), inline=True, **options)
        return report.records_skipped, list(lpel.read(path))

    skipped, records = run("out", checkpoint=saved)

    assert 0 < skipped < 400
    assert records == run("undisturbed")[1]


def test_a_changed_program_is_refused_and_the_old_checkpoint_stays(tmp_path):
    file = unpack("with_deadline", tmp_path) / "checkpoint"
    before = file.read_bytes()

    def resume(net):
        lpel.run(net, programs.RECORDS, programs.Collecting(), checkpoint=file.parent, inline=True)

    with pytest.raises(lpel.CheckpointError, match="the program has changed"):
        resume(snet.map(dict) >> snet.fold("key", total=snet.sum("v")))
    with pytest.raises(lpel.CheckpointError, match="Resume once with the steps as they were"):
        resume(snet.map(dict) >> snet.fold("key", total=snet.sum("id")))
    assert file.read_bytes() == before


def test_a_count_of_lines_is_not_taken_for_a_count_of_an_arrays_items(tmp_path):
    file = tmp_path / "array.jsonl"
    file.write_text(json.dumps([{"key": 1, "v": n} for n in range(500)], indent=1))
    saved = unpack("with_deadline", tmp_path, source=lpel.read(file).fingerprint())

    with pytest.raises(lpel.CheckpointError, match="each line of a JSON array"):
        lpel.run(
            programs.with_deadline(), lpel.read(file), programs.Collecting(), checkpoint=saved, inline=True
        )
