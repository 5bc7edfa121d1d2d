"""Made the checkpoints in `stored`, run by the Python of release 0.1.0. It adds one, and never replaces one.

Each job is stopped about halfway. `rest.xz` has the records that the same release gave when it resumed. In
the checkpoint of a job that writes a file, the word FOLDER stands for the folder in which it ran.
"""

import importlib
import lzma
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import lpel.io.delimited.stretch
import msgspec
import xxhash

import lpel
import snet

HERE = Path(__file__).absolute().parent
# The first half comes at once, and the rest trickles.
HALTING = lpel.Trace([0, 0.001], [200, 200], end=400)
# So that a small file is read as tables, as a large one is.
lpel.io.delimited.stretch.MIN_TABLE_ITEMS = 1


def stop_halfway(net, source, sink, **options):
    with lpel.launch(inline=True, cores=2) as session:
        job = session.submit(net, source, sink, checkpoint="saved", **options)
        while job.report().records_finished < 150:
            time.sleep(0.005)
        job.stop()
        assert job.wait().status == "stopped"


def of_net(net):
    # Only a file that is not paced is read as tables.
    options = {programs.with_deadline: {"deadline": 60}, programs.fold_in_arrow: {}}.get(
        net, {"trace": HALTING}
    )
    source = programs.source_of(net, Path())
    stop_halfway(net(), source, programs.Collecting(), **options)
    shutil.copytree("saved", "copy")
    lpel.run(net(), source, rest := programs.Collecting(), checkpoint="copy", inline=True)
    Path("in.csv").unlink(missing_ok=True)
    shutil.rmtree("copy")
    Path("rest.xz").write_bytes(lzma.compress("\n".join(map(repr, rest.records)).encode()))


def of_files(source, sink):
    if source == "parquet":
        lpel.run(snet.map(dict), programs.RECORDS, lpel.write("in.parquet"), inline=True)
    else:
        Path(f"in.{source}").write_text(programs.text_of(source))
    stop_halfway(
        programs.running_total(), lpel.read(f"in.{source}"), lpel.write(f"out.{sink}"), trace=HALTING
    )
    if source != "parquet":
        os.remove(f"in.{source}")


def make(name, run, *arguments):
    if (HERE / "stored" / name).exists():
        return
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        run(*arguments)
        file = Path("saved/checkpoint")
        saved = msgspec.msgpack.decode(file.read_bytes().partition(b"\n")[2])
        assert saved["ahead"] or name != "with_deadline"
        saved["outputs"] = programs.replaced(saved["outputs"], folder, "FOLDER")
        body = msgspec.msgpack.encode(saved)
        assert b"Pile" in body or name != "fold_in_arrow"
        file.write_bytes(f"ralpel checkpoint 1 {xxhash.xxh3_128_hexdigest(body)}\n".encode() + body)
        os.remove("saved/lock")
        shutil.copytree(".", HERE / "stored" / name)


# Classes are saved with the name of their module and the path of their file, so a copy is imported.
with tempfile.TemporaryDirectory() as root:
    Path(root, "tests/lpel/client/format1").mkdir(parents=True)
    shutil.copy(HERE / "programs.py", Path(root, "tests/lpel/client/format1"))
    sys.path.insert(0, root)
    programs = importlib.import_module("tests.lpel.client.format1.programs")
    for net in programs.NETS:
        make(net.__name__, of_net, net)
    for kinds in programs.FILE_KINDS:
        make("-to-".join(kinds), of_files, *kinds)
