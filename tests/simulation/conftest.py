from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def traces():
    return Path(__file__).parents[1] / "data" / "traces"
