import functools
import http.server
import json
import os
import pty
import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict

import pytest

import governor
import lpel
import snet
from lpel.monitor.overview import overview
from tests.lpel.metrics.scraper import Reading


def test_it_shows_the_chip_the_jobs_and_the_reason_as_plain_text(command, endless, eventually):
    class Loud(governor.Policy):
        def decide(self, observation):
            return governor.Decision(400, "[/red]because\x1b[2J")

    with lpel.launch(inline=True, chip="scc-island", governor=Loud(), metrics_port=0) as instance:
        job = endless(instance, name="[bold]:fire:", latency="200ms")
        eventually(lambda: Reading(instance).sum("tile_frequency_hertz") == 4 * 400e6)
        done = command("top", instance.metrics_url, "--interval", "0.2")
        job.cancel()

    assert done.returncode == 0
    for words in (
        "scc-island",
        "modelled",
        "Loud: [/red]because\ufffd[2J",
        "[bold]:fire:",
        "200 ms",
        "island 0",
    ):
        assert words in done.stdout
    assert done.stdout.count("400 MHz") == 4


def test_it_finds_the_stage_that_holds_a_job_up(watched, command, endless):
    def heavy(x):
        time.sleep(0.02)
        return {}

    endless(watched, snet.map(dict) >> snet.box(heavy) >> snet.map(dict), fuse=False, rate=100)

    [job] = json.loads(command("top", watched.metrics_url, "--json").stdout)["jobs"]

    assert [stage["name"] for stage in job["stages"] if stage["is_bottleneck"]] == ["heavy"]
    assert job["offered"] > 0


def scrape(seconds, *, cores=4, busy=(0, 0), queues=(0, 0), sink_behind=0):
    stages = [("job", "0", "parse"), ("job", "1", "count")]
    series = {
        "instance_info": {("host", "none"): 1},
        "uptime_seconds": {(): seconds},
        "cores": {(): cores},
        "tile_cores": {("0", "0"): cores},
        "tile_busy_seconds_total": {("0", "0"): sum(busy)},
        "island_energy_joules_total": {("0", "modelled"): seconds},
        "jobs_running": {("job",): 1},
        "sink_behind": {("job",): sink_behind},
        "stage_busy_seconds_total": dict(zip(stages, busy, strict=True)),
        "stage_queue_records": dict(zip(stages, queues, strict=True)),
    }
    return defaultdict(dict, series)


@pytest.mark.parametrize(
    ("figures", "expected"),
    [
        ({"busy": (3, 1), "queues": (50, 900)}, ["parse"]),
        ({"busy": (3, 1), "queues": (50, 900), "cores": 8}, ["count"]),
        ({"busy": (3, 1), "queues": (50, 900), "sink_behind": 1}, []),
        ({}, []),
    ],
    ids=["all cores work", "a hot key leaves cores free", "the sink is behind", "nothing arrives"],
)
def test_what_counts_as_the_bottleneck(figures, expected):
    [job] = overview(scrape(0), scrape(1, **figures)).jobs

    assert [stage.name for stage in job.stages if stage.is_bottleneck] == expected


def test_no_rate_is_made_up_across_a_restart():
    [job] = overview(scrape(100, busy=(50, 0)), scrape(1, busy=(1, 1))).jobs

    assert [stage.busy_cores for stage in job.stages] == [0, 0]


def test_on_a_terminal_it_outlasts_its_instance_and_restores_the_screen(watched):
    screen, terminal = pty.openpty()
    top = subprocess.Popen(
        [sys.executable, "-m", "lpel", "top", watched.metrics_url, "--interval", "0.1"],
        stdout=terminal,
        env=os.environ | {"TERM": "xterm"},
        preexec_fn=functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL),
    )
    os.close(terminal)

    def read_until(words):
        seen = b""
        while words not in seen:
            seen += os.read(screen, 65536)

    try:
        read_until(b"No jobs.")
        watched.close()
        read_until(b"does not answer")
        top.send_signal(signal.SIGINT)
        read_until(b"\x1b[?1049l")
        assert top.wait(60) == 0
    finally:
        top.kill()
        os.close(screen)


def test_it_says_when_nothing_listens(watched, command):
    watched.close()

    done = command("top", watched.metrics_url)

    assert done.returncode == 1
    assert done.stderr.startswith(f"lpel: no metrics at {watched.metrics_url}: ")


def test_it_says_when_something_else_listens(command, tmp_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        done = command("top", server.server_port)

    assert done.returncode == 1
    assert "not with the metrics of an lpel instance" in done.stderr
