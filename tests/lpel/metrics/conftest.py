import itertools
import shutil

import pytest

import lpel
import snet


@pytest.fixture
def program():
    """The path of an installed program, or a skip."""

    def find(name, package):
        return shutil.which(name) or pytest.skip(f"{name} is not installed; Debian's package is {package}")

    return find


@pytest.fixture
def watched():
    with lpel.launch(inline=True, metrics_port=0) as instance:
        yield instance


@pytest.fixture
def endless():
    """Submits a job that runs until it is cancelled, at the latest when the test ends."""
    jobs = []

    def submit(instance, net=None, **options):
        source = ({"x": x} for x in itertools.count())
        jobs.append(instance.submit(net or snet.map(dict), source, lambda _: None, **{"rate": 50} | options))
        return jobs[-1]

    yield submit
    for job in jobs:
        job.cancel()
