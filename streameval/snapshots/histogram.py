"""The score histograms as a grid: one row per column of scores, with its bins in rising order."""

import math

import numpy as np

from streameval.lazy import lazy
from streameval.metrics import curves
from streameval.metrics.arithmetic import divide
from streameval.state.coarsening import needed_shifts
from streameval.state.entries import Array, Entries, order_by, starts_of_runs, sum_by
from streameval.state.score_keys import FloatType, Scale, bin_edges
from streameval.state.stacked import chosen_runs

_FEW_PAIRS = 1e-7  # If no bin holds this share of the positive-negative pairs, their order is worth no work.
_MANY_ROWS = 32


class BinGrid:
    """Both outcomes in the same bins. Short rows end in empty bins, which no metric notices."""

    def __init__(
        self, bins: Entries, columns: int, max_bins: int, scale: Scale, float_type: FloatType
    ) -> None:
        self.bins, self.max_bins, self.scale, self.float_type = bins, max_bins, scale, float_type
        column, outcome, key, shift = bins.coords
        # What follows is in the order of the bins, which `_order` gives, except `_slot`.
        self._order = order_by(key) if columns == 1 else order_by(column, key)
        key, starts_column = key.take(self._order), starts_of_runs(column)  # Columns are in order already.
        shift = shift.take(self._order) if shift.any() else shift
        self._shift = needed_shifts(starts_column, key, shift, max_bins, scale == "probability")
        self.exact = not self._shift.any()
        self._key = key if self.exact else key >> self._shift << self._shift
        self._first = starts_column | starts_of_runs(self._key)
        place = self._first.cumsum()
        place -= 1
        if columns > 1 and bins.size:
            starts = np.searchsorted(column, np.arange(columns)).clip(max=bins.size - 1)
            place -= place[starts][column]
        self._shape = columns, int(place.max(initial=0)) + 1
        self._cell = place if columns == 1 else place + column * self._shape[1]
        self._slot = self._by_entry(self._cell)
        self._slot += outcome * math.prod(self._shape)
        self._weight = self.spread(bins.weight)
        self.negative, self.positive = self._weight

    def _by_entry(self, values: Array) -> Array:
        """From the order of the bins to that of `bins`."""
        found = np.empty_like(values)
        found[self._order] = values
        return found

    def spread(self, values: Array) -> Array:
        """One value per entry, summed by outcome, column and bin."""
        sums = sum_by(self._slot, values.astype(np.float64, copy=False), 2 * math.prod(self._shape))
        return sums.reshape(2, *self._shape)

    def column(self, index: int, snapshots: int) -> "BinGrid":
        """That column of each of the `snapshots`, whose columns follow one another."""
        starts = self.bins.coords[0].searchsorted(np.arange(self._shape[0] + 1))
        bins = chosen_runs(self.bins, starts, np.arange(index, self._shape[0], self._shape[0] // snapshots))
        return BinGrid(bins, snapshots, self.max_bins, self.scale, self.float_type)

    def pooled(self, snapshots: int) -> "BinGrid":
        """Each snapshot's columns as one, everywhere as coarse as the coarsest."""
        coords = self.bins.coords[0] // (self._shape[0] // snapshots), *self.bins.coords[1:]
        max_bins = max(self.bins.size, self.max_bins)
        return BinGrid(Entries(coords, self.bins.values), snapshots, max_bins, self.scale, self.float_type)

    @lazy
    def lead(self) -> Array | float:
        """How far a bin's positives lie above its negatives on average, in bin widths.

        Entries finer than the bin say where their rows lie. Within one, rows lean to the fuller neighbour.
        """
        if self.exact or curves.shares(self._weight).prod(0).max() < _FEW_PAIRS:
            return 0.0
        _, _, key, shift = self.bins.coords
        tilt = curves.tilt(self.rows) * self.well_filled
        if (shift + 1 < (bin_shift := self._by_entry(self._shift))).any():
            scale, offset = np.ldexp(1.0, -bin_shift), key - self._by_entry(self._key)
            width = np.ldexp(scale, shift.astype(np.int32))
            centre = offset * scale + width * (0.5 + width * tilt.take(self._slot))
            tilt = divide(self.spread(centre * self.bins.weight), self._weight, 0.5)
        return np.clip(tilt[1] - tilt[0], -0.5, 0.5) * self.spread_out

    @lazy
    def well_filled(self) -> Array:
        """Whether each bin has enough rows to show a trend."""
        return self.rows.sum(0) >= _MANY_ROWS

    def _by_bin(self, values: Array, empty: float) -> Array:
        """One value per occupied bin, by column and bin."""
        grid = np.full(self._shape, empty, values.dtype)
        grid.reshape(-1)[self._cell[self._first]] = values
        return grid

    @lazy
    def rows(self) -> Array:
        return self.spread(self.bins.rows) if self.bins.weighted else self._weight

    @lazy
    def edges(self) -> tuple[Array, Array]:
        """The lowest and highest score that each occupied bin can hold, column after column."""
        shifts = self._shift[self._first].astype(np.int64)
        return bin_edges(self._key[self._first], shifts, self.scale, self.float_type)

    @lazy
    def mixed(self) -> Array:
        """Whether each bin may hold different scores, in an order that is lost."""
        if self.exact:
            return np.zeros(self._shape, bool)
        low, high = self.edges
        return self._by_bin(low < high, False) & (self.rows.sum(0) > 1)

    @lazy
    def spread_out(self) -> Array:
        """The mixed bins, less those that tower over their neighbours and so are mostly one score."""
        if self.exact:
            return self.mixed
        rows = np.pad(self.rows.sum(0), ((0, 0), (1, 1)))
        return self.mixed & (rows[:, 1:-1] <= 10 * (rows[:, :-2] + rows[:, 2:] + 1))
