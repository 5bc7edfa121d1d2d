"""The two ends of a line, with threads in the place of Ray's calls."""

import queue
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from lpel.cluster import line
from lpel.cluster.calls import PIECE_BYTES, in_pieces


class End:
    def __init__(self, rng):
        self.received, self.calls, self._rng = queue.SimpleQueue(), 0, rng
        self.line, self._threads = line.Line(self.received.put), ThreadPoolExecutor(2)
        threading.Thread(target=self.line.collect, daemon=True).start()

    def call(self, *arguments):
        self.calls += 1
        return self._threads.submit(self._take, self._rng.random() / 1000, *arguments).result

    def _take(self, delay, *arguments):
        time.sleep(delay)
        return self.line.take(*arguments)


def test_an_answer_needs_no_call_of_its_own(monkeypatch, eventually):
    monkeypatch.setattr(line, "_OPEN_SECONDS", 60)
    monkeypatch.setattr(line, "_CALL_SECONDS", 60)
    near, far = End(random.Random(0)), End(random.Random(1))

    near.line.send(far.call, b"firing", expects_answer=True)
    eventually(lambda: far.line._open)
    far.line.send(near.call, b"result", expects_answer=False)

    assert (near.received.get(timeout=60), near.calls, far.calls) == (b"result", 0, 1)


@pytest.mark.parametrize("seed", range(3))
def test_batches_arrive_once_and_in_order_whichever_way_they_take(seed, monkeypatch):
    monkeypatch.setattr(line, "_OPEN_SECONDS", 0.002)
    rng = random.Random(seed)
    near, far = End(rng), End(rng)
    batches = [bytes([n]) * rng.choice([1, 1, PIECE_BYTES]) for n in range(100)]

    for batch in batches:
        near.line.send(far.call, batch, expects_answer=rng.random() < 0.8)
        far.line.send(near.call, batch, expects_answer=False)

    for end in (near, far):
        assert [end.received.get(timeout=60) for _ in batches] == batches


@pytest.mark.parametrize("size", [0, 1, PIECE_BYTES, 3 * PIECE_BYTES + 1, 110 * PIECE_BYTES])
def test_pieces_fit_into_a_call_unless_there_would_be_too_many(size):
    pieces = in_pieces(data := random.Random(0).randbytes(size))

    assert b"".join(pieces) == data
    assert max(map(len, pieces)) <= PIECE_BYTES or (len(pieces), size) == (1, 110 * PIECE_BYTES)
