"""A test module gets a new, empty schema for each test by importing both fixtures::

from tests.lpel.connectors.postgres import postgres, postgres_server  # noqa: F401
"""

import contextlib

import pytest

from tests.lpel.connectors.postgres_process import INITDB, Server


@pytest.fixture(scope="session")
def postgres_server():
    if not INITDB:
        pytest.skip("PostgreSQL is not installed: apt-get install postgresql")
    with contextlib.closing(Server()) as server:
        yield server


@pytest.fixture
def postgres(postgres_server):
    return postgres_server.new_database()
