"""Measure the memory that a piece of work keeps and needs."""

import gc
import tracemalloc
from collections.abc import Callable, Sequence

import numpy as np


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


def flat(step: Callable[[int], object], steps: int) -> tuple[str, bool]:
    """Whether the rest of a stream holds no more memory than its first quarter did at its highest.

    States grow and are tidied in cycles, and change form as their keys do, so single readings say little.
    """
    held = np.zeros(steps)
    tracemalloc.start()
    try:
        for index in range(steps):
            step(index)
            held[index] = tracemalloc.get_traced_memory()[0] / 1e6
    finally:
        tracemalloc.stop()
    early, late = held[: steps // 4].max(), held[steps // 4 :].max()
    return f"at most {early:.2f} MB in the first quarter, {late:.2f} MB after", late <= 1.1 * early + 0.05
