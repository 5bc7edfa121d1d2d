import threading

import pytest

import lpel
import snet
from tests.lpel.scheduler.simulation import assert_balanced


@pytest.mark.parametrize("overflow", ["drop", "latest"])
def test_a_source_that_must_not_wait_drops_records_and_counts_them(overflow):
    exhausted = threading.Event()

    def source():
        yield from ({"x": x} for x in range(500))
        exhausted.set()

    held_up = snet.map(lambda record: exhausted.wait(30) and record)
    with lpel.launch(inline=True) as session:
        job = session.submit(held_up, source(), overflow=overflow)
        kept = [record["x"] for record in job]

    report = job.wait()
    assert kept == sorted(kept)
    assert (kept[0], kept[-1] == 499) == (0, overflow == "latest")
    assert (report.records_in, report.records_dropped) == (500, 500 - len(kept))
    assert f"p99 {str(report).split('p99 ')[1].split(',')[0]}, with {report.records_dropped} dropped" in str(
        report
    )
    assert_balanced(report)


def test_a_source_that_keeps_its_pace_drops_nothing(anywhere):
    records = [{"x": x} for x in range(4)]

    assert list(anywhere.submit(snet.map(dict), records, rate=10, overflow="drop")) == records


def test_dropping_from_a_list_without_a_pace_is_refused():
    with pytest.raises(lpel.OptionError, match="live or paced"):
        lpel.run(snet.map(dict), [{}], overflow="drop")
