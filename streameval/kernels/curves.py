"""Scores into histogram keys. `state.score_keys` defines the same keys for readers, in NumPy."""

import numpy as np
from numba import float64, int64, uint64

from streameval.kernels.compiler import Array, helper, kernel
from streameval.kernels.intrinsics import bits_of
from streameval.kernels.tables import bump, is_kept, is_weight, place, weight_of

_HALF_BITS = 0x3FE0000000000000


@helper
def _key(score: float, folded: bool) -> int:
    upper = folded & (score > 0.5)
    value = 1.0 - float64(score) if upper else float64(score)
    magnitude = bits_of(abs(value))
    signed = -magnitude if value < 0 else magnitude
    return _HALF_BITS - signed if upper else signed - (_HALF_BITS if folded else 0)


@kernel("keys")
def to_keys(scores: Array, folded: bool, keys: Array) -> None:
    for row in range(len(scores)):
        keys[row] = _key(scores[row], folded)


@kernel("series", "bins")
def coarsen(
    keys: Array, outcomes: Array, slots: Array | None, shifts: Array, series: Array, bins: Array
) -> None:
    """Shift each key as its histogram is shifted, and pack its column, shift and outcome into `series`."""
    for row in range(keys.shape[0]):
        slot = uint64(0)
        if slots is not None:
            slot = min(uint64(slots[row]), uint64(len(shifts) - 1))
        for column in range(keys.shape[1]):
            shift = shifts[slot, column]
            bins[row, column] = keys[row, column] >> shift
            series[row, column] = (column * 64 + shift) * 2 + outcomes[row, column]


@kernel("buckets", "keys", "values", "totals")
def count(
    truth: Array,
    scores: Array,
    weights: Array | None,
    mask: Array | None,
    layout: Array,
    buckets: Array,
    keys: Array,
    values: Array,
    totals: Array,
    total_cell: int,
) -> bool:
    """Add a two-class batch to a histogram, or return False, for a bad row or lack of room, and add none.

    `layout` is the two labels, whether a label is ignored, and which, whether scores are probabilities,
    the shift, the histogram's first series, and the most entries that it may come to hold.
    """
    negative, positive, ignores, ignored = layout[0], layout[1], layout[2] != 0, layout[3]
    folded, shift, series = layout[4] != 0, layout[5], layout[6]
    low, high = (-0.01, 1.01) if folded else (-np.inf, np.inf)
    good = keys[0, 0] + len(truth) < min(len(keys), len(values), layout[7])
    for row in range(len(truth)):
        label = int64(truth[row])
        fine = ((label == negative) | (label == positive)) & (scores[row] >= low) & (scores[row] <= high)
        kept = is_kept(truth, mask, None, row) & ~(ignores & (label == ignored))
        good &= ~kept | (fine & is_weight(weight_of(weights, row)))
    if not good:
        return False
    for row in range(len(truth)):
        label = int64(truth[row])
        if is_kept(truth, mask, None, row) & ~(ignores & (label == ignored)):
            found = place(series + (label == positive), _key(scores[row], folded) >> shift, buckets, keys)
            bump(values, found - 1, weight_of(weights, row))
            bump(totals, total_cell, weight_of(weights, row))
    return True
