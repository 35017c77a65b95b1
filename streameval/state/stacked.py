"""The tables of many snapshots side by side, for a metric to read in one call."""

import numpy as np

from streameval.state.entries import Array, Entries, order_by, starts_of_runs


class StackedEntries(Entries):
    """The same cells in several snapshots: `values` has one more leading axis."""

    @property
    def size(self) -> int:
        return self.values.shape[1]

    @property
    def weighted(self) -> bool:
        return self.values.shape[-1] > 1

    @property
    def rows(self) -> Array:
        return self.values[..., 0].astype(np.int64, copy=False)

    @property
    def weight(self) -> Array:
        return self.values[..., 1 if self.weighted else 0]

    @property
    def squares(self) -> Array:
        return self.values[..., 2 if self.weighted else 0]


def stacked(table: Entries, size: int) -> StackedEntries:
    """From a table whose first coordinate says which of `size` snapshots a cell is in."""
    (position, *own), values = table
    order = order_by(*own)
    first = starts_of_runs(*(axis.take(order) for axis in own))
    stack = np.zeros((size, int(first.sum()), values.shape[1]), values.dtype)
    stack[position.take(order), first.cumsum() - 1] = values.take(order, 0)
    return StackedEntries(tuple(axis.take(order[first]) for axis in own), stack)
