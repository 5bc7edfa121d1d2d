import gc
import os
import signal
import subprocess
import sys
import time

import pytest

import lpel

# A run in the background may ignore Ctrl-C and hang-ups, and the processes that tests signal inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_if_skipped((yield))


def fail_if_skipped(report):
    """CI installs everything that tests need, so a skip there means that something went untested."""
    if os.environ.get("LPEL_NO_SKIPS") and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"LPEL_NO_SKIPS forbids this: {report.longrepr[2]}"
    return report


@pytest.fixture(autouse=True, scope="module")
def short_collections():
    """Or a collection would go through all that earlier tests have left, and stall a running job."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def small_jobs_use_cores(monkeypatch):
    """Nearly all inputs here are small, but stand for large ones. test_small_jobs.py does without this."""
    monkeypatch.setattr("lpel.api.small_jobs._MAX_BYTES", -1)


@pytest.fixture(scope="session")
def session():
    """One instance of real processes for the whole run."""
    with lpel.launch(engine="processes") as running:
        yield running


@pytest.fixture(scope="module")
def ray_session():
    """While it lasts, instances that name no engine share its Ray."""
    with lpel.launch(engine="ray") as running:
        yield running


@pytest.fixture(params=["processes", "ray"])
def engine(request):
    """The name of each engine. One Ray serves all tests of a module."""
    if request.param == "ray":
        request.getfixturevalue("ray_session")
    return request.param


@pytest.fixture
def each_engine(request, engine):
    """A session on each engine."""
    return request.getfixturevalue("ray_session" if engine == "ray" else "session")


@pytest.fixture
def command(tmp_path):
    """Runs `lpel` with these arguments in the test's folder."""

    def run(*arguments, stdin=""):
        return subprocess.run(
            [sys.executable, "-m", "lpel", *map(str, arguments)],
            input=stdin,
            capture_output=True,
            text=True,
            cwd=tmp_path,
            timeout=150,
        )

    return run


@pytest.fixture(params=["processes", "inline"])
def anywhere(request):
    """A session on cores, and one inline."""
    if request.param == "processes":
        yield request.getfixturevalue("session")
    else:
        with lpel.launch(inline=True) as inline:
            yield inline


@pytest.fixture
def on_sigusr1():
    earlier = signal.getsignal(signal.SIGUSR1)
    yield lambda action: signal.signal(signal.SIGUSR1, lambda *_: action())
    signal.signal(signal.SIGUSR1, earlier)


@pytest.fixture
def eventually():
    def wait_until(condition, seconds=90):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.01)

    return wait_until
