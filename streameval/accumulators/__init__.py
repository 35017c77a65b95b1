"""The verbs, the one `update`, the wrappers, and the bytes: all that is the same for every kind."""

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
