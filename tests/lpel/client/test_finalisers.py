"""The collector may close a forgotten stream on any thread, at any moment."""

import itertools
import threading

import pytest

import lpel
import snet
from lpel.client.session import Session
from lpel.wire import shared_buffer


@pytest.mark.timeout(20)
def test_a_stream_that_is_closed_on_its_own_thread_under_the_sessions_lock_ends(monkeypatch, eventually):
    streams, closed, receive = [], threading.Event(), Session._receive
    before = set(threading.enumerate())

    def receive_and_collect(session, message):
        with session._lock:
            if streams:
                streams.pop().close()
                closed.set()
        receive(session, message)

    def source():
        yield {}
        while not closed.wait(0.01):
            yield {}

    monkeypatch.setattr(Session, "_receive", receive_and_collect)
    stream = lpel.stream(snet.map(dict), source(), inline=True)
    next(stream)
    streams.append(stream)

    assert closed.wait(10)
    eventually(lambda: set(threading.enumerate()) <= before)


@pytest.mark.timeout(20)
def test_a_stream_may_be_closed_while_its_thread_is_filling_shared_memory():
    stream = lpel.stream(snet.map(dict), itertools.repeat({}), inline=True)
    next(stream)

    with shared_buffer._files._lock:
        stream.close()

    assert list(stream) == []
