"""A checkpoint of a program that calls `hash` must not be resumed under another seed."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import sys, lpel, snet

class Word:
    def __init__(self, text):
        self.text = text
    def __hash__(self):
        return hash(self.text)

def key(record):
    return %s

records = [{"word": "same"}] * 10
try:
    lpel.run(snet.fold(key, n=snet.count()), records, lpel.write("out.jsonl"), checkpoint="saved", %s)
except lpel.CheckpointError as error:
    print(error)
"""
HASHING = "hash(record['word'])"


@pytest.fixture
def run(tmp_path):
    def run(key, options="", seed="random"):
        (tmp_path / "script.py").write_text(SCRIPT % (key, options))
        environment = os.environ | {"PYTHONHASHSEED": seed}
        words = [sys.executable, "script.py"]
        return subprocess.run(
            words, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True
        )

    return run


def test_cores_resume_it_and_so_does_an_inline_run_with_their_seed(run):
    runs = [run(HASHING), run(HASHING), run(HASHING, "inline=True", seed="0")]

    assert [done.stdout for done in runs] == [""] * 3
    assert "PYTHONHASHSEED" not in "".join(done.stderr for done in runs)
    assert "hash seed (PYTHONHASHSEED)" in run(HASHING, seed="7").stdout


def test_an_inline_run_with_a_seed_of_its_own_warns_and_the_next_is_refused(run):
    assert "Start Python with PYTHONHASHSEED=0" in run(HASHING, "inline=True").stderr
    assert "hash seed (PYTHONHASHSEED)" in run(HASHING, "inline=True").stdout


def test_a_class_may_use_hash_for_its_own_hash(run):
    assert [run("len({Word(record['word'])})", "inline=True").stdout for _ in range(2)] == ["", ""]


def test_the_command_gives_an_inline_job_the_cores_seed(command, tmp_path):
    (tmp_path / "program.py").write_text("import snet\nnet = snet.box(lambda line: {'hash': hash(line)})")
    (tmp_path / "in.txt").write_text("text\n")
    words = ("run", "program.py", "-i", "in.txt")

    inline = [command(*words, "-o", "out.jsonl", "--checkpoint", "saved", "--inline") for _ in range(2)]

    assert [done.returncode for done in inline] == [0, 0]
    assert (tmp_path / "out.jsonl").read_text() == command(*words).stdout
