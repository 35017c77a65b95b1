"""Calibration and the proper scores."""

from typing import Any

import numpy as np

from streameval import kernels
from streameval.accumulators.base import Accumulator
from streameval.accumulators.plan import Counted, Leaf, axis_setting, one_of, whole_number
from streameval.inputs.batch import Batch
from streameval.inputs.labels import Labels
from streameval.inputs.pairs import Pairs, class_scores, read_pairs
from streameval.inputs.scores import positive_scores, sigmoid
from streameval.snapshots import CalibrationSnapshot, Period
from streameval.state.entries import Array, Entries, add_repeats
from streameval.state.layout import TableSpec
from streameval.state.score_keys import Scale
from streameval.state.table import Cells
from streameval.state.tally import Tally, have_same_rows
from streameval.state.view import View

_EPSILON = 2.0**-52


class Calibration(Accumulator[CalibrationSnapshot]):
    """Compares confidence with outcomes: of the positive class for two classes, of the top one for more."""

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

    def __init__(self, labels: Labels, settings: dict[str, Any]) -> None:
        self.bins, self.scale, classes = (
            settings["bins"],
            settings["scores"],
            labels.at_least(2, "Calibration"),
        )
        self.positive = labels.positive("Calibration") if classes == 2 else None
        self.one_score = classes == 2
        self.most_scores = 2**16 if classes == 2 else 2**18  # So that the measures stay in the cache.
        super().__init__(
            "Calibration", labels, settings, (TableSpec((classes,)), TableSpec((2 * self.bins,), sums=3))
        )

    def align(self, batch: Batch) -> Pairs:
        return read_pairs(
            batch, self.labels, self.class_axis, "classes" if self.positive is None else "anything"
        )

    def count(self, batch: Batch, aligned: Pairs, pooled: bool) -> Counted:
        rows = aligned.rows
        truth, measures = self.labels.positions(aligned.truth, rows, "y_true"), np.empty((3, rows.size))
        read = self._read_classes if self.positive is None else self._read_binary
        outcomes, (confidence, likelihood, brier) = read(batch, aligned, truth, measures), measures
        weights, pooled = rows.weights, pooled and rows.size > 2 * self.bins
        cells = np.arange(2 * self.bins) if pooled else np.empty(rows.size, np.int64)
        amounts, truths = np.zeros((len(cells), 6)), Cells((truth,))
        kernels.calibration.sum_bins(
            confidence, outcomes, weights, self.bins, None if pooled else cells, amounts
        )
        if weights is None:
            amounts[:, 1:3] = amounts[:, :1]
        if pooled and weights is None:
            amounts[amounts[:, 0].argmax(), 4:] = brier.sum(), -_sum_of_logs(likelihood)
            if self.positive is not None:
                counts = amounts[:, 0].reshape(-1, 2).sum(axis=0, dtype=np.int64)[:, None]
                truths = Cells((np.array([1 - self.positive, self.positive]),), amounts=counts)
        else:
            losses = np.stack([brier, -np.log(likelihood)]) * (1.0 if weights is None else weights)
            amounts[amounts[:, 0].argmax() if pooled else ..., 4:] = (
                losses.sum(axis=1) if pooled else losses.T
            )
        return Counted([truths, Cells((cells,), amounts=amounts)])

    def _read_binary(self, batch: Batch, pairs: Pairs, truth: Array, measures: Array) -> Array:
        assert self.positive is not None
        scores, _ = positive_scores(batch, pairs.rows, pairs.axis, self.labels, self.scale)
        outcomes = (truth == self.positive).view(np.uint8)
        kernels.calibration.read_binary(
            sigmoid(scores) if self.scale == "logit" else scores, outcomes, *measures
        )
        if self.scale == "logit":  # 1 − p has lost the digits of a confident mistake.
            np.clip(sigmoid(np.where(outcomes, scores, -scores)), _EPSILON, 1 - _EPSILON, out=measures[1])
        return outcomes

    def _read_classes(self, batch: Batch, pairs: Pairs, truth: Array, measures: Array) -> Array:
        scores, _ = class_scores(batch, pairs, self.labels)
        top = scores.top(pairs.rows)
        scores.calibrate(truth, top, self.scale, pairs.rows, measures)
        return (top == truth).view(np.uint8)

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


def _sum_of_logs(values: Array) -> float:
    """One logarithm for every 16 values: clipped at 2^-52, their product cannot underflow."""
    whole = len(values) // 16 * 16 if len(values) > 1024 else 0
    products = values[:whole].reshape(16, -1).prod(axis=0) if whole else 1.0
    return np.log(products).sum() + np.log(values[whole:]).sum()
