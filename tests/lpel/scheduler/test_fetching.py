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
