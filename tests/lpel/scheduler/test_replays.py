"""Programs that would not give the same again: after a lost core their output is right, or they fail."""

import dataclasses
import datetime
import decimal
import fractions
import pathlib
import random
import time
import uuid
from collections import Counter, defaultdict

import numpy as np
import pytest

import lpel
import snet
from tests.lpel.scheduler.simulation import Simulation, run_with_restarts
from tests.lpel.scheduler.test_any_schedule import SEEDS
from tests.random_nets import random_records


def hidden_chance(seed):
    """Numbers that differ at each call, from where no look at a function's code would find them."""
    return iter([random.Random(seed * 9973 + n).randrange(10**6) for n in range(3000)]).__next__


def disturbed(seed, net, count=60, **options):
    rng = random.Random(seed)
    return Simulation(
        rng, net, random_records(rng, count), death_rate=rng.choice([0.02, 0.1]), **options
    ).run()


def numbering():
    return snet.stateful(lambda n, r: (n + 1, r | {"key": r["x"] % 4, "n": n}), lambda r: r["x"] % 4, 0)


def walking(step):
    def walk(total, record):
        total += (moved := step())
        return total, {"id": record["id"], "key": record["x"] % 4, "moved": moved, "total": total}

    return snet.stateful(walk, lambda r: r["x"] % 4, 0, name="walk")


def assert_numbered(outputs):
    numbers = defaultdict(list)
    for record in outputs:
        numbers[record["key"]].append(record["n"])
    assert all(each == list(range(len(each))) for each in numbers.values())
    assert len({record["id"] for record in outputs}) == len(outputs)


def assert_walked(outputs):
    totals = Counter()
    for record in outputs:
        totals[record["key"]] += record["moved"]
        assert record["total"] == totals[record["key"]]
    assert [record["id"] for record in outputs] == list(range(len(outputs)))


@pytest.mark.parametrize("seed", SEEDS[::16])
def test_chance_before_and_after_state_does_no_harm(seed):
    draw = hidden_chance(seed)
    keeps = snet.where(lambda _: draw() % 2)

    run = disturbed(
        seed, keeps >> numbering() >> keeps >> numbering() >> snet.map(lambda r: r | {"u": draw()})
    )

    assert run.error is None
    assert_numbered(run.outputs)


@pytest.mark.parametrize("seed", SEEDS[::16])
def test_a_stateful_step_that_plainly_draws_on_chance_or_the_clock_survives(seed):
    steps = [lambda: random.randrange(100), time.monotonic_ns, lambda: uuid.uuid4().int % 100]

    run = disturbed(seed, walking(steps[seed // 16 % 3]))

    assert (run.error, len(run.outputs)) == (None, 60)
    assert_walked(run.outputs)


def test_hidden_chance_inside_state_is_right_or_names_its_step():
    runs = [disturbed(seed, walking(hidden_chance(seed))) for seed in SEEDS[::10]]

    for run in runs:
        assert_walked(run.outputs)
        if run.error:
            assert isinstance(run.error, lpel.InstanceError)
            assert "'walk' gave other results" in str(run.error)
        else:
            assert len(run.outputs) == 60
    assert any(run.error for run in runs)


def test_a_generator_that_was_partly_delivered_is_right_or_names_its_step():
    def shuffling(draw):
        def deal(record):
            for card in sorted(range(30), key=lambda _: draw()):
                yield {"id": record["id"], "card": card}

        return snet.flat_map(deal)

    runs = [disturbed(seed, shuffling(hidden_chance(seed)), count=4) for seed in SEEDS[::8]]

    for run in runs:
        dealt = [(record["id"], record["card"]) for record in run.outputs]
        assert len(set(dealt)) == len(dealt)
        assert "'deal' gave other results" in str(run.error) if run.error else len(dealt) == 120
    assert any(run.error for run in runs)


@pytest.mark.parametrize("seed", SEEDS[::16])
def test_a_uuid_for_each_record_of_a_long_generator_survives(seed):
    def several(id):
        yield from ({"n": n} for n in range(30))

    run = disturbed(seed, snet.box(several) >> snet.map(lambda r: r | {"uuid": uuid.uuid4()}), count=5)

    assert run.error is None
    assert [(r["id"], r["n"]) for r in run.outputs] == [(id, n) for id in range(5) for n in range(30)]


@pytest.mark.parametrize("seed", SEEDS[::20])
def test_a_job_that_depends_on_chance_resumes_from_a_checkpoint_and_is_right(seed):
    rng = random.Random(seed)
    net = snet.where(lambda _: random.random() < 0.7) >> numbering()

    assert_numbered(run_with_restarts(rng, net, random_records(rng, 60), death_rate=0.01))
    assert_walked(run_with_restarts(rng, walking(hidden_chance(seed)), random_records(rng, 60)))


@dataclasses.dataclass
class Reading:
    value: float


class Plain:
    def __init__(self, value):
        self.value, self._cache, self.itself = value, object(), self


@pytest.mark.parametrize("seed", SEEDS[::25])
def test_a_deterministic_step_is_never_blamed_whatever_it_gives(seed):
    def odd(seen, record):
        seen.add(x := record["x"] * 1024)
        values = [
            *(
                set(seen),
                frozenset(map(str, seen)),
                {1: 2, "a": (3, None)},
                2**80 + x,
                float("nan"),
                "\ud800",
            ),
            *(np.arange(x % 5)[::2], np.array([None, x]), np.float32(x), Reading(x), Plain(x), 1j * x),
            *(datetime.datetime(2020, 1, 1), decimal.Decimal(x), fractions.Fraction(x, 7), pathlib.Path("a")),
        ]
        return seen, {"id": record["id"], "value": values[record["id"] % len(values)]}

    run = disturbed(seed, snet.stateful(odd, lambda r: r["x"] % 3, set))

    assert (run.error, [record["id"] for record in run.outputs]) == (None, list(range(60)))
