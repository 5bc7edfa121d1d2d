"""One `lpel serve`, and its clients."""

import itertools
import json
import subprocess
import sys
import threading
import time

import psutil
import pytest

import lpel
import snet
from tests.lpel.client.processes import is_alive

double = snet.box(lambda x: {"y": 2 * x})
GATED = """
import os, time, snet

@snet.box
def net(line):
    while not os.path.exists("gate"):
        time.sleep(0.01)
    return {"length": len(line)}
"""


@pytest.fixture(scope="module")
def server(serve):
    return serve()


def endless():
    return ({"x": x} for x in itertools.count())


def works(client):
    return [record["y"] for record in client.submit(double, [{"x": x} for x in range(5000)])] == list(
        range(0, 10_000, 2)
    )


def test_a_second_server_of_the_same_name_is_refused(server, command):
    second = command("serve", "--metrics-port", 0)

    assert (second.returncode, "'default' is already being served" in second.stderr) == (1, True)


def test_an_unknown_name_is_answered_with_those_that_exist(server):
    with pytest.raises(lpel.InstanceError, match=r"no instance named 'other'.*These are: default"):
        lpel.connect("other")


def test_a_client_needs_no_ray(server):
    script = """
import sys, lpel, snet
print(list(lpel.connect().submit(snet.map(dict), [{}])), "ray" in sys.modules)
"""

    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[{}] False\n"


def test_a_failure_and_a_reader_that_reads_nothing_harm_no_other_job(client):
    with lpel.connect() as other:
        unread = other.submit(double, endless())
        with pytest.raises(snet.BoxError):
            list(other.submit(snet.box(lambda x: 1 / 0), endless(), name="divides"))

        assert works(client)
        assert client.job(unread.id).status() == "running"
        with pytest.raises(lpel.Error, match="ZeroDivisionError"):
            client.job("divides").wait()


def test_the_jobs_of_a_client_that_is_killed_are_cancelled(client):
    script = """
import time, lpel, snet
job = lpel.connect().submit(snet.box(lambda: time.sleep(1000)), [{}] * 100, print)
job.report()
print(job.id, flush=True)
job.wait()
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as doomed:
        job = client.job(doomed.stdout.readline().strip())
        doomed.kill()

    with pytest.raises(lpel.Cancelled, match="its client went away"):
        job.wait()
    assert works(client)


def test_a_job_that_another_client_cancels_raises_and_keeps_no_file(client, command, tmp_path):
    job = client.submit(double, endless(), lpel.write(tmp_path / "out.jsonl"), name="unwanted")

    assert "has no job" in command("cancel", job.id[0]).stderr
    assert command("cancel", "unwanted").returncode == 0

    with pytest.raises(lpel.Cancelled, match="another client"):
        job.wait()
    assert list(tmp_path.iterdir()) == []


def test_a_failure_that_only_the_client_sees_is_listed(client):
    class Full(lpel.Sink):
        def write(self, records):
            pass

        def close(self):
            raise OSError("the disk is full")

    job = client.submit(double, [{"x": 1}], Full())
    with pytest.raises(OSError, match="full"):
        job.wait()

    listed = client.job(job.id)
    with pytest.raises(lpel.Error, match="OSError: the disk is full"):
        listed.wait()
    assert listed.report().status == "failed"


def test_a_detached_job_outlives_its_client(server, command, tmp_path):
    (tmp_path / "gated.py").write_text(GATED)
    (tmp_path / "in.txt").write_text("a\nbb\n")

    job = command("submit", "gated.py", "-i", "in.txt", "-o", "out.csv", "--detach").stdout.strip()
    refused = command("stop")
    listed = command("jobs")
    (tmp_path / "gate").touch()
    report = json.loads(command("jobs", job, "--wait", "--json").stdout)

    assert (refused.returncode, f"still runs {job} (gated.py)" in refused.stderr) == (1, True)
    assert [job, "gated.py", "running"] in [line.split()[:3] for line in listed.stdout.splitlines()]
    assert (report["status"], report["records_out"]) == ("finished", 2)
    assert (tmp_path / "out.csv").read_text().split() == ["line,length", "a,1", "bb,2"]


def test_a_detached_job_takes_its_shared_data_along(client, command, tmp_path):
    data = snet.shared(bytes(100_000))

    job = client.detach(snet.box(lambda: {"n": len(data.value)}), [{}], lpel.write(tmp_path / "out.jsonl"))
    command("jobs", job, "--wait")

    assert list(lpel.read(tmp_path / "out.jsonl")) == [{"n": 100_000}]


def test_a_detached_job_writes_several_sinks_and_others_see_their_counts(client, command, tmp_path):
    net = snet.branch(lambda record: record["x"], snet.to("some"), snet.to("none"))
    sinks = {name: lpel.write(tmp_path / f"{name}.csv") for name in ("some", "none")}

    job = client.detach(net, [{"x": x} for x in range(3)], sinks)
    command("jobs", job.id, "--wait")

    assert list(lpel.read(tmp_path / "some.csv")) == [{"x": 1}, {"x": 2}]
    assert job.report().records_by_sink == {"some": 2, "none": 1}


def test_what_keeps_a_detached_job_from_starting_is_raised_in_its_client(client, tmp_path):
    sink = lpel.write(tmp_path / "out.jsonl")

    with pytest.raises(lpel.PicklingError, match="its source cannot be pickled"):
        client.detach(double, endless(), sink)
    with pytest.raises(lpel.OptionError, match="no standard input or output"):
        client.detach(double, [], lpel.write("-"))
    with pytest.raises(lpel.OptionError, match="rate must be"):
        client.detach(double, [], sink, rate=-1)


def test_an_edit_reaches_later_jobs_and_leaves_a_running_one_alone(server, command, tmp_path):
    (tmp_path / "program.py").write_text(
        "import snet\ndef tag():\n    import rules\n    return rules.tag()\nnet = snet.box(tag)"
    )
    (tmp_path / "rules.py").write_text("def tag():\n    return {'version': 'old'}")
    words = [sys.executable, "-m", "lpel", "submit", "program.py"]
    with subprocess.Popen(
        words, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as old:
        print("before", file=old.stdin, flush=True)
        before = old.stdout.readline()
        (tmp_path / "rules.py").write_text("def tag():\n    return {'version': 'new'}")
        new = command("submit", "program.py", stdin="line\n" * 1000).stdout
        after, _ = old.communicate("after\n" * 1000)

    assert [json.loads(line)["version"] for line in (before + after).splitlines()] == ["old"] * 1001
    assert [json.loads(line)["version"] for line in new.splitlines()] == ["new"] * 1000


def test_clients_share_the_cores_and_the_energy(client, eventually):
    @snet.box
    def spin():
        began = time.thread_time()
        while time.thread_time() < began + 0.001:
            pass
        return {}

    done = threading.Event()
    with lpel.connect() as other:
        long = other.submit(spin, itertools.takewhile(lambda _: not done.is_set(), endless()), lambda _: None)
        eventually(lambda: long.report().records_finished)
        short = client.submit(spin, [{}] * 300, lambda _: None).wait()
        done.set()
        long = long.wait()

    assert short.job_joules > 0 < short.other_jobs_joules
    assert long.job_joules + long.other_jobs_joules + long.idle_joules == pytest.approx(long.joules)


def test_stopping_by_force_fails_the_jobs_frees_the_name_and_leaves_no_process(serve, command, eventually):
    server = serve("--name", "brief", "--cores", "1")
    processes = psutil.Process(server.pid).children(recursive=True)
    with lpel.connect("brief") as session:
        job = session.submit(double, endless())

        assert command("stop", "--name", "brief", "--force").returncode == 0

        with pytest.raises(lpel.InstanceError, match="it was stopped"):
            list(job)
    assert server.wait() == 0
    eventually(lambda: not any(map(is_alive, processes)))
    with pytest.raises(lpel.InstanceError, match="no instance named 'brief'"):
        lpel.connect("brief")
