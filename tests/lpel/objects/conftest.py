import os
import uuid
from unittest import mock

import pytest

from tests.s3 import s3_server


@pytest.fixture(scope="session")
def s3():
    others = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    with s3_server() as server, mock.patch.dict(os.environ, others | server.environment, clear=True):
        yield server


@pytest.fixture
def bucket(s3):
    """The name of an empty one."""
    s3.put(name := uuid.uuid4().hex)
    return name
