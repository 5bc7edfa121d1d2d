import socket
import subprocess
import sys
import threading
import urllib.error
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import psutil
import pytest

import lpel
import snet
from lpel.energy import endpoint
from tests.lpel.client.processes import actors
from tests.lpel.metrics.scraper import Reading, assert_no_counter_fell, fetch


def port_of(instance):
    return urlsplit(instance.metrics_url).port


def test_it_listens_on_loopback_only(watched):
    sockets = psutil.Process().net_connections()

    assert {each.laddr.ip for each in sockets if each.laddr.port == port_of(watched)} == {"127.0.0.1"}


@pytest.mark.parametrize("inline", [True, False])
def test_a_port_in_use_is_an_error_at_launch(watched, inline):
    with pytest.raises(
        lpel.OptionError, match=f"port {port_of(watched)} of 127.0.0.1: Address already in use"
    ):
        lpel.launch(inline=inline, metrics_port=port_of(watched))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics_port": 70000}, "from 1 to 65535"),
        ({"metrics_port": True}, "not True"),
        ({"metrics_port": "9464"}, "not '9464'"),
        ({"metrics_port": 0, "metrics_host": ""}, "must be an address"),
        ({"metrics_host": "127.0.0.2"}, "needs a metrics_port"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(lpel.OptionError, match=message):
        lpel.launch(inline=True, **options)


def test_closing_frees_the_port_and_ends_the_server(eventually):
    threads = set(threading.enumerate())
    with lpel.launch(inline=True, metrics_port=0) as first:
        assert Reading(first).sum("cores") == 1

    with lpel.launch(inline=True, metrics_port=port_of(first)) as second:
        assert Reading(second).sum("cores") == 1
    eventually(lambda: set(threading.enumerate()) <= threads)


def test_scrapes_may_overlap_and_a_silent_client_holds_none_up(watched):
    with socket.create_connection(("127.0.0.1", port_of(watched))), ThreadPoolExecutor(4) as pool:
        readings = list(pool.map(Reading, [watched] * 20))

    assert [reading.sum("cores") for reading in readings] == [1] * 20


def test_it_speaks_openmetrics_when_asked_and_knows_no_other_path(watched):
    assert fetch(watched.metrics_url, Accept="application/openmetrics-text; version=1.0.0").endswith(
        "# EOF\n"
    )
    with pytest.raises(urllib.error.HTTPError, match="404"):
        fetch(watched.metrics_url + "/more")


def test_a_scrape_that_the_conductor_cannot_answer_says_so_and_the_next_one_works(watched, monkeypatch):
    entered, release = threading.Event(), threading.Event()
    job = watched.submit(snet.where(lambda _: entered.set() or release.wait()), [{}], lambda _: None)
    entered.wait()

    with monkeypatch.context() as patch, pytest.raises(urllib.error.HTTPError, match=r"503.*conductor"):
        patch.setattr(endpoint, "_ANSWER_SECONDS", 0.05)
        try:
            Reading(watched)
        finally:
            release.set()

    job.wait()
    assert Reading(watched).sum("records_finished_total") == 1


def test_an_instance_without_a_port_never_imports_the_client():
    code = (
        "import lpel, snet, sys, lpel.runtime.roles\n"
        "lpel.run(snet.map(dict), [{}], inline=True)\n"
        "print('prometheus_client' in sys.modules)"
    )

    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"


def test_run_says_which_port_it_picked_and_serves_while_the_job_runs(capsys):
    pages = []

    def sink(_):
        pages.append(fetch(capsys.readouterr().err.removeprefix("lpel: metrics are at ").strip()))

    lpel.run(snet.map(dict), [{}], sink, inline=True, name="once", metrics_port=0)

    assert 'lpel_records_in_total{job_name="once"} 1.0' in pages[0]


def test_the_command_names_a_port_in_use(watched, command, tmp_path):
    (tmp_path / "copy.py").write_text("import snet\nnet = snet.map(dict)")

    done = command("run", "copy.py", "--metrics-port", port_of(watched))

    assert done.returncode == 1
    assert done.stderr.startswith(f"lpel: cannot serve metrics on port {port_of(watched)}")


def test_the_endpoint_and_its_counters_outlive_the_meter_the_governor_and_a_core(engine, endless, eventually):
    roles = ("Meter", "Governor", "Core")
    others = {process for role in roles for process in actors(role)}
    with lpel.launch(engine=engine, cores=2, metrics_port=0) as instance:
        job = endless(instance)
        eventually(lambda: Reading(instance).sum("governor_decisions_total") > 2)
        # Each scrape is a message to the meter, and these are enough for it to save its state.
        for _ in range(500):
            fetch(instance.metrics_url)
        before = Reading(instance)

        for role in roles:
            victim = next(process for process in actors(role) if process not in others)
            victim.kill()
            eventually(lambda: victim not in actors(role))  # noqa: B023

        def restarts():
            try:
                return [sample.value for sample in Reading(instance).samples("restarts_total")]
            except urllib.error.HTTPError:
                return None  # The machine is slow, and the conductor's answer came too late.

        eventually(lambda: restarts() == [1, 1, 1], seconds=120)
        after = Reading(instance)
        job.cancel()

    assert_no_counter_fell(before, after)
    assert after.sum("island_energy_joules_total") > before.sum("island_energy_joules_total") > 0
    assert (after.sum("cores_lost_total"), after.sum("cores")) == (1, 2)
    with pytest.raises(urllib.error.URLError, match="refused"):
        Reading(instance)
