"""Scores into histogram bins. `state.score_keys` defines the same keys for readers, in NumPy."""

import numpy as np
from numba import float64, int32, int64, uint64

from streameval.kernels import HALF_BITS, PROBABILITIES, ZERO_GAP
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


@helper
def _range_cell(key: int, positive: bool, ranges: tuple[int, ...], size: int) -> int:
    """The key's place among `size` bins for each outcome, or the one after them. See `state.ranges`."""
    shift = ranges[3] if positive else ranges[0]
    first = ranges[4] if positive else ranges[1]
    gap = ranges[5] if positive else ranges[2]
    offset = uint64(((key + gap if key < 0 else key - gap) >> shift) - first)
    inside = (offset < uint64(size)) & ((key >= gap) | (key < -gap))
    return int32(int64(offset) + (size if positive else 0) if inside else 2 * size)


@helper
def _in_registers(ranges: Array) -> tuple[int, ...]:
    return ranges[0], ranges[1], ranges[2], ranges[3], ranges[4], ranges[5]


@kernel("cells")
def locate(scores: Array, outcomes: Array, folded: bool, ranges: Array, size: int, cells: Array) -> None:
    rules = _in_registers(ranges)
    for row in range(len(scores)):
        cells[row] = _range_cell(_key(scores[row], folded), outcomes[row] != 0, rules, size)


@kernel("buckets", "keys", "hashed", "ranged", "totals", "cells")
def count(
    truth: Array,
    scores: Array,
    weights: Array | None,
    mask: Array | None,
    ignored: int | None,
    layout: Array,
    buckets: Array,
    keys: Array,
    hashed: Array,
    ranged: Array,
    totals: Array,
    cells: Array,
) -> bool:
    """Add two-class rows to a histogram; or for a bad row or lack of room, none, and return False.

    `layout` is the two ranges, the two labels, whether scores are probabilities, and the slot.
    `cells` is scratch space, with an item a row.
    """
    rules, negative, positive, folded, slot = (
        _in_registers(layout),
        layout[6],
        layout[7],
        layout[8] != 0,
        layout[9],
    )
    low, high = PROBABILITIES if folded else (-np.inf, np.inf)
    own_keys, size, counted = stack(_BLOCK, np.int64), len(ranged) // 2, 0
    if len(cells) < len(truth) or len(hashed) < len(keys):
        return False
    for start in range(0, len(truth), _BLOCK):
        labels, block, found = truth[start : start + _BLOCK], scores[start:], cells[start:]
        good, unplaced = True, False
        for index in range(len(labels)):
            label, score, kept = (
                label_of(labels[index]),
                block[index],
                is_kept(truth, mask, ignored, start + index),
            )
            fine = ((label == negative) | (label == positive)) & (score >= low) & (score <= high)
            good &= ~kept | (fine & is_weight(weight_of(weights, start + index)))
            own_keys[index] = _key(score, folded)
            cell = _range_cell(own_keys[index], label == positive, rules, size) if size else int32(0)
            outside = kept & (cell == 2 * size)
            found[index] = ~int32(label == positive) if outside else cell if kept else int32(2 * size)
            counted, unplaced = counted + kept, unplaced | outside
        if not good:
            return False
        for index in range(len(labels) if unplaced else 0):
            if found[index] < 0:
                outcome = ~found[index]
                shift = rules[3] if outcome else rules[0]
                number = place(_series(slot, int64(outcome), shift), own_keys[index] >> shift, buckets, keys)
                if number == 0:
                    return False
                found[index] = -number
    weight = squares = 0.0
    for row in range(len(truth)):
        own = weight_of(weights, row) if cells[row] != 2 * size else 0.0
        if cells[row] < 0:
            bump(hashed, ~cells[row], own)
        else:
            bump(ranged, cells[row], own)
        weight, squares = weight + own, squares + own * own
    _add_totals(totals, counted, weight, squares)
    return True


@helper
def _add_totals(totals: Array, rows: int, weight: float, squares: float) -> None:
    if totals.ndim == 1:
        totals[0] += rows
    else:
        totals[0, 0] += rows
        totals[0, 1] += weight
        totals[0, 2] += squares
