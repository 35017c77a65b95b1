"""The table that scores are added to. Its bins may be too fine until they are read: see `coarsening`."""

import numpy as np

from streameval import kernels
from streameval.kernels.threads import spread
from streameval.state.entries import Array, Entries
from streameval.state.keys import power_of_two
from streameval.state.layout import TableSpec
from streameval.state.score_keys import to_keys
from streameval.state.table import Cells, Operation, Table, as_counted

_SERIES = 128  # In a column: 2 outcomes, 64 shifts.
_RANGES_PAY_FROM = 2**17
_SAMPLE = 2048
_NO_RANGE = -(2**63)  # Only NaN would have a key in the range that starts here.


class Histogram(Table):
    """Takes `Cells((scores, outcomes))`: matrices with a row a row. An outcome over 1 is not counted."""

    def __init__(self, spec: TableSpec) -> None:
        super().__init__(spec, credit=0)
        self.max_bins, self.folded, self.columns = spec.max_bins, spec.folded, spec.shape[0] or 0
        self.shape = self.columns * _SERIES, 2**64
        self._shifts = np.zeros((1, self.columns, 2), np.uint8)

    @property
    def clutter(self) -> int:
        return super().clutter + (len(self.hashed.interner) if self.hashed else 0)

    def shifts(self, last_slot: int) -> Array:
        """Lower bounds on the shift, by slot, column and outcome."""
        if (missing := last_slot + 1 - len(self._shifts)) > 0:
            self._shifts = np.pad(self._shifts, ((0, max(missing, len(self._shifts))), (0, 0), (0, 0)))
        return self._shifts

    def pieces(self) -> list[Entries]:
        return list(map(_unpack, super().pieces()))

    def stage(
        self, slots: int | Array, shape: tuple[int, ...], cells: Cells, weights: Array | None
    ) -> list[Operation]:
        scores, outcomes = cells.coords[0].ravel(), cells.coords[1].ravel()
        operations: list[Operation] = []
        self.prepare_for(weights)
        hashed = self.hashed_for(self.shape)
        where: tuple[int, Array | None, Array]
        if not isinstance(slots, int):
            where = 0, slots, self.shifts(kernels.tables.extent(slots)[1])
        else:
            where = slots, None, self.shifts(slots)[slots : slots + 1]
            if self.columns == 1 and len(scores) >= _RANGES_PAY_FROM and outcomes.max() < 2:
                shifts, pieces, rest = self._count_ranges(slots, scores, outcomes, weights)
                operations = [(where[2].__setitem__, ..., shifts), (self.spilled.extend, pieces)]
                where = slots, None, shifts.reshape(1, 1, 2)
                scores, outcomes, weights = (
                    scores[rest],
                    outcomes[rest],
                    None if weights is None else weights[rest],
                )
        numbers = hashed.interner.run(
            kernels.curves.intern, len(scores), scores, outcomes, self.folded, *where
        )
        weights = weights if weights is None or self.columns == 1 else weights.repeat(self.columns)
        return [*operations, self.addition(self.hashed_for(self.shape).values, numbers, weights)]

    def _count_ranges(
        self, slot: int, scores: Array, outcomes: Array, weights: Array | None
    ) -> tuple[Array, list[Entries], Array]:
        """Count most of a large batch without hashing, in a range of bins for each outcome.

        Returns the shifts that this proves, the entries, and the rows that are left.
        """
        shifts, size = self._shifts[slot, 0].copy(), power_of_two(max(256, 4 * min(self.max_bins, 2**18)))
        guesses = [
            self._guess_range(scores, outcomes, outcome, int(shifts[outcome]), size) for outcome in (0, 1)
        ]
        guessed, firsts = np.array(guesses).T.copy()
        outside = np.ones(len(scores), bool)

        def count(start: int, stop: int) -> Array:
            counts = (
                np.zeros((2 * size + 1, 3), np.float64)
                if weights is not None
                else np.zeros((2 * size + 1, 1), np.int32)
            )
            share = scores[start:stop], outcomes[start:stop], None if weights is None else weights[start:stop]
            kernels.curves.count_ranges(
                *share, self.folded, guessed, firsts, as_counted(counts), outside[start:stop]
            )
            return counts

        pieces = []
        if (firsts != _NO_RANGE).any():
            both = sum(spread(count, len(scores), _RANGES_PAY_FROM))[:-1].reshape(2, size, -1)  # type: ignore[index]
            for outcome, (counts, (shift, first)) in enumerate(zip(both, guesses, strict=True)):
                proven = shift == shifts[outcome]
                while np.count_nonzero(counts[:, 0]) > self.max_bins and first % 2 == 0 and shift < 63:
                    counts, shift, first, proven = counts[::2] + counts[1::2], shift + 1, first // 2, True
                if not proven:  # The guess may be too coarse.
                    outside |= outcomes == outcome
                    continue
                shifts[outcome], used = shift, (counts[:, 0] != 0).nonzero()[0]
                coords = np.full(len(used), slot), np.full(len(used), outcome * 64 + shift), used + first
                values = counts[used]
                pieces.append(Entries(coords, values if weights is not None else values.astype(np.int64)))
        return shifts, pieces, outside.nonzero()[0]

    def _guess_range(
        self, scores: Array, outcomes: Array, outcome: int, known: int, size: int
    ) -> tuple[int, int]:
        """The shift and first bin with which `size` bins span a sample, but for its ends, such as 0 and 1."""
        stride = len(scores) // _SAMPLE
        sample = scores[::stride][outcomes[::stride] == outcome]
        keys = np.sort(to_keys(sample, "probability" if self.folded else "raw"))
        keys = keys[1:][keys[1:] != keys[:-1]]
        if len(keys) < 8 or not (
            known or (len(keys) * stride > 2 * self.max_bins and 8 * len(keys) > len(sample))
        ):
            return known, _NO_RANGE
        low, high = int(keys[1]), int(keys[-3])
        shift = known or ((high - low) // size).bit_length()
        middle = (low + high) // 2 if (high - low) >> shift < size else int(keys[len(keys) // 2])
        return shift, max((middle >> shift) - size // 2, _NO_RANGE + 64) // 64 * 64


def _unpack(piece: Entries) -> Entries:
    slots, series, bins = piece.coords
    shifts = series & 63
    return Entries((slots, series >> 7, series >> 6 & 1, bins << shifts, shifts), piece.values)
