import errno
import os
import socket

import msgspec
import pytest

from lpel.wire import messages as m
from lpel.wire.mailbox import Mailbox
from lpel.wire.shared_buffer import SharedBuffer
from snet.model.shared_buffer import new_file


@pytest.fixture
def ends():
    near, far = map(Mailbox, socket.socketpair())
    yield near, far
    near.close()
    far.close()


def batch(job, count=1):
    """Its payload is a buffer that has as many bytes as the job's number."""
    descriptor = new_file(job)
    os.write(descriptor, bytes(job))
    return m.Batch(job, count, SharedBuffer(descriptor, job), [0.0])


def refuse(monkeypatch, times):
    """As macOS does while the descriptors do not fit into the socket's buffer."""
    send_fds, left = socket.send_fds, iter(range(times))

    def refusing(*arguments):
        if next(left, None) is not None:
            raise OSError(errno.EMSGSIZE, "Message too long")
        return send_fds(*arguments)

    monkeypatch.setattr(socket, "send_fds", refusing)


def received(mailbox, count):
    messages = iter(mailbox)
    return [next(messages) for _ in range(count)]


def test_a_sender_waits_until_there_is_room_for_its_descriptors(ends, monkeypatch):
    near, far = ends
    refuse(monkeypatch, 5)

    for job in (1, 2):
        near.send(batch(job))

    assert [(one.job, len(one.payload)) for one in received(far, 2)] == [(1, 1), (2, 2)]


def test_a_sender_that_must_not_block_keeps_its_descriptors_for_later(ends, monkeypatch):
    near, far = ends
    near.socket.setblocking(False)
    refuse(monkeypatch, 2)
    for job in range(1, 251):
        near.post(batch(job))

    assert [near.flush() for _ in range(3)] == [False, False, True]
    assert [len(one.payload) for one in received(far, 250)] == list(range(1, 251))


def test_a_malformed_message_takes_only_its_own_buffers_with_it(ends):
    near, far = ends
    far.forgives = True
    for message in (batch(1), batch(2, count="many"), batch(3)):
        near.post(message)
    near.flush()

    first, second, third = received(far, 3)

    assert (len(first.payload), len(third.payload)) == (1, 3)
    assert (type(second), second.job, second.kind) == (m.Malformed, 2, "Batch")


def test_a_malformed_message_is_an_error_unless_it_is_forgiven(ends):
    near, far = ends
    near.send(batch(1, count="many"))

    with pytest.raises(msgspec.ValidationError):
        far.receive()
