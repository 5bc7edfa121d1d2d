"""What `lpel top` gives as the governor's reason, in virtual time."""

import pytest

from governor import Target
from hwmodel import load_chip
from lpel.runtime.local import LocalInstance
from lpel.simulation.replay import ReplayCore, Workload
from lpel.wire import messages as m
from lpel.wire.pickled import Pickled

TARGET, GAP = 1.0, 0.1


def hopeless_times(costs):
    """When the gauge that `top` shows says that the target cannot be met, and the job's p99 then."""
    chip, core = load_chip("scc-island"), ReplayCore(Workload([], {"a": costs}))
    instance = LocalInstance(
        chip,
        Target(),
        1.0,
        [core] * chip.cores,
        lambda m_: m.Acknowledge(1) if type(m_) is m.Deliver else None,
    )
    instance.metering.keep_totals()
    instance.send(m.Submit(1, "", Pickled(), [m.StageShape("a", successors=(1,))], latency=TARGET), 0.0)
    seen = {}
    for n in range(len(costs)):
        while instance.next_time <= (at := n * GAP):
            instance.advance(instance.next_time)
        instance.send(m.Batch(1, 1, range(n, n + 1), [at]), at)
        if (
            "governor_last_decision_info",
            "target",
            "the target cannot be met",
        ) in instance.metering.samples():
            seen[at] = instance.conductor.scheduler.jobs[1].output.latencies.quantile(0.99)
    return seen


def test_it_is_said_while_a_job_misses_its_target_at_top_speed_and_no_longer():
    seen = hopeless_times([1.2] * 60 + [0.05] * 300)
    assert min(seen.values()) > TARGET
    # The last slow record arrives at 6 s, and the queue takes a while to drain.
    assert 2 < min(seen) < 6 < max(seen) < 12


@pytest.mark.parametrize(
    "costs", [[0.7] * 300, [0.05] * 20 + [1.5] + [0.05] * 300], ids=["tight", "a straggler"]
)
def test_it_is_not_said_of_a_job_whose_records_are_now_in_time(costs):
    assert hopeless_times(costs) == {}
