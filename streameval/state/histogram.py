"""Score histograms that drop the fewest low key bits that leave at most `max_bins` occupied bins.

That shift depends only on the set of scores, so order and sharding cannot matter, and it need not be
kept up to date: entries may be too fine until they are read. Any subset gives a safe lower bound.
"""

import numpy as np

from streameval import kernels
from streameval.state.entries import Array, Entries, add_repeats, starts_of_runs
from streameval.state.keys import power_of_two
from streameval.state.layout import TableSpec
from streameval.state.table import Cells, Operation, Table

SERIES_A_COLUMN = 128  # 64 shifts, 2 outcomes.


class Histogram(Table):
    """Takes `Cells((keys, outcomes), kept)`: two matrices with a row a row, and their cells to count."""

    def __init__(self, spec: TableSpec) -> None:
        super().__init__(spec, credit=0)
        self.max_bins, self.columns = spec.max_bins, spec.shape[0] or 0
        self.shape = self.columns * SERIES_A_COLUMN, 2**64
        self._shifts = np.zeros((1, self.columns), np.uint8)

    @property
    def clutter(self) -> int:
        return super().clutter + (len(self.hashed.interner) if self.hashed else 0)

    def shifts(self, last_slot: int) -> Array:
        """Lower bounds on the shift, by slot and column."""
        if last_slot >= len(self._shifts):
            self._shifts = np.pad(
                self._shifts, ((0, power_of_two(last_slot + 1) - len(self._shifts)), (0, 0))
            )
        return self._shifts

    def pieces(self) -> list[Entries]:
        return [_unpack(piece) for piece in super().pieces()]

    def stage(
        self, slots: int | Array, shape: tuple[int, ...], cells: Cells, weights: Array | None
    ) -> list[Operation]:
        (keys, outcomes), kept, _ = cells
        operations: list[Operation] = []
        if isinstance(slots, int):
            shifts, by_row = self.shifts(slots)[slots : slots + 1], None
            if kept is None and len(keys) > self.max_bins and not (shifts.all() and self.hashed):
                raised = np.maximum(shifts, self._sampled_shifts(keys))
                operations, shifts = [(shifts.__setitem__, ..., raised)], raised
        else:
            shifts, by_row = self.shifts(kernels.tables.extent(slots)[1]), slots
        series, bins = np.empty(keys.shape, np.int64), np.empty(keys.shape, np.int64)
        kernels.curves.coarsen(keys, outcomes, by_row, shifts, series, bins)
        coords, source = (series.ravel(), bins.ravel()), None
        if kept is not None:
            coords, source = (coords[0][kept], coords[1][kept]), kept // self.columns
        elif self.columns > 1 and (by_row is not None or weights is not None):
            source = np.arange(len(keys)).repeat(self.columns)
        return operations + super().stage(slots, self.shape, Cells(coords, source), weights)

    def _sampled_shifts(self, keys: Array) -> Array:
        sample = np.sort(keys[:: max(1, len(keys) // (2 * self.max_bins))].T, axis=1)
        first = np.zeros(sample.shape, bool)
        first[:, 0] = True
        return _least_shifts(sample.ravel(), first.ravel(), self.max_bins).astype(np.uint8)


def _unpack(piece: Entries) -> Entries:
    slots, series, bins = piece.coords
    shifts = series >> 1 & 63
    return Entries((slots, series >> 7, bins << shifts, series & 1, shifts), piece.values)


def coarsen(entries: Entries, max_bins: int) -> Entries:
    """The canonical form of histograms whose entries may be repeated, or too fine."""
    entries = add_repeats(entries)
    if not entries.size:
        return entries
    *owners, keys, outcomes, shifts = entries.coords
    first = starts_of_runs(*owners)
    starts = first.nonzero()[0]
    sizes = np.diff(starts, append=entries.size)
    needed = np.maximum.reduceat(shifts, starts)
    if sizes.max() > max_bins:
        needed = np.maximum(needed, _least_shifts(keys, first, max_bins))
    needed = needed.repeat(sizes)
    if (needed == shifts).all():
        return entries
    return add_repeats(Entries((*owners, keys >> needed << needed, outcomes, needed), entries.values))


def _least_shifts(keys: Array, first: Array, max_bins: int) -> Array:
    """For each run of sorted keys, which starts where `first` is true."""
    differing = np.zeros(len(keys), np.uint64)
    np.bitwise_xor(keys[1:], keys[:-1], out=differing[1:].view(np.int64))
    differing[first] = 0
    # Neighbours part at every shift below this bit length. Clearing the second bit stops rounding up.
    lengths = np.frexp((differing & ~(differing >> 1)).astype(np.float64))[1]
    starts = first.nonzero()[0]
    sizes = np.diff(starts, append=len(keys))
    crowded = sizes > max_bins
    rows = np.where(crowded, np.cumsum(crowded), 0)  # Runs that are short enough share row 0.
    partings = np.bincount((rows * 65).repeat(sizes) + lengths, minlength=65 * (rows.max() + 1)).reshape(
        -1, 65
    )
    bins = 1 + partings[:, :0:-1].cumsum(axis=1)
    return np.where(crowded, (bins > max_bins).sum(axis=1)[rows], 0)
