"""What every kind shares: `update`, merging and the other methods, the wrappers, and the saved bytes."""

from streameval.accumulators.base import Accumulator, from_bytes, load, merge, merge_bytes, template_of
from streameval.accumulators.wrappers import Clustered, Collection, Grouped, Window
from streameval.state.tally import as_of

__all__ = [
    "Accumulator",
    "Clustered",
    "Collection",
    "Grouped",
    "Window",
    "as_of",
    "from_bytes",
    "load",
    "merge",
    "merge_bytes",
    "template_of",
]
