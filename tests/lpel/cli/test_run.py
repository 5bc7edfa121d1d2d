import json
import os
import pty
import subprocess
import sys

import pytest

PROGRAM = """
import snet
from beside import LIMIT

print("loading")

@snet.box
def measure(line):
    return {"size": 10 // len(line)}

net = measure >> snet.where(lambda record: record["size"] < LIMIT)
"""


@pytest.fixture(autouse=True)
def files(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "beside.py").write_text("LIMIT = 10")
    (tmp_path / "in.txt").write_text("a\nbb\nccc\n")


def test_results_go_to_standard_output_and_all_else_to_standard_error(command):
    done = command("run", "program.py", stdin="a\nbb\n")

    assert (done.returncode, done.stdout) == (0, '{"line":"bb","size":5}\n')
    assert "2 records in, 1 out" in done.stderr
    assert "J modelled" in done.stderr


def test_json_with_an_output_file_puts_the_report_on_standard_output(command, tmp_path):
    (tmp_path / "trace.csv").write_text("t,work\n0,1\n0.2,1\n0.4,1\n")
    options = ["--chip", "scc-island", "--governor", "paper", "--trace", "trace.csv", "--inline", "--json"]

    done = command("run", "program.py", "--input", "in.txt", "--output", "out.jsonl", *options)

    report = json.loads(done.stdout)
    assert (report["records_in"], report["records_out"], report["governor"]) == (3, 2, "paper")
    assert report["seconds"] >= 0.4
    assert len((tmp_path / "out.jsonl").read_text().splitlines()) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("gone.py", "cannot read gone.py"),
        ("beside.py", "defines no net called 'net'"),
        ("broken.py", "NameError"),
        ("program.py --input gone.txt", "cannot read gone.txt"),
        ("program.py --input in.txt --output in.txt", "in.txt exists"),
        (
            "program.py --input in.txt --input-format jsonl --inline",
            "in.txt, line 1: this is not one JSON object",
        ),
        ("program.py --chip sc", "unknown chip 'sc' (did you mean 'scc'?)"),
        ("program.py --chip in.txt", "bad chip profile in.txt"),
        ("program.py --chip scc --governor fast", "unknown governor 'fast'"),
        ("program.py --trace in.txt", "no header with a column 't'"),
        ("program.py --input-format jsonl --inline", "needs 'line'"),
        ("program.py --input empty_line.txt --inline", "box 'measure' raised ZeroDivisionError"),
    ],
)
def test_a_mistake_gives_one_message_and_a_failing_status(command, tmp_path, arguments, message):
    (tmp_path / "broken.py").write_text("import snet\nnet = missing")
    (tmp_path / "empty_line.txt").write_text("\n")

    done = command("run", *arguments.split(), stdin='{"other": 1}\n')

    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr
    assert done.stderr.count("lpel: ") == 1
    assert "lpel/cli" not in done.stderr


def test_a_terminal_gets_a_progress_line(tmp_path):
    ours, theirs = pty.openpty()
    arguments = [
        "run",
        "program.py",
        "-i",
        "in.txt",
        "-o",
        "out",
        "--inline",
        "--chip",
        "scc-island",
        "--rate",
        "1.5",
    ]

    subprocess.run([sys.executable, "-m", "lpel", *arguments], cwd=tmp_path, stderr=theirs, check=True)

    shown = os.read(ours, 10_000).decode()
    assert all(part in shown for part in ("\r", " records  ", "/s  p99 ", " MHz  ", " W modelled"))


def test_a_users_policy_comes_from_a_file(command, tmp_path):
    policy = (
        "import governor\nclass Mine(governor.Policy):\n decide = lambda *_: governor.Decision(100, 'why')"
    )
    (tmp_path / "mine.py").write_text(policy)
    arguments = "run program.py -i in.txt -o out --inline --chip scc --rate 5 --governor mine.py:Mine --json"

    assert list(json.loads(command(*arguments.split()).stdout)["decisions"]) == ["why"]
