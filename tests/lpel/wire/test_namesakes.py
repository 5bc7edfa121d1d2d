"""Files of the user's that have the names of our packages."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

LPEL = str(Path(sys.executable).with_name("lpel"))
POLICY = """
from governor import Decision, Policy

class Mine(Policy):
    def decide(self, observation):
        return Decision(267, "mine")
"""
PROGRAM = "import lpel, snet\nnet = snet.box(lambda x: {'y': x + 1})\n"
RUN = "print(list(lpel.stream(net, [{'x': 1}], cores=1)))\n"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "governor.py").write_text(POLICY)
    (tmp_path / "hwmodel.py").write_text("def watts(): return 1\n")
    (tmp_path / "snet.py").write_text(PROGRAM)
    (tmp_path / "in.jsonl").write_text('{"x": 1}\n')
    return tmp_path


def run(folder, *words):
    return subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=150)


def script(folder, text):
    (folder / "script.py").write_text(text)
    return run(folder, sys.executable, "script.py")


@pytest.mark.parametrize("engine", ["processes", "ray"])
def test_they_serve_as_program_and_governor(folder, engine):
    options = f"--input in.jsonl --chip scc-island --governor governor.py:Mine --engine {engine}"

    done = run(folder, sys.executable, "-m", "lpel", "run", "snet.py", *options.split())

    assert json.loads(done.stdout) == {"x": 1, "y": 2}, done.stderr
    assert "Mine" in done.stderr


def test_a_program_may_be_called_lpel_except_on_ray(folder):
    (folder / "lpel.py").write_text(PROGRAM)
    words = [LPEL, "run", "lpel.py", "--input", "in.jsonl"]

    assert json.loads(run(folder, *words).stdout) == {"x": 1, "y": 2}
    assert (
        "lpel.py has the name of RALPEL's package 'lpel'. Rename"
        in run(folder, *words, "--engine=ray").stderr
    )


def test_a_script_beside_them_runs(folder):
    assert script(folder, PROGRAM + RUN).stdout == "[{'x': 1, 'y': 2}]\n"


@pytest.mark.parametrize(
    ("text", "file"),
    [
        ("import lpel\nfrom governor import Mine", "governor.py"),
        ("import lpel, hwmodel\nhwmodel.watts()", "hwmodel.py"),
        ("import hwmodel, lpel", "hwmodel.py"),
    ],
)
def test_a_script_that_means_its_own_file_is_told_what_to_rename(folder, text, file):
    last_line = script(folder, text).stderr.splitlines()[-1]

    assert f"{folder / file} has the name of RALPEL's package" in last_line


def test_the_governor_package_alone_names_a_hwmodel_in_its_way(folder):
    (folder / "governor.py").unlink()

    assert "hwmodel.py has the name of" in script(folder, "import governor").stderr
