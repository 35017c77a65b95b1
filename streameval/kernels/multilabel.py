"""Multilabel outcomes: 0 for a true negative, then 1 fp, 2 fn, 3 tp, and 4 for an ignored cell."""

from numba import int64, uint64

from streameval.kernels.compiler import Array, helper, kernel

FIELD_BITS = 21  # The fp, fn and tp share one integer, so that one addition counts any of them.
_MOST = 2**FIELD_BITS - 1


@helper
def _is_counted(value: float, mask: Array | None, ignored: int | None, row: int, label: int) -> bool:
    counted = True
    if mask is not None:
        counted = mask[row, label]
    if ignored is not None:
        counted &= value != ignored
    return counted


@helper
def _predict(value: float, cuts: Array | None, low: float, high: float, label: int) -> tuple[bool, bool]:
    """Whether the label is predicted, and whether the value is allowed."""
    if cuts is None:
        return value == 1, (value == 0) | (value == 1)
    return value >= cuts[label], (value >= low) & (value <= high)


@kernel("outcomes", "by_row", "by_label")
def read(
    truth: Array,
    pred: Array,
    mask: Array | None,
    ignored: int | None,
    cuts: Array | None,
    low: float,
    high: float,
    outcomes: Array,
    by_row: Array,
    by_label: Array,
) -> bool:
    """Write each cell's outcome, and count the fp, fn and tp. False if a counted cell is bad.

    `by_label` has the three in one integer, and a row for each `_MOST` rows, lest they overflow.
    """
    good = True
    for row in range(truth.shape[0]):
        totals = by_label[row // _MOST]
        for start in range(0, truth.shape[1], _MOST):
            fields = 0
            for label in range(uint64(start), uint64(min(start + _MOST, truth.shape[1]))):
                actual = truth[row, label]
                counted = _is_counted(actual, mask, ignored, row, label)
                predicted, allowed = _predict(pred[row, label], cuts, low, high, label)
                good &= ~counted | (allowed & ((actual == 0) | (actual == 1)))
                present = actual == 1
                outcomes[row, label] = 2 * int64(present) + int64(predicted) if counted else 4
                field = (
                    (1 << 2 * FIELD_BITS if predicted else 1 << FIELD_BITS) if present else int64(predicted)
                )
                fields += field if counted else 0
                totals[label] += field if counted else 0
            for kind in range(3):
                by_row[kind, row] += fields >> kind * FIELD_BITS & _MOST
    return good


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
