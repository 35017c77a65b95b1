"""Scores into histogram bins. `state.score_keys` defines the same keys for readers, in NumPy."""

import numpy as np

from streameval.kernels.compiler import Array, float64, helper, int64, intrinsics, kernel, uint64
from streameval.kernels.keys import place

HALF_BITS = 0x3FE0000000000000
ZERO_GAP = 2**53  # Keeps the key of exactly 0 out of the bin of the tiniest probabilities.

_BLOCK = 256


@helper
def _key(score: float, folded: bool) -> int:
    upper = folded & (score > 0.5)
    value = min(float64(score), 1.0 - float64(score)) if folded else float64(score)
    magnitude = intrinsics.bits_of(abs(value))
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
    slots: Array,
    shifts: Array,
    buckets: Array,
    keys: Array,
    numbers: Array,
    start: int,
) -> int:
    """Like `keys.intern`, for the bins of a flat matrix of scores. An outcome over 1 gets the number -1.

    `slots` is empty if all rows are in `first_slot`. `shifts` is by slot, from `first_slot` on, then by
    column and outcome.
    """
    columns, own_keys = shifts.shape[1], intrinsics.stack(_BLOCK, np.int64)
    row, column = divmod(start, columns)
    for first in range(start, len(scores), _BLOCK):
        block = scores[first : first + _BLOCK]
        for index in range(len(block)):
            own_keys[index] = _key(block[index], folded)
        for index in range(len(block)):
            slot, outcome, found = uint64(0), outcomes[uint64(first + index)], 0
            if len(slots):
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


@helper
def _range_cell(key: int, positive: bool, ranges: tuple[int, ...], size: int) -> int:
    """The key's place among `size` bins for each outcome, or the one after them. See `state.ranges`."""
    shift = ranges[3] if positive else ranges[0]
    first = ranges[4] if positive else ranges[1]
    gap = ranges[5] if positive else ranges[2]
    offset = uint64(((key + gap if key < 0 else key - gap) >> shift) - first)
    inside = (offset < uint64(size)) & ((key >= gap) | (key < -gap))
    return int64(offset) + (size if positive else 0) if inside else 2 * size


@helper
def _in_registers(ranges: Array) -> tuple[int, ...]:
    return ranges[0], ranges[1], ranges[2], ranges[3], ranges[4], ranges[5]


@kernel("cells")
def locate(scores: Array, outcomes: Array, folded: bool, ranges: Array, size: int, cells: Array) -> None:
    rules = _in_registers(ranges)
    for row in range(len(scores)):
        cell = _range_cell(_key(scores[row], folded), outcomes[row] != 0, rules, size)
        cells[row] = cell if outcomes[row] < 2 else -1
