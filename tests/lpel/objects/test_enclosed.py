"""Runs the tests of object storage, in a network namespace with loopback alone."""

import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.enclosure import enclosed


@pytest.mark.skipif(sys.platform != "linux", reason="needs network namespaces")
def test_object_storage():
    files = sorted(Path(__file__).parent.glob("enclosed_*.py"))
    line = enclosed(sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *files)
    done = subprocess.run(line, capture_output=True, text=True, cwd=Path(__file__).parents[3], timeout=170)
    assert done.returncode == 0, done.stdout + done.stderr
