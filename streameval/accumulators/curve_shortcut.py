"""The shortcut of two-class curves: one kernel checks a plain batch and adds it to the histogram."""

from typing import Any

import numpy as np
from numpy import ndarray

from streameval import kernels
from streameval.accumulators.direct import direct_call, flat_extras
from streameval.accumulators.plan import MAX_ID, Shortcut
from streameval.inputs.arrays import FLOATS, KERNEL_TYPES, for_kernels
from streameval.kernels import AT_ONCE
from streameval.state.histogram import GUESSES_PAY_FROM, Histogram
from streameval.state.part import Part
from streameval.state.score_keys import FLOAT_TYPES
from streameval.state.table import as_counted


def open_shortcut(leaf: Any, part: Part, slot: int, rows: int) -> Shortcut | None:
    ids, (totals, table) = leaf.labels.ids, part.tables
    assert isinstance(table, Histogram)
    if leaf.class_axis is not None or not all(
        isinstance(label, int) and abs(label) < MAX_ID for label in ids
    ):
        return None
    if (dense := totals.dense_for(slot, slot, part.shape(0), rows)) is None:
        return None
    hashed, ranged, weighted = table.hashed_for(table.shape), table.ranges_for(slot), table.width > 1
    arrays, shifts = hashed.interner.arrays, table.shifts(slot)[slot, 0].tolist()
    layout = np.array(
        [*np.ravel(ranged.ranges), ids[1 - leaf.positive], ids[leaf.positive], table.folded, slot]
    )
    shared = (
        leaf.labels.integer_ignored,
        layout,
        *arrays,
        as_counted(hashed.values),
        as_counted(ranged.values),
    )
    most_rows = leaf.most_rows if ranged.elsewhere else GUESSES_PAY_FROM

    def arguments(shape: tuple[int, ...], dtype: Any, rows: int = AT_ONCE) -> tuple[Any, ...] | None:
        if shape or dtype not in FLOATS or rows > most_rows:
            return None
        own_total = as_counted(dense.block(slot))[FLOAT_TYPES.index(FLOATS[dtype]) :]
        return *shared, own_total, np.empty(rows, np.int32)

    def add_many(truth: Any, scores: Any, weights: Any, mask: Any) -> bool:
        if not (type(truth) is type(scores) is ndarray and truth.shape == scores.shape):
            return False
        rest = arguments((), scores.dtype, truth.size) if truth.dtype in KERNEL_TYPES else None
        if rest is None or (extras := flat_extras(truth.shape, weights, mask, weighted)) is None:
            return False
        return kernels.curves.count(for_kernels(truth).ravel(), for_kernels(scores).ravel(), *extras, *rest)

    def is_current() -> bool:
        same_tables = totals.dense is dense and table.hashed is hashed and table.dense is ranged
        return (
            same_tables
            and hashed.interner.arrays is arrays
            and table.shifts(slot)[slot, 0].tolist() == shifts
        )

    return Shortcut(direct_call(kernels.curves.count, arguments, weighted, add_many), is_current)
