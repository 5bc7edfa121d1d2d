import json

import pytest

JOB = ("--trace", "load.csv", "--service", "0.2", "--chip", "scc", "--latency", "2s")


@pytest.fixture(autouse=True)
def load(tmp_path):
    (tmp_path / "load.csv").write_text("t,count\n0,40\n2,200\n4,40\n")


def test_simulate_prints_a_report(command):
    report = json.loads(command("simulate", *JOB, "--governor", "target", "--json").stdout)
    assert (report["records_out"], report["governor"], report["energy"]) == (280, "target", "modelled")


def test_compare_prints_a_table_and_writes_a_page(command, tmp_path):
    lines = command("compare", *JOB, "--html", "page.html").stdout.splitlines()
    assert [line.split()[0] for line in lines[-5:]] == ["ema", "target", "fixed", "attainable", "floor"]
    assert "schedutil" in (tmp_path / "page.html").read_text()


def test_what_tune_prints_can_be_given_as_a_governor(command):
    tuning = json.loads(command("tune", *JOB, "--runs", 5, "--json").stdout)
    compared = json.loads(command("compare", *JOB, "--governor", tuning["governor"], "--json").stdout)
    assert compared["rows"][0]["joules"] == tuning["comparison"]["rows"][1]["joules"]


def test_a_program_is_simulated_and_its_prints_stay_out_of_the_json(command, tmp_path):
    (tmp_path / "echo.py").write_text("import snet\nnet = snet.map(lambda record: print(record) or record)")
    done = command("simulate", "echo.py", "--input", "echo.py", *JOB, "--json")
    assert json.loads(done.stdout)["records_out"] == 2


def test_a_malformed_trace_gives_one_line_and_fails(command, tmp_path):
    (tmp_path / "load.csv").write_text("t,work\n0,1\nsoon,1\n")
    done = command("compare", *JOB)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert "load.csv, line 3" in done.stderr
