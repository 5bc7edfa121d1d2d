import itertools
import json
import os
import queue
import threading
import time

import pytest

import lpel
import snet

double = snet.box(lambda x: {"y": 2 * x}, name="double")


def numbers(count=None):
    return ({"x": x} for x in itertools.islice(itertools.count(), count))


def test_an_empty_source_gives_nothing(anywhere):
    job = anywhere.submit(double, [])

    assert list(job) == []
    assert (job.status(), job.wait().records_in) == ("finished", 0)


def test_a_report_has_the_promised_fields_and_survives_json(anywhere):
    report = anywhere.submit(double >> snet.where(lambda r: r["x"] % 2), numbers(1000), lambda _: None).wait()

    fields = json.loads(report.to_json())
    assert (fields["records_in"], fields["records_out"], fields["energy"]) == (1000, 500, "modelled")
    assert 0 < fields["latency_p50"] <= fields["latency_p99"] <= fields["seconds"]
    assert fields["joules"] == pytest.approx(fields["mean_watts"] * fields["seconds"])
    assert fields["cpu_seconds"] > 0
    assert fields["governor"] == "none"
    assert lpel.Report.from_json(report.to_json()) == report


def test_several_jobs_run_at_once_and_cancelling_one_leaves_the_others(anywhere):
    endless, other = anywhere.submit(double, numbers()), anywhere.submit(double, numbers(50_000))
    pairs = list(itertools.islice(zip(endless, other, strict=False), 1000))
    assert {endless, other} <= set(anywhere.jobs())

    endless.cancel()

    assert all(a == b for a, b in pairs)
    assert [record["x"] for record in other] == list(range(1000, 50_000))
    with pytest.raises(lpel.Cancelled):
        list(endless)
    report = endless.report()
    assert (endless.status(), report.status) == ("cancelled", "cancelled")
    assert report.records_in == report.records_finished + report.records_cancelled


def test_a_loop_that_never_ends_can_be_cancelled(anywhere, eventually):
    for loop in (double.star("never"), double.feedback("x")):
        job = anywhere.submit(loop, numbers(3))
        eventually(lambda job=job: job.report().stages[0].firings > 5)

        job.cancel()

        assert job.report().status == "cancelled"
    assert len(list(anywhere.submit(double, numbers(10)))) == 10


def test_cancelling_interrupts_a_box_that_never_returns(each_engine, tmp_path, eventually):
    @snet.box
    def stuck(x):
        (tmp_path / str(x)).touch()
        while True:
            time.sleep(x % 2 * 1000)

    job = each_engine.submit(stuck, numbers(each_engine.chip.cores))
    eventually(lambda: len(os.listdir(tmp_path)) == each_engine.chip.cores)

    job.cancel()

    assert len(list(each_engine.submit(double, numbers(10)))) == 10


def test_waiting_with_neither_sink_nor_reader_raises(anywhere):
    job = anywhere.submit(double, numbers())

    with pytest.raises(lpel.Error, match="nothing takes the results"):
        job.wait()
    job.cancel()


def test_leaving_the_block_waits_for_sinks_and_cancels_the_rest():
    written = []
    with lpel.launch(inline=True) as session:
        with_sink = session.submit(double, numbers(20), written.append, rate=200)
        unread = session.submit(double, numbers())

    assert (len(written), with_sink.status(), unread.status()) == (20, "finished", "cancelled")
    with pytest.raises(lpel.InstanceError, match="closed"):
        session.submit(double, [])


def test_leaving_the_block_raises_a_failure_that_nobody_saw():
    with pytest.raises(snet.MissingLabel), lpel.launch(inline=True) as session:
        session.submit(double, [{"z": 1}], print)


def test_one_record_that_fans_out_into_heavy_pieces_uses_all_cores(session):
    def work(piece):
        time.sleep(0.03)
        return {"pid": os.getpid()}

    count = 4 * session.chip.cores
    as_list = snet.box(lambda x: [{"piece": n} for n in range(count)])
    as_generator = snet.box(lambda x: ({"piece": n} for n in range(count)))
    for cut in (as_list, as_generator):
        results = list(session.submit(cut >> snet.box(work), numbers(1)))

        assert [result["piece"] for result in results] == list(range(count))
        assert len({result["pid"] for result in results}) == session.chip.cores


def test_a_slow_reader_holds_back_an_endless_source_and_an_endless_box(anywhere, eventually):
    endless_box = snet.box(lambda x: ({"n": n} for n in itertools.count()))
    for net, source in [(double, numbers()), (endless_box, numbers(1))]:
        job = anywhere.submit(net >> snet.box(lambda x: {"text": f"{x:2000}"}), source)
        next(iter(job))

        def has_stopped(job=job):
            before = job.report().stages[0].firings
            time.sleep(0.3)
            return job.report().stages[0].firings == before

        eventually(has_stopped)

        assert job.report().records_in < 1_000_000
        job.cancel()


def test_records_do_not_wait_for_a_live_source_that_has_stalled(anywhere):
    inbox = queue.SimpleQueue()
    results = iter(anywhere.submit(double, iter(inbox.get, None)))
    for burst in (5000, 1, 1, 3, 700, 1):
        for x in range(burst):
            inbox.put({"x": x})

        assert [next(results)["x"] for _ in range(burst)] == list(range(burst))
    inbox.put(None)
    assert list(results) == []


def test_a_source_may_reuse_its_dict(anywhere):
    def reusing():
        record = {}
        for record["x"] in range(3000):
            yield record

    assert [record["x"] for record in anywhere.submit(double, reusing())] == list(range(3000))


def test_a_class_box_is_built_once_per_core_and_closed(anywhere, tmp_path):
    @snet.box
    class Model:
        def __init__(self, factor):
            self.factor = factor
            (tmp_path / f"built {os.getpid()}").touch(exist_ok=False)

        def __call__(self, x):
            return {"y": x * self.factor}

        def close(self):
            (tmp_path / f"closed {os.getpid()}").touch(exist_ok=False)

    results = list(anywhere.submit(Model(3), numbers(2000)))

    built, closed = ({path.name.split()[1] for path in tmp_path.glob(f"{w} *")} for w in ("built", "closed"))
    assert results[-1] == {"x": 1999, "y": 5997}
    assert built == closed
    assert 1 <= len(built) <= anywhere.chip.cores


def test_what_a_box_prints_reaches_standard_error(each_engine, capsys):
    list(each_engine.submit(snet.map(lambda r: print("seen", r["x"])), numbers(1)))

    assert capsys.readouterr() == ("", "seen 0\n")


def test_a_paced_record_never_leaves_before_it_is_due(anywhere, tmp_path):
    (tmp_path / "trace.csv").write_text("t\n10\n10.2\n10.2\n10.8\n")
    for options, due in [
        ({"rate": 20}, [0, 0.05, 0.1, 0.15]),
        ({"trace": tmp_path / "trace.csv", "speedup": 2}, [0, 0.1, 0.1, 0.4]),
    ]:
        began = time.monotonic()
        seen = [time.monotonic() - began for _ in anywhere.submit(double, numbers(4), **options)]

        assert all(time >= expected for time, expected in zip(seen, due, strict=True))


def test_latency_counts_the_wait_for_admission(anywhere):
    nap = snet.map(lambda r: time.sleep(0.005) or r)
    count = 60 * anywhere.chip.cores

    report = anywhere.submit(nap, numbers(count), lambda _: None, rate=1e6).wait()

    assert report.latency_p99 >= 0.25


def test_no_thread_outlives_an_inline_stream(eventually):
    before = set(threading.enumerate())
    for _ in lpel.stream(double, numbers(), inline=True):
        break

    eventually(lambda: set(threading.enumerate()) <= before)
