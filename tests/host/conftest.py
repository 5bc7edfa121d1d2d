import ctypes
import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest

import snet

_DROP_CAPABILITY, _DAC_OVERRIDE, _DAC_READ_SEARCH = 24, 1, 2


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    """No test here can reach the real /sys."""
    (tree := tmp_path / "root").mkdir()
    monkeypatch.setenv("LPEL_SYSROOT", str(tree))
    monkeypatch.delenv("LPEL_SENSORS", raising=False)
    return tree


@pytest.fixture
def kernel(root, eventually):
    """Call it with a finished tree, to bring that to life."""
    processes = []

    def start(machine):
        command = [sys.executable, "-m", "tests.host.kernel", root]
        processes.append(subprocess.Popen(command, cwd=Path(__file__).parents[2]))
        eventually((root / "watts").exists)
        return machine

    yield start
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture
def endless():
    """Starts a light job that runs until it is stopped."""

    def submit(session, **options):
        source = ({"x": x} for x in itertools.count())
        return session.submit(snet.map(dict), source, lambda record: None, rate=50, **options)

    return submit


@pytest.fixture
def unprivileged(tmp_path):
    """Runs `lpel` so that the modes of files bind it, even if the tests run as root."""
    prctl = ctypes.CDLL(None).prctl

    def give_up_privilege():
        if os.geteuid() == 0:
            for capability in (_DAC_OVERRIDE, _DAC_READ_SEARCH):
                assert prctl(_DROP_CAPABILITY, capability, 0, 0, 0) == 0

    def run(*arguments):
        command = [sys.executable, "-m", "lpel", *arguments]
        return subprocess.run(
            command, capture_output=True, text=True, cwd=tmp_path, preexec_fn=give_up_privilege
        )

    return run


@pytest.fixture
def program(tmp_path):
    """The arguments for a small program and its input."""
    (tmp_path / "program.py").write_text("import snet\nnet = snet.map(dict)\n")
    (tmp_path / "input.txt").write_text("line\n" * 20)
    return ["program.py", "--input", "input.txt", "--inline"]
