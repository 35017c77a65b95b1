"""Consecutive bins of a two-class histogram, counted without hashing. Other scores go to the hash table."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streameval.kernels import curves
from streameval.state.entries import Array, Entries, concatenate

_NOWHERE = -(2**63)  # Only NaN would have a key in the range that starts here.
_EXPONENT = 52  # The bits below a float's exponent.


class Range(NamedTuple):
    """One outcome's bins of 2 ** `shift` keys, from the bin `first` on.

    Keys nearer to 0 than `gap` are skipped: between the smallest logits of each sign lie most floats.
    """

    shift: int
    first: int = _NOWHERE
    gap: int = 0

    @classmethod
    def around(cls, keys: Array, size: int, folded: bool, shift: int = 0) -> "Range":
        """`size` bins amid a sorted sample. Without a shift, they span all but its ends, such as 0 and 1."""
        if len(keys) < 8:
            return cls(shift)
        gap = 0 if folded else int(np.sort(np.abs(keys))[2]) >> _EXPONENT << _EXPONENT
        keys = (keys - np.sign(keys) * gap)[np.abs(keys) >= gap]
        low, high = int(keys[1]), int(keys[-3])
        own = shift or ((high - low) // size).bit_length()
        if gap and own > _EXPONENT:
            return cls(shift)
        middle = (low + high) // 2 if (high - low) >> own < size else int(keys[len(keys) // 2])
        return cls(own, max((middle >> own) - size // 2, _NOWHERE + 64) // 64 * 64, gap)

    @property
    def is_somewhere(self) -> bool:
        return self.first != _NOWHERE

    def coarsened(self, counts: Array, max_bins: int) -> tuple["Range", Array]:
        """Bins joined in pairs while too many are occupied."""
        shift, first, most = self.shift, self.first, _EXPONENT if self.gap else 63
        while np.count_nonzero(counts[:, 0]) > max_bins and first % 2 == 0 and shift < most:
            counts, shift, first = counts[::2] + counts[1::2], shift + 1, first // 2
        return Range(shift, first, self.gap), counts

    def entries(self, slot: int, outcome: int, counts: Array) -> Entries:
        """With the coordinates that a histogram's hash table has."""
        used = (counts[:, 0] != 0).nonzero()[0]
        bins, values = used + self.first, counts[used]
        if self.gap:
            bins += np.where(bins < 0, -1, 1) * (self.gap >> self.shift)
        coords = np.full(len(used), (slot * 2 + outcome) * 64 + self.shift), bins
        return Entries(coords, values.astype(np.int64) if values.dtype.kind == "i" else values)


class RangeCounts(NamedTuple):
    """`values` has each outcome's bins, then one row for all that the ranges do not count."""

    slot: int
    ranges: Sequence[Range]
    values: Array

    @property
    def by_outcome(self) -> Array:
        return self.values[:-1].reshape(2, -1, self.values.shape[1])

    @property
    def elsewhere(self) -> int:
        return len(self.values) - 1

    def locate(self, scores: Array, outcomes: Array, folded: bool) -> Array:
        """Each score's row of `values`."""
        cells = np.empty(len(scores), np.int64)
        curves.locate(scores, outcomes, folded, np.ravel(self.ranges), self.elsewhere // 2, cells)
        return cells

    def entries(self) -> Entries:
        pairs = enumerate(zip(self.ranges, self.by_outcome, strict=True))
        return concatenate([own.entries(self.slot, outcome, counts) for outcome, (own, counts) in pairs])
