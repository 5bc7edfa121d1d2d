"""Wrote `stored`, with the code of 0.1.0 and on the made-up machines of its tests. Never run it again.

cd CHECKOUT_OF_0.1.0 && PYTHONPATH=. python make.py FOLDER
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import lpel
import snet
from hwmodel import load_chip
from hwmodel.power import draw


def write_reports(folder):
    @snet.box
    def inverse(x):
        return {"y": sum(range(20_000)) / x, "key": x % 3}

    net, records = inverse >> snet.fold("key", n=snet.count()), [{"x": x} for x in range(20)]
    job = {"chip": "scc-island", "inline": True, "errors": lambda letter: None}
    paced = lpel.run(net, records, rate=20, latency="1s", record=folder / "trace.csv", **job)
    (folder / "report-paced.json").write_text(paced.to_json() + "\n")
    (folder / "report-deadline.json").write_text(
        lpel.run(net, records, deadline="1min", **job).to_json() + "\n"
    )


def write_machine(folder, name):
    from tests.host import machines

    with tempfile.TemporaryDirectory(dir="/dev/shm") as root:
        machine = getattr(machines, name)(Path(root))
        os.environ["LPEL_SYSROOT"] = root
        with subprocess.Popen([sys.executable, "-m", "tests.host.kernel", root]) as kernel:
            try:
                time.sleep(1)
                profile = folder / f"calibrated-{name}.toml"
                subprocess.run(
                    [sys.executable, "-m", "lpel", "calibrate", profile, "--seconds", "0.3"], check=True
                )
                with lpel.launch(inline=True, control=True, chip=profile) as session:
                    job = session.submit(snet.map(dict), [{}] * 10, lambda record: None, rate=10)
                    while not machine.record.exists():
                        time.sleep(0.01)
                    shutil.copy(machine.record, folder / f"cpufreq-{name}.json")
                    report = job.wait()
                (folder / f"report-measured-{name}.json").write_text(report.to_json() + "\n")
            finally:
                kernel.kill()
        del os.environ["LPEL_SYSROOT"]


def meaning(folder, path):
    """What 0.1.0 made of a profile, and of the trace on that chip."""
    chip = load_chip(path)
    settings = [chip.setting(0), chip.top]
    replayed = lpel.simulate(trace=folder / "trace.csv", chip=chip, governor="max")
    return {
        "mhz": [setting.mhz for setting in settings],
        "speeds": [setting.speeds for setting in settings],
        "watts": [sum(draw(setting).idle) + sum(draw(setting).working) for setting in settings],
        "replayed": {"records_in": replayed.records_in, "cpu_seconds": replayed.cpu_seconds},
    }


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    write_reports(folder)
    for name in ("arm", "intel"):
        write_machine(folder, name)
    for name in ("rk3588", "scc"):
        shutil.copy(f"hwmodel/profiles/{name}.toml", folder / f"shipped-{name}.toml")
    meanings = {path.name: meaning(folder, path) for path in sorted(folder.glob("*.toml"))}
    (folder / "meanings.json").write_text(json.dumps(meanings) + "\n")
