"""`instances=`, `threads=` and `gpus=` on real cores. The GPUs are only names in the environment."""

import itertools
import os
import time
from collections import Counter

import numpy as np
import pytest
import threadpoolctl

import lpel
import snet


class Model:
    def __init__(self, log):
        self.gpus = os.environ.get("CUDA_VISIBLE_DEVICES")
        with open(log, "a") as file:
            print(os.getpid(), file=file)

    def __call__(self, n, kills=None):
        if kills and not kills.exists():
            kills.touch()
            os._exit(1)
        time.sleep(0.001)
        return {"model": os.getpid(), "gpus": self.gpus}


def numbers(count):
    return [{"n": n} for n in range(count)]


def test_one_copy_serves_all_records_and_other_steps_use_the_other_cores(each_engine, tmp_path):
    before = snet.box(lambda: time.sleep(0.001) or {"before": os.getpid()})
    net = before >> snet.box(Model, instances=1)(tmp_path / "log") >> snet.map(dict)
    results, cores = [], set()

    def source():
        # A core that an earlier test has killed may still be starting.
        for n in itertools.count():
            if n >= 200 and len(cores) > 1:
                return
            yield {"n": n}

    for each in each_engine.submit(net, source()):
        results.append(each)
        cores |= {each["before"], each["model"]}

    [built] = map(int, (tmp_path / "log").read_text().split())
    assert [(each["n"], each["model"]) for each in results] == [(n, built) for n in range(len(results))]
    assert len(results) >= 200 and cores - {built}


def test_such_a_box_may_stand_in_a_loop_and_beside_state(anywhere):
    halve = snet.box(lambda n: {"n": n // 2}, instances=1)
    count = snet.stateful(lambda count, record: (count + 1, record), "n", 0)
    grouped = snet.box(lambda n: {"n": [each + 1 for each in n]}, batch=4, instances=1)
    net = count >> halve.star(lambda record: record["n"] < 2) >> grouped >> snet.fold("n", count=snet.count())

    assert list(anywhere.submit(net, numbers(50))) == [{"n": 1, "count": 1}, {"n": 2, "count": 49}]


def test_a_copy_that_is_lost_is_built_again(session, tmp_path):
    records = numbers(60)
    records[30]["kills"] = tmp_path / "killed"

    results = list(session.submit(snet.box(Model, instances=1)(tmp_path / "log"), records))

    assert [each["n"] for each in results] == list(range(60))
    assert len((tmp_path / "log").read_text().split()) == 2


def test_a_box_that_kills_every_core_that_builds_it_fails_the_job(session):
    class Broken:
        def __init__(self):
            os._exit(1)

        def __call__(self): ...

    with pytest.raises(lpel.InstanceError, match="build its class boxes"):
        list(session.submit(snet.box(Broken, instances=1), numbers(1)))


def test_threads_are_given_to_that_box_alone(anywhere):
    def threads(label, **options):
        def count():
            np.ones((2, 2)) @ np.ones((2, 2))
            pools = [pool for pool in threadpoolctl.threadpool_info() if "numpy" in pool["filepath"]]
            return {label: pools[0]["num_threads"]}

        return snet.box(count, **options)

    environment = dict(os.environ)
    [result] = anywhere.submit(threads("before") >> threads("own", threads=3) >> threads("after"), [{}])

    assert (result["own"], result["after"]) == (3, result["before"])
    assert os.environ == environment


@pytest.mark.parametrize(
    ("gpus", "copies"), [(1, {"a": 1, "b": 1}), (2, {"a,b": 1}), (0.5, {"a": 2, "b": 2})]
)
def test_each_gpu_gets_its_copies(gpus, copies, tmp_path, monkeypatch):
    class Noting(Model):
        def __init__(self, folder):
            super().__init__(folder / "log")
            (folder / f"{self.gpus} {os.getpid()}").touch()

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "a,b")
    with lpel.launch(chip="scc-island", engine="processes") as session:
        results = list(session.submit(snet.box(Noting, gpus=gpus)(tmp_path), numbers(20)))

    assert Counter(path.name.split()[0] for path in tmp_path.glob("* *")) == copies
    assert {each["gpus"] for each in results} <= set(copies)


def test_a_job_that_finds_no_gpu_says_so(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    with pytest.raises(lpel.InstanceError, match="'Model' needs a machine with 2 GPUs"):
        list(lpel.stream(snet.box(Model, gpus=2)("log"), numbers(1), engine="processes"))


async def waiting(): ...


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: snet.box(Model, instances=0), "instances= is a whole number"),
        (lambda: snet.box(Model, threads="4"), "threads= is a whole number"),
        (lambda: snet.box(Model, gpus=1.5), "gpus= is a whole number, or a share"),
        (lambda: snet.box(waiting, gpus=1), "is async"),
        (lambda: snet.box(Model, instances=1).feedback("again"), "inside a feedback loop"),
    ],
)
def test_what_cannot_be_honoured_is_refused(session, make, message):
    with pytest.raises(snet.ProgramError, match=message):
        session.submit(make(), [])


def test_records_of_a_python_source_go_straight_to_a_first_box_that_limits_its_copies(session):
    job = session.submit(snet.box(instances=1)(lambda x: {"y": x}), [{"x": x} for x in range(3)])

    assert [result["y"] for result in job] == [0, 1, 2]
    assert [bool(stage.firings) for stage in job.wait().stages] == [False, True]
