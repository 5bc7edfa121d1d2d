import importlib
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

import lpel
import snet
from lpel.runtime.interrupts import RESPITE_SECONDS, Respite

SCRIPT = """
import signal, sys, threading, time
from lpel.runtime.interrupts import handle_surely

handle_surely(signal.SIGURG, lambda: sys.exit(7))
threading.Timer(0.2, lambda: signal.pthread_kill(threading.get_ident(), signal.SIGURG)).start()
time.sleep(1000)
"""


def test_a_signal_that_goes_to_another_thread_still_wakes_the_main_one():
    assert subprocess.run([sys.executable, "-c", SCRIPT], timeout=60).returncode == 7


@pytest.fixture
def slow_library(tmp_path):
    """A function that imports a module, which leaves files as it begins and ends, and then never returns."""
    (tmp_path / "slow_library.py").write_text(
        "import pathlib, time\n"
        "folder = pathlib.Path(__file__).parent\n"
        "(folder / 'begun').touch()\n"
        "while not (folder / 'go on').exists():\n"
        "    time.sleep(0.01)\n"
        "time.sleep(0.3)\n"
        "(folder / 'ended').touch()\n"
    )

    def use():
        sys.path.append(str(tmp_path))
        importlib.import_module("slow_library")
        time.sleep(1000)

    return use


def test_a_cancel_lets_an_import_finish_and_then_ends_the_call(slow_library, tmp_path, eventually):
    with lpel.launch(cores=1, engine="processes") as session:
        job = session.submit(snet.box(slow_library), [{}])
        eventually((tmp_path / "begun").exists)
        job.cancel()
        (tmp_path / "go on").touch()
        assert list(session.submit(snet.box(lambda: {"n": 1}), [{}])) == [{"n": 1}]
    assert (tmp_path / "ended").exists()


def test_a_timeout_lets_an_import_finish_and_then_ends_the_call(slow_library, tmp_path):
    (tmp_path / "go on").touch()
    with lpel.launch(cores=1, engine="processes") as session, pytest.raises(snet.BoxError, match="timeout"):
        list(session.submit(snet.box(slow_library, timeout=0.2), [{}]))
    assert (tmp_path / "ended").exists() == (tmp_path / "begun").exists()


def test_an_import_that_never_ends_is_not_waited_for_for_ever():
    now = [0.0]
    respite = Respite(lambda: now[0])
    importing = SimpleNamespace(f_code=importlib.__import__.__code__)

    assert not respite.is_due(sys._getframe())
    for _ in range(2):
        assert respite.is_due(importing)
        now[0] += RESPITE_SECONDS - 1
        assert respite.is_due(importing)
        now[0] += 2
        assert not respite.is_due(importing)
