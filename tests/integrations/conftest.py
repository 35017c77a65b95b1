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


@pytest.fixture(scope="session")
def shared_cluster(tmp_path_factory):
    with local.redis_cluster(tmp_path_factory.mktemp("cluster"), shards=2) as ports:
        yield ports


@pytest.fixture
def redis_cluster(shared_cluster):
    """The ports of an empty Redis Cluster of two shards."""
    import redis

    for port in shared_cluster:
        with redis.Redis("127.0.0.1", port) as node:
            node.flushall()
    return shared_cluster
