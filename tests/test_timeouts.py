import subprocess
import sys
import tomllib
from pathlib import Path

STUCK = """
import threading

def test_stuck(capsys):
    threading.Thread(target=waits_for_ever, daemon=True).start()
    waits_for_ever()

def waits_for_ever():
    threading.Event().wait()
"""


def test_a_test_that_hangs_shows_the_stack_of_every_thread_also_under_xdist(tmp_path):
    settings = tomllib.loads(Path(__file__).parents[1].joinpath("pyproject.toml").read_text())
    options = settings["tool"]["pytest"]["ini_options"]
    assert options["faulthandler_timeout"] < options["timeout"]
    (tmp_path / "test_stuck.py").write_text(STUCK)

    command = [sys.executable, "-m", "pytest", "-n1", "--timeout=0.6", "-o", "faulthandler_timeout=0.3"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert done.stderr.count("in waits_for_ever") == 2
