import os

import pytest

from tests.integrations import local

os.environ.update(local.ENVIRONMENT)  # Some engines read it as they are imported.


@pytest.fixture
def redis_server(tmp_path):
    """A Redis of the test's own; its URL is `redis://127.0.0.1:{redis_server.port}`."""
    with local.redis_server(tmp_path) as server:
        yield server


@pytest.fixture(scope="session")
def s3_options():
    """The `Store` options that reach `s3://metrics`."""
    with local.s3_server() as options:
        yield options
