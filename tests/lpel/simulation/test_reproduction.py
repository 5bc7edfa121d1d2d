import json
import os
from dataclasses import replace
from functools import partial

import pytest

import lpel
from lpel.simulation.workloads import faces
from lpel.simulation.workloads.reproduction import live
from lpel.simulation.workloads.reproduction.design import CHIP, PROGRAMS, STEPS, corner_name, step_load
from lpel.simulation.workloads.reproduction.outcome import spell_at_top
from lpel.simulation.workloads.reproduction.simulated import SERVICE, run_simulated, work_by_stage


def shortened(name, count):
    return replace(PROGRAMS[name], count=count)


@pytest.fixture(scope="module")
def fft():
    return run_simulated(PROGRAMS["fft"], laps=1, sweep=True)


@pytest.mark.parametrize("count", [2300, 7000])
def test_the_load_has_every_message_and_peaks_at_what_the_chip_can_finish(count):
    load = step_load(count, service=0.5)
    seconds = load.end / len(STEPS)
    assert load.records == count
    assert [n / seconds for n in load.counts] == pytest.approx([96 * share for share in STEPS], rel=0.01)


def test_the_work_of_a_transform_is_thirteen_passes():
    assert work_by_stage(shortened("fft", 1)) == {
        "first_passes": [4],
        "middle_passes": [4],
        "last_passes": [5],
    }


def test_the_work_of_des_is_sixteen_rounds_and_two_permutations_for_each_block():
    program = shortened("des", 5)
    totals = map(sum, zip(*work_by_stage(program).values(), strict=True))
    assert list(totals) == [18 * len(message["text"]) // 8 for message in program.messages(5)]


def test_a_rejected_frame_costs_later_classifiers_nothing():
    work = work_by_stage(shortened("faces", 50))
    assert list(work) == ["integrate", "outline", "eyes", "mouth"]
    assert [amount > 0 for amount in work["eyes"]] == [
        faces.CLASSIFIERS["outline"].draw(n)[1] for n in range(50)
    ]


def test_every_mode_finishes_the_papers_messages_and_energy_is_in_its_order(fft):
    assert {(report.status, report.records_out) for report in fft.reports.values()} == {("finished", 7000)}
    assert fft.reports["DVFS"].joules < fft.reports["DFS"].joules < fft.reports["MVF"].joules
    assert fft.is_energy_in_order


def test_power_at_top_speed_is_flat(fft):
    assert {round(row["watts"], 1) for row in fft.reports["MVF"].timeline} == {85.8}


def test_the_corners_of_the_sweep_behave_as_in_the_paper(fft):
    thrifty, eager = fft.corners[corner_name(0.24, 2.4)], fft.corners[corner_name(0.16, 3.6)]
    assert thrifty.joules < eager.joules
    assert spell_at_top(thrifty)[0] > spell_at_top(eager)[0]
    assert spell_at_top(thrifty)[1] < spell_at_top(eager)[1]


def test_the_start_at_top_speed_is_not_a_return_to_it(fft):
    timeline = [{"t": t, "mhz": mhz} for t, mhz in enumerate([800, 800, 533, 800, 800, 400, 800])]
    report = lpel.Report.from_json(json.dumps(fft.reports["MVF"].to_dict() | {"timeline": timeline}))
    assert spell_at_top(report) == (2, 3)
    assert spell_at_top(fft.reports["MVF"]) == (None, 0)


def test_the_laps_of_a_live_run_bring_simulated_times_within_one_percent():
    program = PROGRAMS["des"]
    outcome = run_simulated(program, live.laps_for(program), sweep=False)
    assert outcome.reports["DVFS"].records_out == 9 * 2300
    assert outcome.time_spread < 0.01


def test_a_simulation_repeats_exactly():
    first, second = (run_simulated(shortened("faces", 500), laps=1, sweep=False) for _ in range(2))
    assert first.reports == second.reports


def test_replayed_work_costs_what_the_net_itself_does_in_virtual_time():
    program = shortened("faces", 1000)
    seconds = SERVICE * program.count / sum(map(sum, work_by_stage(program).values()))
    whole = lpel.simulate(
        program.net,
        program.messages(program.count),
        chip=CHIP,
        governor="paper",
        trace=step_load(program.count, SERVICE),
        service=lambda box, record: program.work(box, record) * seconds,
        fuse=False,
    )
    replayed = run_simulated(program, laps=1, sweep=False).reports["DVFS"]
    assert replayed.cpu_seconds == pytest.approx(whole.cpu_seconds)
    assert replayed.joules == pytest.approx(whole.joules, rel=0.05)


def test_a_live_run_plays_every_lap_under_each_mode(monkeypatch):
    # Inline cores stand in for the 48 actors, which take too long to start.
    monkeypatch.setattr(live, "launch", partial(lpel.launch, inline=True))
    outcome = live.run_live(shortened("des", 25), laps=2, sweep=False, tell=lambda text: None)
    runs = {
        mode: (report.governor, report.cores, report.records_out) for mode, report in outcome.modes.items()
    }
    assert runs == {"DVFS": ("paper", 48, 50), "DFS": ("paper-dfs", 48, 50), "MVF": ("max", 48, 50)}


def test_the_command_prints_json_and_writes_a_chart_for_every_run(command, tmp_path):
    done = command("reproduce", "des", "--json")
    figures = json.loads(done.stdout)
    page = (tmp_path / "reproduction.html").read_text()
    assert (figures["energy"], figures["live"], list(figures["programs"])) == ("modelled", False, ["des"])
    assert len(figures["programs"]["des"]["reports"]) == 7
    assert page.count("<svg") == 8
    assert page.count("Predicted overload") == 6
    assert f"{figures['programs']['des']['savings']['DVFS']:.1%}" in page
    assert "about 30%" in page


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["aes"], "Choose from fft, faces, des"),
        (["--laps", "0"], "--laps must be"),
        (["--live", "--html", "nowhere/page.html"], "folder does not exist"),
    ],
)
def test_the_command_refuses_mistakes_before_it_runs(command, tmp_path, arguments, complaint):
    done = command("reproduce", *arguments)
    assert done.returncode == 1
    assert complaint in done.stderr
    assert len(done.stderr.splitlines()) == 1
    assert os.listdir(tmp_path) == []
