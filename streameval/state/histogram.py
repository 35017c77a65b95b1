"""The table that scores are added to.

Any bins counted earlier give lower bounds on the shifts (see `coarsening`), and scores are binned with those.
So this table's bins may be too fine until they are read, but are never too coarse.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from streameval.kernels import curves
from streameval.state.coarsening import coarsen
from streameval.state.entries import Array, Entries, starts_of_runs
from streameval.state.keys import Interner
from streameval.state.layout import TableSpec
from streameval.state.table import Addition, Operation, Slots, Table, add_rows

_CELLS_PER_BIN = 16  # A region gets a dense block if that takes no more cells than this per occupied bin.
_MOST_SORTED = 7 * 2**14  # Rows. A fuller log suggests a long stream, for which dense cells are faster.
_SAMPLE = 8  # Times `max_bins`: so many scores give shifts that are at most a bit or two too low.


class Directory(NamedTuple):
    """Where scores go. Histograms are numbered by slot, column and outcome; a series is that and a shift.

    Each region of a histogram has a shift, and either a dense block with a cell for every bin, or its bins
    are hashed. `regions` packs the shift, the flag `DENSE`, and in the top half a bin's distance to its cell.
    """

    rows_of: Array  # Each histogram's row in `regions`. Row 0 has no shifts, and the last item is 0.
    regions: Array
    blocks: Array  # One column per dense block: its first cell, its first bin, and its series.
    dense_cells: int

    @classmethod
    def of(cls, histograms: Array, keys: Array, shifts: Array, folded: bool) -> "Directory":
        """For bins like these, which come in order within each histogram."""
        places, widths = np.empty((2, len(keys)), np.int64)
        curves.find_regions(keys, folded, places, widths)
        starts = starts_of_runs(histograms, places).nonzero()[0]
        coarse = shifts[starts] > 0
        occupied, starts = np.diff(starts, append=len(keys))[coarse], starts[coarse]
        histograms, keys, shifts = histograms[starts], keys[starts], shifts[starts]
        places, widths = places[starts], widths[starts]

        sizes = 1 << np.maximum(widths - shifts, 0)
        sizes *= sizes <= _CELLS_PER_BIN * occupied
        cells, bins = sizes.cumsum() - sizes, keys >> widths << widths >> shifts
        listed, rows = np.unique(histograms, return_inverse=True)
        rows_of = np.zeros(histograms.max(initial=-1) + 2, np.int32)
        rows_of[listed] = np.arange(1, len(listed) + 1)
        regions = np.zeros((len(listed) + 1, curves.REGIONS), np.int64)
        regions[rows + 1, places] = (sizes > 0) * ((cells - bins) << 32 | curves.DENSE) | shifts
        blocks = np.stack([cells, bins, histograms << 6 | shifts])[:, sizes > 0]
        return cls(rows_of, regions.ravel(), blocks, int(sizes.sum()))


_NO_SHIFTS = Directory(
    np.zeros(1, np.int32), np.zeros(curves.REGIONS, np.int64), np.zeros((3, 0), np.int64), 0
)


class LiveBins(NamedTuple):
    """`values` has the directory's dense cells, then one for each hashed bin."""

    directory: Directory
    interner: Interner
    values: Array

    def entries(self, columns: int) -> Entries:
        dense_cells, (first_cells, first_bins, dense_series) = (
            self.directory.dense_cells,
            self.directory.blocks,
        )
        series, hashed_bins = self.interner.pairs()
        used = (self.values[: dense_cells + len(series), 0] != 0).nonzero()[0]
        ends = used.searchsorted(np.append(first_cells, dense_cells))
        dense, hashed, sizes = used[: ends[-1]], used[ends[-1] :] - dense_cells, ends[1:] - ends[:-1]
        bins = np.concatenate([dense + (first_bins - first_cells).repeat(sizes), hashed_bins.take(hashed)])
        *owners, shifts = (
            np.concatenate([of_blocks.repeat(sizes), of_hashed])
            for of_blocks, of_hashed in zip(
                _parts_of(dense_series, columns), _parts_of(series.take(hashed), columns), strict=True
            )
        )
        return Entries((*owners, bins << shifts, shifts), self.values.take(used, axis=0))


def _parts_of(series: Array, columns: int) -> tuple[Array, ...]:
    """The slot, column, outcome and shift."""
    slots = (series >> 7) // columns
    return slots, (series >> 7) - slots * columns, series >> 6 & 1, series & 63


class Histogram(Table):
    """Its cells are (scores, outcomes), with one matrix row per input row. An outcome over 1 is skipped."""

    def __init__(self, spec: TableSpec) -> None:
        super().__init__(spec, free_cells=0)
        self.max_bins, self.folded, self.columns = spec.max_bins, spec.folded, spec.shape[0] or 0
        self._counts = LiveBins(_NO_SHIFTS, Interner(), self._zeros(0))
        self._sampled_slot = -1
        self._sorted: Entries | None = None

    @property
    def is_canonical(self) -> bool:
        return len(self.spilled) == 1 and self.spilled[0] is self._sorted and not len(self._counts.values)

    @property
    def possible_repeats(self) -> int:
        return super().possible_repeats + len(self._counts.interner)

    def pieces(self) -> list[Entries]:
        return self.spilled + ([self._counts.entries(self.columns)] if len(self._counts.values) else [])

    def resume(self, slots: Slots, earlier: Entries) -> None:
        """Start from the shifts of these canonical entries, which lie in these slots."""
        columns, outcomes, keys, shifts = earlier.coords[-4:]
        histograms = (slots * self.columns + columns) * 2 + outcomes
        self._restart(Directory.of(histograms, keys, shifts, self.folded))

    def allow_weights(self) -> None:
        if not self._is_weighted:
            self._restart(self._counts.directory)
            self._is_weighted = True

    def compile_kernels(self, columns: tuple[Array, ...], weighted: bool, may_grow: bool) -> None:
        super().compile_kernels(columns, weighted, may_grow=True)
        _compile_kernels(columns[0].dtype, may_sort=self.columns == 1)

    def stage(self, shape: tuple[int, ...], addition: Addition) -> list[Operation]:
        (scores, outcomes), slots, weights = map(np.ravel, addition.cells), addition.slots, addition.weights
        if weights is not None:
            self.allow_weights()
        # Sorting the first scores of a slot takes far less time than hashing them all at shift 0.
        if isinstance(slots, int) and self.columns == 1 and not self._knows_shifts(slots):
            if len(scores) <= _MOST_SORTED and not (
                self._is_weighted or self.spilled or len(self._counts.values)
            ):
                self._sorted = self._sort(slots, scores, outcomes)
                return [(setattr, self, "spilled", [self._sorted])]
            if len(scores) > 2 * self.max_bins and slots > self._sampled_slot:
                self._sampled_slot, sample = slots, slice(_SAMPLE * self.max_bins)
                self.resume(slots, self._sort(slots, scores[sample], outcomes[sample]))
        directory, interner, values = self._counts
        where = np.atleast_1d(slots), self.columns, self.folded, *directory[:2], directory.dense_cells
        cells = interner.run(curves.locate, len(scores), scores, outcomes, *where)
        if len(values) < (needed := directory.dense_cells + interner.capacity):
            values = self._zeros(needed)
            values[: len(self._counts.values)] = self._counts.values
            self._counts = LiveBins(directory, interner, values)
        weights = weights if weights is None or self.columns == 1 else weights.repeat(self.columns)
        return [add_rows(values, cells, weights)]

    def _knows_shifts(self, slot: int) -> bool:
        rows_of = self._counts.directory.rows_of
        return len(rows_of) > 1 and bool(rows_of[2 * slot : 2 * slot + 2].any())

    def _sort(self, slot: int, scores: Array, outcomes: Array) -> Entries:
        """The canonical bins of one column of scores."""
        halves, (keys, rows) = np.empty_like(scores), np.empty((2, len(scores)), np.int64)
        negatives, positives = curves.split_by_outcome(scores, outcomes, halves)
        ends = [0]
        for half in halves[:negatives], halves[len(halves) - positives :]:
            half.sort()
            ends.append(ends[-1] + curves.count_sorted(half, self.folded, keys[ends[-1] :], rows[ends[-1] :]))
        _, middle, end = ends
        zeros, outcomes = np.zeros((2, end), np.int64)
        outcomes[middle:] = 1
        bins = Entries((outcomes, keys[:end], zeros), rows[:end, None])
        if max(middle, end - middle) > self.max_bins:
            bins = coarsen(bins, self.max_bins, self.folded)
        zeros = zeros[: bins.size]
        return Entries((zeros + slot if slot else zeros, zeros, *bins.coords), bins.values)

    def _restart(self, directory: Directory) -> None:
        self.spilled, self._counts = self.pieces(), LiveBins(directory, Interner(), self._zeros(0))


@functools.cache
def _compile_kernels(score_type: Any, may_sort: bool) -> None:
    scores, outcomes, nothing = (np.zeros(0, dtype) for dtype in (score_type, np.uint8, np.int64))
    curves.locate(scores, outcomes, nothing, 1, True, *_NO_SHIFTS[:2], 0, *Interner().arrays, nothing, 0)
    curves.find_regions(nothing, True, nothing, nothing)
    if may_sort:
        curves.split_by_outcome(scores, outcomes, scores)
        curves.count_sorted(scores, True, nothing, nothing)
