"""The files in deploy/, against Prometheus itself and whatever else can check them without a container."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import psutil
import pytest
import yaml

import lpel
import snet
from lpel.api.sharing.counters import Counters
from lpel.api.sharing.records import JobRecord
from lpel.metrics.series import SERIES
from lpel.wire.messages import Served
from lpel.wire.pickled import Pickled
from tests.lpel.metrics.scraper import fetch

DEPLOY = Path(__file__).parents[3] / "deploy"
DASHBOARD = DEPLOY / "grafana/dashboards/lpel.json"


def succeeds(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def load(path):
    return yaml.safe_load((DEPLOY / path).read_text())


@pytest.fixture
def busy(endless, tmp_path):
    """An instance with something to show in every series."""
    with lpel.launch(inline=True, chip="scc-island", governor="ema", metrics_port=0) as instance:
        endless(instance, name="steady", latency="200ms")
        counts = snet.window(snet.tumbling("1s"), time=snet.ARRIVAL, n=snet.count())
        sink, is_over = lpel.write(tmp_path / "counts.jsonl"), threading.Event()
        instance.submit(counts, [{}] * 10_000, sink, name="steady", rate=5, checkpoint=tmp_path / "saved")
        instance.submit(snet.map(dict), [{}] * 10_000, lambda _: is_over.wait(), name="steady", deadline="1h")
        served = Counters().samples([JobRecord(id=1, name="steady", submitted=0)])
        instance._link.send(Served(Pickled(served)))
        yield instance
        for job in instance.jobs():
            job.cancel()
        is_over.set()


@pytest.fixture
def prometheus(program, busy, tmp_path, eventually):
    """Runs the configuration in deploy/ against `busy`, and gives a function that calls its API."""
    binary = program("prometheus", "prometheus")
    folder = shutil.copytree(DEPLOY / "prometheus", tmp_path / "prometheus")
    (folder / "targets.yml").write_text(json.dumps([{"targets": [urlsplit(busy.metrics_url).netloc]}]))
    log = tmp_path / "log"
    with log.open("w") as output:
        options = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={tmp_path}/data"]
        server = psutil.Popen([binary, *options, "--web.listen-address=127.0.0.1:0"], stderr=output)

    def call(path, **parameters):
        return json.loads(fetch(f"http://127.0.0.1:{port}/api/v1/{path}?{urlencode(parameters)}"))["data"]

    try:
        eventually(lambda: "ready to receive web requests" in log.read_text() or server.poll(), seconds=120)
        assert server.poll() is None, log.read_text()
        [port] = [each.laddr.port for each in server.net_connections() if each.status == psutil.CONN_LISTEN]
        yield call
    finally:
        server.kill()
        server.wait()


def test_prometheus_scrapes_a_job_and_answers_every_query_of_the_dashboard(prometheus, busy, eventually):
    def answer(query):
        return [each for each in prometheus("query", query=query)["result"] if each["value"][1] != "NaN"]

    board = json.loads(DASHBOARD.read_text())
    instance = urlsplit(busy.metrics_url).netloc
    variables = {"$instance": instance, "$job_name": ".*", "$__rate_interval": "5m", "$__range": "15m"}

    def filled(query):
        return re.sub(r"\$\w+", lambda name: variables[name[0]], query)

    eventually(lambda: answer("rate(lpel_governor_decisions_total[5m]) > 0"), seconds=120)
    eventually(lambda: answer("rate(lpel_latency_seconds_count[5m]) > 0"), seconds=60)

    queries = [target["expr"] for panel in board["panels"] for target in panel.get("targets", ())]
    assert len(queries) > 20
    for query in queries:
        eventually(partial(answer, filled(query)))
    choices = {}
    for variable in board["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", filled(variable["query"])).groups()
        choices[label] = prometheus(f"label/{label}/values", **{"match[]": series})
    assert choices == {"instance": [instance], "job_name": ["steady"]}
    [rules] = [group["rules"] for group in prometheus("rules")["groups"]]
    named = {name for rule in rules for name in re.findall(r"lpel_\w+", rule["query"])}
    for name in named:
        eventually(partial(answer, name))


def test_promtool_accepts_every_series(program, busy, eventually):
    expected = SERIES.keys() - {"sensor_energy_joules_total", "gpu_energy_joules_total"}
    eventually(lambda: all(f"\nlpel_{name}" in fetch(busy.metrics_url) for name in expected))

    assert (
        succeeds(program("promtool", "prometheus"), "check", "metrics", input=fetch(busy.metrics_url)) == ""
    )


def test_promtool_accepts_the_configuration_and_the_rules_pass_their_tests(program):
    promtool, folder = program("promtool", "prometheus"), DEPLOY / "prometheus"

    assert "SUCCESS" in succeeds(promtool, "check", "config", folder / "prometheus.yml")
    assert "SUCCESS" in succeeds(promtool, "test", "rules", folder / "alerts.test.yml")


def test_each_alert_has_a_test_in_which_it_fires_and_a_line_in_the_manual():
    [group] = load("prometheus/alerts.yml")["groups"]
    cases = [case for test in load("prometheus/alerts.test.yml")["tests"] for case in test["alert_rule_test"]]
    alerts = {rule["alert"] for rule in group["rules"]}

    assert {case["alertname"] for case in cases if case["exp_alerts"]} == alerts
    assert set(re.findall(r"`(Lpel\w+)`", (DEPLOY.parent / "docs/monitoring.md").read_text())) == alerts


def test_the_dashboard_is_what_its_script_gives():
    assert succeeds(sys.executable, DEPLOY / "grafana/build_dashboard.py") == DASHBOARD.read_text()


def test_compose_accepts_its_file(program):
    compose = program("docker-compose", "docker-compose")

    services = succeeds(compose, "--file", DEPLOY / "compose.yaml", "config", "--services")

    assert {"lpel", "prometheus", "grafana"} <= set(services.split())


def test_compose_publishes_on_loopback_only_and_mounts_files_that_exist():
    services = load("compose.yaml")["services"].values()
    mounts = [volume.split(":")[0] for service in services for volume in service.get("volumes", ())]

    assert {port.split(":")[0] for service in services for port in service["ports"]} == {"127.0.0.1"}
    assert [mount for mount in mounts if "/" in mount and not (DEPLOY / mount).exists()] == []


def test_the_kubernetes_service_and_claim_fit_the_head():
    job, service, claim = yaml.safe_load_all((DEPLOY / "kuberay.yaml").read_text())
    head = job["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]
    [port] = service["spec"]["ports"]

    assert service["spec"]["selector"] == head["metadata"]["labels"]
    assert {"name": port["targetPort"], "containerPort": 9464} in head["spec"]["containers"][0]["ports"]
    [volume], [mount] = head["spec"]["volumes"], head["spec"]["containers"][0]["volumeMounts"]
    assert volume == {
        "name": mount["name"],
        "persistentVolumeClaim": {"claimName": claim["metadata"]["name"]},
    }
    assert f"--jobs-folder {mount['mountPath']}/" in job["spec"]["entrypoint"]


def test_kuberay_is_asked_for_a_token_with_the_images_ray_and_retries():
    job = next(yaml.safe_load_all((DEPLOY / "kuberay.yaml").read_text()))["spec"]
    cluster = job["rayClusterSpec"]

    assert cluster["authOptions"] == {"mode": "token"}
    assert f"ray=={cluster['rayVersion']}" in (DEPLOY.parent / "requirements.lock").read_text().split()
    assert job["backoffLimit"] > 0


def test_systemd_accepts_the_unit(program, tmp_path):
    (tmp_path / ".local/bin").mkdir(parents=True)
    (tmp_path / ".local/bin/lpel").symlink_to(sys.executable)
    home = os.environ | {"HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)}

    said = succeeds(
        program("systemd-analyze", "systemd"), "--user", "verify", DEPLOY / "lpel.service", env=home
    )

    assert "lpel.service" not in said
