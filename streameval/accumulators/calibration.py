"""Calibration and the proper scores."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from streameval import kernels
from streameval.accumulators.base import Accumulator
from streameval.accumulators.plan import Counted, Leaf, axis_setting, one_of, whole_number
from streameval.inputs.batch import Batch, to_numbers
from streameval.inputs.labels import Labels
from streameval.inputs.pairs import Pairs, class_scores, read_pairs
from streameval.inputs.scores import positive_scores, sigmoid
from streameval.kernels import EPSILON
from streameval.kernels.threads import in_blocks
from streameval.snapshots import CalibrationSnapshot, Period
from streameval.state.entries import Array, Entries, add_repeats
from streameval.state.layout import TableSpec
from streameval.state.score_keys import Scale
from streameval.state.table import Cells
from streameval.state.tally import Tally, have_same_rows
from streameval.state.view import View

# For some rows: their outcomes, and their confidence, likelihood of the truth, and Brier score.
Measure = Callable[[slice], tuple[Array, Array]]

_BLOCK = 2**16  # Rows whose measures stay in the cache.


class Calibration(Accumulator[CalibrationSnapshot]):
    """Compares confidence with outcomes: of the positive class for two classes, of the top one for more."""

    snapshot_type = CalibrationSnapshot

    def __init__(
        self,
        labels: Any = 2,
        *,
        bins: int = 15,
        pos_label: int | str | None = None,
        scores: Scale = "probability",
        class_axis: int | None = None,
        ignore_index: int | str | None = None,
    ) -> None:
        settings = {
            "bins": whole_number(bins, "bins", 1, 1_000_000),
            "scores": one_of(scores, "scores", "probability", "logit"),
            "class_axis": axis_setting(class_axis),
        }
        super().__init__(_CalibrationLeaf(Labels(labels, pos_label, ignore_index), settings))


class _CalibrationLeaf(Leaf):
    """The true classes; and by bin × 2 + outcome, the weighted confidence, Brier score and log loss.

    Only the totals of the last two are read, so a batch may put its own in any cell that it occupies.
    """

    most_scores = most_rows = 2**20

    def __init__(self, labels: Labels, settings: dict[str, Any]) -> None:
        self.bins, self.scale = settings["bins"], settings["scores"]
        classes = labels.at_least(2, "Calibration")
        self.one_score = classes == 2
        self.positive = labels.positive("Calibration") if self.one_score else None
        tables = TableSpec((classes,)), TableSpec((2 * self.bins,), sums=3)
        super().__init__("Calibration", labels, settings, tables)

    def align(self, batch: Batch) -> Pairs:
        return read_pairs(batch, self.labels, self.class_axis, "anything" if self.one_score else "classes")

    def count(self, batch: Batch, aligned: Pairs, pooled: bool) -> Counted:
        rows, weights = aligned.rows, aligned.rows.weights
        pooled = pooled and min(rows.size, _BLOCK) > 2 * self.bins
        is_plain = pooled and weights is None and self.scale == "probability"
        if (
            is_plain
            and self.positive is not None
            and (counted := self._count_probabilities(batch, aligned, self.positive))
        ):
            return counted
        truth = self.labels.positions(aligned.truth, rows, "y_true")
        measure = (self._read_binary if self.one_score else self._read_classes)(batch, aligned, truth)
        if pooled:
            cells = np.arange(2 * self.bins)
            amounts = reduce(
                np.add, in_blocks(partial(self._amounts, measure, weights, None), rows.size, _BLOCK)
            )
        else:
            cells = np.empty(rows.size, np.int64)
            amounts = self._amounts(measure, weights, cells, slice(None))
        return Counted([Cells((truth,)), Cells((cells,), amounts=amounts)])

    def _count_probabilities(self, batch: Batch, pairs: Pairs, positive: int) -> Counted | None:
        """The commonest large batch, checked and summed by one kernel in each thread. None for a bad row."""
        rows, truth = pairs.rows, pairs.truth.codes
        if pairs.truth.keys is None and self.labels.ids == range(2) and pairs.axis is None:
            scores = rows.pick(to_numbers(batch.values("y_pred"), "y_pred").ravel())
        else:
            truth = self.labels.positions(pairs.truth, rows, "y_true")
            scores, _ = positive_scores(batch, rows, pairs.axis, self.labels, self.scale)

        def add_up(rows: slice) -> Array:
            amounts = np.zeros((2 * self.bins, 6))
            losses = kernels.calibration.sum_binary(scores[rows], truth[rows], positive, self.bins, amounts)
            amounts[amounts[:, 0].argmax(), 4:], amounts[:, 1:3] = losses, amounts[:, :1]
            return amounts

        amounts = reduce(np.add, in_blocks(add_up, len(truth), 2 * _BLOCK))
        if np.isnan(amounts).any():
            return None
        counts = amounts[:, 0].reshape(-1, 2).sum(axis=0, dtype=np.int64)[:, None]
        truths = Cells((np.array([1 - positive, positive]),), amounts=counts)
        return Counted([truths, Cells((np.arange(len(amounts)),), amounts=amounts)])

    def _amounts(self, measure: Measure, weights: Array | None, cells: Array | None, rows: slice) -> Array:
        """What some rows add: one by one if there are `cells` to write, else summed by cell."""
        outcomes, (confidence, likelihood, brier) = measure(rows)
        weights = None if weights is None else weights[rows]
        amounts = np.zeros((2 * self.bins if cells is None else len(cells), 6))
        kernels.calibration.sum_bins(confidence, outcomes, weights, self.bins, cells, amounts)
        if weights is None:
            amounts[:, 1:3] = amounts[:, :1]
        losses = np.stack([brier, -np.log(likelihood)]) * (1.0 if weights is None else weights)
        if cells is None:
            amounts[amounts[:, 0].argmax(), 4:] = losses.sum(axis=1)
        else:
            amounts[:, 4:] = losses.T
        return amounts

    def _read_binary(self, batch: Batch, pairs: Pairs, truth: Array) -> Measure:
        all_scores, _ = positive_scores(batch, pairs.rows, pairs.axis, self.labels, self.scale)

        def measure(rows: slice) -> tuple[Array, Array]:
            scores, outcomes = all_scores[rows], (truth[rows] == self.positive).view(np.uint8)
            measures, logits = np.empty((3, len(scores))), self.scale == "logit"
            kernels.calibration.read_binary(sigmoid(scores) if logits else scores, outcomes, *measures)
            if logits:  # 1 − p has lost the digits of a confident mistake.
                np.clip(sigmoid(np.where(outcomes, scores, -scores)), EPSILON, 1 - EPSILON, out=measures[1])
            return outcomes, measures

        return measure

    def _read_classes(self, batch: Batch, pairs: Pairs, truth: Array) -> Measure:
        scores, _ = class_scores(batch, pairs, self.labels)
        top, measures = scores.top(pairs.rows), np.empty((3, len(truth)))
        scores.calibrate(truth, top, self.scale, pairs.rows, measures)
        return lambda rows: ((top[rows] == truth[rows]).view(np.uint8), measures[:, rows])

    def snapshot(self, view: View, period: Period | None) -> CalibrationSnapshot:
        truths, ((cells,), values) = view.tables
        counts = values[:, :3] if truths.weighted else values[:, :1].astype(np.int64)
        sums = add_repeats(
            Entries((cells // 2,), values[:, [0, 3, 4, 5]] if len(cells) else np.zeros((0, 4)))
        )
        outcomes = Entries(np.divmod(cells, 2), counts)
        return CalibrationSnapshot(self.labels.classes(), self.bins, outcomes, sums, truths, period=period)

    def is_consistent(self, tally: Tally, leading: int) -> bool:
        return have_same_rows(tally.tables[0], tally.tables[1], leading)
