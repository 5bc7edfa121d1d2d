"""A real Ray cluster of three nodes, each with one CPU."""

import contextlib
import importlib
import itertools
import json
import logging
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
import pytest

import lpel
import snet
from tests.lpel.client.processes import actors, is_alive
from tests.lpel.cluster.nodes import three_nodes
from tests.lpel.metrics.scraper import Reading

pytestmark = pytest.mark.timeout(400)


def traced(log):
    calls = "trace=connect,bind,sendto,sendmmsg"
    return ["strace", "-f", "--seccomp-bpf", "-qq", "-e", calls, "-o", log] if shutil.which("strace") else []


def addresses_in(log):
    return set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"(?:::ffff:)?([^"]*)"', log.read_text()))


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    return tmp_path_factory.mktemp("strace")


@pytest.fixture(scope="module")
def nodes(registry, logs, tmp_path_factory):
    with three_nodes(tmp_path_factory.mktemp("roots"), *traced(logs / "nodes")) as started:
        yield started


@pytest.fixture(scope="module")
def server(nodes, serve):
    return serve("--address", nodes.address, environment=nodes.environment)


def placed(seconds=0.002):
    """Says where it ran. The core has imported Ray already."""

    def place(record):
        time.sleep(seconds)
        return record | {"node": sys.modules["ray"].get_runtime_context().get_node_id()}

    return snet.map(place)


def until(done):
    return ({"x": x} for x in itertools.takewhile(lambda x: not done.is_set(), itertools.count()))


def on_every_node(client, nodes, net, **fields):
    """Results of `net`, until each node has given some."""
    done, results, waiting = threading.Event(), [], set(nodes.ids)
    for record in client.submit(net >> placed(), (record | fields for record in until(done))):
        results.append(record)
        waiting.discard(record["node"])
        if not waiting:
            done.set()
    return results


def running_totals():
    def add(total, record):
        total += record["x"]
        return total, record | {"total": total}

    return snet.stateful(add, lambda record: record["x"] % 7, initial=0)


def test_results_equal_those_of_one_node(client):
    words = snet.flat_map(lambda record: ({"word": word} for word in record["line"].lower().split()))
    net = words >> snet.fold("word", n=snet.count())
    text = Path(__file__).parents[3] / "examples/data/voyage.txt"

    job = client.submit(net, lpel.read(text))

    assert list(job) == list(lpel.stream(net, lpel.read(text), inline=True))


def test_every_node_works_and_large_arrays_come_back_whole(client, nodes):
    array = np.arange(40_000.0)

    results = on_every_node(client, nodes, snet.box(lambda array, x: {"array": array + x}), array=array)

    assert all(np.array_equal(record["array"], array + x) for x, record in enumerate(results))


def test_all_nodes_hash_alike_and_draw_numbers_of_their_own(client, nodes):
    generator = np.random.default_rng(1)
    net = snet.box(lambda: {"hash": hash("text"), "drawn": generator.random()})

    results = on_every_node(client, nodes, net)

    assert len({record["hash"] for record in results}) == 1
    assert len({record["drawn"] for record in results}) == len(results)


def test_shared_data_goes_to_each_node_once_and_can_change_between_jobs(client, nodes):
    large, small = snet.shared(np.arange(100_000.0)), snet.shared(1)

    def look():
        file = os.fstat(snet.model.shared_data.of_job.get()[large._name].data.descriptor).st_ino
        return {"file": file, "seen": large.value[-1] + small.value}

    first = on_every_node(client, nodes, snet.box(look))
    small.set(2)
    second = on_every_node(client, nodes, snet.box(look))

    assert [{record["seen"] for record in results} for results in (first, second)] == [{100_000}, {100_001}]
    assert len({(record["node"], record["file"]) for record in first + second}) == len(nodes.ids)


def test_modules_reach_nodes_that_cannot_see_their_files(client, nodes, tmp_path, monkeypatch):
    package = tmp_path / "travelling"
    package.mkdir()
    (package / "__init__.py").write_text(
        "def tag(record):\n    from . import late\n    return late.tag(record)"
    )
    (package / "late.py").write_text("def tag(record):\n    return record | {'tag': 'arrived'}")
    monkeypatch.syspath_prepend(tmp_path)
    net = snet.map(importlib.import_module("travelling").tag)
    submit = client.submit

    def submit_and_hide(net, source):
        hidden = threading.Event()
        job = submit(net, (record for record in source if hidden.wait()))
        shutil.rmtree(package)
        hidden.set()
        return job

    monkeypatch.setattr(client, "submit", submit_and_hide)

    assert {record["tag"] for record in on_every_node(client, nodes, net)} == {"arrived"}


def test_a_missing_library_is_named_with_the_machine_that_lacks_it(client):
    class NeedsLibrary:
        def __reduce__(self):
            return importlib.import_module, ("only_the_client_has_this",)

    needed = NeedsLibrary()

    with pytest.raises(lpel.PicklingError, match=rf"(?s){os.uname().nodename}.*only_the_client_has_this"):
        list(client.submit(snet.box(lambda: {"x": needed}), [{}]))


def test_what_boxes_print_log_and_start_on_other_nodes_belongs_to_their_job(
    client, capsys, caplog, eventually
):
    def talk(x):
        os.system(f"echo printed {x}")
        logging.getLogger("app").info("logged %d", x)
        time.sleep(0.02)
        return {"child": subprocess.Popen(["sleep", "1000"]).pid, "core": os.getpid()}

    def source():
        yield from ({"x": x} for x in range(40))
        over.wait()

    over = threading.Event()
    with caplog.at_level(logging.INFO, "app"):
        job = client.submit(snet.box(talk), source())
        results = list(itertools.islice(job, 40))
    job.cancel()
    over.set()

    assert len({result["core"] for result in results}) > 1
    assert sorted(capsys.readouterr().err.splitlines()) == sorted(f"printed {x}" for x in range(40))
    assert sorted(caplog.messages) == sorted(f"logged {x}" for x in range(40))
    eventually(lambda: not any(psutil.pid_exists(result["child"]) for result in results))


def test_cancelling_interrupts_boxes_on_other_nodes(client, nodes, tmp_path, eventually):
    @snet.box
    def hang(x):
        (tmp_path / str(os.getpid())).touch()
        time.sleep(1000)

    job = client.submit(hang, [{"x": x} for x in range(20)])
    eventually(lambda: len(list(tmp_path.iterdir())) == 3, 120)
    job.cancel()

    assert {record["node"] for record in on_every_node(client, nodes, snet.map(dict))} == set(nodes.ids)


VISITOR = """
import itertools, os, sys, lpel, numpy, snet
from lpel.cluster import visiting

# Nodes on one machine share an address, so Ray would put this process on the conductor's.
visiting.own_node = lambda: %r
try:
    lpel.connect("absent", address=sys.argv[1])
except lpel.InstanceError as error:
    print(error)
session = lpel.connect(address=sys.argv[1])
arrays, ones = [{"array": numpy.zeros(40_000)}] * 5, snet.shared(numpy.ones(40_000))
job = session.submit(snet.box(lambda array: {"array": array + ones.value}), arrays, rate=50)
print([int(record["array"].sum()) for record in job], job.report().records_out)
session.detach(snet.map(dict), [{"x": 1}], lpel.write(%r), name="left behind")
session.submit(snet.map(dict), itertools.repeat({}), lambda _: None, rate=10, name="orphan").report()
sys.stdout.flush()
os._exit(0)
"""


def test_a_client_on_another_node_reaches_the_instance_through_ray(client, nodes, tmp_path, eventually):
    output = tmp_path / "out.jsonl"

    done = nodes.python(VISITOR % (nodes.ids[1], str(output)))

    assert done.returncode == 0, done.stderr
    refusal, results = done.stdout.splitlines()
    assert "no instance named 'absent' is served on the cluster" in refusal
    assert results == f"{[40_000] * 5} 5"
    assert client.job("left behind").wait(120).records_out == 1
    assert json.loads(output.read_text()) == {"x": 1}
    eventually(lambda: client.job("orphan").status() == "cancelled", 120)


GOVERNED = """
import json, sys, threading, time, lpel, snet
from governor import Decision, Policy

class Slowest(Policy):
    name, period = "slowest", 0.05
    def decide(self, observation):
        return Decision(0, "as slow as it goes")

def work(record):
    began = time.thread_time()
    while time.thread_time() < began + 0.002:
        pass
    core = sys.modules["ray"].get_runtime_context()
    return {"node": core.get_node_id(), "core": core.get_actor_id(), "at": time.monotonic()}

for cores in (4, 1):
    try:
        lpel.launch(address=sys.argv[1], cores=cores)
    except Exception as error:
        print(error)
with lpel.launch(address=sys.argv[1], chip=%r, governor=Slowest) as session:
    is_slow, results = threading.Event(), []

    def source():
        while not is_slow.is_set():
            yield {}
        yield from [{}] * 60

    # A tight target keeps each firing to one record.
    job = session.submit(snet.map(work), source(), results.append, latency="1ms")
    while not job.report().decisions:
        time.sleep(0.01)
    is_slow.set()
    report = job.wait()
    print(json.dumps(results))
    print(report.to_json())
"""
THREE_ISLANDS = """
format = 1
name = "three"
[kinds.small]
dynamic_watts = 1.0
points = [{ mhz = 20, volts = 0.7 }, { mhz = 1000, volts = 1.0 }]
""" + "".join(f'[[islands]]\nkind = "small"\ntiles = [{tile}]\n' for tile in range(3))


def test_one_governor_slows_every_node_and_only_loopback_is_contacted(nodes, server, tmp_path, logs):
    (tmp_path / "three.toml").write_text(THREE_ISLANDS)

    done = nodes.python(GOVERNED % str(tmp_path / "three.toml"), *traced(logs / "owner"))

    assert done.returncode == 0, done.stderr
    refusal, taken, results, report = done.stdout.splitlines()
    assert refusal == "cores=4, but the cluster offers 1 to 3 CPUs"
    assert taken.startswith("none of the cluster's 3 CPUs is free")
    assert lpel.Report.from_json(report).decisions.keys() == {"as slow as it goes"}
    for node in nodes.ids:
        times = [record["at"] for record in json.loads(results) if record["node"] == node]
        # A throttle only ever makes it slower: 2 ms take 4 ms at top speed, and 200 ms at the lowest.
        assert np.mean(np.diff(times[-10:])) > 0.1
    for log in logs.iterdir():
        assert {"127.0.0.1"} <= addresses_in(log) <= {"127.0.0.1", "::1"}


def remembering():
    """Records this large go from node to node, and so do the pages of state that they fill."""

    def remember(last, record):
        return (record["x"], record["pad"]), record | {"last": last[0], "pad": None}

    padded = snet.map(lambda record: record | {"pad": os.urandom(5000)})
    large_state = snet.stateful(remember, lambda record: record["x"] % 150, initial=(None, b""))
    return padded >> placed() >> large_state >> running_totals()


def assert_remembered(results, count):
    expected = lpel.stream(running_totals(), ({"x": x} for x in range(count)), inline=True)
    assert [(r["x"], r["total"]) for r in results] == [(r["x"], r["total"]) for r in expected]
    assert [record["last"] for record in results] == [None] * 150 + list(range(count - 150))


def test_two_nodes_die_at_once_and_a_larger_one_joins_while_jobs_with_state_lose_nothing(
    client, server, nodes, eventually, tmp_path
):
    done, results, counts = threading.Event(), [], Counter()
    source, output = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    source.write_text("".join(f'{{"x": {x}}}\n' for x in range(1000)))

    def take(record):
        results.append(record)
        counts[record["node"]] += 1

    class Late(lpel.Sink):
        """Its job cannot end before the nodes have died."""

        can_start_over = True
        open = abort = lambda self: output.write_text("")

        def write(self, records):
            with output.open("a") as file:
                file.writelines(json.dumps(record) + "\n" for record in records)
            if records[-1]["x"] >= 500:
                is_half_way.set()
                have_died.wait()

    is_half_way, have_died = threading.Event(), threading.Event()
    # The conductor keeps the payloads of the first, and the nodes those of the second.
    job = client.submit(remembering(), until(done), take, state_memory=300_000)
    from_file = client.submit(remembering(), lpel.read(source), Late(), state_memory=300_000, rate=500)
    eventually(lambda: is_half_way.is_set() and all(counts[node] > 100 for node in nodes.ids), 120)
    for node in nodes.ids[1:]:
        nodes.kill(node)
    have_died.set()
    eventually(lambda: job.report().cores_lost >= 2, 120)
    newcomer = nodes.add(3, gpus=3)
    eventually(lambda: counts[newcomer] > 100, 120)
    done.set()
    report = job.wait()

    assert_remembered(results, report.records_in)
    assert_remembered(from_file.wait() and list(lpel.read(output)), 1000)
    assert (report.cores, client.chip.cores, len(report.island_joules)) == (4, 4, 4)
    # The job may have ended before the last of the new cores has joined.
    eventually(lambda: Reading(server).sum("cores") == 4, 120)
    reading = Reading(server)
    assert len(reading.samples("island_energy_joules_total")) == 4
    assert reading.sum("cores_lost_total") >= 2


def test_the_gpus_that_a_box_uses_are_reserved_from_ray(client, nodes):
    """The node that has just joined is said to have three."""

    @snet.box(gpus=1, instances=2)
    def look():
        time.sleep(0.01)
        free = sys.modules["ray"].available_resources().get("GPU")
        return {"gpus": os.environ["CUDA_VISIBLE_DEVICES"], "free": free}

    seen = set()
    job = client.submit(look, itertools.repeat({}))
    for record in job:
        seen.add(record["gpus"])
        if len(seen) == 2 and record["free"] == 1:
            break
    job.cancel()

    assert seen < {"0", "1", "2"}


def test_the_next_conductor_finds_the_nodes_as_they_were(server, nodes, eventually):
    def is_relay(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.name().startswith("ray::NodeRelay") and is_alive(process)

    before = list(filter(is_relay, psutil.Process().children(recursive=True)))
    [conductor] = actors("Conductor", psutil.Process(server.pid))
    conductor.kill()
    eventually(lambda: not is_alive(conductor))

    with lpel.connect() as client:
        assert {record["node"] for record in on_every_node(client, nodes, snet.map(dict))} == set(nodes.ids)
    assert before
    assert all(map(is_alive, before))


STOPPER = """
import sys
from lpel.cli.main import main
from lpel.cluster import visiting

visiting.own_node = lambda: %r
sys.exit(main(["stop", "--force", "--address", sys.argv[1]]))
"""


def test_another_node_stops_the_server(server, nodes):
    """This comes last, since the other tests share that server."""
    done = nodes.python(STOPPER % nodes.ids[1])

    assert (done.returncode, server.wait()) == (0, 0), done.stderr
