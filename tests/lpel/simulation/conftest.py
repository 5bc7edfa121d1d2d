from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def traces():
    return Path(__file__).parents[2] / "data" / "traces"
