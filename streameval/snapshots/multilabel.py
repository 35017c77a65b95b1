"""The snapshot of a `MultilabelConfusionMatrix`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from streameval.kernels.multilabel import IGNORED, TRUE_NEGATIVE
from streameval.lazy import lazy
from streameval.metrics import intervals, ratios
from streameval.metrics.arithmetic import add_up, divide, frozen, mean
from streameval.metrics.confusion import classes_in_use
from streameval.metrics.ratios import ClassOutcomes, Formula
from streameval.snapshots.base import Period
from streameval.snapshots.per_class import (
    ROWS_TO_SEE_EVERY_CLASS,
    SPARSE,
    WORST,
    PerClassSnapshot,
    checked_zero_division,
    formula_of,
)
from streameval.snapshots.registry import SHARE, Metric, Query, metric
from streameval.snapshots.resampling import DRAWS, MAX_CANDIDATES, interval_from_table, reweighted
from streameval.state.classes import Classes, Label
from streameval.state.entries import Array, Entries
from streameval.state.runs import sum_runs
from streameval.state.stacked import stacked

if TYPE_CHECKING:
    from matplotlib.axes import Axes

NEED_TRUE_NEGATIVES = ("specificity", "npv", "fpr")


class MultilabelSnapshot(PerClassSnapshot):
    """Each label's outcomes, and how many rows had each number of (tp, fp, fn)."""

    _averages = ("macro", "micro", "weighted", "samples")
    _cells: Entries
    _rows: Entries
    _other_table: Array | None = None  # In place of what `_cells` and `_rows` give: a resample.
    threshold: float | Sequence[float] | None

    def __init__(
        self,
        classes: Classes,
        cells: Entries,
        rows: Entries,
        *,
        threshold: float | Sequence[float] | None = None,
        period: Period | None = None,
    ) -> None:
        vars(self).update(_classes=classes, _cells=cells, _rows=rows, threshold=threshold, _period=period)

    def _hamming_interval(self, query: Query, level: float) -> tuple[float, float]:
        return self._pooled_interval(query, _hamming, level)

    def _exact_match_interval(self, query: Query, level: float) -> tuple[float, float]:
        return intervals.of_mean(self._exact_rows(), self._rows.values, SHARE, level)

    @metric(direction="lower", range=SHARE, interval=_hamming_interval, vectorized=True)
    def hamming_loss(self) -> float:
        """The share of cells (a row's label) that were predicted wrong."""
        wrong, cells, _ = _hamming(self._outcomes)
        return divide(self._over_classes(wrong), self._over_classes(cells))

    @metric(direction="higher", range=SHARE, interval=_exact_match_interval, vectorized=True)
    def exact_match(self) -> float:
        """The share of rows with every label right."""
        return mean(self._exact_rows(), self._rows.weight)

    @lazy
    def matrix(self) -> Array:
        """[[tn, fp], [fn, tp]] for each of `labels`, as in scikit-learn."""
        weight = self._of_labels(self._listed)[..., int(self._weighted)]
        return frozen(weight.reshape(*weight.shape[:-1], 2, 2))

    def plot(self, name: str = "f1", *, n: int = 20, ax: "Axes | None" = None) -> "Axes":
        """The `n` worst labels by a per-class metric, with intervals."""
        return self._draw(ax, name, n)

    def headlines(self) -> list[str]:
        whole_rows = ["exact_match"] if self._selected is None else []
        return ["f1_micro", "precision_macro", "recall_macro", "f1_macro", "hamming_loss", *whole_rows]

    @property
    def _weighted(self) -> bool:  # type: ignore[override]
        return self._rows.weighted or self._cells.weighted or self._other_table is not None

    @lazy
    def _table(self) -> Array:
        """By label and (tn, fp, fn, tp), the columns of `Entries.values`."""
        if self._other_table is not None:
            return self._other_table
        shape = (self._stack_size,) * (self._stack_size > 0) + (len(self._classes.labels),)
        shape = shape if self._slots is None else self._slots.shape
        table = np.zeros((*shape, 4, 3), np.float64) if self._weighted else np.zeros((*shape, 4, 1), np.int64)
        are_runs = self._cells.coords[-1] >= TRUE_NEGATIVE
        (coords, values), ((*firsts, outcomes), runs) = (
            self._cells.take(own) for own in (~are_runs, are_runs)
        )
        table[coords] = values
        weighted = sum_runs(firsts, outcomes - TRUE_NEGATIVE, runs, shape)
        # The true negatives of unweighted rows are not stored: they are the rows that are left.
        left = np.asarray(self.count)[..., None] - np.einsum("...i->...", table[..., 0]) - weighted[..., 0]
        table[..., 0, :] = weighted + np.maximum(left, 0)[..., None]
        return table

    @lazy
    def _outcomes(self) -> ClassOutcomes:  # type: ignore[override]
        return ClassOutcomes.of_table(self._table[..., int(self._weighted)].astype(np.float64))

    @lazy
    def _has_ignored_cells(self) -> bool:
        return bool((self._cells.coords[-1] == IGNORED).any())

    @lazy
    def _row_outcomes(self) -> ClassOutcomes:
        tp, fp, fn = (axis.astype(np.float64) for axis in self._rows.coords)
        return ClassOutcomes(tp, fp, fn, len(self._classes.labels) - tp - fp - fn)

    def _count(self) -> Any:
        rows = self._rows.rows.sum(-1)
        return rows if rows.ndim else int(rows)

    def _stacked_cells(self, query: Query) -> int:
        return 4 * len(self._classes.labels) if self._weighted or query.metric.custom else 4

    def _stack_of(self, tables: Sequence[Entries], size: int) -> Self:
        """The cells keep their snapshot's position as a coordinate, which becomes an axis of `_table`."""
        (rows, cells), labels = tables, len(self._classes.labels)
        stack = self._replace(_rows=stacked(rows, size), _cells=cells, _stack_size=size)
        sizes = np.bincount(cells.coords[0], minlength=size)
        if self._weighted or labels <= SPARSE * sizes.max():  # Weights come in runs of all the labels.
            return stack
        slots, places = classes_in_use(labels, stacked(cells, size).coords[0])
        places = places[np.arange(places.shape[1]) < sizes[:, None]]
        return stack._replace(
            _slots=slots, _cells=Entries((cells.coords[0], places, cells.coords[2]), cells.values)
        )

    def _of_labels(self, positions: int | Array) -> Array:
        """From `_table`."""
        return (
            self._table.take(positions, -3) if self._slots is None else self._table[self._slots_of(positions)]
        )

    def _over_classes(self, amounts: Array) -> Any:
        """Every label is decided for every row, so one that is never true or predicted has its part too."""
        if self._slots is None:
            return add_up(amounts[..., self._listed])
        listed = self._averaged[self._slots]
        return add_up(amounts * listed) + (len(self._listed) - listed.sum(-1)) * amounts[:, -1]

    def _exact_rows(self) -> Array:
        self._need_all_labels("exact_match")
        return self._rows.coords[1] + self._rows.coords[2] == 0

    def _need_all_labels(self, what: str) -> None:
        if self._selected is not None:
            raise ValueError(f"{what} was counted over all labels, so it cannot follow select()")

    def _ratio(
        self, formula: Formula, average: str | None, label: Label | None, zero_division: Any, worst: float
    ) -> Any:
        if average == "samples" and label is None:
            return mean(*self._row_terms(formula, zero_division, worst))
        return super()._ratio(formula, average, label, zero_division, worst)

    def _row_terms(self, formula: Formula, zero_division: Any, worst: float) -> tuple[Array, Array]:
        self._need_all_labels("average='samples'")
        if formula.__name__ in NEED_TRUE_NEGATIVES and self._has_ignored_cells:
            raise ValueError(f"{formula.__name__} has no average='samples' once cells have been ignored")
        rows, fill = self._row_outcomes, checked_zero_division(zero_division)
        return ratios.terms(formula(rows), self._rows.weight * rows.present, worst if fill is None else fill)

    def _against_rest(self, position: int) -> Array:
        return self._of_labels(position)

    def _average_interval(self, query: Query, level: float) -> tuple[float, float]:
        formula, options = formula_of(query), query.options
        if options.get("average") != "samples":
            return self._pooled_interval(query, formula, level)
        scores, weight = self._row_terms(formula, options.get("zero_division"), WORST[query.metric.direction])
        return intervals.of_mean(scores[weight > 0], self._rows.values[weight > 0], SHARE, level)

    def _pooled_interval(self, query: Query, formula: Formula, level: float) -> tuple[float, float]:
        """For a ratio that is pooled or averaged over the labels."""
        table, c = self._table, self._outcomes
        is_pooled = formula is _hamming or query.options.get("average") == "micro"
        absent_too = is_pooled or self.count < ROWS_TO_SEE_EVERY_CLASS
        listed = self._averaged[:-1] & (c.present + c.tn * absent_too > 0)
        rarest = [np.argmin(np.where(listed, side, np.inf)) for side in (c.true, c.predicted, c.tn)]
        design_effect = intervals.design_effect(formula, self._row_outcomes, self._rows.values, table)

        def evaluate(weight: Array) -> Array:
            outcomes = ClassOutcomes.of_table(weight.reshape(len(weight), -1, 4))
            return query(self._replace(_outcomes=outcomes))

        averaged = query.options.get("average") in ("macro", "weighted")
        return self._resample_labels(evaluate, rarest, design_effect, level, averaged)

    def _resample_labels(
        self,
        evaluate: intervals.Evaluate,
        candidates: Any,
        design_effect: float,
        level: float,
        averaged: bool,
        **options: Any,
    ) -> tuple[float, float]:
        """Redraw each label's outcomes. One more row may fall on any label among the `candidates`."""
        table = self._table
        extra = np.zeros(table.shape[:2])
        extra[candidates] = intervals.outcome_row_weights(table[candidates]) * design_effect
        weight = intervals.weight_of(table).ravel()
        effective = intervals.effective_rows(table).ravel() / design_effect
        many = averaged and self._kept.sum() >= intervals.MANY_CLASSES
        return intervals.resampled(
            evaluate, weight, effective, extra.ravel(), level, many_classes=many, **options
        )

    def _resampled_interval(self, query: Query, level: float) -> tuple[float, float] | None:
        """A function may read the labels' outcomes, the rows', or both.

        The counts do not show how the two vary together, so each is redrawn alone and the errors are added.
        """
        table, c = self._table, self._outcomes
        if not (c.present + c.tn).any():
            return None
        rows, own_weight, squares = np.moveaxis(np.broadcast_to(table, (*table.shape[:2], 3)), -1, 0)

        def with_labels(stack: Array) -> Array:
            stack = stack.reshape(len(stack), -1, 4)
            if not self._weighted:  # A function may divide by `count`, so the number of rows must stay.
                stack = stack * divide(add_up(own_weight), add_up(stack), 0)[..., None]
            tables = (np.stack([rows, weight, squares], -1) for weight in stack)
            return np.array([query(self._replace(_other_table=other)) for other in tables], float)

        def with_rows(cells: Entries, stack: Array) -> Array:
            fixed = self._replace(_other_table=np.stack([rows, own_weight, squares], -1))
            return np.array([query(fixed._replace(_rows=reweighted(cells, w))) for w in stack], float)

        formulas = ratios.precision, ratios.recall, ratios.f1, _hamming
        design_effect = max(
            intervals.design_effect(f, self._row_outcomes, self._rows.values, table) for f in formulas
        )
        absent_too = self.count < ROWS_TO_SEE_EVERY_CLASS or not c.present.any()
        listed = np.flatnonzero(c.present + c.tn * absent_too)
        rarest = listed[np.argsort(c.true[listed], kind="stable")[:MAX_CANDIDATES]]
        one_cell_rows = tuple(np.eye(3, dtype=np.int64))  # A lone true positive, false positive or miss.
        of_labels = self._resample_labels(with_labels, rarest, design_effect, level, True, draws=DRAWS)
        of_rows = interval_from_table(with_rows, self._rows, one_cell_rows, level)
        low, high = np.add(of_labels, of_rows) - query(self)
        return low, high

    def _names_of(self, declared: Metric, per_class: bool) -> list[str]:
        names = super()._names_of(declared, per_class)
        if self._selected is not None or declared.name in NEED_TRUE_NEGATIVES:
            return [name for name in names if name not in ("exact_match", f"{declared.name}_samples")]
        return names


def _hamming(c: ClassOutcomes) -> ratios.Ratio:
    cells = c.true + c.fp + c.tn
    return c.fp + c.fn, cells, cells
