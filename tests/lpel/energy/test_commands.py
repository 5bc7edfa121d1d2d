import contextlib
import json

import pytest

import lpel
import snet
from hwmodel import ChipError, load_chip
from hwmodel.linux import calibration
from hwmodel.linux.control import controllable_policies
from hwmodel.power import draw
from lpel.api.live_comparison import judge
from lpel.api.measured_runs import Side
from lpel.cli.main import main
from tests.lpel.energy.kernel import IDLE_WATTS, cpu_watts
from tests.lpel.energy.machines import Machine, arm, intel, replace


def test_doctor_says_what_works_and_names_a_rival(root, command):
    machine = intel(root)
    machine.put("proc/812", comm="power-profiles-")
    before = machine.files()
    shown = command("doctor").stdout
    assert "energy   measured by package-0\ncontrol  yes\n" in shown
    assert "4 × 1 CPU, 800 to 4200 MHz in 12 points, intel_pstate with powersave, set by the limits" in shown
    assert "sudo systemctl stop power-profiles-daemon" in shown
    assert machine.files() == before


def test_doctor_says_why_a_virtual_machine_can_do_neither(root, command):
    Machine(root)
    found = json.loads(command("doctor", "--restore", "--json").stdout)
    assert (found["energy"], found["can_control"]) == ("modelled", False)
    assert all("virtual machine" in found[key][0]["remedy"] for key in found if key.endswith("obstacles"))


def test_a_calibrated_profile_predicts_the_machine(root, kernel, tmp_path, monkeypatch, eventually, capsys):
    machine = kernel(arm(root))
    found, spinning, path = machine.settings(), calibration.spinning, tmp_path / "board.toml"
    little, big = (
        [4 * cpu_watts(mhz) for mhz in (600, 1200, 1800)],
        [2 * cpu_watts(mhz) for mhz in (800, 2400)],
    )
    steps = iter([0, 0, *little, 0, *big])

    @contextlib.contextmanager
    def in_step_with_the_kernel(cpus):
        replace(root / "working", " ".join(map(str, cpus)))
        watts = pytest.approx(IDLE_WATTS + next(steps))
        eventually(lambda: float((root / "watts").read_text()) == watts)
        with spinning(cpus) as rate:
            yield rate

    monkeypatch.setattr(calibration, "spinning", in_step_with_the_kernel)
    monkeypatch.setattr("signal.signal", lambda number, handler: None)
    assert main(["calibrate", str(path), "--seconds", "0.3"]) == 0
    assert "fitted W" in capsys.readouterr().out
    assert machine.settings() == found

    chip = load_chip(path)
    for little, big in [(600, 800), (1200, 2400), (1800, 800)]:
        truth = IDLE_WATTS + 4 * cpu_watts(little) + 2 * cpu_watts(big)
        assert draw(chip.setting([little, big])).full == pytest.approx(truth, rel=0.1)
    simulated = lpel.simulate(snet.map(dict), [{}] * 50, rate=50, service=0.001, chip=path)
    assert (simulated.chip, simulated.energy) == ("board", "modelled")
    live = lpel.run(snet.map(dict), [{}] * 5, rate=50, chip=path, control=True, inline=True)
    assert (live.chip, live.energy, live.slowdown) == ("board", "measured", 1)


def steps_of(watts):
    return [calibration.Step(600_000 * n, each, 100 * n) for n, each in enumerate(watts, 1)]


def test_a_fit_smooths_noise_and_refuses_power_that_does_not_rise(root):
    arm(root)
    little = controllable_policies(root, None)[:1]
    assert calibration.fit_curve(little, steps_of([0.7, 1.15, 3.0]), 0).fitted_watts == pytest.approx(
        [0.6, 1.2, 3.0]
    )
    with pytest.raises(ChipError, match="did not rise"):
        calibration.fit_curve(little, steps_of([2.0, 2.0, 2.0]), 0)


def test_a_machine_that_draws_as_much_idle_as_at_work_is_fitted_too(root):
    arm(root)
    curve = calibration.fit_curve(controllable_policies(root, None)[:1], steps_of([-0.01, 1.0, 3.0]), 3.02)
    assert curve.fitted_watts == pytest.approx([0.01, 1.0, 3.0])
    assert curve.idle_share == 1


def test_a_live_comparison_alternates_and_shows_a_real_saving(root, kernel, command, program, tmp_path):
    machine = kernel(intel(root, range(1)))
    found = machine.settings()
    (tmp_path / "slow.py").write_text(
        "from governor.fixed import Fixed\nslow = Fixed(0)\nslow.period = 0.01\n"
    )
    done = command(
        "compare", "--live", *program, "--rate=30", "--rounds=4", "--governor=slow.py:slow", "--json"
    )
    assert [line.startswith("stock") for line in done.stderr.splitlines()] == [True, False, False, True] * 2
    trial = json.loads(done.stdout)
    assert (trial["stock"]["governor"], len(trial["ours"]["latency_p99"])) == ("powersave", 4)
    assert trial["saving"] == trial["savings"]["joules"]["saving"] > 0.2
    assert machine.settings() == found


def test_any_machine_shows_what_a_target_saves(root, command, program, tmp_path):
    Machine(root)
    target = ("--rate=100", "--latency=1s", "--rounds=3")

    trial = json.loads(command("compare", "--live", *program, *target, "--json", "--html=page.html").stdout)

    stock, ours = trial["stock"], trial["ours"]
    assert (stock["name"], ours["name"]) == ("no target", "a target of 1.00 s")
    assert list(trial["savings"]) == ["cpu_seconds", "wakeups"]
    assert (ours["joules"], trial["energy"]) == ([], None)
    assert all(figure > 0 for side in (stock, ours) for figure in side["cpu_seconds"] + side["wakeups"])
    assert "<svg" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("ours", "said"),
    [
        ([80, 81, 79], "ema saves 20.0% ± "),
        ([120, 121, 119], "ema costs more, by 20.0% ± "),
        ([80, 105, 90], "no saving is shown"),
        ([100, 102, 98], "no saving is shown"),
    ],
)
def test_no_saving_is_claimed_within_the_noise(ours, said):
    stock = Side("powersave", joules=[100, 102, 98], seconds=[1, 1, 1])

    shown = str(judge(stock, Side("ema", joules=ours, seconds=[1, 1, 1]), "package-0", []))

    assert said in shown
    assert "100 J ± 2.00 J" in shown


@pytest.mark.parametrize(
    ("more", "said"),
    [
        (["--live"], "cannot measure this machine"),
        (["--live", "--latency", "1s", "--control"], "cannot measure this machine"),
        (["--live", "--latency", "1s"], "Give the --rate or the --trace"),
        (["--live", "--rounds", "1"], "3 rounds or more"),
        (["--live", "--service", "1ms"], "--service is not for --live"),
        (["--live", "--input", "-"], "can be read again"),
        ([], "--inline needs --live"),
    ],
)
def test_a_comparison_that_would_prove_nothing_is_refused(root, command, program, more, said):
    Machine(root)
    done = command("compare", *program, *more)
    assert (done.returncode, said in done.stderr) == (1, True)
