"""The table that scores are added to. Its bins may be too fine until they are read: see `coarsening`."""

import operator
from functools import reduce

import numpy as np

from streameval.kernels import curves
from streameval.kernels.keys import extent
from streameval.kernels.threads import spread
from streameval.state.entries import Array, Entries
from streameval.state.keys import _hash_arrays, power_of_two
from streameval.state.layout import TableSpec
from streameval.state.ranges import Range, RangeCounts
from streameval.state.score_keys import to_keys
from streameval.state.table import Addition, Operation, Table, add_rows

_RANGES_PAY_FROM, GUESSES_PAY_FROM = 2**14, 2**17  # Rows.
_SAMPLE = 2048


class Histogram(Table):
    """Its cells are (scores, outcomes), with one matrix row per input row. An outcome over 1 is skipped."""

    dense: RangeCounts | None  # type: ignore[assignment]

    def __init__(self, spec: TableSpec) -> None:
        super().__init__(spec, free_cells=0)
        self.max_bins, self.folded, self.columns = spec.max_bins, spec.folded, spec.shape[0] or 0
        self.shape = (2**64,)
        self._shifts = np.zeros((1, self.columns, 2), np.uint8)
        self._range_size = power_of_two(max(256, 4 * min(self.max_bins, 2**18)))
        self._samples = [np.zeros(0, np.int64)] * 2  # Of each outcome's keys, sorted.

    @property
    def possible_repeats(self) -> int:
        return super().possible_repeats + (len(self.hashed.interner) if self.hashed else 0)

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
        return list(map(self._unpack, super().pieces()))

    def _unpack(self, piece: Entries) -> Entries:
        series, bins = piece.coords
        (slots, columns), shifts = np.divmod(series >> 7, self.columns), series & 63
        return Entries((slots, columns, series >> 6 & 1, bins << shifts, shifts), piece.values)

    def compile_kernels(self, columns: tuple[Array, ...], weighted: bool, may_grow: bool) -> None:
        super().compile_kernels(columns, weighted, may_grow=True)
        scores, outcomes, none = columns[0][:0].ravel(), columns[1][:0].ravel(), np.zeros(0, np.int64)
        curves.intern(scores, outcomes, True, 0, none, self._shifts, *_hash_arrays(1), none, 0)
        if self.columns == 1:
            curves.locate(scores, outcomes, True, np.zeros(6, np.int64), 0, none)

    def stage(self, shape: tuple[int, ...], addition: Addition) -> list[Operation]:
        (scores, outcomes), slots, weights = map(np.ravel, addition.cells), addition.slots, addition.weights
        operations: list[Operation] = []
        if weights is not None:
            self.allow_weights()
        hashed, no_slots = self.hashed_for(self.shape), np.zeros(0, np.int64)
        if isinstance(slots, int):
            where = slots, no_slots, self.shifts(slots)[slots : slots + 1]
        else:
            where = 0, slots, self.shifts(extent(slots)[1])
        if isinstance(slots, int) and self.columns == 1 and len(scores) >= _RANGES_PAY_FROM:
            operations, shifts, rest = self._stage_ranges(slots, scores, outcomes, weights)
            scores, outcomes, weights = scores[rest], outcomes[rest], _some(weights, rest)
            where = slots, no_slots, shifts.reshape(1, 1, 2)
        numbers = hashed.interner.run(curves.intern, len(scores), scores, outcomes, self.folded, *where)
        weights = weights if weights is None or self.columns == 1 else weights.repeat(self.columns)
        return [*operations, add_rows(self.hashed_for(self.shape).values, numbers, weights)]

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
            return [add_rows(held.values, cells, weights)], shifts, rest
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
            counts = self._zeros(size)
            own = RangeCounts(slot, ranges, counts)
            for first in range(start, stop, GUESSES_PAY_FROM):
                rows = slice(first, min(first + GUESSES_PAY_FROM, stop))
                cells = own.locate(scores[rows], outcomes[rows], self.folded)
                np.equal(cells, own.elsewhere, outside[rows])
                operator.call(*add_rows(counts, cells, _some(weights, rows)))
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
