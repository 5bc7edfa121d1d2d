"""What spares a core its round trips: firings at hand, and parts that travel together."""

from lpel.scheduler import Scheduler
from lpel.scheduler.at_hand import AtHand
from lpel.wire import messages as m
from lpel.wire.pickled import Pickled
from tests.lpel.scheduler.test_scheduler import admit, delivered, finish, only, submit


def remote(cores, seconds=0.02):
    """A job whose firings are known to take so long."""
    scheduler = Scheduler(cores)
    scheduler.at_hand = AtHand()
    submit(scheduler)
    finish(scheduler, *only(m.Fire, admit(scheduler)), cpu=seconds)
    return scheduler


def fires(scheduler, batches, job=1):
    return [fire for n in range(batches) for fire in only(m.Fire, admit(scheduler, bytes([n]), job))]


def test_each_core_gets_a_second_firing_once_none_is_idle():
    assert [fire.core for fire in fires(remote(2), 6)] == [0, 1, 0, 1]


def test_short_firings_are_sent_several_ahead_and_long_ones_not_at_all():
    assert len(fires(remote(1, seconds=0.004), 6)) == 4
    assert len(fires(remote(1, seconds=1.0), 6)) == 1


def test_a_firing_at_hand_is_charged_only_from_when_the_one_before_ended():
    scheduler = remote(1)
    first, second = fires(scheduler, 2)
    before = scheduler.busy[0]

    finish(scheduler, first, at=2.0)
    finish(scheduler, second, at=3.0)

    assert scheduler.busy[0] - before == 3.0


def test_all_that_a_lost_core_had_at_hand_runs_again():
    scheduler = remote(1)
    fires(scheduler, 2)
    scheduler.step(m.CoreLost(0), 1.0)

    again = only(m.Fire, scheduler.step(m.CoreJoined(0), 2.0))

    assert [delivered(finish(scheduler, fire, fire.payloads[0])) for fire in again] == [[b"\0"], [b"\1"]]


def test_a_job_gets_nothing_ahead_while_another_waits_for_a_core():
    scheduler = remote(1)
    running, at_hand = fires(scheduler, 4)
    submit(scheduler, job=2)
    assert not fires(scheduler, 1, job=2)

    assert not only(m.Fire, finish(scheduler, running, cpu=0.02))
    assert only(m.Fire, finish(scheduler, at_hand, cpu=0.02))[0].job == 2


def lane_with_backlog():
    """The firing of a lane's second part, behind which two more have queued up."""
    scheduler = Scheduler(2)
    shapes = [m.StageShape("in", False, (1,)), m.StageShape("lane", True, (2,)), m.StageShape("out")]
    scheduler.step(m.Submit(1, "test", Pickled(), shapes, lanes=1), 0.0)
    visits = []
    for n in range(4):
        [fire] = only(m.Fire, admit(scheduler))
        visits += only(m.Fire, scheduler.step(m.Result(fire.core, [m.Piece(1, 1, [], {0: bytes([n])})]), 0.0))
    [fire] = only(m.Fire, scheduler.step(m.Result(visits[0].core, [], state=m.State()), 0.0))
    return scheduler, fire


def test_parts_that_wait_for_a_lane_go_along_and_those_that_did_not_run_come_again():
    scheduler, fire = lane_with_backlog()
    assert [each.payloads for each in (fire, *fire.following)] == [[b"\1"], [b"\2"], [b"\3"]]

    result = m.Result(fire.core, [], state=m.State(), following=[m.Result(fire.core, [], state=m.State())])
    [last] = only(m.Fire, scheduler.step(result, 1.0))

    assert last.payloads == [b"\3"]
    scheduler.check_invariants()


def test_parts_under_which_a_core_died_together_run_one_by_one():
    scheduler, fire = lane_with_backlog()

    out, seen = scheduler.step(m.CoreLost(fire.core), 1.0), []
    while sent := only(m.Fire, out):
        seen += [(fire.payloads, fire.following) for fire in sent]
        out = scheduler.step(m.Result(sent[0].core, [], state=m.State()), 1.0)

    assert seen == [([bytes([n])], None) for n in range(4)]


def test_where_lanes_are_few_a_lane_waits_behind_no_other_work():
    scheduler = Scheduler(2)
    scheduler.at_hand = AtHand()
    stages = [m.StageShape("read", False, (1,)), m.StageShape("count", True, (2,)), m.StageShape("merge")]
    scheduler.step(m.Submit(1, "job", Pickled(), stages, lanes=1), 0.0)
    scheduler.jobs[1].queues.stages[1].recent = 0.001
    first, _ = fires(scheduler, 6)

    [part] = only(m.Fire, scheduler.step(m.Result(0, [m.Piece(1, 1, [], {0: b"x"})], cpu=0.4), 1.0))[:1]

    assert (first.core, part.core, part.stage) == (0, 0, 1)
    assert not scheduler.jobs[1].cores.wanting & 1
