import time

import numpy as np
import pytest

import lpel
import snet
from governor import choose_policy
from governor.gears import Neighbours, gears_of
from governor.mixing import Mixer
from governor.pacing import Pacing
from governor.savings import Savings
from governor.spread import Spread
from hwmodel import load_chip
from lpel.runtime.local import LocalInstance
from lpel.simulation.replay import ReplayCore, Workload
from lpel.wire import messages as m
from lpel.wire.pickled import Pickled
from tests.traces import write_traces

SCC, ISLAND = load_chip("scc"), load_chip("scc-island")
SETTING = {"service": 0.2, "spread": 0.25, "latency": 2, "peak_load": 0.7}


def poisson(rates, seconds, seed=0):
    random = np.random.default_rng(seed)
    steps = [(n + random.random(random.poisson(rate * seconds))) * seconds for n, rate in enumerate(rates)]
    times = np.sort(np.concatenate(steps)).tolist()
    return lpel.Trace(times, [1] * len(times), len(rates) * seconds)


@pytest.mark.parametrize("chip", ["scc", "rk3588"])
@pytest.mark.parametrize("load", ["bursts.csv", "web_counts.csv", "steps"])
def test_the_target_is_met_close_to_the_floor(load, chip, tmp_path):
    trace = (
        poisson([30, 90, 150, 90, 30], 15 if chip == "scc" else 4)
        if load == "steps"
        else write_traces(tmp_path) / load
    )
    target, fixed = lpel.compare(trace=trace, governors=["target"], chip=chip, **SETTING).rows()
    assert (target["meets_target"], target["backlog"]) == (True, 0)
    # The floor knows beforehand where each burst ends, which counts most where voltage is dear.
    assert 0 < target["above_floor"] < (0.055 if (load, chip) == ("bursts.csv", "scc") else 0.05)
    assert target["joules"] < fixed["joules"] * 1.01


@pytest.mark.parametrize("seed", range(6))
def test_on_random_jobs_it_is_in_time_and_saves_energy(seed):
    random = np.random.default_rng(seed)
    service = 10 ** random.uniform(-2.5, 0)
    options = {
        "trace": poisson(random.uniform(0.02, 0.6, 6) * 5.5 / service, 100 * service, seed),
        "chip": random.choice(["scc-island", "rk3588"]),
        "service": service,
        "spread": random.uniform(0, 0.4),
        "stages": int(random.integers(1, 4)),
        "latency": service * random.uniform(8, 30),
    }
    report = lpel.simulate(**options)
    assert (report.governor, report.warnings) == ("target", [])
    assert report.joules < lpel.simulate(governor="max", **options).joules * 0.85


def test_costs_that_suddenly_triple_are_followed():
    trace = lpel.Trace([0, 40], [2000, 2000], 80, work=[1, 3])
    assert lpel.simulate(trace=trace, service=0.3, latency=2).latency_p99 <= 2


def test_a_target_with_hardly_any_slack_is_met_without_running_every_core_at_top_speed():
    report = lpel.simulate(trace=poisson([5], 60), service=0.2, latency=0.22)
    assert report.latency_p99 <= 0.22
    assert report.mean_mhz < 400


def test_a_record_is_not_given_up_while_a_ramp_of_the_voltage_is_all_the_time_that_it_has_left():
    trace = poisson([120], 5)
    job = {"trace": trace, "service": 0.009, "spread": 0.25, "latency": 0.03, "ordered": False}
    report = lpel.simulate(chip=ISLAND, **job)
    assert report.latency_p99 <= 0.03
    assert "too many records were late" not in report.decisions


def test_top_speed_is_kept_for_bunches_of_arrivals_but_not_for_even_ones_or_in_a_pause():
    job = {"service": 0.1, "latency": 0.22, "chip": ISLAND}
    times = poisson([64], 8).times
    paused = lpel.simulate(trace=lpel.Trace([*times, 40], [1] * (len(times) + 1), 40), **job)
    even = lpel.simulate(trace=lpel.Trace([0], [500], 8), **job)
    assert max(paused.decisions, key=paused.decisions.get) == "arrivals may bunch"
    assert paused.mean_mhz < 400
    assert even.decisions.get("arrivals may bunch", 0) < 0.1 * sum(even.decisions.values())
    assert even.latency_p99 <= 0.22


@pytest.mark.parametrize(
    ("demands", "sprint", "caution"), [([3.9], 0.1, 1), ([1, 1, 6], 0.1, 4), ([3.9], 0.9, 4)]
)
def test_caution_is_paid_for_out_of_what_a_fixed_frequency_would_waste(demands, sprint, caution):
    savings = Savings()
    for second, demand in enumerate(demands * 10, 1):
        savings.note(ISLAND, second, demand, sprint, 1000)
    assert savings.caution == caution


def test_one_busy_key_speeds_up_its_own_tile_only():
    net = snet.fold("key", n=snet.count())
    report = lpel.simulate(net, [{"key": 0}] * 1500, rate=50, service=0.012, latency=1)
    assert report.latency_p99 <= 1
    assert report.mean_mhz < 300


def test_the_work_that_ends_a_job_is_governed_after_a_rest():
    net = snet.fold("key", n=snet.count()) >> snet.map(dict)
    service = {"dict": 5.0}
    [report, _] = lpel.compare(
        net, [{"key": 0}] * 20, rate=10, service=service, latency=2, governors=["target"]
    ).reports.values()
    # At the 100 MHz of the rest, the last result would take 40 s.
    assert report.seconds < 12


@pytest.mark.parametrize(("rate", "service"), [(2, 3.0), (60, 0.2)], ids=["slow records", "overload"])
def test_a_target_that_cannot_be_met_runs_at_top_speed_and_says_so(rate, service):
    report = lpel.simulate(trace=poisson([rate], 30), service=service, latency=2, chip=ISLAND)
    assert {round(row["mhz"]) for row in report.timeline if row["t"] > 8} == {800}
    assert max(report.decisions, key=report.decisions.get) == "the target cannot be met"
    assert "even at top speed" in report.warnings[-1]


@pytest.mark.parametrize(
    ("named", "latency", "governor"), [(None, None, "ema"), (None, 1, "target"), ("paper", 1, "paper")]
)
def test_target_is_the_default_only_for_a_job_with_a_latency(named, latency, governor):
    assert (
        lpel.simulate(trace=poisson([9], 3), service=0.01, governor=named, latency=latency).governor
        == governor
    )


def test_target_with_no_latency_follows_ema_and_says_so():
    target, ema = (
        lpel.simulate(trace=poisson([9, 90], 5), service=0.2, governor=g) for g in ("target", "ema")
    )
    assert target.joules == pytest.approx(ema.joules, rel=0.01)
    assert target.decisions.keys() > ema.decisions.keys()
    assert "no latency target" in target.warnings[0]


def run_together(*jobs):
    """A job is its start, the gap between its records, their number, and its target. Each costs 50 ms."""
    reports, sends = {}, []

    def receive(message):
        if isinstance(message, m.Reported):
            reports[message.job] = message.report.open()
        return m.Acknowledge(message.job) if isinstance(message, m.Deliver) else None

    for job, (start, gap, count, latency) in enumerate(jobs):
        sends += [
            (start, m.Submit(job, "", Pickled(), [m.StageShape("a", successors=(1,))], latency=latency))
        ]
        sends += [(at := start + n * gap, m.Batch(job, 1, range(1), [at])) for n in range(count)]
        sends += [(start + count * gap, m.End(job))]
    cores = [ReplayCore(Workload([0], {"a": [0.05]}))] * ISLAND.cores
    instance = LocalInstance(ISLAND, choose_policy(None, ISLAND), 1.0, cores, receive)
    for at, message in [*sorted(sends, key=lambda send: send[0]), (1e6, m.Wake())]:
        while instance.next_time <= at:
            instance.advance(instance.next_time)
        instance.send(message, at)
    return [reports[job] for job in range(len(jobs))]


@pytest.mark.parametrize("other", [None, 20], ids=["no target", "a loose target"])
def test_a_tight_job_is_in_time_beside_another(other):
    background, tight = run_together((0, 0.03, 2000, other), (20.5, 0.05, 400, 0.4))
    assert (tight.governor, tight.warnings, background.warnings) == ("target", [], [])
    assert background.governor == ("target" if other else "ema")
    assert background.mean_mhz < 400


def test_a_record_starts_slow_and_speeds_up_as_its_time_runs_out():
    pacing = Pacing(gears_of(SCC, 0), Spread(np.linspace(0.1, 0.3, 4000).tolist(), 2), 1, 100)
    speeds = [pacing.mhz(0.1, left, 0.01) for left in np.linspace(2, 0, 200)]
    assert speeds == sorted(speeds)
    assert (speeds[0], speeds[-1], pacing.mhz(0.5, 0, 0.01)) == (100, 800, 800)


def test_a_voltage_that_neighbours_need_anyway_is_cheap():
    neighbours = Neighbours()
    for _ in range(100):
        neighbours.note(SCC, [(0, 400), (1, 400), (2, 100), (23, 100)])
    [company] = neighbours.company.values()
    alone, together = gears_of(SCC, 0), gears_of(SCC, 0, company)
    assert together.prices[together.mhz.index(400) - 1] < alone.prices[alone.mhz.index(400) - 1] * 0.7
    assert together.prices[-1] == pytest.approx(alone.prices[-1], rel=0.2)


def test_a_speed_between_two_points_is_mixed_from_whole_islands():
    mixer = Mixer(SCC)
    mixed = SCC.setting(mixer.mix(20, list(mixer.slowest)))
    assert sorted(mixed.volts) == [0.7] * 3 + [0.8] * 3
    assert sum(mixed.speeds) == pytest.approx(20)


def test_a_live_job_is_governed_by_target_and_replays_alike(tmp_path):
    def spin(record):
        until = time.thread_time() + 0.002
        while time.thread_time() < until:
            pass
        return record

    options = {"chip": ISLAND, "latency": 10}
    live = lpel.run(snet.map(spin), [{}] * 60, rate=20, record=tmp_path / "job.csv", inline=True, **options)
    assert (live.governor, live.mean_mhz < 400) == ("target", True)
    assert lpel.simulate(trace=tmp_path / "job.csv", **options).mean_watts == pytest.approx(
        live.mean_watts, rel=0.3
    )
