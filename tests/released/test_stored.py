"""What 0.1.0 stored opens whole. `make.py` wrote the files; checkpoints are in tests/lpel/client/format1."""

import json
import shutil
from pathlib import Path

import pytest

import lpel
import snet
from hwmodel import load_chip
from hwmodel.power import draw
from lpel.cli.main import main
from lpel.monitor.page import write_page
from tests.lpel.energy import machines

STORED = Path(__file__).with_name("stored")
REPORTS = sorted(STORED.glob("report-*.json"))
MEANINGS = json.loads((STORED / "meanings.json").read_text())


@pytest.fixture(autouse=True)
def keep_signal_handlers(monkeypatch):
    """`main` would leave its own in the tests' process."""
    monkeypatch.setattr("signal.signal", lambda number, handler: None)


@pytest.fixture(params=["arm", "intel"])
def machine(request, tmp_path, monkeypatch):
    monkeypatch.setenv("LPEL_SYSROOT", str(tmp_path / "root"))
    monkeypatch.delenv("LPEL_SENSORS", raising=False)
    made = getattr(machines, request.param)(tmp_path / "root")
    made.name = request.param
    return made


@pytest.mark.parametrize("path", REPORTS, ids=lambda path: path.stem)
def test_a_report_keeps_every_field(path):
    stored, report = json.loads(path.read_text()), lpel.Report.from_json(path.read_text())

    assert {name: report.to_dict()[name] for name in stored} == stored
    assert f"{stored['records_in']} records in" in str(report)
    assert all(warning in str(report) for warning in stored["warnings"])


def test_reports_make_a_page(tmp_path):
    paced = lpel.Report.from_json((STORED / "report-paced.json").read_text())
    write_page(tmp_path / "page.html", "Stored", {"stored": paced})
    assert "<svg" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("name", MEANINGS)
def test_a_profile_means_the_same_chip(name):
    chip, meant = load_chip(STORED / name), MEANINGS[name]

    for n, setting in enumerate([chip.setting(0), chip.top]):
        assert list(setting.mhz) == pytest.approx(meant["mhz"][n])
        assert list(setting.speeds) == pytest.approx(meant["speeds"][n])
        assert sum(draw(setting).idle) + sum(draw(setting).working) == pytest.approx(meant["watts"][n])


@pytest.mark.parametrize("name", MEANINGS)
def test_a_trace_is_replayed_on_a_profile_from_python_and_the_command_line(name, capsys):
    trace, chip = str(STORED / "trace.csv"), str(STORED / name)

    assert main(["simulate", "--trace", trace, "--chip", chip, "--governor", "max", "--json"]) == 0

    from_python = lpel.simulate(trace=lpel.read_trace(trace), chip=chip, governor="max").to_dict()
    for report in (json.loads(capsys.readouterr().out), from_python):
        assert {field: report[field] for field in MEANINGS[name]["replayed"]} == pytest.approx(
            MEANINGS[name]["replayed"]
        )


def test_a_calibrated_profile_still_controls_its_machine(machine):
    found, profile = machine.settings(), STORED / f"calibrated-{machine.name}.toml"

    with lpel.launch(inline=True, control=True, chip=profile) as session:
        report = session.submit(snet.map(dict), [{}], lambda record: None).wait()

    assert (report.chip, report.cores, report.records_out) == (profile.stem, len(machine.cpus), 1)
    assert machine.settings() == found


def test_saved_settings_are_put_back(machine, capsys):
    found = machine.settings()
    for policy in machine.cpufreq.iterdir():
        machine.put(policy, scaling_governor="performance", scaling_max_freq=800_000)
    machine.record.parent.mkdir(parents=True)
    shutil.copy(STORED / f"cpufreq-{machine.name}.json", machine.record)

    assert main(["doctor", "--restore"]) == 0

    assert machine.settings() == found
    assert capsys.readouterr().err.count("is back at") == len(found)
    assert not machine.record.exists()
