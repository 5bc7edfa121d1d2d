import contextlib
import ctypes
import itertools
import os
import random
import signal
import threading
import time

import psutil
import pytest

import governor
import lpel
import snet
from tests.lpel.scheduler.simulation import assert_balanced

KILLS = int(os.environ.get("LPEL_KILLS", "8"))


def once(path):
    """True for the first caller only, in any process."""
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def running_totals(records):
    totals = {}
    for record in records:
        for copy in range(record["x"] % 3):
            totals[record["x"] % 50] = total = totals.get(record["x"] % 50, 0) + record["x"] + copy
            yield {"x": record["x"], "total": total}


def totalling():
    def copies(x):
        yield from ({"copy": copy} for copy in range(x % 3))

    def add(total, record):
        total += record["x"] + record["copy"]
        return total, {"x": record["x"], "total": total}

    return snet.box(copies) >> snet.stateful(add, lambda record: record["x"] % 50, 0)


@pytest.mark.timeout(120 + 6 * KILLS)
def test_random_kills_lose_and_repeat_nothing(launch, request):
    """`make chaos` runs this with 100 kills."""
    instance, actors = launch()
    rng, done = random.Random(1), threading.Event()

    def kill():
        finished = 0
        # A core that has yet to work for the job is no loss to it.
        while not done.wait(rng.uniform(0.1, 0.8)):
            if (report := job.report(timeline=False)).cores_lost >= KILLS:
                done.set()
            # On a slow machine, every core might otherwise be killed before it has joined.
            elif report.records_finished > finished and (cores := actors("Core")):
                with contextlib.suppress(psutil.NoSuchProcess):
                    rng.choice(cores).kill()
                finished = job.report(timeline=False).records_finished

    def source():
        return ({"x": x} for x in itertools.count())

    job = instance.submit(totalling(), itertools.takewhile(lambda _: not done.is_set(), source()))
    (killer := threading.Thread(target=kill, daemon=True)).start()
    request.addfinalizer(lambda: (done.set(), killer.join(30)))

    wrong = [
        (got, expected)
        for got, expected in zip(job, running_totals(source()), strict=False)
        if got != expected
    ]

    report = job.wait()
    assert wrong == []
    assert report.records_out == sum(x % 3 for x in range(report.records_in))
    assert report.cores_lost >= KILLS
    assert_balanced(report)


def test_a_random_filter_before_a_counter_is_right_after_a_lost_core(launch, tmp_path):
    def count(n, record):
        if record["x"] > 30_000 and once(tmp_path / "killed"):
            os.kill(os.getpid(), signal.SIGKILL)
        return n + 1, {"key": record["x"] % 10, "n": n}

    instance, _ = launch()
    net = (
        snet.where(lambda _: random.random() < 0.5)
        >> snet.stateful(count, lambda record: record["x"] % 10, 0)
        >> snet.map(lambda record: record | {"at": time.time()})
    )
    job = instance.submit(net, ({"x": x} for x in range(60_000)))
    numbers = {key: [] for key in range(10)}
    for record in job:
        numbers[record["key"]].append(record["n"])

    assert all(each == list(range(len(each))) for each in numbers.values())
    assert job.wait().cores_lost == 1


def test_a_core_that_crashes_or_had_forked_is_replaced(launch, tmp_path, eventually):
    def crash(record):
        if record["x"] == 300 and once(tmp_path / "crashed"):
            ctypes.string_at(0)
        if record["x"] == 2000 and once(tmp_path / "forked"):
            # The child holds on to every socket of the core.
            if child := os.fork():
                (tmp_path / "child").write_text(str(child))
                os.kill(os.getpid(), signal.SIGKILL)
            time.sleep(100)
            os._exit(0)
        return record

    instance, _ = launch(cores=1)
    records = [{"x": x} for x in range(5000)]
    try:
        job = instance.submit(snet.map(crash) >> totalling(), records)

        assert list(job) == list(running_totals(records))
        assert job.report().cores_lost == 2
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(int((tmp_path / "child").read_text()), signal.SIGKILL)


def test_a_record_that_kills_or_hangs_its_core_is_singled_out(launch, tmp_path):
    @snet.box(timeout="500ms")
    def risky(x):
        if x == 700:
            os._exit(1)
        if x == 900:
            time.sleep(100)
        if x == 1100:
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
            ctypes.PyDLL(None).sleep(100)  # Native code that holds the GIL and notices nothing.
        return {}

    instance, _ = launch()
    records = [{"x": x} for x in range(1500)]
    output, errors = lpel.write(tmp_path / "out.jsonl"), []

    report = instance.submit(risky, records, output, errors=errors.append).wait()

    assert list(lpel.read(tmp_path / "out.jsonl")) == [r for r in records if r["x"] not in (700, 900, 1100)]
    assert [(letter["record"], letter["box"]) for letter in errors] == [
        ({"x": x}, "risky") for x in (700, 900, 1100)
    ]
    assert "TimeoutError" in errors[1]["error"]
    assert "time.sleep(100)" in errors[1]["traceback"]
    assert (report.records_finished, report.records_dead_lettered) == (1497, 3)
    with pytest.raises(snet.BoxError, match="'risky' kills its core whenever it gets this input record"):
        list(instance.submit(risky, [{"x": 700}]))


def test_the_job_goes_on_at_top_speed_without_its_governor_and_the_meter_keeps_its_total(launch, eventually):
    class Slow(governor.Policy):
        period = 0.005

        def decide(self, observation):
            return governor.Decision(100, "slow")

    instance, actors = launch(chip="scc-island", governor=Slow())
    job = instance.submit(snet.map(dict), ({"x": x} for x in itertools.count()), lambda _: None, rate=20)
    eventually(lambda: job.report().decisions.get("slow", 0) > 300)
    doomed = actors("Meter")[0], actors("Governor")[0]
    before = job.report()

    def has_hurried_and_slowed_down():
        speeds = [row["mhz"] for row in job.report().timeline if row["t"] > before.seconds]
        return speeds and max(speeds) > 200 and speeds[-2:] == pytest.approx([100, 100])

    for process in doomed:
        process.kill()
    eventually(has_hurried_and_slowed_down)
    job.stop()

    after = job.wait()
    bottom, top = 23.93 / 6, 85.78 / 6
    assert before.joules + bottom * (after.seconds - before.seconds) < after.joules < top * after.seconds
    assert after.timeline[-1]["mhz"] == pytest.approx(100)
    assert after.records_out == after.records_in


def test_when_the_conductor_dies_every_job_hears_of_it(launch):
    instance, actors = launch(cores=1)
    jobs = [instance.submit(snet.map(dict), itertools.repeat({}), lambda _: None) for _ in range(2)]

    actors("Conductor")[0].kill()

    for job in jobs:
        with pytest.raises(lpel.InstanceError, match="conductor died"):
            job.wait(timeout=30)
    with pytest.raises(lpel.InstanceError, match="conductor died"):
        instance.submit(snet.map(dict), [])
