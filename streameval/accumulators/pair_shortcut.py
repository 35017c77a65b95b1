"""The confusion matrix's shortcut: plain batches go through one kernel, straight into a dense block."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy import ndarray

from streameval import kernels
from streameval.accumulators.plan import Shortcut
from streameval.errors import InputError
from streameval.inputs.arrays import FLOATS, INTEGERS, plain_extras, view
from streameval.inputs.pairs import read_shapes
from streameval.inputs.scores import SCORE_RANGE, argmax, to_cube
from streameval.kernels.threads import spread
from streameval.state.entries import Array
from streameval.state.part import Part
from streameval.state.score_keys import cut
from streameval.state.table import as_counted

Predict = Callable[[int, int], Array]  # The predicted labels of a range of rows.

_SCALARS = frozenset((int, bool, str, float, np.int64, np.int32, np.uint8, np.bool_, np.float64, np.str_))
_WIDEST_LOOKUP = 2**16
_SMALL = 2**12
_CHUNK = 2**17
_WORK_A_THREAD = 2**17  # Labels; less does not pay for waking a thread.


class PairCounter:
    """`ids` are the labels in the order of the block's rows."""

    def __init__(self, leaf: Any, ids: Sequence[Any], width: int, block: Array, stride: int) -> None:
        self.leaf, self.ids, self.width, self.stride = leaf, ids, width, stride
        self.values, self.weighted = as_counted(block), block.shape[1] > 1
        self.layout: Array | None = None
        self.lookup: Array | None = None
        self.by_column: Array | None = None
        ignored = leaf.labels.ignore_index
        low, high = (0, len(ids) - 1) if isinstance(ids, range) else (min(ids), max(ids))
        if isinstance(low, str) or high - low >= _WIDEST_LOOKUP or max(-low, high) >= 2**62:
            return
        ignores = isinstance(ignored, int) and ignored < 2**63
        self.layout = np.array([low, high - low + 1, stride, ignores, ignored if ignores else 0])
        if not isinstance(ids, range):
            self.by_column = np.array([*ids, low - 1])  # A row with NaN, -1, takes the last.
            if (np.diff(self.by_column[:-1]) != 1).any():
                self.lookup = np.full(high - low + 2, -1, np.int32)
                self.lookup[self.by_column[:-1] - low] = np.arange(len(ids))

    @classmethod
    def open(cls, leaf: Any, part: Part, slot: int, rows: int) -> Shortcut | None:
        table, ids, shape, columns = part.tables[0], leaf.labels.ids, part.shape(0), part.columns
        learnt = part.indexes[0] if ids is None else ()
        known = len(learnt)
        dense = table.dense_for(slot, slot, shape, rows) if ids or known else None
        if dense is None:
            return None
        if ids is None:
            ids = part.indexes[0].keys
            width = columns if isinstance(ids, range) else 0
        else:
            width = len(ids)
        counter = cls(leaf, ids, width, dense.block(slot), shape[1])
        return Shortcut(
            counter.entry(), lambda: table.dense is dense and len(learnt) == known and part.columns == columns
        )

    def entry(self) -> Callable[[Any, Any, Any, Any], bool]:
        """The two commonest cases, in a closure: at these sizes an attribute lookup shows."""
        count, values, lookup, layout = kernels.pairs.count.short, self.values, self.lookup, self.layout
        takes_labels = self.leaf.threshold is None and self.leaf.class_axis is None
        integers = INTEGERS if takes_labels and layout is not None else frozenset()
        scalars = _SCALARS if takes_labels and not self.weighted else frozenset()
        cells, weighted, general = values.data, self.weighted, self.count
        rows: dict[Any, int] = {}
        columns: dict[Any, int] = {}

        def shortcut(truth: Any, pred: Any, weights: Any, mask: Any) -> bool:
            if type(truth) is not ndarray:
                if type(truth) in scalars and type(pred) in scalars and weights is None and mask is None:
                    try:
                        cells[rows[truth] + columns[pred]] += 1
                    except KeyError:
                        return not columns and fill_positions() and shortcut(truth, pred, None, None)
                    return True
                if (truth := view(truth)) is None:
                    return False
            if type(pred) is not ndarray and (pred := view(pred)) is None:
                return False
            if weights is not None or mask is not None:
                if (extras := plain_extras(weights, mask, truth.shape, weighted)) is None:
                    return False
                weights, mask = extras
            if (
                truth.dtype in integers
                and pred.dtype in integers
                and truth.shape == pred.shape
                and truth.size < _SMALL
            ):
                try:
                    if count.overloads:
                        return count(truth.ravel(), pred.ravel(), weights, mask, lookup, layout, values, 0)
                except TypeError:  # Not compiled for these types yet.
                    pass
            return general(truth, pred, weights, mask)

        def fill_positions() -> bool:
            rows.update((label, at * self.stride) for at, label in enumerate(self.ids))
            rows.pop(self.leaf.labels.ignore_index, None)
            columns.update(zip(self.ids, range(len(self.ids)), strict=True))
            return True

        return shortcut

    def count(self, truth: Array, pred: Array, weights: Array | None, mask: Array | None) -> bool:
        if self.layout is None or truth.dtype not in INTEGERS or not truth.size or not _is_sliceable(truth):
            return False
        predict, layout = self._predictor(truth, pred), self.layout
        if predict is None:
            return False
        if pred.size > truth.size and self.by_column is None:
            layout = (
                np.array([0, pred.size // truth.size, *layout[2:]])
                if self.leaf.labels.ids is None
                else layout
            )
        truth, size = truth.reshape(-1), truth.size
        least = max(1, _WORK_A_THREAD * 4 * size // (3 * size + pred.size))
        if size < max(_SMALL, 2 * len(self.values)):  # Too few rows to pay for scratch tables.
            shares = spread(predict, size, least)
            predicted = shares[0] if len(shares) == 1 else np.concatenate(shares)
            return kernels.pairs.count(
                truth.ravel(), predicted, weights, mask, self.lookup, layout, self.values, 0
            )
        tables = spread(partial(self._count_share, truth, predict, weights, mask, layout), size, least)
        if any(table is None for table in tables):
            return False
        for table in tables[1:]:
            tables[0] += table
        self.values += tables[0]
        return True

    def _count_share(
        self, truth: Array, predict: Predict, weights: Any, mask: Any, layout: Array, start: int, stop: int
    ) -> Any:
        copies = 4 if self.values.size <= 1024 else 1
        narrow = copies == 1 and not self.weighted and len(truth) < 2**31
        table = np.zeros(
            (copies * len(self.values), *self.values.shape[1:]), np.int32 if narrow else self.values.dtype
        )
        for first in range(start, stop, _CHUNK):
            rows = slice(first, min(first + _CHUNK, stop))
            extras = (None if extra is None else extra[rows] for extra in (weights, mask))
            if not kernels.pairs.count(
                truth[rows].ravel(), predict(first, rows.stop), *extras, self.lookup, layout, table, copies
            ):
                return None
        return table if copies == 1 else table.reshape(copies, *self.values.shape).sum(axis=0)

    def _predictor(self, truth: Array, pred: Array) -> Predict | None:
        leaf = self.leaf
        try:
            _, axis, one_hot = read_shapes(truth.shape, pred.shape, leaf.class_axis, "anything")
        except InputError:
            return None
        if axis is None and _is_sliceable(pred):
            flat = pred.reshape(-1)
            if leaf.threshold is None:
                return (lambda start, stop: flat[start:stop].ravel()) if pred.dtype in INTEGERS else None
            if pred.dtype in FLOATS:
                limits = (
                    cut(leaf.threshold, leaf.scale, FLOATS[pred.dtype]),
                    *SCORE_RANGE[leaf.scale],
                    leaf.positive,
                )

                def compare(start: int, stop: int) -> Array:
                    positions = np.empty(stop - start, np.int32)
                    kernels.scores.at_threshold(flat[start:stop].ravel(), *limits, positions)
                    return self._as_labels(positions)

                return compare
        if axis is None or one_hot or leaf.threshold is not None or pred.dtype not in FLOATS:
            return None
        fits = pred.shape[axis] == self.width or (
            leaf.labels.ids is None and 1 < pred.shape[axis] < self.width
        )
        if not fits or not (pred.flags.forc or pred.size <= leaf.most_scores):
            return None
        cube = to_cube(pred, axis)
        return lambda start, stop: self._as_labels(argmax(cube, start, np.empty(stop - start, np.int32)))

    def _as_labels(self, positions: Array) -> Array:
        return positions if self.by_column is None else self.by_column.take(positions)


def _is_sliceable(values: Array) -> bool:
    """Whether flattening it takes no more than a chunk of scratch space."""
    return values.ndim == 1 or values.flags.c_contiguous or values.size <= _CHUNK
