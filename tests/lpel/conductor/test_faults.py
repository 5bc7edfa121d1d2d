"""A fault in the conductor's dealings with one job ends that job, and no other."""

import itertools
import threading

import pytest

import lpel
import snet
from governor import choose_policy
from hwmodel import load_chip
from lpel.client.submission import Submission
from lpel.conductor.job_series import JobSeries
from lpel.energy import observer
from lpel.energy.metering import Metering
from lpel.runtime.local import LocalInstance
from lpel.scheduler import scheduler
from lpel.scheduler.job_state import JobState
from lpel.wire import messages as m
from tests.lpel.conductor.test_conductor import FixedCostCore, submit

GOOD, BAD = 1, 2


def final_reports(heard):
    return {one.job: one for one in heard if type(one) is m.Reported and one.is_final}


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        *((JobState, name) for name in ("__init__", "start", "admit", "grant", "wake", "end")),
        *((scheduler, name) for name in ("take_next", "recover", "books")),
        (scheduler.Scheduler, "_load"),
        (observer, "offered_by"),
        (JobSeries, "_readings"),
    ],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_wherever_it_is_raised(monkeypatch, owner, name):
    original = getattr(owner, name)

    def faulty(*arguments):
        for each in arguments:
            job = getattr(each, "job", each)
            if BAD in (job, getattr(job, "number", None)) and not isinstance(each, int | float):
                raise ZeroDivisionError(name)
        return original(*arguments)

    chip, heard = load_chip(cluster_cpus=2), []
    instance = LocalInstance(chip, choose_policy(None, chip), 1.0, [FixedCostCore()] * 2, heard.append)
    instance.conductor.step(m.Expose(None), 0.0)
    monkeypatch.setattr(owner, name, faulty)

    for now in (1.0, 21.0, 41.0):
        for job in (BAD, GOOD):
            if now == 1.0:
                instance.send(submit(job), now)
            instance.send(m.Batch(job, 1, b"", [now]), now)
        while instance.next_time < now + 19:
            instance.advance(instance.next_time)
        for event in (m.CoreLost(1), m.CoreJoined(1), m.Scrape()):
            instance.conductor.scheduler.check_invariants()
            instance.send(event, now + 19)
    for job in (BAD, GOOD):
        instance.send(m.End(job), 61.0)

    good, bad = (final_reports(heard)[job] for job in (GOOD, BAD))
    assert (good.error, good.report.open().status, good.report.open().records_out) == (None, "finished", 3)
    assert bad.report.open().status == "failed"
    assert f"ZeroDivisionError: {name}" in str(bad.error.open())


def test_a_job_keeps_its_results_if_the_meter_cannot_complete_its_report(monkeypatch):
    monkeypatch.setattr(Metering, "_complete", lambda *arguments: 1 / 0)

    report = lpel.run(snet.map(dict), [{}], inline=True)

    assert (report.records_out, "ZeroDivisionError" in report.warnings[0]) == (1, True)


@pytest.mark.parametrize(("field", "value"), [("name", 2024), ("window", 0.5), ("stages", [])])
def test_a_submission_that_the_client_should_have_refused(each_engine, monkeypatch, field, value):
    done, message = threading.Event(), Submission.message
    source = ({} for _ in itertools.takewhile(lambda _: not done.is_set(), itertools.count()))
    other = each_engine.submit(snet.map(dict), source, lambda record: None)

    def spoilt(*arguments, **options):
        setattr(made := message(*arguments, **options), field, value)
        return made

    monkeypatch.setattr(Submission, "message", spoilt)
    try:
        with pytest.raises(lpel.InstanceError, match="the conductor"):
            list(each_engine.submit(snet.map(dict), [{}]))
    finally:
        done.set()

    assert other.wait(30).status == "finished"
