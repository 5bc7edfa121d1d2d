"""A frozen core is replaced, and one that is only slow is not."""

import os
import signal
import subprocess
import sys
from math import inf
from types import SimpleNamespace

import psutil
import pytest

import snet
from lpel.conductor.clients import Peer
from lpel.runtime import frozen
from lpel.runtime.frozen import Watchdog
from lpel.wire import messages as m
from tests.lpel.client.processes import is_alive

# It computes for a moment whenever it is given a line, and then waits in native code that holds the GIL.
SLOW = """
import ctypes, time
while ctypes.PyDLL(None).getchar() >= 0:
    until = time.process_time() + 0.03
    while time.process_time() < until:
        pass
    print(flush=True)
"""


@pytest.fixture
def core():
    with psutil.Popen([sys.executable, "-c", SLOW], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield process
        process.stdin.close()
        if is_alive(process):
            process.kill()


@pytest.fixture
def stop(core, eventually):
    def stop():
        core.suspend()
        eventually(lambda: core.status() == psutil.STATUS_STOPPED)

    return stop


def works(core):
    os.write(core.stdin.fileno(), b"\n")
    return core.stdout.readline() == b"\n"


def full_watchdog(running, supervisor=0):
    """Of an instance with one core, in which no place is vacant."""
    watchdog = Watchdog(SimpleNamespace(running=running, jobs={}, cores=1), supervisor)
    for hello in (m.Hello("core", 0), m.Hello("governor"), m.Hello("meter")):
        watchdog.join(hello)
    return watchdog


def watching(pid, role="core"):
    """A function that lets the watchdog look at these times, while core 0 has one long firing."""
    posted = []
    peer = Peer(m.Hello(role, 0 if role == "core" else -1, pid), posted.append)
    watchdog = full_watchdog({0: (None, None, 0.0)})
    if role != "core":
        watchdog.asked[peer] = 0.0

    def look(*times):
        for at in times:
            watchdog.look([peer], at)
        return posted

    return look


@pytest.mark.parametrize("role", ["core", "meter"])
def test_a_process_that_stays_stopped_is_killed(core, stop, role):
    stop()
    watching(core.pid, role)(*range(8))

    assert core.wait() == -signal.SIGKILL


def test_a_core_that_is_silent_in_native_code_is_left_alone(core):
    watching(core.pid)(*range(100))

    assert works(core)


def test_time_in_which_the_watchdog_was_stopped_too_does_not_count(core, stop):
    look = watching(core.pid)
    for day in range(0, 10 * 86400, 86400):
        stop()
        look(day, day + 86000)
        core.resume()
        look(day + 86001)

    assert works(core)


def test_a_core_that_runs_between_the_looks_is_left_alone(core, stop):
    look = watching(core.pid)
    for at in range(7):
        stop()
        look(at)
        core.resume()
        assert works(core)


def test_a_core_on_another_node_is_probed_once_it_is_late():
    look = watching(0)

    assert look(0) == []
    assert look(1) == [m.Probe(0)]


def test_nothing_wakes_while_no_answer_is_owed():
    assert full_watchdog({}).next_look == inf


@pytest.mark.parametrize("lost", [m.Hello("core", 0), m.Hello("meter")], ids=["core", "meter"])
def test_a_frozen_supervisor_is_continued_once_it_owes_a_process(core, stop, lost):
    watchdog = full_watchdog({}, supervisor=core.pid)
    stop()
    for at in range(8):
        watchdog.look([], at)
    assert core.status() == psutil.STATUS_STOPPED

    watchdog.leave(lost)
    for _ in range(5):
        watchdog.look([], watchdog.next_look)

    assert works(core)
    watchdog.join(lost)
    assert watchdog.next_look == inf


def test_the_owner_hears_of_a_core_that_stays_away_and_not_of_one_that_keeps_coming_back():
    watchdog, posted, hello = full_watchdog({}, os.getpid()), [], m.Hello("core", 0)
    peers = [Peer(m.Hello("owner"), posted.append)]
    for at in range(3):
        watchdog.join(hello)
        watchdog.leave(hello)
        watchdog.look(peers, at)
    assert posted == []

    watchdog.look(peers, 3)

    assert posted == [m.Vacant({0: 4})]


def freezing_once(mark):
    def count(n, record):
        if record["x"] == 500 and not mark.exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGSTOP)
        return n + 1, {"n": n + 1}

    return snet.stateful(count, initial=0)


def test_a_job_goes_on_without_a_core_that_froze(session, tmp_path):
    job = session.submit(freezing_once(tmp_path / "frozen"), [{"x": x} for x in range(1000)])

    assert [record["n"] for record in job] == list(range(1, 1001))
    assert job.report().cores_lost == 1


def test_a_parent_kills_a_child_that_stays_stopped_and_no_other(core, stop, monkeypatch):
    pauses = []

    def continue_at_first(seconds):
        pauses.append(seconds)
        if len(pauses) == 2:
            core.resume()
            assert works(core)
            stop()

    monkeypatch.setattr(frozen, "time", SimpleNamespace(sleep=continue_at_first))
    stop()
    frozen.kill_if_frozen(core.pid)

    assert (core.wait(), len(pauses)) == (-signal.SIGKILL, 5)
