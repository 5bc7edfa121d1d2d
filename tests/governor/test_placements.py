import pytest

import lpel
from governor import Decision, GovernorError, Placement, Policy
from lpel.scheduler import Scheduler
from lpel.scheduler.choice import place
from lpel.wire import messages as m
from lpel.wire.pickled import Pickled

ALL = 0b1111


def scheduler_with(placements, alive=ALL):
    scheduler = Scheduler(4)
    for job in placements:
        scheduler.step(m.Submit(job, "", Pickled(), [m.StageShape("a", successors=(1,))]), 0.0)
    place(scheduler.jobs, placements, alive)
    return scheduler


def fired(scheduler, event):
    return [(fire.core, *fire.payloads) for fire in scheduler.step(event, 0.0) if isinstance(fire, m.Fire)]


def offer(scheduler, name, job=1, hint=0.0):
    return fired(scheduler, m.Batch(job, 1, name, [0.0], hint=hint))


def finish(scheduler, core):
    return fired(scheduler, m.Result(core, [m.Piece(1, 0, [])], 0.1))


def test_work_takes_the_cores_in_their_order_and_then_waits():
    scheduler = scheduler_with({1: Placement((3, 1))})
    assert [offer(scheduler, name) for name in (b"a", b"b", b"c")] == [[(3, b"a")], [(1, b"b")], []]
    assert finish(scheduler, 1) == [(1, b"c")]


def test_a_costly_batch_jumps_the_queue_and_gets_its_own_cores():
    scheduler = scheduler_with({1: Placement((0,), costly=((10, (0,)), (100, (2,))))})
    assert [offer(scheduler, b"%d" % hint, hint=hint) for hint in (1, 2, 20, 200)][1:] == [
        [],
        [],
        [(2, b"200")],
    ]
    assert [finish(scheduler, core) for core in (2, 0, 0)] == [[], [(0, b"20")], [(0, b"2")]]


@pytest.mark.parametrize("costly", [(), ((10, (0, 1)),)], ids=["plain", "hinted"])
def test_a_slow_core_takes_the_newest_batch_and_leaves_the_oldest_to_a_fast_one(costly):
    scheduler = scheduler_with({1: Placement((0, 1), costly=costly, slow=(1,))})
    for name in (b"a", b"b", b"c", b"d", b"e"):
        offer(scheduler, name)
    assert [finish(scheduler, core) for core in (1, 0, 1)] == [[(1, b"e")], [(0, b"c")], [(1, b"d")]]


def test_a_spare_core_is_kept_for_the_more_urgent_job_which_also_chooses_first():
    scheduler = scheduler_with({1: Placement((0, 1), rank=1, spare=1), 2: Placement((0, 1))})
    assert [offer(scheduler, b"loose") for _ in range(2)] == [[(0, b"loose")], []]
    assert [offer(scheduler, b"tight", job=2) for _ in range(2)] == [[(1, b"tight")], []]
    assert finish(scheduler, 0) == [(0, b"tight")]


def test_work_does_not_wait_for_dead_cores():
    assert offer(scheduler_with({1: Placement((3,), spare=9)}, alive=0b0001), b"a") == [(0, b"a")]


def placing(placement):
    class Placing(Policy):
        period, sees_jobs = 0.001, True

        def decide(self, observation):
            return Decision(800, "placed", placements={job.number: placement for job in observation.jobs})

    return Placing


JOB = {"trace": lpel.Trace([0.1], [4], 0.1), "service": 0.1, "chip": "scc-island"}


def test_a_policy_can_keep_a_job_to_one_core():
    assert lpel.simulate(governor=placing(Placement((5,))), **JOB).latency_max == pytest.approx(0.4)


@pytest.mark.parametrize("cores", [(), (8,), (-1,), (0.5,)])
def test_a_placement_that_makes_no_sense_fails_the_job(cores):
    with pytest.raises(GovernorError, match="Placement"):
        lpel.simulate(governor=placing(Placement(cores)), **JOB)


def test_a_prompt_policy_hears_of_work_before_its_period_is_over():
    class Prompt(Policy):
        period = 0.5

        def decide(self, observation):
            return Decision(800 if observation.backlog else 100, "as needed", prompt=0.001)

    report = lpel.simulate(governor=Prompt, **JOB | {"trace": lpel.Trace([0.6], [1], 0.6)})
    assert report.latency_max == pytest.approx(0.11, abs=0.005)
