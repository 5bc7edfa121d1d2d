import heapq
import random

import pytest

from lpel.errors import InstanceError
from lpel.scheduler import Scheduler
from lpel.scheduler.latency import Latencies
from lpel.scheduler.stage import Stage, demand
from lpel.wire import messages as m
from lpel.wire.pickled import Pickled


def submit(scheduler, job=1, stages=1, **options):
    shapes = [m.StageShape(f"s{n}", successors=(n + 1,)) for n in range(stages)]
    return scheduler.step(m.Submit(job, "test", Pickled(), shapes, **options), 0.0)


def admit(scheduler, payload=b"in", job=1, count=1, at=0.0):
    return scheduler.step(m.Batch(job, count, payload, [at]), at)


def finish(scheduler, fire, payload=b"out", at=1.0, cpu=0.0):
    return scheduler.step(m.Result(fire.core, [m.Piece(fire.stage + 1, 1, [payload])], cpu), at)


def only(kind, instructions):
    return [instruction for instruction in instructions if isinstance(instruction, kind)]


def delivered(instructions):
    return [delivery.payload for delivery in only(m.Deliver, instructions)]


def test_a_result_waits_for_those_before_it():
    scheduler = Scheduler(2)
    submit(scheduler)
    [first], [second] = only(m.Fire, admit(scheduler)), only(m.Fire, admit(scheduler))

    assert delivered(finish(scheduler, second, b"second")) == []
    assert delivered(finish(scheduler, first, b"first")) == [b"first", b"second"]


def test_an_unordered_result_does_not():
    scheduler = Scheduler(2)
    submit(scheduler, ordered=False)
    admit(scheduler)
    [second] = only(m.Fire, admit(scheduler))

    assert delivered(finish(scheduler, second, b"second")) == [b"second"]


def test_chunks_of_an_overrun_go_to_all_cores_and_keep_its_place():
    scheduler = Scheduler(3)
    submit(scheduler)
    [heavy], [later] = only(m.Fire, admit(scheduler)), only(m.Fire, admit(scheduler))
    finish(scheduler, later, b"later")

    chunks = [m.Piece(0, 1, [bytes([n])]) for n in range(3)]
    fires = only(m.Fire, scheduler.step(m.Result(heavy.core, chunks), 1.0))
    outputs = [delivered(finish(scheduler, fire, fire.payloads[0])) for fire in reversed(fires)]

    assert {fire.core for fire in fires} == {0, 1, 2}
    assert outputs == [[], [], [b"\0", b"\1", b"\2", b"later"]]


def test_credit_stops_while_the_sink_takes_nothing_and_returns_when_it_does():
    scheduler = Scheduler(1)
    [credit] = only(m.Credit, submit(scheduler))
    sent = 0
    while sent < credit.batches:
        [fire] = only(m.Fire, admit(scheduler))
        sent += 1
        credit = [credit, *only(m.Credit, finish(scheduler, fire))][-1]
        assert sent < 100

    resumed = [step for _ in range(sent // 2) for step in scheduler.step(m.Acknowledge(1), 2.0)]
    resumed += [step for _ in range(sent // 2) for step in scheduler.step(m.Acknowledge(1), 2.0)]

    assert only(m.Credit, resumed)[-1].batches > sent
    scheduler.check_invariants()


def test_a_source_gets_no_credit_while_memory_is_full():
    scheduler = Scheduler(1)
    [credit] = only(m.Credit, submit(scheduler))

    admitted = admit(scheduler, bytes(credit.bytes))
    finished = finish(scheduler, only(m.Fire, admitted)[0])

    assert only(m.Credit, admitted) == []
    assert only(m.Credit, finished)[0].bytes > credit.bytes


@pytest.mark.parametrize(("seconds_per_record", "size"), [(1e-5, 2000), (1e-3, 20), (0.2, 1)])
def test_batches_are_sized_to_half_the_budget(seconds_per_record, size):
    scheduler = Scheduler(1)
    submit(scheduler)
    credits = []
    for _ in range(8):
        [fire] = only(m.Fire, admit(scheduler, count=10))
        credits += only(m.Credit, finish(scheduler, fire, cpu=10 * seconds_per_record))

    assert credits[-1].batch_size == pytest.approx(size, abs=1)


def test_another_job_or_a_tight_target_shortens_the_budget():
    def budget(others=0, **options):
        scheduler = Scheduler(1)
        for job in range(others):
            submit(scheduler, 2 + job)
        submit(scheduler, **options)
        scheduler.step(m.Loaded(0, 1), 0.0)
        return only(m.Fire, admit(scheduler))[0].budget

    assert (budget(), budget(others=1), budget(latency=0.02)) == (0.040, 0.010, 0.001)


def test_jobs_share_a_core_by_time_and_not_by_firings():
    scheduler, costs, used = Scheduler(1), {1: 0.010, 2: 0.001}, {1: 0.0, 2: 0.0}
    fires, now = [], 0.0
    for job in costs:
        submit(scheduler, job)
        fires += [fire for _ in range(3) for fire in only(m.Fire, admit(scheduler, job=job))]
    while now < 2:
        [fire] = fires
        now += costs[fire.job]
        used[fire.job] += costs[fire.job]
        admit(scheduler, job=fire.job, at=now)
        fires = only(m.Fire, finish(scheduler, fire, at=now))
        scheduler.step(m.Acknowledge(fire.job), now)

    assert used[1] == pytest.approx(used[2], rel=0.05)


def test_cancelling_interrupts_its_firings_and_frees_their_cores_for_others():
    scheduler = Scheduler(1)
    submit(scheduler, 1)
    submit(scheduler, 2)
    [doomed] = only(m.Fire, admit(scheduler, job=1, count=5))
    admit(scheduler, job=2)

    cancelled = scheduler.step(m.Cancel(1), 1.0)
    after = finish(scheduler, doomed)

    report = only(m.Accounted, cancelled)[0].report.open()
    assert (report.status, report.records_in, report.records_cancelled) == ("cancelled", 5, 5)
    assert only(m.Drop, cancelled) == [m.Drop(0, 1, interrupts=True, is_aborted=True)]
    assert delivered(after) == []
    assert [fire.job for fire in only(m.Fire, after)] == [2]


def mean_queued_between_stages(rank, seed):
    """Four stages of uneven cost on three cores, with a source that always has more."""
    rng, scheduler = random.Random(seed), Scheduler(3, rank=rank)
    running, samples, sent, now = [], [], 0, 0.0
    instructions = submit(scheduler, stages=4)
    while len(samples) < 2000:
        while instructions:
            match instructions.pop(0):
                case m.Credit(batches=batches):
                    instructions += [step for _ in range(sent, batches) for step in admit(scheduler, at=now)]
                    sent = max(sent, batches)
                case m.Fire() as fire:
                    heapq.heappush(running, (now + rng.expovariate(1 / (1 + fire.stage)), fire.core, fire))
                case m.Deliver():
                    instructions += scheduler.step(m.Acknowledge(1), now)
        now, _, fire = heapq.heappop(running)
        instructions = finish(scheduler, fire, at=now)
        samples.append(sum(stage.waiting for stage in scheduler.jobs[1].queues.stages[1:]))
    return sum(samples) / len(samples), now


@pytest.mark.parametrize("seed", range(3))
def test_demand_keeps_fewer_records_queued_than_first_come(seed):
    became_ready = {}

    def first_come(stage):
        tasks = [(task.key, stage.index) for task in stage.shared]
        return -min(became_ready.setdefault(task, len(became_ready)) for task in tasks)

    by_demand, demand_time = mean_queued_between_stages(demand, seed)
    by_arrival, arrival_time = mean_queued_between_stages(first_come, seed)

    assert by_demand < by_arrival / 2
    assert demand_time == pytest.approx(arrival_time, rel=0.1)


def test_latency_quantiles_weigh_records_and_are_close():
    latencies = Latencies()
    for millisecond in range(1, 1001):
        latencies.add(millisecond / 1000, records=3)

    assert latencies.quantile(0.5) == pytest.approx(0.5, rel=0.003)
    assert latencies.quantile(0.99) == pytest.approx(0.99, rel=0.003)
    assert latencies.quantile(1) == 1.0


def test_a_late_answer_from_a_lost_core_is_ignored():
    scheduler = Scheduler(2)
    submit(scheduler)
    [first] = only(m.Fire, admit(scheduler, count=5))
    [retry] = only(m.Fire, scheduler.step(m.CoreLost(first.core), 1.0))

    assert delivered(finish(scheduler, first, b"stale")) == []
    assert delivered(finish(scheduler, retry, b"fresh")) == [b"fresh"]
    scheduler.check_invariants()


def test_a_program_that_kills_every_core_that_loads_it_fails():
    scheduler = Scheduler(1)
    submit(scheduler)
    instructions = admit(scheduler)
    for _ in range(10):
        instructions += scheduler.step(m.CoreLost(0), 1.0) + scheduler.step(m.CoreJoined(0), 2.0)

    [closed] = only(m.Accounted, instructions)
    assert isinstance(closed.error.open(), InstanceError)
    assert "build its class boxes" in str(closed.error.open())


def test_a_stalled_job_says_what_it_is_waiting_for():
    scheduler = Scheduler(1)
    submit(scheduler)

    def waiting_for(at):
        return only(m.Accounted, scheduler.step(m.Ask(1, False), at))[0].report.open().waiting_for

    assert waiting_for(0.0) == "its source"
    [fire] = only(m.Fire, admit(scheduler))
    assert waiting_for(3.0) == "the stage 's0', which has run on core 0 for 3.00 s"
    [said] = scheduler.step(m.Wake(), scheduler.next_alarm)
    assert "has given nothing for 10 s: it waits for the stage 's0'" in said.text
    finish(scheduler, fire)
    for _ in range(10):
        finish(scheduler, only(m.Fire, admit(scheduler))[0])
    assert waiting_for(12.0) == "its sink or reader to take results"


def test_cores_that_die_together_do_not_make_a_record_look_guilty():
    scheduler = Scheduler(8)
    submit(scheduler, latency=1.0)
    for core in range(8):
        scheduler.step(m.Loaded(core, 1), 0.0)
    admit(scheduler)

    instructions = [step for core in range(8) for step in scheduler.step(m.CoreLost(core), 1.0)]
    instructions += scheduler.step(m.CoreJoined(0), 2.0)

    assert only(m.Accounted, instructions) == []
    assert [fire.is_poison for fire in only(m.Fire, instructions)] == [False] * 8


def test_the_firings_before_a_fold_grow_with_its_age_unless_something_else_needs_the_cores():
    def budget(age, others=0, **options):
        scheduler = Scheduler(1)
        for job in range(others + 1):
            submit(scheduler, job + 1, combines=True, **options)
        scheduler.step(m.Loaded(0, 1), 0.0)
        return only(m.Fire, admit(scheduler, at=age))[0].budget

    assert [budget(age) for age in (0, 0.4, 60)] == [0.040, 0.2, 0.5]
    assert (budget(60, others=1), budget(60, latency=0.02)) == (0.010, 0.001)


def keyed_scheduler(cores, **options):
    scheduler = Scheduler(cores)
    shapes = [m.StageShape(str(n), keyed=n == 1, successors=(n + 1,)) for n in range(3)]
    scheduler.step(m.Submit(1, "test", Pickled(), shapes, **options), 0.0)
    return scheduler


def scatter(scheduler, parts, at=0.0):
    """Admit a batch, and give the firings of its lanes."""
    [fire] = only(m.Fire, admit(scheduler, at=at))
    return only(m.Fire, scheduler.step(m.Result(fire.core, [m.Piece(1, 1, [], parts)]), at))


def give(scheduler, fire, *slices, resume=0, **state):
    suspended = [m.Piece(1, 1, [], resume=resume)] if resume else []
    return scheduler.step(m.Result(fire.core, suspended, state=m.State(list(slices), **state)), 0.0)


def test_a_lost_core_sets_back_its_own_lane_and_no_other():
    scheduler = keyed_scheduler(2)
    for fire in scatter(scheduler, {0: b"a", 1: b"b"}):
        give(scheduler, fire, saved=b"saved")
    for fire in scatter(scheduler, {0: b"c", 1: b"d"}):
        give(scheduler, fire)

    assert only(m.Fire, scheduler.step(m.CoreLost(1), 0.0)) == []
    fires = scatter(scheduler, {0: b"e", 1: b"f"})
    for _ in range(2):
        fires += only(m.Fire, give(scheduler, fires[-1]))

    visits = [(fire.payloads, fire.visit.saved, fire.visit.is_replay) for fire in fires]
    assert visits == [([b"e"], None, False), ([b"d"], b"saved", True), ([b"f"], None, False)]


def test_a_lane_goes_back_to_a_new_core_once_it_has_saved_its_state():
    scheduler = keyed_scheduler(2)
    scheduler.step(m.CoreLost(1), 0.0)
    give(scheduler, *scatter(scheduler, {1: b"a"}))
    scheduler.step(m.CoreJoined(1), 0.0)

    [leaving] = scatter(scheduler, {1: b"b"})
    give(scheduler, leaving, saved=b"saved", has_left=True)
    [arriving] = scatter(scheduler, {1: b"c"})

    assert (leaving.core, leaving.visit.leaves) == (0, True)
    assert (arriving.core, arriving.visit.saved, arriving.visit.is_replay) == (1, b"saved", False)


def test_a_lane_is_told_to_save_before_its_journal_grows_large():
    scheduler, saves = keyed_scheduler(1), []
    for _ in range(60):
        [fire] = scatter(scheduler, {0: bytes(2_000_000)})
        saves.append(fire.visit.saves)
        give(scheduler, fire, saved=b"saved" if fire.visit.saves else None, bytes=10**9)
        assert scheduler.jobs[1].lanes.all[0].journal_bytes < 51_000_000

    assert sum(saves) == 2


def test_a_lane_that_is_far_ahead_waits_while_what_is_in_order_goes_on():
    scheduler = keyed_scheduler(3)
    fast, slow = scatter(scheduler, {0: b"a", 1: b"b"})

    waiting = give(scheduler, fast, m.Slice(b"fast", 8192, 5, 10), resume=1)
    [*_, merging] = sorted(
        only(m.Fire, give(scheduler, slow, m.Slice(b"slow", 9, 0, 7), resume=1)), key=lambda f: f.stage
    )

    assert only(m.Fire, waiting) == []
    assert (merging.stage, merging.payloads, merging.cut) == (2, [b"fast", b"slow"], m.Cut([None, None], 7))


def test_checkpoints_keep_their_interval_however_large_the_state():
    scheduler, positions = keyed_scheduler(1, checkpoint_seconds=1.0), []
    for tenth in range(1, 60):
        instructions = admit(scheduler, at=(at := tenth / 10))
        while instructions:
            match instructions.pop(0):
                case m.Fire(stage=stage):
                    pieces = [[m.Piece(1, 1, [], {0: b"part"})], [], [m.Piece(3, 0, [])]][stage]
                    state = m.State(bytes=tenth * 30_000_000, saved=b"saved") if stage == 1 else None
                    instructions += scheduler.step(m.Result(0, pieces, state=state), at)
                case m.Checkpoint(snapshot=snapshot):
                    positions.append(snapshot.position)

    assert positions == [10, 20, 30, 40, 50]


@pytest.mark.parametrize(("merge_seconds", "stage"), [(0.001, 2), (0.1, 1)])
def test_a_quick_merge_goes_before_the_backlog_of_its_lanes(merge_seconds, stage):
    lanes, merge = Stage(1, "lanes", keyed=True), Stage(2, "merge", keyed=False)
    lanes.successors, lanes.waiting = [merge], 9000
    merge.shared, merge.waiting, merge.recent = ["task"], 70, merge_seconds

    assert max(lanes, merge, key=demand).index == stage


@pytest.mark.parametrize(
    ("interval", "size", "budget"), [(None, 10**9, 0.16), (1000.0, 10**6, 0.16), (1000.0, 10**9, 0.05)]
)
def test_firings_stay_short_while_checkpoints_write_large_state(interval, size, budget):
    scheduler = keyed_scheduler(1, checkpoint_seconds=interval)
    [fire] = scatter(scheduler, {0: b"a"})
    give(scheduler, fire, bytes=size)

    assert only(m.Fire, admit(scheduler, at=60.0))[0].budget == budget
