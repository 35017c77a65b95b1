"""The verbs, the five leaves, the three combinators, and their msgpack form."""

from streameval.accumulators.base import Accumulator, from_bytes, load, merge, merge_bytes, template_of
from streameval.accumulators.calibration import Calibration
from streameval.accumulators.combinators import Collection, Grouped, Window
from streameval.accumulators.confusion import ConfusionMatrix
from streameval.accumulators.curves import Curves
from streameval.accumulators.multilabel import MultilabelConfusionMatrix
from streameval.accumulators.top_k import TopK

__all__ = [
    "Accumulator",
    "Calibration",
    "Collection",
    "ConfusionMatrix",
    "Curves",
    "Grouped",
    "MultilabelConfusionMatrix",
    "TopK",
    "Window",
    "from_bytes",
    "load",
    "merge",
    "merge_bytes",
    "template_of",
]
