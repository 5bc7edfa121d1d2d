import subprocess
import sys

import pytest

import lpel


@pytest.fixture(scope="session")
def session():
    """One instance on real Ray for the whole run. Instances that tests launch share its Ray."""
    with lpel.launch() as running:
        yield running


@pytest.fixture
def command(tmp_path):
    """Runs `lpel` with these arguments in the test's folder."""

    def run(*arguments, stdin=""):
        return subprocess.run(
            [sys.executable, "-m", "lpel", *map(str, arguments)],
            input=stdin,
            capture_output=True,
            text=True,
            cwd=tmp_path,
            timeout=150,
        )

    return run
