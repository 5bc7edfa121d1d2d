"""Each test forces one order of a job's threads, which chance would bring about only now and then."""

import contextlib
import threading

import pytest

import lpel
import snet
from lpel.client.pacer import Pacer
from lpel.client.sender import Closed, Sender
from lpel.io.source import Reader, Source
from lpel.wire.messages import Credit, Submit
from lpel.wire.pickled import Pickled

SAME = snet.map(dict)


@pytest.fixture(scope="module")
def inline():
    with lpel.launch(inline=True) as running:
        yield running


class Touchy(Source):
    """Gives one record, and raises as soon as it is woken."""

    def __init__(self):
        self.woken = threading.Event()

    def __iter__(self):
        yield {"n": 0}
        self.woken.wait()
        raise ConnectionError("woken")

    def open(self):
        reader = Reader(iter(self))
        reader.interrupt = lambda: self.woken.set() or True
        return reader


def test_a_job_raises_what_its_sink_raised_and_not_what_then_went_wrong_in_winding_down(inline):
    class Failing(lpel.Sink):
        def write(self, records):
            raise OSError("the database is away")

        def abort(self):
            raise RuntimeError("there is no transaction to roll back")

    with pytest.raises(OSError, match="away"):
        inline.submit(SAME, Touchy(), Failing()).wait(60)


class Counting(Reader):
    packed = 0

    def pack(self, items, entry):
        self.packed += len(items)
        return super().pack(items, entry)


@pytest.mark.parametrize("is_closed", [False, True])
def test_items_that_failed_to_go_are_not_packed_again_by_the_next_thread(is_closed):
    reader, pacer = Counting(iter(())), Pacer(Submit(1, "job", Pickled(), []))
    pacer.grant(Credit(1, 10**6, 10**9, 1, 0.0))
    sender, held = Sender(1, reader, pacer, 0, print), [{"unsendable": threading.Lock()}]
    if is_closed:
        sender.close()
    with contextlib.suppress(Closed, lpel.Error):
        sender.send_at_once(held, 0.0)

    with pytest.raises(Closed):
        sender.offer(held, lambda count: [0.0], 0.0)
    assert reader.packed == (0 if is_closed else 1)
