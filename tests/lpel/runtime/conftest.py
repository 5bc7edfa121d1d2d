import contextlib
from pathlib import Path

import pytest

import lpel

_sessions, _cleanup = [], contextlib.ExitStack()


@pytest.fixture(scope="module")
def ray_session():
    """One for the whole folder, since Ray is slow to start."""
    if not _sessions:
        _sessions.append(_cleanup.enter_context(lpel.launch(engine="ray")))
        _cleanup.callback(_sessions.clear)
    return _sessions[0]


@pytest.fixture(autouse=True)
def default_engine(monkeypatch):
    """As if that Ray were not running."""
    monkeypatch.setattr("lpel.api.launch.is_ray_running", lambda: False)


def pytest_runtest_teardown(nextitem):
    if nextitem is None or nextitem.path.parent != Path(__file__).parent:
        _cleanup.close()


@pytest.fixture(params=["session", "ray_session", None], ids=["processes", "ray", "inline"])
def anywhere(request):
    """The runtime's own tests run on Ray too."""
    if request.param:
        yield request.getfixturevalue(request.param)
    else:
        with lpel.launch(inline=True) as inline:
            yield inline
