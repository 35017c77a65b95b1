"""Checks and counts (truth, prediction) pairs in one pass.

The kernels share their leading arguments; None leaves a step out of the compiled code:
- `pred` holds labels, a row of class scores for each truth, or with `cuts`, the positive class's score.
- A lookup turns a label, less the lowest, into its class. Its last item, -1, is for all beyond.
- `cuts` is the threshold, the lowest and highest score allowed, and the positive class.
- `layout` is the lowest label, the number of classes, and the table's row length.
"""

import numpy as np
from numba import int32, int64, uint32, uint64

from streameval.kernels import AT_ONCE
from streameval.kernels.compiler import Array, helper, kernel
from streameval.kernels.intrinsics import prefetch, stack
from streameval.kernels.rows import row_argmax
from streameval.kernels.tables import bump, is_kept, is_weight, label_of, weight_of

_BLOCK = 256  # Short, so that memory is still being fetched while a block is added.
_BEYOND_CACHE = 2**23
_DROPPED, _BAD = 1, 2


@helper
def _class_of(label: int, lookup: Array | None, low: int) -> int:
    if lookup is None:
        return uint64(label_of(label))
    return uint64(int64(lookup[min(uint64(label_of(label) - low), uint64(len(lookup) - 1))]))


@helper
def _predicted(pred: Array, row: int, lookup: Array | None, cuts: Array | None, low: int) -> int:
    if pred.ndim == 2:
        return uint64(row_argmax(pred[row]))
    if cuts is None:
        return _class_of(pred[row], lookup, low)
    score, positive = pred[row], int64(cuts[3])
    inside = (score >= cuts[1]) & (score <= cuts[2])
    return uint64((positive if score >= cuts[0] else 1 - positive) if inside else -1)


@helper
def _locate(
    truth: Array,
    pred: Array,
    weights: Array | None,
    mask: Array | None,
    ignored: int | None,
    truth_lookup: Array | None,
    pred_lookup: Array | None,
    cuts: Array | None,
    layout: Array,
    start: int,
    size: int,
    cells: Array,
) -> int:
    """Write the rows' cells, -1 for a dropped row, and say whether any was dropped or bad."""
    low, classes, stride = layout[0], uint64(uint32(layout[1])), uint32(layout[2])
    dropped = bad = False
    for index in range(uint64(size)):
        row = uint64(start) + index
        actual, predicted = (
            _class_of(truth[row], truth_lookup, low),
            _predicted(pred, row, pred_lookup, cuts, low),
        )
        kept = is_kept(truth, mask, ignored, row)
        cells[index] = int32(uint32(actual) * stride + uint32(predicted)) if kept else int32(-1)
        bad |= kept & ((actual >= classes) | (predicted >= classes) | ~is_weight(weight_of(weights, row)))
        dropped |= ~kept
    return _BAD if bad else _DROPPED if dropped else 0


@kernel("values")
def count(
    truth: Array,
    pred: Array,
    weights: Array | None,
    mask: Array | None,
    ignored: int | None,
    truth_lookup: Array | None,
    pred_lookup: Array | None,
    cuts: Array | None,
    layout: Array,
    values: Array,
    is_scratch: bool,
) -> bool:
    """Add the rows to `values`, or return False for a bad one; then only a scratch table has changed."""
    cells, kept = stack(AT_ONCE, np.int32), stack(AT_ONCE, np.int32)
    block = AT_ONCE if len(truth) <= AT_ONCE else _BLOCK
    for adding in range(1 if is_scratch or len(truth) <= block else 0, 2):
        for start in range(0, len(truth), block):
            size = min(block, len(truth) - start)
            found = _locate(
                truth,
                pred,
                weights,
                mask,
                ignored,
                truth_lookup,
                pred_lookup,
                cuts,
                layout,
                start,
                size,
                cells,
            )
            if found == _BAD:
                return False
            if adding and found == _DROPPED:
                used = 0
                for index in range(size):  # Packed without a branch, which a random mask would mispredict.
                    kept[uint64(used)] = index
                    used += cells[index] >= 0
                for index in range(used):
                    bump(values, cells[uint64(kept[index])], weight_of(weights, start + kept[index]))
            elif adding:
                for index in range(size):
                    bump(values, cells[index], weight_of(weights, start + index))
    return True


@kernel("values", "joint")
def count_jointly(
    truth: Array,
    pred: Array,
    weights: None,
    mask: Array | None,
    ignored: int | None,
    truth_lookup: Array | None,
    pred_lookup: Array | None,
    cuts: Array | None,
    layout: Array,
    values: Array,
    joint: Array,
    halvings: int,
) -> bool:
    """Like `count`, for a small table: one addition to `joint` counts 2 ** `halvings` rows' cells at once.

    `joint` is zeros, with an axis for each of those rows that has one more cell, for a dropped row.
    """
    cells, radix = stack(_BLOCK, np.uint32), len(values) + 1
    for start in range(0, len(truth), _BLOCK):
        size = min(_BLOCK, len(truth) - start)
        found = _locate(
            truth, pred, weights, mask, ignored, truth_lookup, pred_lookup, cuts, layout, start, size, cells
        )
        if found == _BAD:
            return False
        if found == _DROPPED or size < _BLOCK:
            for index in range(_BLOCK):
                cells[index] = min(cells[index], uint32(radix - 1)) if index < size else uint32(radix - 1)
        for index in range(_BLOCK // 2):
            cells[index] = cells[index] * uint32(radix) + cells[index + _BLOCK // 2]
        if halvings == 2:
            for index in range(_BLOCK // 4):
                cells[index] = cells[index] * uint32(radix * radix) + cells[index + _BLOCK // 4]
        if len(truth) * truth.itemsize > _BEYOND_CACHE:
            for index in range(0, _BLOCK >> halvings, 2):
                prefetch(truth, start + 4 * _BLOCK + (index << halvings))
                prefetch(pred, start + 4 * _BLOCK + (index << halvings))
                joint[cells[index]] += 1
                joint[cells[index + 1]] += 1
        else:
            for index in range(_BLOCK >> halvings):
                joint[cells[index]] += 1
    size = len(joint)
    while size > 1:  # Sum out the first axis, after crediting each of its cells.
        size //= radix
        for cell in range(radix):
            block, total = joint[cell * size : (cell + 1) * size], 0
            for index in range(size):
                total += block[index]
            if cell < len(values):
                values[cell] += total
            for index in range(size if cell else 0):
                joint[index] += block[index]
    return True
