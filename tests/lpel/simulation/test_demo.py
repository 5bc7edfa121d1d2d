import json
import os
import subprocess
import sys

from lpel.api.measured_runs import measure
from lpel.cli import demo
from lpel.cli.main import main

CHILD = """
import sys, threading, time

def nap():
    for _ in range(50):
        time.sleep(0.001)
    until = time.thread_time() + 0.05
    while time.thread_time() < until:
        pass
    print(flush=True)
    sys.stdin.read()

input()
threading.Thread(target=nap).start()
"""


def test_what_any_thread_of_a_child_uses_is_measured():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-S", "-c", CHILD], **pipes) as child:
        measured = measure(lambda: os.write(child.stdin.fileno(), b"\n") and child.stdout.readline())

    assert measured.cpu_seconds >= 0.03
    assert measured.wakeups >= 25


def test_the_quick_demo_gives_the_plain_loops_results_with_and_without_a_target(
    monkeypatch, tmp_path, capsys
):
    monkeypatch.setattr(demo, "_MEASURED_SECONDS", 0.2)

    assert main(["demo", "--quick", "--json", "--html", str(tmp_path / "page.html")]) == 0

    shown = json.loads(capsys.readouterr().out)
    assert (shown["same_output"], [len(side["cpu_seconds"]) for side in shown["measured"]]) == (
        True,
        [1, 1, 1],
    )
    assert "a plain Python loop" in (tmp_path / "page.html").read_text()
