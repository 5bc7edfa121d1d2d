import time

import pytest

import lpel


@pytest.fixture(params=["ray", "inline"])
def anywhere(request):
    """A session of each kind."""
    if request.param == "ray":
        yield request.getfixturevalue("session")
    else:
        with lpel.launch(inline=True) as inline:
            yield inline


@pytest.fixture
def eventually():
    def wait_until(condition, seconds=30):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.01)

    return wait_until
