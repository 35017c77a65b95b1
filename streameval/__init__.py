"""Streaming classification metrics that merge exactly across workers."""

from typing import TYPE_CHECKING, Any

from streameval import reports  # noqa: F401  # It lets snapshots print and plot themselves.
from streameval.accumulators import (
    Accumulator,
    Clustered,
    Collection,
    Grouped,
    Window,
    codec,
    from_bytes,
    load,
    merge,
)
from streameval.accumulators.one_shot import evaluate
from streameval.errors import InputError, MergeError, StateError
from streameval.forks import import_late
from streameval.kinds.calibration import Calibration
from streameval.kinds.confusion import ConfusionMatrix
from streameval.kinds.curves import Curves
from streameval.kinds.entities import Entities
from streameval.kinds.estimated import Estimated
from streameval.kinds.multilabel import MultilabelConfusionMatrix
from streameval.kinds.top_k import TopK
from streameval.snapshots import compare, metric

if TYPE_CHECKING:
    from streameval.join import Join
    from streameval.store import Store

__all__ = [
    "Accumulator",
    "Calibration",
    "Clustered",
    "Collection",
    "ConfusionMatrix",
    "Curves",
    "Entities",
    "Estimated",
    "Grouped",
    "InputError",
    "Join",
    "MergeError",
    "MultilabelConfusionMatrix",
    "StateError",
    "Store",
    "TopK",
    "Window",
    "compare",
    "evaluate",
    "from_bytes",
    "load",
    "merge",
    "metric",
]


def __getattr__(name: str) -> Any:
    if name == "Store":  # On first use: most processes need none of what it imports.
        return import_late("streameval.store").Store
    if name == "Join":
        return import_late("streameval.join").Join
    if name in codec.kinds:  # A kind that has been added to `kinds/`.
        return codec.kinds[name]
    raise AttributeError(f"module 'streameval' has no attribute {name!r}")
