import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import snet
from tests.lpel.energy.machines import give_up_privilege


@pytest.fixture
def in_memory():
    """A folder for trees. Like sysfs it never waits for a disk, which would pass for a stuck sensor."""
    with tempfile.TemporaryDirectory(prefix="lpel", dir="/dev/shm") as folder:
        yield Path(folder)


@pytest.fixture(autouse=True)
def root(in_memory, monkeypatch):
    """No test here can reach the real /sys."""
    (tree := in_memory / "root").mkdir()
    monkeypatch.setenv("LPEL_SYSROOT", str(tree))
    monkeypatch.delenv("LPEL_SENSORS", raising=False)
    return tree


@pytest.fixture
def kernel(in_memory, eventually):
    """Call it with a finished tree, to bring that to life. It ends before the tree is removed."""
    processes = []

    def start(machine):
        command = [sys.executable, "-m", "tests.lpel.energy.kernel", machine.root]
        processes.append(subprocess.Popen(command, cwd=Path(__file__).parents[3]))
        eventually((machine.root / "watts").exists)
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
