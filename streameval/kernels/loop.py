"""The two loops over rows that have one true class. A kind supplies `encode_row`."""

from typing import Any

import numpy as np

from streameval.kernels.compiler import Array, helper, int64, intrinsics, kernel, uint32, uint64
from streameval.kernels.rules import BAD_TRUTH, SKIPPED, TruthRule, is_below, is_ignored

encode_row: Any = None  # (true class, prediction, settings, log, place in the log) -> cell. See `using`.

_BLOCK = 256  # Short, so that memory is still being fetched while a block is added.
_HALF = _BLOCK // 2
_AHEAD = 4 * _BLOCK


@helper
def _if_counted(value: int, label: int, rule: TruthRule) -> int:
    """`value` for a row with this true label, or else why the row does not count."""
    return SKIPPED if is_ignored(label, rule) else value if is_below(label, rule.classes) else BAD_TRUTH


@helper
def _cell_of(
    truth: Array, pred: Array, row: int, rule: TruthRule, settings: Any, log: Any, place: int
) -> int:
    label, cell = truth[row], 0
    # One number costs less to encode than a branch would, which keeps the loop out of vectors.
    if (pred.ndim == 1) | (_if_counted(0, label, rule) == 0):
        cell = encode_row(
            int64(label) if is_below(label, rule.classes) else 0, pred[row], settings, log, place
        )
    return _if_counted(cell, label, rule)


@kernel("log", sized_by="pred")
def encode(truth: Array, pred: Array, rule: TruthRule, settings: Any, log: tuple[Array, ...], at: int) -> int:
    """Write each row's cell to the log, from `at` on. Returns the lowest, which tells if a row is bad."""
    cells, lowest = log[0], 0
    for row in range(len(truth)):
        place = uint64(at + row)
        cell = _cell_of(truth, pred, row, rule, settings, log, place)
        cells[place] = cell
        lowest = min(lowest, cell)
    return lowest


@kernel("counts", "joint", sized_by="pred")
def count(truth: Array, pred: Array, rule: TruthRule, settings: Any, counts: Array, joint: Array) -> int:
    """Like `encode`, but add the rows to `counts`, whose last cell is for skipped rows.

    `joint` is empty, or zeros for every two cells. One addition to it counts two rows, in half the time.
    """
    cells, size, lowest = intrinsics.stack(_BLOCK, np.uint32), len(counts), 0
    encoded = intrinsics.stack(_BLOCK, np.int64)
    for start in range(0, len(truth), _BLOCK):
        rows = min(_BLOCK, len(truth) - start)
        if pred.ndim > 1:  # Encoding a row of scores cannot be vectorised, so it gets a loop of its own.
            for index in range(rows):
                label = truth[uint64(start + index)]
                encoded[index] = _if_counted(int64(label), label, rule)
            for index in range(rows):
                if encoded[index] >= 0:
                    encoded[index] = encode_row(
                        encoded[index], pred[uint64(start + index)], settings, None, 0
                    )
        for index in range(rows):
            row = uint64(start + index)
            cell = encoded[index] if pred.ndim > 1 else _cell_of(truth, pred, row, rule, settings, None, row)
            cells[index] = min(uint64(cell), uint64(size - 1))
            lowest = min(lowest, cell)
        if len(joint) and rows == _BLOCK:
            for index in range(_HALF):
                cells[index] = cells[index] * uint32(size) + cells[index + _HALF]
            for index in range(0, _HALF, 4):
                intrinsics.prefetch(truth, start + _AHEAD + 2 * index)
                intrinsics.prefetch(pred, start + _AHEAD + 2 * index)
                for offset in range(4):
                    joint[cells[index + offset]] += 1
        else:
            for index in range(rows):
                counts[cells[index]] += 1
    for first in range(uint64(len(joint) // size)):
        total = 0
        for second in range(uint64(size)):
            both = joint[first * uint64(size) + second]
            counts[second] += both
            total += both
        counts[first] += total
    return lowest
