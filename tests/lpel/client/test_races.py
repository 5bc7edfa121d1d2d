"""Each test forces one order of a job's threads, which chance would bring about only now and then."""

import contextlib
import itertools
import signal
import threading
from types import SimpleNamespace

import pytest

import lpel
import snet
from lpel.client.feeder import Feeder
from lpel.client.pacer import Pacer
from lpel.client.sender import Closed, Sender
from lpel.client.warnings import Warnings
from lpel.io.source import Reader, Source
from lpel.wire.messages import Acknowledge, Credit, Submit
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


def test_a_source_that_fails_once_its_job_was_stopped_costs_no_result(inline, monkeypatch, eventually):
    source, seen, end_early = Touchy(), [], Feeder._end_early
    job = inline.submit(SAME, source, seen.append)
    eventually(lambda: seen)

    def end_after_the_source(feeder):
        eventually(lambda: job.error or "woken" in str(job.report().warnings))
        end_early(feeder)

    monkeypatch.setattr(Feeder, "_end_early", end_after_the_source)
    job.stop()
    source.woken.set()

    report = job.wait(60)
    assert (report.status, seen) == ("stopped", [{"n": 0}])
    assert "the source failed after the job was stopped: ConnectionError: woken" in report.warnings


def test_a_signal_handler_may_cancel_a_job_while_its_thread_sends_to_the_instance(inline, on_sigusr1):
    job = inline.submit(SAME, itertools.repeat({"text": "x" * 1000}))
    send, sending = job._send, threading.Lock()

    def send_and_be_interrupted(message):
        assert sending.acquire(timeout=30), "a mailbox would wait for ever"
        if type(message) is Acknowledge:
            signal.raise_signal(signal.SIGUSR1)
        send(message)
        sending.release()

    job._send = send_and_be_interrupted
    on_sigusr1(job.cancel)
    with pytest.raises(lpel.Cancelled):
        list(job)
    assert job._ended.wait(60)


def test_a_signal_handler_may_close_the_session_while_its_thread_sends_to_the_instance(
    eventually, on_sigusr1
):
    session = lpel.launch(cores=1, engine="processes")
    job = session.submit(SAME, itertools.repeat({"text": "x" * 1000}))
    mailbox, send = session._link._connection, job._send

    def send_and_be_interrupted(message):
        if type(message) is Acknowledge:
            with mailbox._sending:
                signal.raise_signal(signal.SIGUSR1)
        send(message)

    job._send = send_and_be_interrupted
    on_sigusr1(session.close)
    with pytest.raises(lpel.Cancelled):
        list(job)
    eventually(lambda: mailbox.socket.fileno() < 0)


def test_a_warning_is_shown_once_though_its_job_ends_during_a_look(caplog):
    report = SimpleNamespace(status="running", warnings=["it is odd"], latency_target=None)
    warnings = Warnings(lambda: warnings.close(report) or report)

    warnings._look()

    assert caplog.messages.count("it is odd") == 1


def test_a_call_hears_why_its_service_has_failed_before_the_job_has_wound_down(inline):
    service, go_on = inline.service(SAME), threading.Event()
    sink = service._job._outputs.sinks["sink"]
    sink.abort = lambda abort=sink.abort: go_on.wait() and abort()
    service._job._fail(OSError("no space left"))
    try:
        with pytest.raises(lpel.InstanceError, match="no space left"):
            service.call({})
    finally:
        go_on.set()
    with pytest.raises(OSError, match="no space left"):
        service.close()


def test_a_job_whose_output_has_been_completed_does_not_claim_to_be_cancelled(inline):
    is_closing, go_on = threading.Event(), threading.Event()

    class Slow(lpel.Sink):
        def write(self, records): ...

        def close(self):
            is_closing.set()
            go_on.wait()

    job = inline.submit(SAME, [{}], Slow())
    is_closing.wait()
    job.cancel()
    go_on.set()

    assert job.wait(60).status == job.status() == "finished"
