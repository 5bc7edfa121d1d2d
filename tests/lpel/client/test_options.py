"""Every option is checked in the client, so that no value can reach the instance and harm other jobs."""

import math
from datetime import timedelta
from fractions import Fraction

import numpy as np
import pytest

import lpel
import snet
from lpel.client.options import JobOptions, LaunchOptions
from lpel.errors import EXPLAINED

SAME = snet.map(dict)
NEVER_RIGHT = [math.nan, -1, -math.inf, [1], {"a": 1}, b"x", object(), 1j, 10**400]
SWITCHES = {"ordered", "fuse", "accept_changes", "control", "inline"}


def wrong_for(name):
    more = ["no", None, 2] if name in SWITCHES else [True, False]
    return NEVER_RIGHT + more + ([2024] if name == "name" else ["", "a\0b"] * (name != "address"))


@pytest.mark.parametrize("name", JobOptions.__annotations__)
def test_a_wrong_option_of_a_job_is_refused_by_name(session, name):
    for value in wrong_for(name):
        with pytest.raises(lpel.OptionError, match=name):
            session.submit(SAME, [], **{name: value})


@pytest.mark.parametrize("name", LaunchOptions.__annotations__)
def test_a_wrong_option_of_an_instance_is_refused_by_name(name):
    for value in wrong_for(name):
        with pytest.raises(EXPLAINED, match=name):
            lpel.launch(**{name: value})


@pytest.mark.parametrize(
    "options",
    [
        {"name": np.str_("caf\udce9")},
        {"rate": np.float32(1000), "ordered": np.False_, "fuse": 0},
        {"rate": Fraction(10**17), "latency": timedelta(days=9000), "state_limit": 10**30},
        {"latency": np.float64(1e-6), "state_limit": np.int64(10**6), "overflow": np.str_("block")},
        {"deadline": 3e9},
        {"deadline": "1us"},
        {"trace": lpel.Trace(np.array([0, 0.01]), np.array([1, 1]), np.float64(0.02)), "speedup": np.int8(2)},
    ],
)
def test_unusual_but_sensible_values_work(session, options):
    assert list(session.submit(SAME, [{"x": 1}] * 2, **options)) == [{"x": 1}] * 2
