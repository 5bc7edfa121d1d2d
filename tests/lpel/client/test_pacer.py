"""Credit and pacing, without threads or a clock."""

import random
from math import inf

import pytest

import lpel
import snet
from lpel.client.pacer import Owed, Pacer
from lpel.pace import Pace
from lpel.wire.messages import OWED_BYTES, OWED_DELIVERIES, Credit, Hold, Submit
from lpel.wire.pickled import Pickled


def pacer_of(pace=None, latency=None, **options):
    return Pacer(Submit(1, "job", Pickled(), [], pace=pace, latency=latency), **options)


def credit(batches, size=4, bytes=10**9, started=100.0, hold=None):
    return Credit(1, batches, bytes, size, started, hold)


@pytest.mark.parametrize("overflow", ["block", "drop", "latest"])
def test_every_source_waits_for_the_job_to_start(overflow):
    pacer = pacer_of(overflow=overflow)
    assert pacer.must_wait

    pacer.grant(credit(1))
    assert pacer.ready_at == -inf
    pacer.admit(10)

    assert not pacer.has_room
    assert pacer.must_wait == (overflow == "block")


def test_credit_runs_out_by_bytes_too_and_is_cumulative():
    pacer = pacer_of()
    pacer.grant(credit(5, bytes=100))
    pacer.admit(150)
    assert pacer.must_wait

    pacer.grant(credit(6, bytes=150))
    assert pacer.must_wait
    pacer.grant(credit(6, bytes=151))
    assert pacer.has_room


def test_a_paced_batch_holds_only_what_is_due():
    pacer = pacer_of(Pace.of_rate(2))
    pacer.grant(credit(9))

    assert (pacer.ready_at, pacer.cut(100.0, 50, 0)) == (100.0, (1, [100.0]))
    pacer.admit(1)
    assert (pacer.ready_at, pacer.cut(101.2, 50, 0)) == (100.5, (2, [100.5, 101.0]))
    assert pacer.cut(200.0, 50, 0)[0] == 4


@pytest.mark.parametrize(("rate", "ready_at"), [(1, 100.5), (12, 100.25)])
def test_a_group_waits_until_it_is_full_but_no_longer_than_its_box_allows(rate, ready_at):
    pacer = pacer_of(Pace.of_rate(rate), wait=0.5)
    pacer.grant(credit(9))

    assert pacer.ready_at == pytest.approx(ready_at)


@pytest.mark.parametrize(
    ("wait", "hold", "ready_at", "count"),
    [
        (None, Hold(32, 1.05), 101.05, 11),
        (None, Hold(8, 1.05), 100.7, 8),
        (0.25, Hold(32, 1.05), 100.25, 3),
        # After 0.6 s, a seventh record would make the first late.
        (None, Hold(32, 1.05, 0.07), 100.56, 6),
    ],
)
def test_a_batch_is_held_for_as_long_as_another_record_could_join_it(wait, hold, ready_at, count):
    pacer = pacer_of(Pace.of_rate(10), latency=2.0, wait=wait)
    pacer.grant(credit(9, hold=hold))

    assert pacer.ready_at == pytest.approx(ready_at)
    assert pacer.cut(pacer.ready_at + 1e-6, 100, 0)[0] == count


def test_a_burst_joins_a_held_batch_only_as_far_as_that_stays_in_time():
    pacer = pacer_of(Pace.of_arrivals([0.0] + [0.75] * 20), latency=2.0)
    pacer.grant(credit(9, started=0.0, hold=Hold(32, 1.0, 0.06)))

    assert (pacer.ready_at, pacer.cut(0.75, 21, 0)[0]) == (0.75, 4)


@pytest.mark.parametrize("seed", range(30))
def test_each_item_is_sent_once_in_order_when_due_and_within_credit_or_is_dropped(seed):
    rng = random.Random(seed)
    times = sorted(round(rng.uniform(0, 10), 1) for _ in range(200))
    overflow = ["block", "drop", "latest"][seed % 3]
    pacer = pacer_of(Pace.of_arrivals(times), wait=rng.choice([None, 0.3]), overflow=overflow)
    now, granted, batches, dropped = 0.0, 0, [], []

    def send(items):
        if items:
            pacer.admit(1)
            batches.append(items)
            assert len(batches) <= granted
            assert times[items[-1]] <= now

    while (first := pacer.offered) < len(times):
        if pacer.must_wait or rng.random() < 0.2:
            granted += 1
            pacer.grant(credit(granted, size=rng.randint(1, 8), started=0.0))
            send(pacer.take_kept()[0])
            continue
        now = max(now, pacer.ready_at)
        count, due = pacer.cut(now, len(times) - first, now)
        assert due[0] == times[first]
        if pacer.has_room:
            send(list(range(first, first + count)))
        else:
            dropped += pacer.overflow(list(range(first, first + count)), due)

    sent = [item for batch in batches for item in batch] + pacer.take_kept()[0]
    assert sent == sorted(set(range(200)) - set(dropped))
    assert pacer.dropped == len(dropped) == 200 - len(sent)
    assert bool(dropped) == (overflow != "block")
    assert overflow == "drop" or sent[-1] == 199


def test_small_deliveries_share_an_acknowledgement_and_large_ones_do_not():
    owed = Owed()

    assert [owed.add(1) for _ in range(OWED_DELIVERIES)] == [0] * (OWED_DELIVERIES - 1) + [OWED_DELIVERIES]
    assert [owed.add(1), owed.add(OWED_BYTES), owed.add(1), owed.settle()] == [0, 2, 0, 1]


@pytest.mark.parametrize("overflow", ["drop", "latest"])
def test_a_simulated_source_overflows_as_a_live_one_does(overflow):
    kept = []
    records = [{"x": x} for x in range(2000)]

    report = lpel.simulate(snet.map(dict), records, kept.append, service=1, rate=1000, overflow=overflow)

    assert 0 < report.records_dropped == 2000 - len(kept)
    assert (kept[-1] == records[-1]) == (overflow == "latest")
