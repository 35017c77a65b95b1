"""The score histogram's entries laid out as a table: a row a column of scores, its bins rising."""

import numpy as np

from streameval.metrics.arithmetic import lazy
from streameval.state.entries import Array, Entries, add_repeats, starts_of_runs
from streameval.state.score_keys import FloatType, Scale, bin_edges


class Histogram:
    """Rows shorter than the longest end in empty bins, which no metric notices."""

    def __init__(self, bins: Entries, columns: int, scale: Scale, float_type: FloatType) -> None:
        self.bins, self.scale, self.float_type = bins, scale, float_type
        column, key, outcome, _ = bins.coords
        self._first = starts_of_runs(key) if columns == 1 else starts_of_runs(column, key)
        place = np.cumsum(self._first) - 1
        if columns > 1 and bins.size:
            starts = np.searchsorted(column, np.arange(columns)).clip(max=bins.size - 1)
            place -= place[starts][column]
        self._shape = columns, int(place.max(initial=0)) + 1
        self._cell = place if columns == 1 else place + column * self._shape[1]
        self._slot = self._cell + outcome * (columns * self._shape[1])
        self.negative, self.positive = self.spread(bins.weight)

    def spread(self, values: Array) -> Array:
        """One value an entry, by outcome, column and bin."""
        table = np.zeros((2, *self._shape))
        table.reshape(-1)[self._slot] = values
        return table

    def column(self, index: int) -> "Histogram":
        start, stop = np.searchsorted(self.bins.coords[0], [index, index + 1])
        return Histogram(self.bins.take(slice(start, stop)), 1, self.scale, self.float_type)

    def pooled(self) -> "Histogram":
        """All columns as one, as coarse as the coarsest."""
        column, key, outcome, shift = self.bins.coords
        most = shift.max(initial=0)
        coords = np.zeros_like(column), key >> most << most, outcome, np.full_like(shift, most)
        with np.errstate(over="ignore"):
            return Histogram(add_repeats(Entries(coords, self.bins.values)), 1, self.scale, self.float_type)

    @lazy
    def exact(self) -> bool:
        return not self.bins.coords[3].any()

    @lazy
    def rows(self) -> Array:
        return self.spread(self.bins.rows)

    @lazy
    def edges(self) -> tuple[Array, Array]:
        """The lowest and highest score that each occupied bin can hold, column after column."""
        _, key, _, shift = self.bins.coords
        return bin_edges(key[self._first], shift[self._first], self.scale, self.float_type)

    @lazy
    def mixed(self) -> Array:
        """Whether each bin may hold different scores, in an order that is lost."""
        if self.exact:
            return np.zeros(self._shape, bool)
        low, high = self.edges
        wide = np.zeros(self._shape, bool)
        wide.reshape(-1)[self._cell[self._first]] = low < high
        return wide & (self.rows.sum(0) > 1)

    @lazy
    def spread_out(self) -> Array:
        """The mixed bins, less those that tower over their neighbours: such a one is mostly a single score."""
        if self.exact:
            return self.mixed
        rows = np.pad(self.rows.sum(0), ((0, 0), (1, 1)))
        return self.mixed & (rows[:, 1:-1] <= 10 * (rows[:, :-2] + rows[:, 2:] + 1))
