"""The score histogram's entries laid out as a table: a row a column of scores, its bins rising."""

import math

import numpy as np

from streameval.metrics.arithmetic import divide, lazy
from streameval.state.coarsening import needed_shifts
from streameval.state.entries import Array, Entries, order_by, starts_of_runs, sum_by
from streameval.state.score_keys import FloatType, Scale, bin_edges


class Histogram:
    """Both outcomes in the same bins. Short rows end in empty bins, which no metric notices."""

    def __init__(
        self, bins: Entries, columns: int, max_bins: int, scale: Scale, float_type: FloatType
    ) -> None:
        self.bins = bins.take(order_by(bins.coords[0], bins.coords[2]))
        self.max_bins, self.scale, self.float_type = max_bins, scale, float_type
        column, outcome, key, shift = self.bins.coords
        self._shift = needed_shifts([column], key, shift, max_bins)
        self._key = key = key >> self._shift << self._shift
        self._first = starts_of_runs(key) if columns == 1 else starts_of_runs(column, key)
        place = np.cumsum(self._first) - 1
        if columns > 1 and bins.size:
            starts = np.searchsorted(column, np.arange(columns)).clip(max=bins.size - 1)
            place -= place[starts][column]
        self._shape = columns, int(place.max(initial=0)) + 1
        self._cell = place if columns == 1 else place + column * self._shape[1]
        self._slot = self._cell + outcome * (columns * self._shape[1])
        self.negative, self.positive = self.spread(self.bins.weight)

    def spread(self, values: Array) -> Array:
        """One value an entry, by outcome, column and bin."""
        return sum_by(self._slot, values.astype(np.float64), 2 * math.prod(self._shape)).reshape(
            2, *self._shape
        )

    def column(self, index: int) -> "Histogram":
        start, stop = np.searchsorted(self.bins.coords[0], [index, index + 1])
        return Histogram(self.bins.take(slice(start, stop)), 1, self.max_bins, self.scale, self.float_type)

    def pooled(self) -> "Histogram":
        """All columns as one, as coarse as the coarsest."""
        coords = np.zeros(self.bins.size, np.int64), *self.bins.coords[1:]
        return Histogram(Entries(coords, self.bins.values), 1, self.bins.size, self.scale, self.float_type)

    @lazy
    def exact(self) -> bool:
        return not self._shift.any()

    @lazy
    def lead(self) -> Array | float:
        """How far a bin's positives lie above its negatives, in bin widths, where finer entries tell."""
        _, _, key, shift = self.bins.coords
        if not (shift + 1 < self._shift).any():
            return 0.0
        centres = np.ldexp((key - self._key) + np.ldexp(0.5, shift), -self._shift)
        negative, positive = divide(
            self.spread(centres * self.bins.weight), np.stack([self.negative, self.positive]), 0.5
        )
        return np.clip(positive - negative, -0.5, 0.5) * self.spread_out

    @lazy
    def rows(self) -> Array:
        return self.spread(self.bins.rows)

    @lazy
    def edges(self) -> tuple[Array, Array]:
        """The lowest and highest score that each occupied bin can hold, column after column."""
        return bin_edges(self._key[self._first], self._shift[self._first], self.scale, self.float_type)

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
        """The mixed bins, less those that tower over their neighbours and so are mostly one score."""
        if self.exact:
            return self.mixed
        rows = np.pad(self.rows.sum(0), ((0, 0), (1, 1)))
        return self.mixed & (rows[:, 1:-1] <= 10 * (rows[:, :-2] + rows[:, 2:] + 1))
