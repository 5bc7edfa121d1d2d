"""Light jobs whose batches go straight to a core. Each record is given only when the one before is done."""

import os
import queue
import signal
import threading
import time
from itertools import count

import pytest

import lpel
import snet


def step(record):
    if folder := record.get("waits_in"):
        try:
            (folder / "began").touch()
            while not (folder / "go").exists():
                time.sleep(0.005)
        finally:
            (folder / "ended").touch()
    if record.get("fails"):
        raise ValueError("a bad record")
    return {"n": record["n"], "pid": os.getpid(), "data": bytes(record.get("size", 0))}


class Dialogue:
    def __init__(self, session):
        self._records, self._numbers = queue.SimpleQueue(), count()
        self.job = session.submit(snet.map(step), iter(self._records.get, None))
        self.results = iter(self.job)
        self.given = 0

    def give(self, **labels):
        self._records.put({"n": next(self._numbers), **labels})
        self.given += 1

    def ask(self):
        self.give()
        result = next(self.results)
        assert result["n"] == self.given - 1
        return result

    def until_leased(self):
        """Gives the last result, which has come straight from the core."""
        while True:
            result = self.ask()
            if self.job._tenant._batches:
                return result

    def end(self):
        self._records.put(None)
        return [result["n"] for result in self.results]


@pytest.fixture(scope="module")
def own():
    with lpel.launch(cores=2, engine="processes") as session:
        yield session


@pytest.fixture(params=["processes", "inline"])
def alone(request):
    if request.param == "processes":
        yield request.getfixturevalue("own")
    else:
        with lpel.launch(inline=True) as session:
            yield session


def test_a_report_counts_what_went_past_the_conductor(alone):
    dialogue = Dialogue(alone)
    dialogue.until_leased()
    assert dialogue.job.report().records_out == dialogue.given

    for _ in range(200):
        dialogue.ask()
    assert dialogue.end() == []
    report = dialogue.job.wait()
    assert report.records_in == report.records_finished == report.stages[0].firings == dialogue.given


def test_a_failure_under_a_lease_fails_the_job(alone):
    dialogue = Dialogue(alone)
    dialogue.until_leased()
    dialogue.give(fails=True)

    with pytest.raises(snet.BoxError, match="a bad record"):
        next(dialogue.results)
    assert isinstance(dialogue.job.error, snet.BoxError)
    dialogue.job._ended.wait()
    assert dialogue.job.report().records_finished == dialogue.given - 1


def test_a_sink_idles_though_an_answer_without_results_came_while_it_wrote(eventually):
    records, calls, is_held = queue.SimpleQueue(), [], threading.Event()

    class Noting(lpel.Sink):
        def write(self, _):
            if job._tenant._batches and not is_held.is_set():
                is_held.set()
                records.put({"keep": False})
                eventually(lambda: job._for_writer.qsize() or not job._tenant._batches)
                # Beside another job it gets no new lease, which would wake the sink too.
                session.submit(snet.map(dict), [{}, {}], rate=0.001)
            calls.append("write")

        def on_idle(self):
            calls.append("idle")

    with lpel.launch(inline=True) as session:
        job = session.submit(snet.where(lambda record: record["keep"]), iter(records.get, None), Noting())
        for given in count(1):
            records.put({"keep": True})
            eventually(lambda given=given: calls.count("write") == given and calls[-1] == "idle")
            if is_held.is_set():
                break
        job.cancel()


def test_a_slow_call_under_a_lease_holds_no_other_call_up(own, tmp_path, eventually):
    with own.service(snet.map(step)) as service:
        while not service._job._tenant._batches:
            service.call({"n": 0})
        slow = service._add({"n": 1, "waits_in": tmp_path})
        eventually((tmp_path / "began").exists)

        assert service.call({"n": 2})[0]["n"] == 2
        (tmp_path / "go").touch()
        assert slow.result()[0]["n"] == 1


def test_cancelling_interrupts_a_firing_under_a_lease(own, tmp_path, eventually):
    dialogue = Dialogue(own)
    dialogue.until_leased()
    dialogue.give(waits_in=tmp_path)
    eventually((tmp_path / "began").exists)
    dialogue.job.cancel()

    eventually((tmp_path / "ended").exists)


def test_a_signal_handler_may_cancel_the_job_whose_answer_its_thread_awaits(
    own, tmp_path, eventually, on_sigusr1
):
    dialogue = Dialogue(own)
    dialogue.until_leased()
    dialogue.give(waits_in=tmp_path)
    eventually((tmp_path / "began").exists)
    on_sigusr1(dialogue.job.cancel)
    with pytest.raises(lpel.Cancelled):
        threading.Timer(0.05, signal.pthread_kill, [threading.get_ident(), signal.SIGUSR1]).start()
        next(dialogue.results)


def test_a_large_result_under_a_lease_arrives_whole(alone):
    dialogue = Dialogue(alone)
    dialogue.until_leased()
    dialogue.give(size=1_000_000)

    assert next(dialogue.results)["data"] == bytes(1_000_000)
    assert dialogue.end() == []


def test_nothing_is_lost_with_a_leased_core(own):
    dialogue = Dialogue(own)
    os.kill(dialogue.until_leased()["pid"], signal.SIGKILL)
    dialogue.ask()
    dialogue.until_leased()

    assert dialogue.end() == []
    report = dialogue.job.wait()
    assert (report.records_finished, report.cores_lost) == (dialogue.given, 1)
