import gc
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

# Many tests start Python. Without a bytecode cache, each start compiles the whole package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
# Idle BLAS and OpenMP threads spin, which takes the cores from the other tests.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the garbage collector from scanning the imported libraries and the list of tests over and over."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)  # numba keeps very many objects alive, so full collections are slow.
        gc.enable()


@pytest.fixture(scope="session", autouse=True)
def without_fsync():
    """It takes milliseconds, and matters only in a power cut. Processes that tests start still call it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        yield


@pytest.fixture(scope="session")
def data():
    """The folder of real predictions that lies beside the checkout."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{folder} is missing")
    return folder


@pytest.fixture(autouse=True)
def own_plans():
    """A test that changes a constant must not get plans that were made before, nor leave its own."""
    from streameval.accumulators import plan

    plan._shared_plans.clear()


class Clock:
    now = 1_700_000_400.0  # A whole number of ten minutes.


@pytest.fixture
def clock(monkeypatch):
    """Stop the clock; set `clock.now` to move it."""
    clock = Clock()
    monkeypatch.setattr(time, "time", lambda: clock.now)
    return clock


@pytest.fixture
def rough_intervals(monkeypatch):
    """For tests that show many intervals and check none of their values."""
    from streameval.metrics import intervals

    monkeypatch.setitem(intervals.resampled.__kwdefaults__, "draws", 100)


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
