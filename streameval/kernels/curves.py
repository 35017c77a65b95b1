"""Scores into histogram bins. `state.score_keys` defines the same keys for readers, in NumPy."""

import numpy as np
from numba import float64, int64, uint32, uint64

from streameval.kernels import AT_ONCE, HALF_BITS, PROBABILITIES, ZERO_GAP
from streameval.kernels.compiler import Array, helper, kernel
from streameval.kernels.intrinsics import bits_of, stack
from streameval.kernels.tables import bump, is_kept, is_weight, label_of, place, weight_of

_BLOCK = 256


@helper
def _key(score: float, folded: bool) -> int:
    upper = folded & (score > 0.5)
    value = min(float64(score), 1.0 - float64(score)) if folded else float64(score)
    magnitude = bits_of(abs(value))
    signed = -magnitude if value < 0 else magnitude
    lower = signed - (HALF_BITS + int64(score <= 0) * ZERO_GAP if folded else 0)
    return HALF_BITS - signed if upper else lower


@helper
def _series(histogram: int, outcome: int, shift: int) -> int:
    return (histogram * 2 + outcome) * 64 + shift


@kernel("buckets", "keys", "numbers")
def intern(
    scores: Array,
    outcomes: Array,
    folded: bool,
    first_slot: int,
    slots: Array | None,
    shifts: Array,
    buckets: Array,
    keys: Array,
    numbers: Array,
    start: int,
) -> int:
    """Like `tables.intern`, for the bins of a flat matrix of scores. An outcome over 1 gets the number -1.

    `shifts` is by slot, from `first_slot` on, then by column and outcome.
    """
    columns, own_keys = shifts.shape[1], stack(_BLOCK, np.int64)
    row, column = divmod(start, columns)
    for first in range(start, len(scores), _BLOCK):
        block = scores[first : first + _BLOCK]
        for index in range(len(block)):
            own_keys[index] = _key(block[index], folded)
        for index in range(len(block)):
            slot, outcome, found = uint64(0), outcomes[uint64(first + index)], 0
            if slots is not None:
                slot = min(uint64(slots[uint64(row)]), uint64(len(shifts) - 1))
            if outcome < 2:
                shift = int64(shifts[slot, uint64(column), outcome])
                series = _series((first_slot + int64(slot)) * columns + column, outcome, shift)
                found = place(series, own_keys[index] >> shift, buckets, keys)
                if found == 0:
                    return first + index
            numbers[uint64(first + index)] = found - 1
            row, column = (row + 1, 0) if column + 1 == columns else (row, column + 1)
    return len(scores)


@kernel("counts", "outside")
def count_ranges(
    scores: Array,
    outcomes: Array,
    weights: Array | None,
    folded: bool,
    shifts: Array,
    firsts: Array,
    counts: Array,
    outside: Array,
) -> None:
    """Count a range of bins for each outcome, from `firsts`, in a half of `counts`; mark the other rows."""
    cells, size = stack(_BLOCK, np.uint32), len(counts) // 2
    shift_0, shift_1, first_0, first_1 = int64(shifts[0]), int64(shifts[1]), firsts[0], firsts[1]
    for start in range(0, len(scores), _BLOCK):
        block, own, marks = scores[start : start + _BLOCK], outcomes[start:], outside[start:]
        for index in range(len(block)):
            key, positive = _key(block[index], folded), own[index] != 0
            offset = uint64((key >> shift_1) - first_1 if positive else (key >> shift_0) - first_0)
            inside = offset < uint64(size)
            cells[index] = uint32(offset) + uint32(size if positive else 0) if inside else uint32(2 * size)
            marks[index] = ~inside
        for index in range(len(block)):
            bump(counts, cells[index], weight_of(weights, start + index))


@kernel("buckets", "keys", "values", "totals")
def count(
    truth: Array,
    scores: Array,
    weights: Array | None,
    mask: Array | None,
    ignored: int | None,
    layout: Array,
    buckets: Array,
    keys: Array,
    values: Array,
    totals: Array,
) -> bool:
    """Add a few two-class rows to a histogram; or for a bad row or lack of room, none, and return False.

    `layout` is the two labels, their two shifts, whether scores are probabilities, and the slot.
    """
    negative, positive, shift_0, shift_1 = layout[0], layout[1], layout[2], layout[3]
    folded, slot = layout[4] != 0, layout[5]
    low, high = PROBABILITIES if folded else (-np.inf, np.inf)
    series, bins, size = stack(AT_ONCE, np.int64), stack(AT_ONCE, np.int64), min(len(truth), AT_ONCE)
    good = size == len(truth) and len(values) >= len(keys)
    for row in range(size):
        label, score, kept = label_of(truth[row]), scores[row], is_kept(truth, mask, ignored, row)
        fine = ((label == negative) | (label == positive)) & (score >= low) & (score <= high)
        good &= ~kept | (fine & is_weight(weight_of(weights, row)))
        shift = shift_1 if label == positive else shift_0
        series[row] = _series(slot, int64(label == positive), shift) if kept else -1
        bins[row] = _key(score, folded) >> shift
    for row in range(size if good else 0):
        if series[row] >= 0:
            bins[row] = place(series[row], bins[row], buckets, keys)
            good &= bins[row] > 0
    for row in range(size if good else 0):
        if series[row] >= 0:
            bump(values, bins[row] - 1, weight_of(weights, row))
            bump(totals, 0, weight_of(weights, row))
    return good
