import threading
import time

from lpel.wire.inbox import Inbox


def test_a_wait_whose_time_runs_out_as_it_begins_returns():
    """These rounds make `queue.SimpleQueue.get` wait for ever."""
    inbox = Inbox()

    for _ in range(30_000):
        inbox.put(1)
        assert inbox.wait() and inbox.items.popleft()
        assert not inbox.wait(time.monotonic() + 1e-7)


def test_no_item_and_no_wakeup_is_lost_between_threads():
    inbox, got = Inbox(), []
    for _ in range(4):
        threading.Thread(target=lambda: [inbox.put(n) for n in range(5000)]).start()

    while len(got) < 20_000:
        inbox.wait()
        got.append(inbox.items.popleft())

    assert sorted(got) == sorted([*range(5000)] * 4)
