import pytest

import streameval as se


@pytest.fixture
def store(tmp_path):
    (tmp_path / "store").mkdir()
    return se.Store(tmp_path / "store")
