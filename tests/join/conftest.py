import pytest


@pytest.fixture
def database(tmp_path):
    """The integration tests run the same tests with PostgreSQL in its place."""
    return str(tmp_path / "labels.db")
