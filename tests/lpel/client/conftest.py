import pytest

import lpel
from tests.lpel.client.processes import actors


@pytest.fixture
def launch(engine):
    """Launches an instance of the test's own on each engine, with a function that lists its processes."""
    others = {process for role in ("Core", "Conductor", "Governor", "Meter") for process in actors(role)}
    launched = []

    def launch(**options):
        launched.append(lpel.launch(engine=engine, **options))
        return launched[-1], lambda role: [process for process in actors(role) if process not in others]

    yield launch
    for instance in launched:
        instance.close()
