"""The processes that a box starts, and the memory that it holds, do not outlast it."""

import asyncio
import gc
import os
import secrets
import subprocess
import time
import weakref
from pathlib import Path

import psutil
import pytest

import lpel
import snet
from tests.lpel.client.processes import is_alive


def waits_in_with(command):
    with subprocess.Popen(command, shell=True):
        pass


def leaves_an_orphan(command):
    os.system(f"({command}) &")
    time.sleep(1000)


def starts_a_session(command):
    subprocess.Popen(command, shell=True, start_new_session=True, env={}).wait()


@pytest.fixture
def sleeper(tmp_path, eventually):
    """A shell command with a child that sleeps, and a function that finds that child."""
    file, found = tmp_path / "pid", []

    def find():
        eventually(lambda: file.exists() and file.read_text().endswith("\n"))
        found.append(int(file.read_text()))
        return found[-1]

    yield f"sleep 1000.{secrets.randbelow(10**9):09} & echo $! > {file}; wait", find
    for pid in filter(lives, found):
        os.kill(pid, 9)


def lives(pid):
    try:
        return is_alive(psutil.Process(pid))
    except psutil.NoSuchProcess:
        return False


def is_running(command):
    return any(command in " ".join(each.info["cmdline"] or ()) for each in psutil.process_iter(["cmdline"]))


def core_of(session):
    return next(iter(session.submit(snet.box(lambda: {"pid": os.getpid()}), [{}])))["pid"]


@pytest.fixture
def one_core(engine):
    with lpel.launch(cores=1, engine=engine) as session:
        yield session


def test_a_timeout_or_a_cancel_ends_the_calls_processes_and_keeps_the_core(one_core, sleeper, eventually):
    command, find = sleeper
    core = core_of(one_core)
    for start in (os.system, waits_in_with, leaves_an_orphan, starts_a_session):
        with pytest.raises(snet.BoxError, match="timeout"):
            list(one_core.submit(snet.box(lambda: start(command), timeout=0.3), [{}]))  # noqa: B023
        # On a slow machine, the time may be up before the shell has told of its child.
        eventually(lambda: not is_running(command.partition(" &")[0]))
        Path(command.split()[-2].rstrip(";")).unlink(missing_ok=True)

        job = one_core.submit(snet.box(lambda: start(command)), [{}])  # noqa: B023
        pid = find()
        job.cancel()
        eventually(lambda: not lives(pid))  # noqa: B023
        Path(command.split()[-2].rstrip(";")).unlink()
    assert core_of(one_core) == core


def test_a_timeout_spares_the_helper_of_a_class_box_and_a_cancel_spares_other_jobs(one_core, eventually):
    class Helped:
        def __init__(self):
            self.helper = subprocess.Popen(["sleep", "1000"])

        def __call__(self, hangs):
            child = subprocess.Popen(["sleep", "1000"] if hangs else ["true"])
            self.children = [*getattr(self, "children", []), child.pid]
            child.wait()
            return {"helper": self.helper.pid, "children": self.children}

    def endless():
        yield {"hangs": True}
        while True:
            yield {"hangs": False}
            time.sleep(0.02)

    jobs = [one_core.submit(snet.box(Helped, timeout=0.3), endless(), errors=len) for _ in range(2)]
    first, second = (next(iter(job)) for job in jobs)
    assert lives(first["helper"]) and not psutil.pid_exists(first["children"][0])

    jobs[0].cancel()

    eventually(lambda: not psutil.pid_exists(first["helper"]))
    assert lives(second["helper"])
    jobs[1].cancel()


def test_the_processes_of_a_core_that_is_killed_go_with_it(one_core, sleeper, eventually):
    command, find = sleeper
    core = core_of(one_core)
    job = one_core.submit(snet.box(lambda: leaves_an_orphan(command)), [{}])
    pid = find()

    os.kill(core, 9)

    eventually(lambda: not lives(pid))
    job.cancel()


def test_what_a_finished_job_started_ends_with_the_instance(one_core, eventually):
    def start(apart):
        return {"pid": subprocess.Popen(["sleep", "1000"], start_new_session=apart).pid}

    pids = [each["pid"] for each in one_core.submit(snet.box(start), [{"apart": False}, {"apart": True}])]
    assert all(map(lives, pids))

    one_core.close()

    eventually(lambda: not any(map(lives, pids)))


def freed_boxes(folder):
    class Model:
        def __del__(self):
            (folder / f"freed {os.getpid()} {id(self)} {time.time()}").touch()

    class Plain:
        def __init__(self):
            self.model = Model()

        def __call__(self, x):
            return {}

    class Cyclic(Plain):
        def __init__(self):
            self.model, self.call = Model(), self.__call__

    class Waiting(Plain):
        async def __call__(self, x):
            await asyncio.sleep(0)
            return {}

    return [snet.box(Plain), snet.box(Cyclic, retries=1), snet.box(Waiting)]


@pytest.mark.parametrize("options", [{"inline": True}, {"cores": 1, "engine": "processes"}])
def test_a_class_box_is_freed_when_its_job_ends(options, tmp_path, eventually):
    gc.disable()
    try:
        with lpel.launch(**options) as session:
            for count, box in enumerate(freed_boxes(tmp_path), 1):
                list(session.submit(box, [{"x": 1}]))
                eventually(lambda: len(list(tmp_path.iterdir())) == count, seconds=10)  # noqa: B023
    finally:
        gc.enable()


def test_inline_only_the_latest_failure_keeps_its_box_for_a_debugger(eventually):
    boxes = weakref.WeakSet()

    def count_kept():
        gc.collect()
        return len(boxes)

    class Failing:
        def __call__(self):
            boxes.add(self)
            raise ValueError

    with lpel.launch(inline=True) as session:
        for _ in range(5):
            with pytest.raises(snet.BoxError):
                session.submit(snet.box(Failing), [{}], len).wait()
    # A job's threads end a moment after it.
    eventually(lambda: count_kept() == 1)

    del session
    eventually(lambda: count_kept() == 0)


def test_a_model_that_a_class_holds_does_not_pile_up_on_a_core():
    def job():
        class Shipped:
            model = os.urandom(20_000_000)

            def __call__(self):
                return {"pid": os.getpid()}

        return snet.box(Shipped)

    with lpel.launch(cores=1, engine="processes") as session:
        core = psutil.Process(core_of(session))
        sizes = []
        for _ in range(10):
            list(session.submit(job(), [{}]))
            core_of(session)
            sizes.append(core.memory_info().rss)

    # The allocator may keep or return the room of the first few.
    assert sizes[-1] - max(sizes[:3]) < 50_000_000
