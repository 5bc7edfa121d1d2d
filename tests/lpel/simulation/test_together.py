import json

import pytest

import lpel

STEADY = lpel.Trace([0], [300], 10)
TIGHT = {"trace": STEADY, "service": 0.02, "latency": 0.1, "name": "tight"}
LOOSE = {"trace": STEADY, "service": 0.1, "spread": 0.5, "latency": 3, "name": "loose"}


def test_each_job_meets_its_own_target_and_has_its_own_share_of_the_energy():
    tight, loose = lpel.simulate_together([TIGHT, LOOSE], chip="scc-island")
    assert (tight.name, tight.records_out, loose.records_out) == ("tight", 300, 300)
    assert tight.latency_p99 <= 0.1 < loose.latency_p99 <= 3
    assert tight.job_joules < loose.job_joules < loose.joules


def test_a_comparison_counts_a_miss_by_any_job():
    comparison = lpel.compare(
        chip="scc-island", governors=["max"], beside=[TIGHT | {"latency": 0.01}], **LOOSE
    )
    assert [row["meets_target"] for row in comparison.rows()] == [False]
    assert comparison.reports["max"].latency_p99 < 3
    assert "p99 of job 2" in str(comparison)


def test_without_order_a_slow_record_holds_up_no_other():
    trace = lpel.Trace([0, 0.01], [1, 199], 1, work=[200, 1])
    job = {"trace": trace, "service": 0.01, "governor": "max"}
    assert lpel.simulate(ordered=False, **job).latency_p99 < 0.01 < 0.9 < lpel.simulate(**job).latency_p99


def test_the_command_line_takes_a_job_beside_another(command, tmp_path):
    (trace := tmp_path / "load.csv").write_text("t,work\n0,1\n0.1,2\n")
    job = f"--trace {trace} --service 10ms --latency 1s"
    done = command("simulate", *job.split(), "--json", f"--beside={job} --unordered --cost work")
    assert [json.loads(line)["records_out"] for line in done.stdout.splitlines()] == [2, 2]


@pytest.mark.parametrize(
    ("jobs", "words"),
    [
        ([], "a list with a dict"),
        ([TIGHT, {"service": 1}], r"jobs\[1\] must have a trace"),
        ([TIGHT | {"cost": "work"}], "no column 'work'"),
        ([TIGHT, TIGHT | {"cost": "tokens"}], "can only be 'work'"),
    ],
)
def test_jobs_that_make_no_sense_are_refused(jobs, words):
    with pytest.raises(lpel.OptionError, match=words):
        lpel.simulate_together(jobs)
