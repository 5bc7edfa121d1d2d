import shutil
from pathlib import Path

import pytest

from tests.traces import write_traces


@pytest.fixture(scope="session")
def traces(tmp_path_factory):
    folder = tmp_path_factory.mktemp("traces")
    shutil.copy(Path(__file__).parents[2] / "data" / "traces" / "recorded_format_1.csv", folder)
    return write_traces(folder)
