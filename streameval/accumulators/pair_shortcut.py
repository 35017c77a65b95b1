"""The confusion matrix's shortcut: plain batches go through one kernel, straight into a dense block."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from streameval import kernels
from streameval.accumulators.direct import direct_call
from streameval.accumulators.plan import Shortcut
from streameval.errors import InputError
from streameval.inputs.arrays import FLOATS, INTEGERS
from streameval.inputs.pairs import read_shapes
from streameval.inputs.scores import SCORE_RANGE, argmax, to_cube
from streameval.kernels.threads import spread
from streameval.state.entries import Array
from streameval.state.part import Part
from streameval.state.score_keys import cut
from streameval.state.table import MAX_DENSE_CELLS, as_counted

Predictions = Callable[[int, int], Array]  # Of a range of rows, as the kernels take them.
Rules = tuple[Any, ...]  # The kernels' arguments from `ignored` to `layout`.

_WIDEST_LOOKUP = 2**16
_CHUNK = 2**17  # Rows, where they must be copied first.
_BYTES_A_THREAD = 2**21  # Less does not pay for waking a thread.


def open_shortcut(leaf: Any, part: Part, slot: int, rows: int) -> Shortcut | None:
    table, ids, shape, columns = part.tables[0], leaf.labels.ids, part.shape(0), part.columns
    learnt = part.indexes[0] if ids is None else ()
    known = len(learnt)
    if ids is None and known**2 <= MAX_DENSE_CELLS and not part.indexes[0].holds_text:
        ids = part.indexes[0].keys
    if not ids or len(ids) ** 2 > MAX_DENSE_CELLS or not isinstance(ids[0], int):
        return None
    low, high = (0, len(ids) - 1) if isinstance(ids, range) else (min(ids), max(ids))
    dense = table.dense_for(slot, slot, shape, rows) if high - low < _WIDEST_LOOKUP and high < 2**62 else None
    if dense is None:
        return None
    width = len(ids) if leaf.labels.ids else columns if isinstance(ids, range) else 0
    counter = _PairCounter(leaf, ids, width, as_counted(dense.block(slot)), shape[1])
    add = direct_call(counter.count, counter.arguments, counter.weighted, counter.add_many)
    return Shortcut(add, lambda: table.dense is dense and len(learnt) == known and part.columns == columns)


class _PairCounter:
    """`ids` are the labels of the block's rows, in order. Class scores have `width` columns."""

    def __init__(self, leaf: Any, ids: Sequence[int], width: int, values: Array, stride: int) -> None:
        self.leaf, self.width, self.values, self.weighted = leaf, width, values, values.ndim > 1
        self.count = kernels.pairs.count
        low, lookup, ignored = 0, None, leaf.labels.integer_ignored
        if not isinstance(ids, range):
            low, lookup = min(ids), np.full(max(ids) - min(ids) + 2, -1, np.int32)
            lookup[np.array(ids) - low] = np.arange(len(ids))
        layout = np.array([low, len(ids), stride])
        self.for_classes: Rules = ignored, lookup, None, None, np.array([low, width, stride])
        self.by_type: dict[Any, Rules] = {}  # For predictions of the truth's shape.
        if leaf.class_axis is None and leaf.threshold is None:
            self.by_type = dict.fromkeys(INTEGERS, (ignored, lookup, lookup, None, layout))
        elif leaf.class_axis is None:
            for dtype, name in FLOATS.items():
                cuts = np.array(
                    [cut(leaf.threshold, leaf.scale, name), *SCORE_RANGE[leaf.scale], leaf.positive]
                )
                self.by_type[dtype] = ignored, lookup, None, cuts, layout
        self.takes_rows = leaf.threshold is None and leaf.class_axis in (None, 1, -1) and width > 1

    def arguments(self, shape: tuple[int, ...], dtype: Any) -> tuple[Any, ...] | None:
        if shape:
            rules = (
                self.for_classes if self.takes_rows and shape == (self.width,) and dtype in FLOATS else None
            )
        else:
            rules = self.by_type.get(dtype)
        return None if rules is None else (*rules, self.values, False)

    def add_many(self, truth: Array, pred: Array, weights: Array | None, mask: Array | None) -> bool:
        found = (
            self._read(truth, pred)
            if truth.size and truth.dtype in INTEGERS and _is_sliceable(truth)
            else None
        )
        if found is None:
            return False
        (predictions, rules, chunk), truth, size = found, truth.reshape(-1), truth.size
        least = max(1, _BYTES_A_THREAD * size // (8 * size + max(pred.nbytes, 8 * size)))
        if size < 2 * len(self.values):  # Too few rows to pay for scratch tables.
            shares = spread(predictions, size, least if pred.size > size else size)
            predicted = shares[0] if len(shares) == 1 else np.concatenate(shares)
            return self.count(truth.ravel(), predicted, weights, mask, *rules, self.values, False)
        chunk = chunk if truth.flags.c_contiguous else _CHUNK
        tables = spread(
            partial(self._count_share, truth, predictions, weights, mask, rules, chunk), size, least
        )
        for table in tables:
            if table is None:
                return False
            if table is not tables[0]:
                tables[0] += table
        self.values += tables[0]
        return True

    def _count_share(
        self,
        truth: Array,
        predictions: Predictions,
        weights: Any,
        mask: Any,
        rules: Rules,
        chunk: int,
        *share: int,
    ) -> Any:
        table = np.zeros(
            self.values.shape, np.int32 if len(truth) < 2**31 and not self.weighted else self.values.dtype
        )
        for start in range(share[0], share[1], chunk):
            rows = slice(start, min(start + chunk, share[1]))
            extras = (None if extra is None else extra[rows] for extra in (weights, mask))
            arguments = truth[rows].ravel(), predictions(start, rows.stop), *extras, *rules, table
            halvings = 2 if len(table) < 12 else 1
            joint = (len(table) + 1) ** (2 * halvings)
            if not self.weighted and joint <= min(2**18, (rows.stop - start) // 4):
                counted = kernels.pairs.count_jointly(*arguments, np.zeros(joint, np.int32), halvings)
            else:
                counted = self.count(*arguments, True)
            if not counted:
                return None
        return table

    def _read(self, truth: Array, pred: Array) -> tuple[Predictions, Rules, int] | None:
        """The predictions, how to read them, and how many rows to take at a time."""
        try:
            _, axis, one_hot = read_shapes(truth.shape, pred.shape, self.leaf.class_axis, "anything")
        except InputError:
            return None
        if axis is None:
            if pred.dtype not in self.by_type or not _is_sliceable(pred):
                return None
            flat, chunk = pred.reshape(-1), 2**26 if pred.flags.c_contiguous else _CHUNK
            return lambda start, stop: flat[start:stop].ravel(), self.by_type[pred.dtype], chunk
        if (
            one_hot
            or self.leaf.threshold is not None
            or pred.dtype not in FLOATS
            or pred.shape[axis] != self.width
        ):
            return None
        in_place = (
            pred.flags.c_contiguous
            or np.moveaxis(pred, axis, -1).flags.c_contiguous
            or (pred.ndim == 2 and pred.flags.f_contiguous)
        )
        if not in_place and pred.size > self.leaf.most_scores:
            return None
        cube = to_cube(pred, axis)
        return (
            lambda start, stop: argmax(cube, start, np.empty(stop - start, np.int32)),
            self.for_classes,
            _CHUNK,
        )


def _is_sliceable(values: Array) -> bool:
    """Whether flattening it takes no more than a chunk of scratch space."""
    return values.ndim == 1 or values.flags.c_contiguous or values.size <= _CHUNK
