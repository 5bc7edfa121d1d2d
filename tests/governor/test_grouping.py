import pytest

from benchmarks.groups import Case, made_up
from benchmarks.split import FixedSplit
from governor import Target


@pytest.mark.parametrize(
    ("chip", "case"),
    [("scc-island", Case(0.02, 0.02, 32, 120, 1.0)), ("rk3588", Case(0.1, 0.001, 128, 100, 0.6))],
    ids=["rows cost most", "calls cost most"],
)
def test_groups_get_more_or_less_than_half_of_the_target_as_pays(chip, case):
    load = made_up(is_bursty=False, records=1500)
    ours, halved = (case.run(*load, governed=(chip, policy)) for policy in (Target(), FixedSplit(0.5)))
    assert ours.latency_p99 <= case.target
    assert ours.joules < 0.97 * halved.joules
