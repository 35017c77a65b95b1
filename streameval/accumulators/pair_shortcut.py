"""The confusion matrix's shortcut: plain batches go through one kernel, straight into a dense block."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy import ndarray

from streameval import kernels
from streameval.accumulators.direct import direct_call, flat_extras
from streameval.accumulators.plan import MAX_ID, Shortcut
from streameval.errors import InputError
from streameval.inputs.arrays import FLOATS, KERNEL_TYPES, READY, for_kernels
from streameval.inputs.label_values import to_keys
from streameval.inputs.pairs import read_shapes
from streameval.inputs.scores import SCORE_RANGE, argmax, to_cube
from streameval.inputs.views import Categories
from streameval.kernels import AT_ONCE
from streameval.kernels.threads import spread
from streameval.state.classes import Label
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
    if ids is None and known**2 <= MAX_DENSE_CELLS:
        ids = part.indexes[0].keys
    if (
        not ids
        or len(ids) ** 2 > MAX_DENSE_CELLS
        or (dense := table.dense_for(slot, slot, shape, rows)) is None
    ):
        return None
    width = len(ids) if leaf.labels.ids else columns if isinstance(ids, range) else 0
    counter = _PairCounter(leaf, ids, width, as_counted(dense.block(slot)), shape[1])
    add = direct_call(counter.count, counter.arguments, counter.weighted, counter.add_many)
    return Shortcut(add, lambda: table.dense is dense and len(learnt) == known and part.columns == columns)


class _PairCounter:
    """`ids` are the labels of the block's rows, in order. Class scores have `width` columns."""

    def __init__(self, leaf: Any, ids: Sequence[Label], width: int, values: Array, stride: int) -> None:
        self.leaf, self.ids, self.width, self.values, self.stride = leaf, ids, width, values, stride
        self.count, self.weighted = kernels.pairs.count, values.ndim > 1
        self.for_classes: Rules | None = None
        self.by_type: dict[Any, Rules] = {}  # For predictions of the truth's shape.
        self.by_categories: dict[Any, tuple[Rules, Any]] = {}
        if isinstance(ids, range):
            self._make_rules(0, None)
        elif set(map(type, ids)) == {int}:
            numbers: Sequence[int] = ids  # type: ignore[assignment]
            low, high = min(numbers), max(numbers)
            if high - low < _WIDEST_LOOKUP and abs(low) < MAX_ID:
                lookup = np.full(high - low + 2, -1, np.int32)
                lookup[np.array(ids) - low] = np.arange(len(ids))
                self._make_rules(low, lookup)

    def _make_rules(self, low: int, lookup: Array | None) -> None:
        leaf, layout = self.leaf, np.array([low, len(self.ids), self.stride])
        ignored = leaf.labels.integer_ignored
        if leaf.threshold is None and self.width:
            self.for_classes = ignored, lookup, None, None, np.array([low, self.width, self.stride])
        if leaf.class_axis is None and leaf.threshold is None:
            self.by_type = dict.fromkeys(KERNEL_TYPES, (ignored, lookup, lookup, None, layout))
        elif leaf.class_axis is None:
            for dtype, name in FLOATS.items():
                cuts = cut(leaf.threshold, leaf.scale, name), *SCORE_RANGE[leaf.scale], leaf.positive
                self.by_type[dtype] = ignored, lookup, None, np.array(cuts), layout

    def arguments(self, shape: tuple[int, ...], dtype: Any) -> tuple[Any, ...] | None:
        by_class = self.leaf.class_axis in (None, 1, -1) and (1,) < shape == (self.width,) and dtype in FLOATS
        rules = self.for_classes if by_class else None if shape else self.by_type.get(dtype)
        return None if rules is None else (*rules, self.values, False)

    def add_many(self, truth: Any, pred: Any, weights: Any, mask: Any) -> bool:
        if type(truth) is Categories is type(pred):
            return self._add_categories(truth, pred, weights, mask)
        if type(truth) is not ndarray or type(pred) is not ndarray or not truth.size:
            return False
        found = self._read(truth, pred) if truth.dtype in KERNEL_TYPES and _is_sliceable(truth) else None
        return found is not None and self._add(truth, pred, weights, mask, *found)

    def _add_categories(self, truth: Categories, pred: Categories, weights: Any, mask: Any) -> bool:
        actual, predicted = truth.codes, pred.codes
        takes_labels = self.leaf.threshold is None and self.leaf.class_axis is None
        if not (takes_labels and 0 < len(actual) == len(predicted)):
            return False
        name = truth.keys, pred.keys, actual.dtype, predicted.dtype
        if (found := self.by_categories.get(name)) is None:
            found = self._rules_for(truth, pred)
            self.by_categories = {name: found}
        rules, call = found
        if len(actual) <= AT_ONCE and weights is mask is None:
            return call(actual.ravel(), predicted.ravel(), None, None, *rules, self.values, False)
        return self._add(actual, predicted, weights, mask, _slices_of(predicted), rules, _CHUNK * 4)

    def _rules_for(self, truth: Categories, pred: Categories) -> tuple[Rules, Any]:
        positions = dict(zip(self.ids, range(len(self.ids)), strict=True))
        actual, predicted = (to_keys(list(column.keys[:-1])) for column in (truth, pred))
        ignored = self.leaf.labels.ignore_index
        code = actual.index(ignored) if ignored is not None and ignored in actual else None
        lookups = [
            np.array([*(positions.get(key, -1) for key in keys), -1], np.int32)
            for keys in (actual, predicted)
        ]
        lookups[0][[at for at, key in enumerate(actual) if key == ignored]] = -1  # It may be listed twice.
        rules = code, *lookups, None, np.array([0, len(self.ids), self.stride])
        return rules, self.count.entry(
            truth.codes.ravel(), pred.codes.ravel(), None, None, *rules, self.values, False
        )

    def _add(
        self,
        truth: Array,
        pred: Array,
        weights: Any,
        mask: Any,
        predictions: Predictions,
        rules: Rules,
        chunk: int,
    ) -> bool:
        if (extras := flat_extras(truth.shape, weights, mask, self.weighted)) is None:
            return False
        truth, size = truth.reshape(-1), truth.size
        least = max(1, _BYTES_A_THREAD * size // (8 * size + max(pred.nbytes, 8 * size)))
        if size < 2 * len(self.values) or (size < least and self._halvings(size)):  # No scratch table pays.
            shares = spread(predictions, size, least) if pred.size > size else [predictions(0, size)]
            predicted = shares[0] if len(shares) == 1 else np.concatenate(shares)
            return self._count(truth, predicted, extras, rules, self.values)
        chunk = chunk if _is_ready(truth) else _CHUNK
        tables = spread(partial(self._count_share, truth, predictions, extras, rules, chunk), size, least)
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
        extras: tuple[Any, Any],
        rules: Rules,
        chunk: int,
        *share: int,
    ) -> Any:
        table = np.zeros(
            self.values.shape, np.int32 if len(truth) < 2**31 and not self.weighted else self.values.dtype
        )
        for start in range(share[0], share[1], chunk):
            rows = slice(start, min(start + chunk, share[1]))
            own = [None if extra is None else extra[rows] for extra in extras]
            if not self._count(truth[rows], predictions(start, rows.stop), own, rules, table):
                return None
        return table

    def _count(self, truth: Array, pred: Array, extras: Sequence[Any], rules: Rules, table: Array) -> bool:
        arguments = for_kernels(truth).ravel(), pred, *extras, *rules, table
        if halvings := self._halvings(len(truth)):
            joint = np.zeros((len(table) + 1) ** (2 * halvings), np.int32)
            return kernels.pairs.count_jointly(*arguments, joint, halvings)
        return self.count(*arguments, table is not self.values)

    def _halvings(self, rows: int) -> int:
        """For `count_jointly`, or 0 if its table would not pay."""
        halvings = 2 if len(self.values) < 12 else 1
        pays = not self.weighted and (len(self.values) + 1) ** (2 * halvings) <= min(2**18, rows // 4)
        return halvings * pays

    def _read(self, truth: Array, pred: Array) -> tuple[Predictions, Rules, int] | None:
        """The predictions, how to read them, and how many rows to take at a time."""
        axis, one_hot = None, False
        if truth.shape != pred.shape or self.leaf.class_axis is not None:
            try:
                _, axis, one_hot = read_shapes(truth.shape, pred.shape, self.leaf.class_axis, "anything")
            except InputError:
                return None
        if axis is None:
            if pred.dtype not in self.by_type or not _is_sliceable(pred):
                return None
            return (
                _slices_of(pred.reshape(-1)),
                self.by_type[pred.dtype],
                2**26 if _is_ready(pred) else _CHUNK,
            )
        if one_hot or self.for_classes is None or pred.dtype not in FLOATS or pred.shape[axis] != self.width:
            return None
        in_place = pred.dtype in READY and (
            pred.flags.c_contiguous
            or np.moveaxis(pred, axis, -1).flags.c_contiguous
            or (pred.ndim == 2 and pred.flags.f_contiguous)
        )
        if not in_place and pred.size > self.leaf.most_scores:
            return None
        cube = to_cube(for_kernels(pred), axis)
        return (
            lambda start, stop: argmax(cube, start, np.empty(stop - start, np.int32)),
            self.for_classes,
            _CHUNK,
        )


def _slices_of(flat: Array) -> Predictions:
    return lambda start, stop: for_kernels(flat[start:stop]).ravel()


def _is_ready(values: Array) -> bool:
    return values.flags.c_contiguous and values.dtype in READY


def _is_sliceable(values: Array) -> bool:
    """Whether flattening it takes no more than a chunk of scratch space."""
    return values.ndim == 1 or values.flags.c_contiguous or values.size <= _CHUNK
