"""The intervals of a confusion matrix's metrics: what to resample, and where one more row may fall."""

import math
from typing import TYPE_CHECKING

import numpy as np

from streameval.metrics import intervals
from streameval.metrics.confusion import PairOutcomes
from streameval.snapshots.per_class import ROWS_TO_SEE_EVERY_CLASS
from streameval.snapshots.registry import SHARE, Query
from streameval.snapshots.resampling import MAX_CANDIDATES, interval_from_table, with_empty_cells
from streameval.state.entries import Array, Entries

if TYPE_CHECKING:
    from streameval.snapshots.confusion import ConfusionSnapshot

MAX_PAIRED_CLASSES = 30  # Up to here, one more row is tried in every cell of the matrix.


def of_accuracy(m: "ConfusionSnapshot", query: Query, level: float) -> tuple[float, float]:
    return intervals.of_mean(np.equal(*m._pairs.coords), m._pairs.values, SHARE, level)


def of_coverage(m: "ConfusionSnapshot", query: Query, level: float) -> tuple[float, float]:
    return intervals.of_mean(m._answered(), m._pairs.values, SHARE, level)


def of_cost(m: "ConfusionSnapshot", query: Query, level: float) -> tuple[float, float]:
    costs, possible = m._costs(**query.options)
    return intervals.of_mean(costs, m._pairs.values, possible, level)


def of_average(m: "ConfusionSnapshot", query: Query, level: float) -> tuple[float, float]:
    """For a metric that treats all classes alike, so that only those in use need take memory."""
    classes = _influential_classes(m)
    cells = with_empty_cells(m._pairs, _cells_among(m, classes))
    slots, inverse = np.unique(cells.coords, return_inverse=True)
    rows, columns = inverse.reshape(2, -1)

    def evaluate(table: Array) -> Array:
        outcomes = PairOutcomes(rows, columns, table, len(slots), whole_numbers=False)
        return query(m._replace(_pairs=cells, _slots=slots, _outcomes=outcomes, _averaged=m._averaged))

    average = "macro" if query.metric.name == "balanced_accuracy" else query.options.get("average")
    many_classes = average in ("macro", "weighted") and _has_many_classes(m)
    weight, effective = intervals.weight_of(cells.values), intervals.effective_rows(cells.values)
    extra = intervals.extra_row_weights(rows, cells.values)
    return intervals.resampled(evaluate, weight, effective, extra, level, many_classes=many_classes)


def of_function(m: "ConfusionSnapshot", query: Query, level: float) -> tuple[float, float] | None:
    """For a metric of which only the function is known."""
    if not m._outcomes.total:
        return None

    def evaluate(cells: Entries, stack: Array) -> Array:
        return m._replace(_pairs=cells)._on_stack(query, stack)

    return interval_from_table(
        evaluate, m._pairs, _candidate_cells(m), level, many_classes=_has_many_classes(m)
    )


def _has_many_classes(m: "ConfusionSnapshot") -> bool:
    return m._kept.sum() >= intervals.MANY_CLASSES


def _candidate_cells(m: "ConfusionSnapshot") -> tuple[Array, Array]:
    """Where to try one more row, for a function that may be about any of the classes."""
    c, size = m._outcomes, len(m._classes.labels)
    seen = np.flatnonzero(c.present[:size])
    # Each try costs a pass over the cells and the classes.
    tried = np.clip(10**7 // (m._pairs.size + size), MAX_PAIRED_CLASSES, MAX_CANDIDATES)
    rarest = seen[np.argsort(c.true[seen], kind="stable")[:tried]]
    classes = np.union1d(rarest, _influential_classes(m))
    if len(classes) <= MAX_PAIRED_CLASSES:
        truth, pred = _cells_among(m, classes)
    else:  # For each class: a hit, a miss and a false alarm.
        others = np.roll(classes, 1)
        truth, pred = np.r_[classes, classes, others], np.r_[classes, others, classes]
    possible = truth != m._classes.ignored
    return truth[possible], pred[possible]


def _cells_among(m: "ConfusionSnapshot", classes: Array) -> tuple[Array, Array]:
    truth = classes[classes != m._classes.ignored]
    return np.repeat(truth, len(classes)), np.tile(classes, len(truth))


def _influential_classes(m: "ConfusionSnapshot") -> Array:
    """Where one more row could move an average most: the rarest, commonest and outermost classes."""
    c, size = m._outcomes, len(m._classes.labels)
    seen, averaged = c.present[:size] > 0, m._averaged[:size]
    absent = np.flatnonzero(~seen & averaged)
    chosen = [*np.flatnonzero(seen)[[0, -1]], np.argmax(c.true)]
    for amounts in c.true[:size], c.predicted[:size], c.true[:size] + c.predicted[:size]:
        chosen.append(np.argmin(np.where(seen & averaged, amounts, math.inf)))
    if m.count < ROWS_TO_SEE_EVERY_CLASS or seen.sum() == 1:
        chosen += list(absent[:1])
    return np.unique(chosen)
