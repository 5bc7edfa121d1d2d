"""Batches whose input a core has to get from a server."""

from lpel.scheduler import Scheduler
from lpel.wire import messages as m
from tests.lpel.scheduler.test_scheduler import admit, only, submit


def test_a_slow_request_does_not_keep_batches_small():
    scheduler, size, at, request = Scheduler(1), 1, 0.0, 0.05
    submit(scheduler, largest_batch=1_000_000)

    for _ in range(60):
        [fire] = only(m.Fire, out := admit(scheduler, count=size, at=at))
        result = m.Result(0, [m.Piece(1, 0, [])], cpu=size * 1e-5, slept=request, fetching=request)
        out += scheduler.step(result, at := at + result.cpu + request)
        size = next((credit.batch_size for credit in only(m.Credit, out)), size)

    assert size * 1e-5 > 3 * request
    assert result.cpu < fire.budget


def test_with_large_files_few_batches_go_on_finding_their_size():
    scheduler, sizes, fired = Scheduler(3), [], []
    out = submit(scheduler, largest_batch=1_000_000, bulk_bytes=10**8)
    scheduler.remote_budget = 0.1

    while len(sizes) < 30:
        for credit in only(m.Credit, out):
            while len(sizes) < credit.batches:
                sizes.append(credit.batch_size)
                fired += only(m.Fire, admit(scheduler, count=sizes[-1]))
        done = scheduler.running[core := fired.pop(0).core][1]
        # Each core's first firing pays for imports.
        seconds = done.count * 1e-6 + (1.0 if done.origin.number <= 3 else 0.001)
        fired += only(m.Fire, out := scheduler.step(m.Result(core, [m.Piece(1, 0, [])], cpu=seconds), 0.0))

    assert sizes[15] > sizes[-1] / 2 > 10_000


def test_firings_are_long_from_the_start_only_if_the_files_will_take_long():
    def first_budget(size):
        submit(scheduler := Scheduler(2), bulk_bytes=size, converts_files=True)
        return only(m.Fire, admit(scheduler, count=1))[0].budget

    assert first_budget(0) == first_budget(20_000_000) < first_budget(10**9) == first_budget(10**12)
