"""Runs sound and troubled jobs under `lpel serve` and a real Prometheus, and tries all of deploy/ on them.

    python -m benchmarks.dashboard [--picture panels.png]

It kills a core, the conductor and at last the server. The rules run 40 times as fast as they are written.
The exit status is 1 unless each alert fired for just the jobs that deserve it, and each panel has series.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

import psutil
from tabulate import tabulate

from tests.lpel.api.conftest import serving
from tests.lpel.metrics.scraper import fetch

DEPLOY = Path(__file__).parent.parent / "deploy"
SPEEDUP = 40
SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
PROGRAM = """
import asyncio, snet

def counts(time):
    return snet.window(snet.tumbling("1s"), "key", time=time, lateness="1s", n=snet.count())

@snet.box(concurrency=1)
async def slow(key):
    await asyncio.sleep(0.1)
    return {}

@snet.box
async def stuck(key):
    await asyncio.sleep(1e6)

sound, timeless, failing = counts("at"), counts("began"), snet.box(lambda key: {"x": key / 0})
"""
# By name: the net, and its options.
JOBS = {
    "sound": "sound --follow --latency 2s --checkpoint sound --checkpoint-every 2s",
    "timeless": "timeless --follow",
    "overloaded": "slow --rate 200 --latency 1s",
    "dropping": "slow --rate 200 --overflow drop",
    "stuck": "stuck --follow --checkpoint stuck --checkpoint-every 1s",
    "late": "slow --deadline 15s",
    "failing": "failing --checkpoint failing",
}
# The jobs for which each alert must fire, and no others. "" is the instance.
ALERTS = {
    "LpelTargetMissed": {"overloaded"},
    "LpelBacklogGrowing": {"overloaded"},
    "LpelJobStalled": {"stuck"},
    "LpelRecordsDropped": {"dropping"},
    "LpelCoresLost": {""},
    "LpelCheckpointOverdue": {"stuck"},
    "LpelWatermarkStalled": {"timeless"},
    "LpelDeadlineAtRisk": {"late"},
    "LpelDeadlineMissed": {"late"},
    "LpelJobRestarting": {"failing"},
    # Jobs without checkpoints end with the conductor.
    "LpelJobGivenUp": {"failing", "timeless", "overloaded", "dropping", "late"},
    "LpelInstanceDown": {""},
}
# The default governor has no predictors while a job has a target.
MAY_BE_EMPTY = ("Predicted overload", "Predicted waiting cores")

Ask = Callable[[str, float], list[dict[str, Any]]]


def quickened(text: str) -> str:
    text = re.sub(r"\b(\d+)([smhd])\b", lambda m: f"{int(m[1]) * SECONDS[m[2]] * 1000 // SPEEDUP}ms", text)
    return text.replace("+ 300", f"+ {300 / SPEEDUP}")


@contextlib.contextmanager
def prometheus(folder: Path, target: str) -> Iterator[Ask]:
    """Gives a function that evaluates a query over the time since a moment."""
    (folder / "alerts.yml").write_text(quickened((DEPLOY / "prometheus/alerts.yml").read_text()))
    settings = (DEPLOY / "prometheus/prometheus.yml").read_text()
    (folder / "prometheus.yml").write_text(re.sub(r"interval: \d+s", "interval: 300ms", settings))
    (folder / "targets.yml").write_text(json.dumps([{"targets": [target]}]))
    options = ["--config.file=prometheus.yml", "--web.listen-address=127.0.0.1:0"]
    with psutil.Popen(["prometheus", *options], cwd=folder, stderr=subprocess.DEVNULL) as server:

        def ask(query: str, since: float) -> list[dict[str, Any]]:
            [port] = [each.laddr.port for each in server.net_connections() if each.status == "LISTEN"]
            span = urlencode({"query": query, "start": since, "end": time.time(), "step": 0.3})
            return json.loads(fetch(f"http://127.0.0.1:{port}/api/v1/query_range?{span}"))["data"]["result"]

        try:
            yield ask
        finally:
            server.kill()


def keep_logging(path: Path) -> None:
    began = time.time()
    with path.open("a", buffering=1) as log:
        for n in range(sys.maxsize):
            print(json.dumps({"key": n % 7, "at": time.time(), "began": began}), file=log)
            time.sleep(0.05)


def make_trouble(folder: Path, server: psutil.Process) -> None:
    def kill(name: str) -> None:
        next(each for each in server.children(recursive=True) if each.name().startswith(name)).kill()

    (folder / "in.jsonl").write_text('{"key": 1}\n' * 20_000)
    threading.Thread(target=keep_logging, args=[folder / "log.jsonl"], daemon=True).start()
    for name, options in JOBS.items():
        (folder / f"{name}.py").write_text(PROGRAM)
        files = f"-i {'log' if '--follow' in options else 'in'}.jsonl -o {name}.jsonl"
        words = f"-m lpel submit {name}.py --detach {files} --net {options}".split()
        subprocess.run([sys.executable, *words], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    for seconds, fault in [(14, "lpel-core"), (12, "lpel-conductor")]:
        time.sleep(seconds)
        kill(fault)
    time.sleep(10)


def panels(ask: Ask, since: float, instance: str) -> dict[str, dict[str, list[tuple[float, float]]]]:
    """By title and legend: the seconds and values of each series."""
    variables = {"$instance": instance, "$job_name": ".*", "$__rate_interval": "3s", "$__range": "15m"}
    found: dict[str, dict[str, list[tuple[float, float]]]] = {}
    for panel in json.loads((DEPLOY / "grafana/dashboards/lpel.json").read_text())["panels"]:
        for target in panel.get("targets", ()):
            lines = found.setdefault(panel["title"], {})
            for series in ask(re.sub(r"\$\w+", lambda name: variables[name[0]], target["expr"]), since):
                legend = re.sub("{{(.*?)}}", r"{\1}", target.get("legendFormat", "")).format(
                    **series["metric"]
                )
                lines.setdefault(legend, []).extend((at - since, float(v)) for at, v in series["values"])
    return found


def draw(found: dict[str, dict[str, list[tuple[float, float]]]], path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(22, 0.7 * len(found)), layout="constrained")
    for n, (title, lines) in enumerate(found.items(), 1):
        axes = figure.add_subplot(math.ceil(len(found) / 4), 4, n, title=title)
        for legend, points in lines.items():
            axes.plot(*zip(*points, strict=True), label=legend[:40] or title)
        if lines:
            axes.legend(fontsize=7)
    figure.savefig(path, dpi=80)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--picture", metavar="FILE.png", help="draw every panel")
    picture, options = parser.parse_args().picture, "--chip scc-island --engine processes --restarts 3"
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        folder, since, os.environ["LPEL_REGISTRY"] = Path(name), time.time(), name
        with serving(folder, *options.split()) as server:
            ask = stack.enter_context(prometheus(folder, instance := urlsplit(server.metrics_url).netloc))
            make_trouble(folder, psutil.Process(server.pid))
        time.sleep(3)
        found, fired = panels(ask, since, instance), {alert: set[str]() for alert in ALERTS}
        for labels in (series["metric"] for series in ask('ALERTS{alertstate="firing"}', since)):
            fired[labels["alertname"]].add(labels.get("job_name", "").removesuffix(".py"))
    if picture:
        draw(found, picture)
    rows = [(alert, sorted(jobs), "" if jobs == ALERTS[alert] else "WRONG") for alert, jobs in fired.items()]
    print(tabulate(rows, ["alert", "fired for", ""]), end="\n\n")
    values = {
        title: [value for points in lines.values() for _, value in points if not math.isnan(value)]
        for title, lines in found.items()
    }
    ranges = [
        (title, len(found[title]), min(v, default=""), max(v, default="")) for title, v in values.items()
    ]
    print(tabulate(ranges, ["panel", "series", "least", "most"], floatfmt=".3g"))
    return int(fired != ALERTS or not all(values[title] for title in values if title not in MAY_BE_EMPTY))


if __name__ == "__main__":
    raise SystemExit(main())
