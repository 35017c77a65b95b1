"""Checks and counts (truth, prediction) pairs in one pass."""

import numpy as np
from numba import int64, uint64

from streameval.kernels.compiler import Array, helper, kernel
from streameval.kernels.intrinsics import stack
from streameval.kernels.tables import bump, is_weight, weight_of

_BLOCK = 2048


@helper
def position_of(label: int, low: int, span: int, lookup: Array | None) -> int:
    """A label's class, or a negative number."""
    offset = int64(label) - low
    inside = uint64(offset) < uint64(span)
    if lookup is None:
        return offset if inside else -1
    return int64(lookup[uint64(offset if inside else span)])


@helper
def is_kept(mask: Array | None, row: int) -> bool:
    if mask is None:
        return True
    return mask[uint64(row)]


@helper
def _locate(
    truth: Array,
    pred: Array,
    weights: Array | None,
    mask: Array | None,
    lookup: Array | None,
    layout: Array,
    start: int,
    cells: Array,
    copy_stride: int,
) -> int:
    """Write a block's cells, -1 for a dropped row. Returns 2 or more for a bad row, 1 for a dropped one."""
    low, span, stride, ignores, ignored = layout[0], layout[1], layout[2], layout[3] != 0, layout[4]
    state = 0
    for index in range(uint64(min(_BLOCK, len(truth) - start))):
        row = uint64(start) + index
        actual, predicted = (
            position_of(truth[row], low, span, lookup),
            position_of(pred[row], low, span, lookup),
        )
        kept = is_kept(mask, row) & ~(ignores & (int64(truth[row]) == ignored))
        good = ((actual | predicted) >= 0) & is_weight(weight_of(weights, row))
        cell = (
            np.int32(actual) * np.int32(stride) + np.int32(predicted) + int64(index & uint64(3)) * copy_stride
        )
        cells[index] = cell if kept else -1
        state |= (0 if good else 2) if kept else 1
    return state


@kernel("values")
def count(
    truth: Array,
    pred: Array,
    weights: Array | None,
    mask: Array | None,
    lookup: Array | None,
    layout: Array,
    values: Array,
    copies: int,
) -> bool:
    """Add the rows to `values`, or return False at a bad one.

    `layout` is the lowest label, the span of labels, the table's row length, whether a label is
    ignored, and which. With `copies` 0, `values` is live, and a bad batch leaves it alone. Otherwise it
    is a scratch table of 1 or 4 copies: four keep runs of one cell from waiting on each other.
    """
    cells = stack(_BLOCK, np.int32)
    copy_stride = len(values) // 4 if copies == 4 else 0
    for adding in range(0 if copies == 0 and len(truth) > _BLOCK else 1, 2):
        for start in range(0, len(truth), _BLOCK):
            state = _locate(truth, pred, weights, mask, lookup, layout, start, cells, copy_stride)
            if state > 1:
                return False
            size = min(_BLOCK, len(truth) - start) * adding
            if state == 0:
                for index in range(size):
                    bump(values, cells[index], weight_of(weights, start + index))
                continue
            kept = stack(_BLOCK, np.int32)  # Packed without a branch, which a random mask would mispredict.
            used = 0
            for index in range(size):
                kept[uint64(used)] = index
                used += cells[index] >= 0
            for index in range(used):
                bump(values, cells[uint64(kept[index])], weight_of(weights, start + kept[index]))
    return True
