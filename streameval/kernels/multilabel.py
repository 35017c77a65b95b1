"""Multilabel outcomes: 0 for a true negative, then 1 fp, 2 fn, 3 tp, and 4 for an ignored cell."""

import numpy as np
from numba import float64, int64, uint8, uint64

from streameval.kernels.compiler import Array, helper, kernel
from streameval.kernels.intrinsics import count_ones, stack, word_at
from streameval.kernels.tables import is_kept

_LOW_BITS = np.uint64(0x0101010101010101)
_LINES, _WORDS = 255, 512
_SUMS = 3 * _WORDS
_BLOCK = 1024


@helper
def _predict(value: float, cuts: Array | None, low: float, high: float, index: int) -> tuple[bool, bool]:
    """Whether the label is predicted, and whether the value is allowed."""
    if cuts is None:
        return value == 1, (value == 0) | (value == 1)
    return value >= cuts[index], (value >= low) & (value <= high)


@kernel("outcomes")
def read(
    truth: Array,
    pred: Array,
    mask: Array | None,
    ignored: int | None,
    cuts: Array | None,
    period: int,
    low: float,
    high: float,
    outcomes: Array,
) -> bool:
    """Write the outcomes of flat cells; False if a counted one is bad. `cuts` repeat every `period` cells."""
    good = True
    for start in range(0, len(truth), period):
        actual, scores, out = truth[start : start + period], pred[start:], outcomes[start:]
        for index in range(len(actual)):
            value = actual[index]
            counted = is_kept(truth, mask, None, start + index)
            if ignored is not None:
                counted &= value != ignored
            predicted, allowed = _predict(scores[index], cuts, low, high, index)
            good &= ~counted | (allowed & ((value == 0) | (value == 1)))
            out[index] = uint8(2 * (value == 1) + predicted) if counted else uint8(4)
    return good


@kernel("by_line", "by_column")
def tally(outcomes: Array, by_line: Array, by_column: Array) -> None:
    """Add up the fp, fn and tp of each line and each column of a flat matrix, eight cells at a time.

    `outcomes` has eight bytes to spare. A column is counted in one byte, which holds `_LINES` lines.
    """
    lines, width, sums = by_line.shape[1], by_column.shape[1], stack(_SUMS, np.uint64)
    for left in range(0, width if len(outcomes) >= lines * width + 8 else 0, 8 * _WORDS):
        columns = min(8 * _WORDS, width - left)
        words = (columns + 7) // 8
        last = _LOW_BITS >> uint64(8 * (8 * words - columns))
        for top in range(0, lines, _LINES):
            for word in range(3 * words):
                sums[word] = 0
            fps, fns, tps = sums[:words], sums[words:], sums[2 * words :]
            for line in range(uint64(top), uint64(min(top + _LINES, lines))):
                start, fp, fn, tp = int64(line) * width + left, 0, 0, 0
                for word in range(words):
                    cells, used = (
                        word_at(outcomes, start + 8 * word),
                        last if word == words - 1 else _LOW_BITS,
                    )
                    predicted, actual = cells & used, cells >> uint64(1) & used
                    both = predicted & actual
                    fps[word] += predicted ^ both
                    fns[word] += actual ^ both
                    tps[word] += both
                    fp, fn, tp = fp + count_ones(predicted), fn + count_ones(actual), tp + count_ones(both)
                by_line[0, line] += fp - tp
                by_line[1, line] += fn - tp
                by_line[2, line] += tp
            for kind in range(3):
                totals, own = by_column[kind, left:], sums[kind * words :]
                for column in range(columns):
                    totals[column] += own[column >> 3] >> uint64(8 * (column & 7)) & uint64(255)


@kernel("sums", in_any_order=True)
def weigh(outcomes: Array, row_stride: int, label_stride: int, weights: Array, sums: Array) -> None:
    """Add up the rows' weights and their squares, by label and by outcome, with the ignored cells first."""
    own = stack(_BLOCK, np.uint8)
    for start in range(0, len(weights), _BLOCK):
        block = weights[start : start + _BLOCK]
        for label in range(len(sums)):
            for row in range(len(block)):
                own[row] = outcomes[uint64((start + row) * row_stride + label * label_stride)]
            for outcome in range(1, 5):
                weight = squares = 0.0
                for row in range(len(block)):
                    part = float64(block[row]) if own[row] == outcome else 0.0
                    weight, squares = weight + part, squares + part * part
                sums[label, outcome & 3, 0] += weight
                sums[label, outcome & 3, 1] += squares


@kernel("marks", "cells", "by_row")
def read_sparse(
    true_rows: Array,
    true_labels: Array,
    pred_rows: Array,
    pred_labels: Array,
    marks: Array,
    cells: Array,
    by_row: Array,
) -> int:
    """From the listed cells, sorted by row, write the row, label and outcome of each that is in either list.

    `marks` is a zero for each label. Returns how many there are, and counts each row's fp, fn and tp.
    """
    true_at = pred_at = written = 0
    last = uint64(len(marks) - 1)
    for row in range(by_row.shape[1]):
        first = written
        while true_at < len(true_rows) and true_rows[true_at] == row:
            label = min(uint64(true_labels[true_at]), last)
            cells[1, written] = label
            written, true_at, marks[label] = written + (marks[label] == 0), true_at + 1, 2
        while pred_at < len(pred_rows) and pred_rows[pred_at] == row:
            label = min(uint64(pred_labels[pred_at]), last)
            cells[1, written] = label
            written, pred_at, marks[label] = written + (marks[label] == 0), pred_at + 1, marks[label] | 1
        for cell in range(first, written):
            cells[0, cell], cells[2, cell] = row, marks[cells[1, cell]]
            by_row[cells[2, cell] - 1, row] += 1
            marks[cells[1, cell]] = 0
    return written
