"""The table that scores are added to. Its bins may be too fine until they are read: see `coarsening`."""

from functools import reduce

import numpy as np

from streameval import kernels
from streameval.kernels.threads import spread
from streameval.state.entries import Array, Entries
from streameval.state.keys import power_of_two
from streameval.state.layout import TableSpec
from streameval.state.ranges import Range, RangeCounts
from streameval.state.score_keys import to_keys
from streameval.state.table import Cells, Operation, Table, as_counted

_SERIES = 128  # In a column: 2 outcomes, 64 shifts.
_RANGES_PAY_FROM, GUESSES_PAY_FROM = 2**14, 2**17  # Rows.
_SAMPLE = 2048


class Histogram(Table):
    """Takes `Cells((scores, outcomes))`: matrices with a row a row. An outcome over 1 is not counted."""

    dense: RangeCounts | None  # type: ignore[assignment]

    def __init__(self, spec: TableSpec) -> None:
        super().__init__(spec, credit=0)
        self.max_bins, self.folded, self.columns = spec.max_bins, spec.folded, spec.shape[0] or 0
        self.shape = self.columns * _SERIES, 2**64
        self._shifts = np.zeros((1, self.columns, 2), np.uint8)
        self._range_size = power_of_two(max(256, 4 * min(self.max_bins, 2**18)))
        self._samples = [np.zeros(0, np.int64)] * 2  # Of each outcome's keys, sorted.

    @property
    def clutter(self) -> int:
        return super().clutter + (len(self.hashed.interner) if self.hashed else 0)

    def shifts(self, last_slot: int) -> Array:
        """Lower bounds on the shift, by slot, column and outcome."""
        if (missing := last_slot + 1 - len(self._shifts)) > 0:
            self._shifts = np.pad(self._shifts, ((0, max(missing, len(self._shifts))), (0, 0), (0, 0)))
        return self._shifts

    def resume(self, slots: int | Array, coarse: Entries, earlier: Entries) -> None:
        """Go on from `earlier` entries. `coarse` has one for each histogram with a shift, in these slots."""
        columns, outcomes, _, shifts = coarse.coords[-4:]
        self.shifts(int(np.max(slots)))[slots, columns, outcomes] = shifts
        if self.columns == 1:
            outcomes, keys = (axis[:: earlier.size // _SAMPLE + 1] for axis in earlier.coords[-3:-1])
            self._samples = [np.sort(keys[outcomes == outcome]) for outcome in (0, 1)]

    def pieces(self) -> list[Entries]:
        return list(map(_unpack, super().pieces()))

    def stage(
        self, slots: int | Array, shape: tuple[int, ...], cells: Cells, weights: Array | None
    ) -> list[Operation]:
        scores, outcomes = cells.coords[0].ravel(), cells.coords[1].ravel()
        operations: list[Operation] = []
        self.prepare_for(weights)
        hashed = self.hashed_for(self.shape)
        if isinstance(slots, int):
            where: tuple[int, Array | None, Array] = slots, None, self.shifts(slots)[slots : slots + 1]
        else:
            where = 0, slots, self.shifts(kernels.tables.extent(slots)[1])
        is_large = self.columns == 1 and len(scores) >= _RANGES_PAY_FROM
        if isinstance(slots, int) and is_large and outcomes.max() < 2:
            operations, shifts, rest = self._stage_ranges(slots, scores, outcomes, weights)
            scores, outcomes, weights = scores[rest], outcomes[rest], _some(weights, rest)
            where = slots, None, shifts.reshape(1, 1, 2)
        numbers = hashed.interner.run(
            kernels.curves.intern, len(scores), scores, outcomes, self.folded, *where
        )
        weights = weights if weights is None or self.columns == 1 else weights.repeat(self.columns)
        return [*operations, self.addition(self.hashed_for(self.shape).values, numbers, weights)]

    def ranges_for(self, slot: int) -> RangeCounts:
        """The ranges that stay between batches. They are empty until bins have been found too fine."""
        shifts, held = self.shifts(slot)[slot, 0].tolist(), self.dense
        if held is None or held.slot != slot or [own.shift for own in held.ranges] != shifts:
            ranges = [
                Range.around(keys, self._range_size, self.folded, shift) if shift else Range(0)
                for keys, shift in zip(self._samples, shifts, strict=True)
            ]
            size = self._range_size * any(own.is_somewhere for own in ranges)
            held = RangeCounts(slot, ranges, self._zeros(2 * size + 1))
            self.spilled, self.dense = self._spill(self.dense), held
        return held

    def _stage_ranges(
        self, slot: int, scores: Array, outcomes: Array, weights: Array | None
    ) -> tuple[list[Operation], Array, Array | slice]:
        """What counts most rows without hashing, the shifts for the other rows, and those rows."""
        shifts = self._shifts[slot, 0].copy()
        if len(scores) < GUESSES_PAY_FROM:
            if self.dense is not None and slot < self.dense.slot:
                return [], shifts, slice(None)  # Moving the ranges to and fro costs more than hashing.
            held = self.ranges_for(slot)
            cells = held.locate(scores, outcomes, self.folded)
            rest = (cells == held.elsewhere).nonzero()[0]
            return [self.addition(held.values, cells, weights)], shifts, rest
        guesses = [self._guess_range(scores, outcomes, outcome, int(shifts[outcome])) for outcome in (0, 1)]
        if not any(guess.is_somewhere for guess in guesses):
            return [], shifts, slice(None)
        counted, outside = self._count_in_threads(slot, guesses, scores, outcomes, weights)
        pieces = []
        for outcome, guess in enumerate(guesses):
            own, counts = guess.coarsened(counted.by_outcome[outcome], self.max_bins)
            if own.shift > guess.shift or own.shift == shifts[outcome]:
                shifts[outcome] = own.shift
                pieces.append(own.entries(slot, outcome, counts))
            else:  # No crowding proves the guess, so it may be too coarse.
                outside |= outcomes == outcome
        keep_shifts = self._shifts.__setitem__, (slot, 0), shifts
        return [keep_shifts, (self.spilled.extend, pieces)], shifts, outside.nonzero()[0]

    def _count_in_threads(
        self, slot: int, ranges: list[Range], scores: Array, outcomes: Array, weights: Array | None
    ) -> tuple[RangeCounts, Array]:
        """New counts of these ranges, and which rows lie outside them."""
        outside, size = np.empty(len(scores), bool), 2 * self._range_size + 1

        def count(start: int, stop: int) -> Array:
            counts = np.zeros((size, 1), np.int32) if weights is None else self._zeros(size)
            own = RangeCounts(slot, ranges, counts)
            for first in range(start, stop, GUESSES_PAY_FROM):
                rows = slice(first, min(first + GUESSES_PAY_FROM, stop))
                cells = own.locate(scores[rows], outcomes[rows], self.folded)
                np.equal(cells, own.elsewhere, outside[rows])
                kernels.tables.add_rows(cells, _some(weights, rows), as_counted(counts))
            return counts

        total = reduce(np.add, spread(count, len(scores), GUESSES_PAY_FROM))
        return RangeCounts(slot, ranges, total), outside

    def _guess_range(self, scores: Array, outcomes: Array, outcome: int, known: int) -> Range:
        stride = len(scores) // _SAMPLE
        sample = scores[::stride][outcomes[::stride] == outcome]
        keys = np.sort(to_keys(sample, "probability" if self.folded else "raw"))
        keys = keys[1:][keys[1:] != keys[:-1]]
        looks_crowded = len(keys) * stride > 2 * self.max_bins and 8 * len(keys) > len(sample)
        if not (known or looks_crowded):
            return Range(0)
        return Range.around(keys, self._range_size, self.folded, known)


def _some(weights: Array | None, rows: Array | slice) -> Array | None:
    return None if weights is None else weights[rows]


def _unpack(piece: Entries) -> Entries:
    slots, series, bins = piece.coords
    shifts = series & 63
    return Entries((slots, series >> 7, series >> 6 & 1, bins << shifts, shifts), piece.values)
