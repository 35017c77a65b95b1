"""Measure the memory that a piece of work keeps and needs."""

import gc
import tracemalloc
from collections.abc import Callable, Sequence


def megabytes(*stages: Callable[[], object]) -> Sequence[tuple[float, float]]:
    """The megabytes held after each stage, and at most during it. NumPy and numba both report to Python."""
    readings = []
    gc.collect()
    tracemalloc.start()
    try:
        for stage in stages:
            tracemalloc.reset_peak()
            stage()
            gc.collect()
            held, peak = tracemalloc.get_traced_memory()
            readings.append((held / 1e6, peak / 1e6))
    finally:
        tracemalloc.stop()
    return readings


def flat(first: Callable[[], object], rest: Callable[[], object]) -> tuple[str, bool]:
    """Whether the rest of a stream leaves as much memory held as its first part did."""
    (early, _), (late, _) = megabytes(first, rest)
    return f"{early:.2f} MB, then {late:.2f} MB", late <= 1.1 * early + 0.05
