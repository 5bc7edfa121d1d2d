import contextlib
import signal
import subprocess
import sys

import pytest

import lpel


@contextlib.contextmanager
def serving(folder, *options, environment=None):
    """Runs `lpel serve`, and gives its process once it is up."""
    words = [sys.executable, "-m", "lpel", "serve", "--metrics-port", "0", *options]
    with subprocess.Popen(words, cwd=folder, env=environment, stderr=subprocess.PIPE, text=True) as server:
        try:
            said = ""
            while "lpel: metrics are at" not in said:
                line = server.stderr.readline()
                assert line, said
                said += line
            server.metrics_url = line.split()[-1]
            yield server
        finally:
            server.send_signal(signal.SIGTERM)


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("registry")
        patch.setenv("LPEL_REGISTRY", str(folder))
        yield folder


@pytest.fixture(scope="module")
def serve(registry):
    """Starts servers that last for the module."""
    with contextlib.ExitStack() as stack:
        yield lambda *options, **more: stack.enter_context(serving(registry, *options, **more))


@pytest.fixture
def client(server):
    with lpel.connect() as session:
        yield session
