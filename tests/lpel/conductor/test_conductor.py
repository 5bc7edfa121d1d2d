"""The conductor and its router, on a clock of the test's own."""

import pytest

from governor import choose_policy
from hwmodel import load_chip
from lpel.conductor.meter_log import MeterLog
from lpel.pace import Pace
from lpel.runtime.local import LocalInstance
from lpel.scheduler import Scheduler
from lpel.wire import messages as m
from lpel.wire.pickled import Pickled


def submit(job, **options):
    return m.Submit(job, "job", Pickled(), [m.StageShape("only", successors=(1,))], **options)


def test_a_new_meter_is_heard_only_on_what_the_last_one_left_unanswered():
    log = MeterLog()
    log.messages += [m.Started(1, 0.0), *(m.Accounted(1, Pickled()) for _ in range(4))]
    assert [log.is_news() for _ in range(3)] == [True] * 3
    log.shorten(m.MeterSaved(Pickled(), 2))

    assert [log.is_news() for _ in log.replay()] == [False, False, True]
    assert [log.is_news() for _ in log.replay()] == [False] * 3


def test_remote_firings_are_as_long_as_the_most_urgent_job_allows():
    scheduler = Scheduler(1)
    scheduler.remote_budget = 0.1

    scheduler.step(submit(1), 0.0)
    for options, budget in [
        ({"latency": 0.2}, 0.025),
        ({"latency": 60}, 0.1),
        ({"pace": Pace.of_rate(5)}, 0.04),
    ]:
        scheduler.step(submit(2, **options), 0.0)
        assert [job.share.budget for job in scheduler.jobs.values()] == [budget, budget]
        scheduler.step(m.Cancel(2), 0.0)
        assert scheduler.jobs[1].share.budget == 0.1


class FixedCostCore:
    """A firing of job n takes n seconds."""

    def load(self, load):
        return m.Loaded(load.core, load.job)

    def fire(self, fire):
        return m.Result(fire.core, [m.Piece(1, 1, [b""])], cpu=float(fire.job)), None

    def drop(self, drop):
        return m.Dropped(drop.core, drop.job)


@pytest.mark.parametrize(("name", "governor"), [("host", None), ("scc-island", "max")])
def test_the_energy_of_jobs_and_of_idling_sums_to_the_total(name, governor):
    chip, heard = load_chip(name, cluster_cpus=4), []
    instance = LocalInstance(
        chip, choose_policy(governor, chip), 1.0, [FixedCostCore()] * chip.cores, heard.append
    )

    for job in (1, 3):
        instance.send(submit(job), 1.0)
        instance.send(m.Batch(job, 1, b"", [1.0]), 1.0)
    while instance.next_time < 5:
        instance.advance(instance.next_time)
    for job in (1, 3):
        instance.send(m.End(job), 5.0)

    light, heavy = (message.report.open() for message in heard if isinstance(message, m.Reported))
    assert heavy.job_joules == pytest.approx(3 * light.job_joules)
    assert light.other_jobs_joules == pytest.approx(heavy.job_joules)
    assert light.job_joules + heavy.job_joules + light.idle_joules == pytest.approx(light.joules)
    # One core of the host draws 5 W at work and 0.5 W waiting; the SCC's draw the same either way.
    expected = 12 * 0.5 if name == "host" else light.joules * 28 / 32
    assert light.idle_joules == heavy.idle_joules == pytest.approx(expected)
