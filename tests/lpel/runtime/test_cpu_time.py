"""A report counts all the CPU time that a job causes."""

import contextlib
import hashlib
import os
import subprocess
import sys
import threading
import time

import pytest

import lpel
import snet
from hwmodel.linux import tasks

SECONDS, CALLS = 0.03, 4
BURN = f"""
import sys, time
for _ in sys.stdin:
    until = time.process_time() + {SECONDS}
    while time.process_time() < until:
        pass
    print(flush=True)
"""


def nets():
    """Each does its work somewhere else than on the thread that calls it."""

    def burn():
        until, block = time.thread_time() + SECONDS, bytes(100_000)
        while time.thread_time() < until:
            hashlib.sha256(block)

    def in_thread():
        (thread := threading.Thread(target=burn)).start()
        thread.join()
        return {}

    def in_brief_child():
        subprocess.run([sys.executable, "-S", "-c", BURN], input=b"\n", capture_output=True, check=True)
        return {}

    class InLastingChild:
        def __init__(self):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self.child = subprocess.Popen([sys.executable, "-S", "-c", BURN], **pipes)

        def __call__(self):
            os.write(self.child.stdin.fileno(), b"\n")
            self.child.stdout.readline()
            return {}

        def close(self):
            self.child.communicate()

    return {
        "thread": snet.box(in_thread),
        "brief child": snet.box(in_brief_child),
        "lasting child": snet.box(InLastingChild)(),
    }


def run(session, net):
    return session.submit(net, [{}] * CALLS, lambda _: None).wait()


@pytest.mark.parametrize("inline", [False, True])
@pytest.mark.parametrize("where", nets())
def test_work_beside_the_calling_thread_counts_for_the_job(session, inline, where):
    with lpel.launch(inline=True) if inline else contextlib.nullcontext(session) as instance:
        report = run(instance, nets()[where])

    assert report.cpu_seconds >= max(report.stages[0].cpu_seconds, 0.7 * CALLS * SECONDS)
    # Where a look at children is costly it is put off, and their time is then the job's but no stage's.
    if where == "thread":
        assert report.stages[0].cpu_seconds >= (CALLS - 2) * SECONDS


def test_an_emulated_core_is_held_for_the_work_of_a_boxs_threads():
    with lpel.launch(inline=True, chip="scc-island", governor="max") as session:
        report = session.submit(nets()["thread"], [{}], lambda _: None).wait()

    assert report.seconds >= 0.9 * SECONDS * report.slowdown


def test_the_job_and_the_runtime_add_up_to_what_the_kernel_counted():
    earlier = own_children()
    with lpel.launch(cores=2, engine="processes") as session:
        [supervisor] = own_children() - earlier
        run(session, nets()["thread"])
        own, instance = time.process_time(), tasks.tree_seconds(supervisor)
        report = session.submit(nets()["thread"], [{}] * 20, lambda _: None).wait()
        own, instance = time.process_time() - own, tasks.tree_seconds(supervisor) - instance

    assert report.runtime_cpu_seconds > 0
    # This process has other work too, such as collecting the garbage of earlier tests.
    assert 0.85 * instance <= report.cpu_seconds + report.runtime_cpu_seconds <= 1.15 * (instance + own)


def own_children():
    return set(tasks.children_of(os.getpid(), threading.get_native_id()))


def test_an_inline_job_is_not_charged_for_its_users_threads():
    done = threading.Event()

    def busy():
        while not done.is_set():
            hashlib.sha256(bytes(100_000))

    def wait():
        until = time.process_time() + 0.3
        while time.process_time() < until:
            time.sleep(0.01)
        return {}

    (thread := threading.Thread(target=busy)).start()
    try:
        report = lpel.run(snet.box(wait), [{}], inline=True)
    finally:
        done.set()
        thread.join()

    assert report.stages[0].cpu_seconds < report.runtime_cpu_seconds
