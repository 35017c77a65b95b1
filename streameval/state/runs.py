"""Sets of labels as aligned runs of 2 ** level, so that "all labels but these few" takes little room."""

from collections.abc import Sequence

import numpy as np

from streameval.state.entries import Array


def unlisted_runs(rows: Array, labels: Array, row_count: int, width: int) -> Array:
    """The row, first label and level of runs that cover the labels which each row does not list.

    `rows` and `labels` are sorted by row, then by label.
    """
    firsts = np.searchsorted(rows, np.arange(row_count + 1))
    row = np.insert(rows, firsts[:-1], np.arange(row_count))
    low, high = np.insert(labels + 1, firsts[:-1], 0), np.insert(labels, firsts[1:], width)
    found, level = [np.zeros((3, 0), np.int64)], 0
    while (is_open := low < high).any():
        row, low, high = row[is_open], low[is_open], high[is_open]
        for odd, first in (low & 1 == 1, low), (high & 1 == 1, high - 1):
            found.append(np.stack([row[odd], first[odd] << level, np.full(odd.sum(), level)]))
        low, high, level = (low + 1) >> 1, high >> 1, level + 1
    return np.concatenate(found, axis=1)


def sum_runs(coords: Sequence[Array], levels: Array, values: Array, shape: tuple[int, ...]) -> Array:
    """For each label, the sum of the `values` of the runs that hold it. No run is repeated.

    Labels are the last axis of `shape`, and the last of the `coords` is each run's first label.
    """
    sums, (*others, width) = np.zeros((*shape, values.shape[1]), values.dtype), shape
    for level in np.unique(levels).tolist():
        own = np.zeros((*others, (width >> level) + 1, values.shape[1]), values.dtype)
        *places, firsts = (axis[levels == level] for axis in coords)
        own[*places, firsts >> level] = values[levels == level]
        with np.errstate(over="ignore"):  # Squares may be infinite.
            sums += own.take(np.arange(width) >> level, -2)
    return sums
