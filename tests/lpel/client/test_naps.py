"""Under a light load the source is left unread for a while, where that is safe."""

import os
import queue
import threading
import time

import pytest

import lpel
import snet
from lpel.client.arrivals import Arrivals
from lpel.client.batcher import Batcher
from lpel.client.naps import Naps, is_reading_a_stream
from lpel.client.pacer import Pacer
from lpel.client.sender import Sender
from lpel.io.source import Reader
from lpel.wire.messages import Credit, Hold, Submit
from lpel.wire.pickled import Pickled


def napping(items=20, size=1000):
    naps = Naps()
    naps.note_awake(items, size, 0.1, 1e-5)
    return naps


def test_naps_are_for_many_light_items_and_end_before_a_pipe_would_fill():
    heavy = Naps()
    heavy.note_awake(20, 1000, 0.1, 0.003)

    assert not heavy.longest
    assert not napping(items=2).longest
    assert napping().longest >= 0.1
    assert napping(size=64_000).longest == pytest.approx(0.025)


def test_a_generator_that_gives_less_when_it_is_left_unread_gets_ever_fewer_naps():
    naps, taken = Naps(), 0
    for _ in range(2000):
        if naps.longest:
            taken += 1
            naps.note_nap(12, 600, 0.1, may_hold_back=True)
        else:
            naps.note_awake(20, 1000, 0.1, 1e-5)

    assert 0 < taken < 50


def test_items_that_came_during_a_nap_are_dated_from_its_start():
    arrivals = Arrivals()
    arrivals.note(0, 10.0, 10.0)
    arrivals.note(1, 10.0, 14.0)

    assert [arrivals.of(item, 5) for item in range(5)] == [10, 10, 11, 12, 13]


def test_only_a_thread_that_reads_a_stream_may_be_left_waiting(eventually):
    (reading, writing), done = os.pipe(), threading.Event()
    reader, waiter = threading.Thread(target=os.read, args=(reading, 1)), threading.Thread(target=done.wait)
    reader.start()
    waiter.start()
    try:
        eventually(lambda: is_reading_a_stream(reader.native_id))
        assert not is_reading_a_stream(waiter.native_id)
    finally:
        done.set()
        os.close(writing)
        reader.join()
        os.close(reading)


def batcher_of(reader, hold):
    batches, pacer = queue.SimpleQueue(), Pacer(Submit(1, "job", Pickled(), []))
    pacer.grant(Credit(1, 10**6, 10**9, 1, 0.0, hold))
    sender = Sender(1, reader, pacer, 0, batches.put)
    return Batcher(sender, lambda call, *arguments: call(*arguments), 0, live=True), batches


def test_the_item_that_comes_after_a_batch_has_left_waits_for_the_next():
    items = queue.SimpleQueue()
    batcher, batches = batcher_of(Reader(iter(items.get, None)), Hold(100, 1000.0))
    for _ in range(20):
        items.put({})
    while items.qsize() > 2:
        batcher.draw()
    drawing = threading.Thread(target=lambda: list(iter(batcher.draw, False)))
    drawing.start()
    batcher.flush()
    for item in [{}] * 5 + [None]:
        items.put(item)
    drawing.join()

    assert batches.qsize() == 2
    assert batches.get().count + batches.get().count == 25


@pytest.fixture
def fifo(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    descriptor = os.open(path, os.O_RDWR)
    yield path, lambda text: os.write(descriptor, text.encode())
    os.close(descriptor)


def test_lines_that_waited_in_a_pipe_count_that_wait_as_latency(fifo):
    path, write = fifo
    reader = lpel.read(path, format="text").open()
    batcher, batches = batcher_of(reader, Hold(100, 1000.0))
    batcher._naps.longest = 0.05
    write("first\n")
    reader.draw([None], [])
    batcher._drained_at = time.monotonic() - 60
    written = time.monotonic()
    write("a\nb\nc\n")
    batcher.draw()
    reader.close()

    assert (batch := batches.get()).count == 3
    assert batch.due[0] <= written


@pytest.mark.parametrize("kind", ["pipe", "generator", "log"])
def test_every_line_comes_once_in_order_through_naps_pauses_and_bursts(kind, fifo, tmp_path, eventually):
    path, write = fifo
    if kind == "log":
        path = tmp_path / "log"
    with open(path, "a") as log, open(path) as lines, lpel.launch(inline=True) as session:
        if kind == "generator":
            source = ({"line": line.strip()} for line in iter(lines.readline, "end\n"))
        else:
            source = lpel.read(path, format="text", follow=kind == "log")
        seen, sent = [], 0
        job = session.submit(snet.map(dict), source, lambda record: seen.append(record["line"]), latency=0.06)
        for count, pause in [(1, 0.002)] * 150 + [(1, 0.15), (3000, 0.002)] + [(1, 0.002)] * 100:
            log.write("".join(f"{n}\n" for n in range(sent, sent + count)))
            log.flush()
            sent += count
            time.sleep(pause)
        eventually(lambda: len(seen) >= sent)
        job.stop()
        job.wait(30)
        write("end\n")

    assert seen == list(map(str, range(sent)))


def test_a_job_that_is_stopped_first_takes_what_came_during_its_nap(fifo, eventually):
    path, write = fifo
    reader = lpel.read(path, format="text").open()
    batcher, batches = batcher_of(reader, Hold(100, 1000.0))
    write("first\n")
    batcher.draw()
    batcher._naps.longest = 1000.0
    (drawing := threading.Thread(target=batcher.draw)).start()
    eventually(batcher._napping.locked)
    write("a\nb\n")
    batcher.end_naps()
    drawing.join()
    reader.close()

    assert batches.get().count == 3
