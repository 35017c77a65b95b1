"""Multilabel outcomes: 0 for a true negative, then 1 fp, 2 fn, 3 tp, and 4 for an ignored cell."""

from numba import int64, uint8, uint64

from streameval.kernels.compiler import Array, helper, kernel
from streameval.kernels.tables import is_kept

FIELD_BITS = 21  # The fp, fn and tp share one integer, so that one addition counts any of them.
_MOST = 2**FIELD_BITS - 1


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


@kernel("by_row", "by_label")
def tally(outcomes: Array, by_row: Array, by_label: Array) -> None:
    """Count the fp, fn and tp. `by_label` has the three in one integer, and a row for each `_MOST` rows."""
    for top in range(0, outcomes.shape[0], _MOST):
        for left in range(0, outcomes.shape[1], _MOST):
            totals = by_label[top // _MOST, left : left + _MOST]
            for row in range(uint64(top), uint64(min(top + _MOST, outcomes.shape[0]))):
                line, fields = outcomes[row, left:], 0
                for label in range(len(totals)):
                    field = int64((uint64(1) << uint64(FIELD_BITS * (line[label] & 3))) >> uint64(FIELD_BITS))
                    fields += field
                    totals[label] += field
                for kind in range(3):
                    by_row[kind, row] += fields >> kind * FIELD_BITS & _MOST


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
