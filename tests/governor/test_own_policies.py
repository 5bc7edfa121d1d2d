import math

import numpy as np
import pytest

import lpel
from governor import Decision, Ema, GovernorError, Policy, choose_policy
from hwmodel import load_chip

SCC = load_chip("scc")


def simulate(governor, trace=None, **options):
    trace = trace or lpel.Trace([0], [20], 2)
    return lpel.simulate(trace=trace, service=0.1, chip="scc-island", governor=governor, **options)


def answering(answer):
    class Mine(Policy):
        def decide(self, observation):
            return answer(self, observation)

    return Mine


def test_a_policy_is_one_method():
    decision = Decision(np.array([400, 400, 100, 100]), "why not", signals={"mood": 7}, warning="beware")
    report = simulate(answering(lambda *_: decision))
    assert (report.governor, list(report.decisions), report.warnings) == ("Mine", ["why not"], ["beware"])
    assert (report.timeline[-1]["mhz"], report.timeline[-1]["mood"]) == pytest.approx((250, 7))


def test_a_policy_that_raises_fails_the_job_with_its_traceback():
    with pytest.raises(GovernorError, match=r"(?s)'Mine' raised ZeroDivisionError.*test_own_policies"):
        simulate(answering(lambda *_: 1 / 0))


@pytest.mark.parametrize(
    "answer",
    [
        None,
        400,
        Decision(400, ""),
        Decision("fast", "x"),
        Decision(math.nan, "x"),
        Decision(-1, "x"),
        Decision([400, 400], "x"),
        Decision([None] * 4, "x"),
        Decision(400, "x", signals={"a": "b"}),
        Decision(400, "x", signals=None),
    ],
    ids=repr,
)
def test_a_nonsensical_answer_is_shown_back(answer):
    with pytest.raises(GovernorError, match="the governor 'Mine' returned"):
        simulate(answering(lambda *_: answer))


@pytest.mark.parametrize("period", [0, math.nan, "1s"])
def test_a_period_that_cannot_be_kept_is_refused(period):
    with pytest.raises(GovernorError, match="the period of 'Mine'"):
        simulate(answering(lambda policy, _: setattr(policy, "period", period) or Decision(None, "x")))


def test_a_policy_may_change_its_period_and_rest_while_nothing_happens():
    asked = []

    def answer(policy, observation):
        asked.append(round(observation.at, 6))
        policy.period = 0.05
        return Decision(None, "x", rests=True)

    simulate(answering(answer), lpel.Trace([0, 0.02, 5.01], [1, 1, 1], 60))
    assert asked[:4] == [0.1, 0.15, 5.01, 5.06]


def test_a_policy_sees_ages_and_work_so_far_but_no_cost_in_advance():
    jobs = []
    policy = answering(lambda _, observation: jobs.extend(observation.jobs) or Decision(None, "x"))
    policy.sees_jobs, policy.period = True, 0.06
    simulate(policy, lpel.Trace([0] * 100, [1] * 100, 1), latency=5)
    first, second = jobs[:2]
    assert (first.target, first.arrived, first.finished) == (5, 100, [])
    assert [(run.age, run.work) for run in first.running] == [(0.06, 0.06)] * 8
    # The source holds most of them back, for want of credit.
    assert sum(group.records for group in first.waiting) == 92
    assert {group.age for group in first.waiting} == {0.06}
    assert [batch.work for batch in second.finished] == pytest.approx([0.1] * 8)


def test_endless_new_reasons_are_counted_together():
    report = simulate(answering(lambda _, seen: Decision(None, f"at {seen.at}")), lpel.Trace([0], [30], 30))
    assert len(report.decisions) == 101
    assert report.decisions["other"] > 100


def test_a_name_takes_parameters_and_an_object_is_copied():
    policy = choose_policy("ema, overload_threshold=0.1,period=2", SCC)
    assert (type(policy), policy.overload_threshold, policy.period) == (Ema, 0.1, 2)
    assert choose_policy(policy, SCC) is not policy


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ("turbo", "unknown governor 'turbo'. Choose one of deadline, ema, "),
        ("ema,alpha=1", "'alpha'"),
        ("ema,period", "'period' is not NAME=NUMBER"),
        ("ema,period=0", "0.001 s or more"),
        ("ema,waiting_alpha=2", "each alpha"),
        ("ema,overload_threshold=nan", "threshold"),
        ("ondemand,up_threshold=95", "a share"),
        (400, "a name or a governor.Policy"),
    ],
)
def test_a_governor_that_cannot_be_made_says_why(asked, cause):
    with pytest.raises(GovernorError, match=cause):
        choose_policy(asked, SCC)


def test_no_governor_can_be_named_for_the_host():
    with pytest.raises(GovernorError, match="cannot act"):
        choose_policy("target", load_chip("host"))
