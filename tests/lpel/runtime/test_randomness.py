"""What cores draw at random, and how they hash."""

import copy
import importlib
import itertools
import os
import random
import signal
import time
from random import gauss

import numpy as np
import pytest
from numpy.random import rand

import lpel
import snet

DRAWS = 40


def drawn(session, net):
    """What each core of the session draws, by its process."""
    by_core = {}

    def is_enough():
        # The source's thread asks, while this one adds to it.
        return sum(len(values) >= DRAWS for values in by_core.copy().values()) == session.chip.cores

    def tag(record):
        time.sleep(0.0005)
        return record | {"pid": os.getpid()}

    source = ({} for _ in itertools.takewhile(lambda _: not is_enough(), itertools.count()))
    for record in session.submit(net >> snet.map(tag), source):
        by_core.setdefault(record["pid"], []).append(record["value"])
    return list(by_core.values())


def drawing(draw):
    return snet.map(lambda record: {"value": draw()})


def assert_distinct(*jobs):
    values = [value for job in jobs for values in job for value in values]
    assert len(set(values)) == len(values)


@pytest.mark.parametrize(
    "make",
    [
        lambda: random.random,
        lambda: gauss,
        lambda: rand,
        lambda: random.Random().random,
        lambda: random.Random(1).random,
        lambda: np.random.default_rng().random,
        lambda: np.random.default_rng(1).random,
        lambda: np.random.RandomState(1).rand,
        lambda: lambda parent=np.random.default_rng(1): parent.spawn(1)[0].random(),  # noqa: B008
    ],
)
def test_no_two_cores_or_jobs_draw_the_same_numbers(each_engine, make):
    net = drawing(make())

    assert_distinct(drawn(each_engine, net), drawn(each_engine, net))


def test_nor_do_they_if_a_module_or_a_box_sets_a_seed(session, tmp_path, monkeypatch):
    (tmp_path / "seeding.py").write_text(
        "import gc, random, numpy\nrandom.seed(0)\nnumpy.random.seed(0)\n"
        "own = random.Random(0)\ngc.collect()\n"
        "def draw(): return random.random(), numpy.random.rand(), own.random()"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(random, "seed", lambda seed: None)

    @snet.box
    class Noisy:
        def __init__(self):
            self.generator = np.random.default_rng(7)
            self.weight = self.generator.random()

        def __call__(self, value):
            return {"value": (*value, self.generator.random(), self.weight)}

    job = drawn(session, drawing(importlib.import_module("seeding").draw) >> Noisy())

    *columns, weights = zip(*itertools.chain(*job), strict=True)
    assert [len(set(column)) for column in columns] == [len(weights)] * 4
    assert set(weights) == {np.random.default_rng(7).random()}


def test_one_core_draws_what_a_seeded_generator_would_and_its_replacement_does_not(tmp_path):
    plain, arrays = random.Random(5), np.random.default_rng(5)
    twins = copy.deepcopy((plain, arrays))
    expected = [(twins[0].random(), twins[1].random()) for _ in range(100)]

    def draw(record):
        if record["x"] == 100 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return {"value": (plain.random(), arrays.random())}

    def source():
        for x in range(200):
            while x == 100 and len(values) < 100:
                time.sleep(0.01)
            yield {"x": x}

    values = []
    lpel.run(snet.map(draw), source(), lambda record: values.append(record["value"]), cores=1)

    assert values[:100] == expected
    assert len({*itertools.chain(*values)}) == 400


def test_an_unseeded_generator_does_not_repeat_what_the_caller_draws_next():
    generator = np.random.default_rng()

    [record] = lpel.stream(drawing(generator.random), [{}], cores=1)

    assert record["value"] != generator.random()


def test_a_seed_for_each_key_or_record_gives_the_same_on_any_cores(session):
    def step(generator, record):
        random.seed(record["x"])
        return generator, {"of key": generator.random(), "of record": gauss()}

    net = snet.stateful(step, lambda record: record["x"] % 10, initial=random.Random(3))
    records = [{"x": x} for x in range(100)]
    state = random.getstate()
    results = list(session.submit(net, records))

    assert random.getstate() == state
    assert results == list(lpel.stream(net, records, inline=True))
    random.seed()


def test_every_core_of_every_instance_hashes_alike(session, ray_session):
    net = drawing(lambda: (hash("text"), tuple({"a", "b", "c", "d", "e"})))

    jobs = [drawn(session, net), drawn(ray_session, net)]

    assert len({value for job in jobs for values in job for value in values}) == 1


def test_a_hash_seed_that_the_user_sets_is_the_cores_too(monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "42")

    [record] = lpel.stream(drawing(lambda: os.environ["PYTHONHASHSEED"]), [{}], engine="processes")

    assert record["value"] == "42"


def test_launching_leaves_the_callers_random_state_and_variables_alone():
    before = random.getstate(), np.random.get_state()[1].tolist(), dict(os.environ)

    lpel.run(drawing(random.random), [{}], engine="processes")

    assert (random.getstate(), np.random.get_state()[1].tolist(), dict(os.environ)) == before
