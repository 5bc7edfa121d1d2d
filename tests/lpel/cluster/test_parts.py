"""The parts of clusters and sharing that need no process."""

import importlib
import pickle
import socket
import sys
import time
from types import SimpleNamespace

import pytest

import lpel
import snet
from governor import choose_policy
from hwmodel import load_chip
from lpel.api.sharing import registry
from lpel.cluster.tunnel import Gateway, Relay, Skew
from lpel.conductor.meter_log import MeterLog
from lpel.pace import Pace
from lpel.runtime.local import LocalInstance
from lpel.scheduler import Scheduler
from lpel.wire import messages as m
from lpel.wire.modules.gathering import gather_modules
from lpel.wire.pickled import Pickled


def submit(job, **options):
    return m.Submit(job, "job", Pickled(), [m.StageShape("only", successors=(1,))], **options)


def test_skew_ignores_a_slow_message_and_follows_drift():
    skew = Skew()

    skew.note(sent=5000.0, arrived=10.001)
    skew.note(sent=5001.0, arrived=11.5)
    assert skew.seconds == pytest.approx(-4990, abs=0.003)
    skew.note(sent=9000.0, arrived=4010.2)
    assert skew.seconds == pytest.approx(-4989.8)


@pytest.mark.parametrize(
    ("end", "message", "time_of"),
    [
        (Relay, m.Speed(0, 5002.0, 1.0), lambda speed: speed.at),
        (Relay, m.Credit(1, 1, 1, 1, started=5002.0), lambda credit: credit.started),
        (Gateway, m.Batch(1, 1, b"", due=[5002.0]), lambda batch: batch.due[0]),
    ],
)
def test_a_tunnel_puts_times_on_the_clock_of_the_node_that_they_reach(end, message, time_of):
    end, arrived = end(), []
    end._channels[0] = SimpleNamespace(write=arrived.append)

    before = time.monotonic()
    end.carry(5003.0, pickle.dumps([(0, message)]))

    assert before - 1.001 <= time_of(*arrived) <= time.monotonic() - 0.999


def test_a_new_meter_is_heard_only_on_what_the_last_one_left_unanswered():
    log = MeterLog()
    log.messages += [m.Started(1, 0.0), *(m.Accounted(1, Pickled()) for _ in range(4))]
    assert [log.is_news() for _ in range(3)] == [True] * 3
    log.shorten(m.MeterSaved(Pickled(), 2))

    assert [log.is_news() for _ in log.replay()] == [False, False, True]
    assert [log.is_news() for _ in log.replay()] == [False] * 3


def test_remote_firings_are_as_long_as_the_most_urgent_job_allows():
    scheduler = Scheduler(1)
    scheduler.remote_budget = 0.1

    scheduler.step(submit(1), 0.0)
    for options, budget in [
        ({"latency": 0.2}, 0.025),
        ({"latency": 60}, 0.1),
        ({"pace": Pace.of_rate(5)}, 0.04),
    ]:
        scheduler.step(submit(2, **options), 0.0)
        assert [job.share.budget for job in scheduler.jobs.values()] == [budget, budget]
        scheduler.step(m.Cancel(2), 0.0)
        assert scheduler.jobs[1].share.budget == 0.1


class FixedCostCore:
    """A firing of job n takes n seconds."""

    def load(self, load):
        return m.Loaded(load.core, load.job)

    def fire(self, fire):
        return m.Result(fire.core, [m.Piece(1, 1, [b""])], cpu=float(fire.job)), None

    def drop(self, drop):
        return m.Dropped(drop.core, drop.job)


@pytest.mark.parametrize(("name", "governor"), [("host", None), ("scc-island", "max")])
def test_the_energy_of_jobs_and_of_idling_sums_to_the_total(name, governor):
    chip, heard = load_chip(name, cluster_cpus=4), []
    instance = LocalInstance(
        chip, choose_policy(governor, chip), 1.0, [FixedCostCore()] * chip.cores, heard.append
    )

    for job in (1, 3):
        instance.send(submit(job), 1.0)
        instance.send(m.Batch(job, 1, b"", [1.0]), 1.0)
    while instance.next_time < 5:
        instance.advance(instance.next_time)
    for job in (1, 3):
        instance.send(m.End(job), 5.0)

    light, heavy = (message.report.open() for message in heard if isinstance(message, m.Reported))
    assert heavy.job_joules == pytest.approx(3 * light.job_joules)
    assert light.other_jobs_joules == pytest.approx(heavy.job_joules)
    assert light.job_joules + heavy.job_joules + light.idle_joules == pytest.approx(light.joules)
    # One core of the host draws 5 W at work and 0.5 W waiting; the SCC's draw the same either way.
    expected = 12 * 0.5 if name == "host" else light.joules * 28 / 32
    assert light.idle_joules == heavy.idle_joules == pytest.approx(expected)


def test_gathering_follows_late_imports_and_leaves_libraries_out(tmp_path, monkeypatch):
    (tmp_path / "loose/inner").mkdir(parents=True)
    (tmp_path / "loose/inner/first.py").write_text("import numpy\nfrom ..second import value")
    (tmp_path / "loose/second.py").write_text("raise SystemExit")
    (tmp_path / "loose/unused.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    importlib.invalidate_caches()

    def late(record):
        from loose.inner import first

        return first

    files = gather_modules(snet.map(late)).files

    ours = {name for name, file in files.items() if file.path.startswith(str(tmp_path))}
    assert ours == {"loose", "loose.inner", "loose.inner.first", "loose.second"}
    assert not {"numpy", "json", "lpel", "snet"} & files.keys()
    assert "loose" not in sys.modules


@pytest.mark.parametrize("address", ["", "head", "ray://127.0.0.1:10001", "127.0.0.1:99999"])
def test_a_malformed_address_is_refused(address):
    with pytest.raises(lpel.OptionError, match="HOST:PORT"):
        lpel.launch(address=address)


def test_a_cluster_that_is_not_there_is_an_error_and_not_a_wait(command, tmp_path):
    (tmp_path / "program.py").write_text("import snet\nnet = snet.map(dict)")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"

        done = command("run", "program.py", "--address", address)

    assert (done.returncode, f"cannot join the Ray cluster at {address}" in done.stderr) == (1, True)


def test_a_registry_that_others_can_enter_is_not_trusted(tmp_path, monkeypatch):
    monkeypatch.setenv("LPEL_REGISTRY", str(tmp_path))
    tmp_path.chmod(0o777)

    with pytest.raises(lpel.InstanceError, match="only you can enter"):
        lpel.connect()


def test_the_entry_of_a_server_that_died_counts_for_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("LPEL_REGISTRY", str(tmp_path))
    (tmp_path / "default.json").write_text('{"pid": 0, "mailbox": "gone"}')

    with pytest.raises(lpel.InstanceError, match="lpel serve"):
        lpel.connect()
    with registry.claimed("default") as announce:
        announce(entry := registry.Entry(7, "here", "http://127.0.0.1:1/metrics"))
        assert registry.find("default") == entry


def test_a_name_cannot_be_a_path():
    with pytest.raises(lpel.OptionError, match="name"):
        lpel.connect("../elsewhere")
