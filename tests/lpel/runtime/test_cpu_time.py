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


# In a process of its own, which has no other work. The first job is nearly all the program's time, and the
# second nearly all the runtime's. Each record of that waits for the one before, so there are as many firings
# on any machine.
BESIDE_THE_KERNEL = """
import os, queue, time
import lpel, snet
from hwmodel.linux.tasks import tree_seconds

def heavy():
    return {"sum": sum(range(400_000))}

def share_reported(net, count):
    records, before = queue.SimpleQueue(), tree_seconds(os.getpid())
    job = session.submit(net, iter(records.get, None))
    records.put({})
    for done, _ in enumerate(job, 1):
        time.sleep(0.0006)
        records.put({} if done < count else None)
    report = job.wait()
    return (report.cpu_seconds + report.runtime_cpu_seconds) / (tree_seconds(os.getpid()) - before)

with lpel.launch(cores=1, engine="processes") as session:
    share_reported(snet.box(heavy), 20)
    print(share_reported(snet.box(heavy), 40), share_reported(snet.map(dict), 800))
"""


def test_the_job_and_the_runtime_add_up_to_what_the_kernel_counted():
    shares = subprocess.check_output([sys.executable, "-c", BESIDE_THE_KERNEL]).split()

    assert list(map(float, shares)) == pytest.approx([1, 1], rel=0.1)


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
