"""The tables of many snapshots side by side, for a metric to read in one call."""

import numpy as np

from streameval.state.entries import Array, Entries


class StackedEntries(Entries):
    """The cells of several snapshots: each array has one more leading axis, and ends in empty cells."""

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
    """From a table whose first coordinate says which of `size` snapshots a cell is in, and never falls."""
    (position, *own), values = table
    sizes = np.bincount(position, minlength=size)
    places = np.arange(sizes.max(initial=0))
    is_padding = places >= sizes[:, None]
    rows = (sizes.cumsum() - sizes)[:, None] + places
    rows[is_padding] = 0  # Any real cell will do for coordinates.
    values = values.take(rows, 0)
    values[is_padding] = 0
    return StackedEntries(tuple(axis.take(rows) for axis in own), values)


def chosen_runs(table: Entries, starts: Array, chosen: Array) -> Entries:
    """Some of the runs of entries that begin at `starts`. The first coordinate numbers them from 0."""
    sizes = starts[chosen + 1] - starts[chosen]
    rows = np.arange(sizes.sum()) + (starts[chosen] - sizes.cumsum() + sizes).repeat(sizes)
    own = Entries(table.coords[1:], table.values).take(rows)
    return Entries((np.arange(len(chosen)).repeat(sizes), *own.coords), own.values)
