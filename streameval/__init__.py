"""Streaming classification metrics that merge exactly across workers."""

from typing import TYPE_CHECKING, Any

from streameval import reports  # noqa: F401  # It lets snapshots print and plot themselves.
from streameval.accumulators import (
    Accumulator,
    Calibration,
    Collection,
    ConfusionMatrix,
    Curves,
    Grouped,
    MultilabelConfusionMatrix,
    TopK,
    Window,
    from_bytes,
    load,
    merge,
)
from streameval.accumulators.one_shot import evaluate
from streameval.errors import InputError, MergeError, StateError
from streameval.snapshots import metric

if TYPE_CHECKING:
    from streameval.store import Store

__all__ = [
    "Accumulator",
    "Calibration",
    "Collection",
    "ConfusionMatrix",
    "Curves",
    "Grouped",
    "InputError",
    "MergeError",
    "MultilabelConfusionMatrix",
    "StateError",
    "Store",
    "TopK",
    "Window",
    "evaluate",
    "from_bytes",
    "load",
    "merge",
    "metric",
]


def __getattr__(name: str) -> Any:
    if name == "Store":  # On first use: most processes need none of what it imports.
        from streameval.store import Store

        return Store
    raise AttributeError(f"module 'streameval' has no attribute {name!r}")
