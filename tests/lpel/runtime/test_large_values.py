"""Arrays that travel through shared memory."""

import socket

import numpy as np
import pytest

import lpel
import snet
from lpel.wire import messages as m
from lpel.wire.mailbox import Mailbox
from lpel.wire.payloads import pack, unpack

SIZE = 16_384


def signal(n):
    return {"n": n, "samples": np.full(SIZE, float(n))}


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("on_cores", [False, True])
def test_a_box_may_change_its_input_keep_it_or_share_it_with_another_branch(anywhere, fuse, on_cores):
    class Keeps:
        def __init__(self):
            self.kept = []

        def __call__(self, n, samples):
            self.kept.append((n, samples))
            assert all(kept[0] == kept[-1] == number for number, kept in self.kept)
            return {}

    def negate(samples):
        samples *= -1
        return {}

    source = lpel.generate(signal, range(100)) if on_cores else map(signal, range(100))
    net = snet.map(dict) >> snet.tee(snet.box(negate), snet.box(Keeps))

    results = list(anywhere.submit(net, source, fuse=fuse))

    assert [record["samples"].mean() for record in results] == [
        sign * n for n in range(100) for sign in (-1, 1)
    ]
    assert all(record["samples"].flags.writeable for record in results)


@pytest.mark.parametrize("view", [lambda buffer: buffer, lambda buffer: buffer[1:]])
def test_a_generator_may_fill_the_same_buffer_again(anywhere, view):
    def frames():
        buffer = np.zeros(10)
        for n in range(3000):
            buffer[:] = n
            yield {"frame": view(buffer)}

    assert [record["frame"][0] for record in anywhere.submit(snet.map(dict), frames())] == list(range(3000))


def test_a_source_on_the_cores_that_raises_names_its_item():
    source = lpel.generate(lambda n: {"x": 1 / n}, [2, 0, 4])

    with pytest.raises(snet.BoxError, match="ZeroDivisionError") as raised:
        lpel.run(snet.map(dict), source, inline=True)

    assert raised.value.record == {"item": 0}


def test_a_mailbox_carries_more_payloads_than_the_kernel_passes_at_once():
    ours, theirs = map(Mailbox, socket.socketpair())
    for n in range(300):
        ours.post(m.Deliver(1, n, pack(signal(n), (), "the test")))
    ours.flush()
    ours.close()

    assert [(message.count, unpack(message.payload)["samples"][-1]) for message in theirs] == [
        (n, n) for n in range(300)
    ]
    theirs.close()


def test_a_payload_holds_more_arrays_than_one_write_takes():
    arrays = [np.full(2048, float(n)) for n in range(1500)]

    assert all(map(np.array_equal, unpack(pack(arrays, (), "the test")), arrays))
