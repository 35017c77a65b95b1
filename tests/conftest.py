import os
import sys
import time
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# A first call compiles kernels, so there is no deadline.
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real predictions that lies beside the checkout."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{folder} is missing")
    return folder


class Clock:
    now = 1_700_000_400.0  # A whole number of ten minutes.


@pytest.fixture
def clock(monkeypatch):
    """Stop the clock; set `clock.now` to move it."""
    clock = Clock()
    monkeypatch.setattr(time, "time", lambda: clock.now)
    return clock


@pytest.fixture
def hasty_threads():
    """Switch threads as often as Python can."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)


@pytest.fixture
def own_metrics():
    """Forget the metrics that a test defines."""
    from streameval.snapshots import KindSnapshot

    def family(cls):
        return [cls, *(one for subclass in cls.__subclasses__() for one in family(subclass))]

    yield
    for cls in family(KindSnapshot):
        cls._custom_metrics = {}
    KindSnapshot._rebuild_registry()
