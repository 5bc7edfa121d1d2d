import numpy as np
import pytest

import lpel
from governor.fit import fit_alpha

JOB = {
    "trace": lpel.Trace([0, 10, 20], [50, 250, 50], 30),
    "service": 0.2,
    "spread": 0.25,
    "chip": "scc-island",
}


@pytest.mark.parametrize("alpha", [0.1, 0.4, 0.8])
def test_the_alpha_behind_a_series_is_found(alpha):
    level, samples = 0.0, []
    for surprise in np.random.default_rng(0).normal(size=5000):
        samples.append(level + surprise)
        level += alpha * surprise
    assert fit_alpha(samples) == pytest.approx(alpha, abs=0.03)


def test_tuning_meets_a_target_that_the_defaults_miss_and_its_result_is_a_governor():
    tuning = lpel.tune(latency=1, **JOB)
    untuned, tuned = tuning.comparison.rows()
    assert (untuned["meets_target"], tuned["meets_target"]) == (False, True)
    again = lpel.compare(governors=[tuning.governor], latency=1, **JOB)
    assert again.reports["ema"].joules == tuned["joules"]


def test_with_no_target_tuning_is_no_worse_in_energy_or_p99():
    untuned, tuned = lpel.tune(runs=10, **JOB).comparison.rows()
    assert tuned["joules"] <= untuned["joules"]
    assert tuned["latency_p99"] <= untuned["latency_p99"]


def test_tuning_says_when_it_cannot_help():
    assert "nothing that was tried meets the target" in str(lpel.tune(latency=0.1, runs=3, **JOB))
    with pytest.raises(lpel.OptionError, match="2 s or more"):
        lpel.tune(trace=lpel.Trace([0], [3], 0.3), service=0.01)
