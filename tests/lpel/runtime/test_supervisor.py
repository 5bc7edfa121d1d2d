"""What the engine "processes" promises besides what both engines do."""

import ctypes
import stat
import time
from pathlib import Path

import psutil
import pytest

import governor
import lpel
import snet
from tests.lpel.client.processes import is_alive
from tests.lpel.runtime.test_processes import start  # noqa: F401

STUCK = """
import os, subprocess, sys, time, warnings, lpel, snet
warnings.simplefilter("ignore")  # Python 3.12 warns of forking with threads.

def hang(record):
    subprocess.Popen(["sleep", "100"])
    print("running", flush=True)
    while True:
        pass

session = lpel.launch(cores=1)
job = session.submit(snet.map(hang), [{}], print)
if %r and not os.fork():
    time.sleep(100)  # It holds every descriptor of its parent.
job.wait()
"""


def named(family, role):
    return [process for process in family if process.name() == f"lpel-{role}"]


@pytest.mark.parametrize(("has_forked", "is_frozen"), [(False, False), (True, False), (False, True)])
def test_a_killed_caller_leaves_nothing_even_if_a_box_never_returns(start, eventually, has_forked, is_frozen):  # noqa: F811
    script = start(STUCK % has_forked)
    assert script.stderr.readline() == "running\n"
    eventually(lambda: len(script.children()) == 1 + has_forked)
    [supervisor] = named(script.children(), "supervisor")
    family, forked = [supervisor, *supervisor.children(recursive=True)], set(script.children()) - {supervisor}
    if is_frozen:
        supervisor.suspend()

    script.kill()

    eventually(lambda: not any(map(is_alive, family)))
    assert len(family) == 4
    for process in forked:
        process.kill()


def test_the_next_run_removes_the_folder_of_one_that_was_killed_with_its_supervisor(start, eventually):  # noqa: F811
    script = start(STUCK % False)
    assert script.stderr.readline() == "running\n"
    family, temporary = script.children(recursive=True), Path(script.environ()["TMPDIR"])
    [folder] = temporary.iterdir()
    modes = {stat.S_IMODE(path.stat().st_mode) for path in (folder, folder / "conductor")}

    script.suspend()
    for process in (*named(family, "supervisor"), script):
        process.kill()
    eventually(lambda: not any(map(is_alive, family)))

    assert (modes, folder.exists()) == ({0o700, 0o600}, True)
    assert start("import lpel\nlpel.launch().close()").wait() == 0


def test_jobs_fail_when_the_supervisor_is_killed():
    others = set(psutil.Process().children())
    with lpel.launch(engine="processes", cores=1) as session:
        job = session.submit(snet.map(lambda record: time.sleep(100)), [{}], print)
        [supervisor] = named(set(psutil.Process().children()) - others, "supervisor")

        supervisor.kill()

        with pytest.raises(lpel.InstanceError, match="the instance is gone"):
            job.wait(30)


def test_an_instance_closes_although_its_supervisor_is_frozen():
    others = set(psutil.Process().children())
    with lpel.launch(engine="processes", cores=1):
        [supervisor] = named(set(psutil.Process().children()) - others, "supervisor")
        supervisor.suspend()

    assert not is_alive(supervisor)


def test_a_script_runs_once_without_ray_and_a_child_that_it_forks_leaves_the_instance_alone(start):  # noqa: F811
    script = start("""
import os, sys, warnings, lpel, snet
warnings.simplefilter("ignore")  # Python 3.12 warns of forking with threads.
print("once", flush=True)
session = lpel.launch()
if not (child := os.fork()):
    sys.exit()
os.waitpid(child, 0)
look = snet.map(lambda record: {"ray": "ray" in sys.modules, "input": sys.stdin.read()})
print(list(session.submit(look, [{}])), "ray" in sys.modules)
""")

    assert script.communicate("mine", timeout=60) == ("once\n[{'ray': False, 'input': ''}] False\n", "")


def test_a_notebook_can_launch_from_a_thread_with_streams_that_are_not_files(start):  # noqa: F811
    script = start("""
import asyncio, io, sys, threading, types
cell = '''
import lpel, snet
@snet.box
def double(x):
    print("seen")
    return {"x": 2 * x}
thread = threading.Thread(target=lambda: sessions.append(lpel.launch()))
thread.start()
thread.join()
results = list(sessions[0].submit(double, [{"x": 1}]))
'''
async def kernel():
    exec(compile(cell, "<cell 1>", "exec"), vars(main))

sys.modules["__main__"] = main = types.ModuleType("__main__")
main.threading, main.sessions = threading, []
sys.stdout = sys.stderr = shown = io.StringIO()
asyncio.run(kernel())
main.sessions[0].close()
print(main.results, repr(shown.getvalue()), file=sys.__stdout__)
""")

    assert script.communicate(timeout=60) == ("[{'x': 2}] 'seen\\n'\n", "")


def test_a_caller_may_have_thousands_of_open_files(start, engine):  # noqa: F811
    script = start(f"""
import os, resource, lpel, snet
resource.setrlimit(resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
files = [os.open(os.devnull, os.O_RDONLY) for _ in range(2000)]

def hoard(record):
    record["files"] = len([os.open(os.devnull, os.O_RDONLY) for _ in range(1100)])
    return record

[record] = lpel.stream(snet.map(hoard), [{{"x": "x" * 100_000}}], engine={engine!r}, cores=1, metrics_port=0)
print(record["files"])
""")

    assert script.communicate(timeout=120)[0] == "1100\n"


def test_an_idle_instance_never_wakes(eventually):
    def wake_ups():
        files = [file for process in family for file in Path(f"/proc/{process.pid}/task").glob("*/schedstat")]
        return sum(int(file.read_text().split()[2]) for file in files)

    def is_still():
        before = wake_ups()
        time.sleep(1.1)
        return wake_ups() == before

    others = set(psutil.Process().children(recursive=True))
    with lpel.launch(engine="processes", metrics_port=0) as session:
        list(session.submit(snet.map(dict), [{}]))
        family = set(psutil.Process().children(recursive=True)) - others

        eventually(is_still)


def test_a_governor_that_cannot_start_is_an_error_that_says_why(engine):
    class Unwelcome(governor.Fixed):
        def __deepcopy__(self, memo):
            return self

        def __reduce__(self):
            return __import__, ("only_the_caller_has_this",)

    with pytest.raises(lpel.InstanceError, match=r"(?s)could not start.*only_the_caller_has_this"):
        lpel.launch(engine=engine, chip="scc-island", governor=Unwelcome(100))


def test_an_option_that_is_refused_leaves_no_supervisor():
    others = set(psutil.Process().children())

    with pytest.raises(lpel.OptionError, match="rate"):
        lpel.run(snet.map(dict), [{}], engine="processes", rate=0)

    assert set(psutil.Process().children()) <= others


def test_boxes_see_the_variables_that_a_program_sets_while_it_loads(command, tmp_path):
    (tmp_path / "program.py").write_text(
        "import os, snet\nos.environ['LATE'] = 'set'\nnet = snet.map(lambda _: {'late': os.environ['LATE']})"
    )

    assert command("run", "program.py", stdin="{}\n").stdout == '{"late":"set"}\n'


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"engine": "threads"}, "must be 'processes' or 'ray'"),
        ({"engine": "ray", "inline": True}, "cannot have an engine"),
        ({"engine": "processes", "address": "auto"}, "cannot have an address"),
    ],
)
def test_engines_that_cannot_be_had_are_refused(options, message):
    with pytest.raises(lpel.OptionError, match=message):
        lpel.launch(**options)


def test_a_plain_job_imports_nothing_that_is_slow_to_import(start):  # noqa: F811
    script = start("""
import sys, lpel, snet
SLOW = set("asyncio filelock lark numpy prometheus_client psutil pyarrow ray rich tenacity".split())
[record] = lpel.stream(snet.map(lambda _: {"found": SLOW & sys.modules.keys()}), [{}])
print(*record["found"], *SLOW & sys.modules.keys())
""")

    assert script.communicate(timeout=60) == ("\n", "")


def test_a_slow_box_does_not_make_its_core_search_its_code(start):  # noqa: F811
    script = start("""
import sys, time, lpel, snet
@snet.box
def slow(n):
    time.sleep(0.2)
    return {"has_searched": "snet.planner.fingerprint.ownership" in sys.modules}
print({record["has_searched"] for record in lpel.stream(slow, [{"n": 0}] * 3, cores=1, engine="processes")})
""")

    assert script.communicate(timeout=60) == ("{False}\n", "")


def test_a_box_that_crashes_says_where(capfd):
    def crash(record):
        ctypes.string_at(0)

    with pytest.raises(snet.BoxError, match="kills its core"):
        lpel.run(snet.map(crash), [{}], cores=1)

    assert "in crash" in capfd.readouterr().err
