"""The snapshot of a `Calibration`."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from streameval.lazy import lazy
from streameval.metrics import calibration, intervals
from streameval.metrics.arithmetic import divide, frozen, sum_into
from streameval.snapshots.base import KindSnapshot, Period
from streameval.snapshots.registry import NOT_NEGATIVE, SHARE, Query, metric
from streameval.state.classes import Classes, Label
from streameval.state.entries import Array, Entries, sum_by

WEIGHT, CONFIDENCE, BRIER, LOG_LOSS = 1, 3, 4, 5  # The columns of `cells.values`.


class ReliabilityCurve(NamedTuple):
    """For each bin that is not empty: the share that came true, the mean probability, and the rows."""

    prob_true: Array
    prob_pred: Array
    count: Array  # type: ignore[assignment]


class CalibrationSnapshot(KindSnapshot):
    """Sums over equal bins of the positive class's probability; with more classes, the top class's."""

    bins: int
    _classes: Classes
    _truths: Entries
    _cells: Entries  # By bin × 2 + outcome. The sums follow the rows, the weight and the squares.

    def __init__(
        self, classes: Classes, bins: int, truths: Entries, cells: Entries, *, period: Period | None = None
    ) -> None:
        vars(self).update(_classes=classes, bins=bins, _truths=truths, _cells=cells, _period=period)

    @property
    def labels(self) -> Sequence[Label]:
        labels = self._classes.labels
        return labels if isinstance(labels, range) else tuple(labels)

    @metric(direction="lower", range=SHARE, jackknife="biased", vectorized=True)
    def ece(self) -> float:
        """Expected calibration error: the mean gap between a bin's probability and its outcomes."""
        return calibration.ece(*self._binned)

    @metric(direction="lower", range=SHARE, jackknife=False, vectorized=True)
    def mce(self) -> float:
        """Maximum calibration error: the widest gap of any bin."""
        return calibration.mce(*self._binned)

    @metric(direction="lower", range=(0, 2), vectorized=True)
    def brier(self) -> float:
        """The mean squared error of the probabilities: at most 1 for two classes, summed over more."""
        return self._mean(BRIER)

    @metric(direction="lower", range=NOT_NEGATIVE, vectorized=True)
    def log_loss(self) -> float:
        """The mean of −ln(the truth's probability), clipped at float64's epsilon."""
        return self._mean(LOG_LOSS)

    @metric(direction="lower", range=(1, math.inf), vectorized=True)
    def perplexity(self) -> float:
        """The exponential of the log loss: in effect, among how many classes the model guesses."""
        with np.errstate(over="ignore"):
            value = np.exp(self.log_loss())
        return value if value.ndim else float(value)

    @metric(direction="lower", range=NOT_NEGATIVE, vectorized=True)
    def normalized_entropy(self) -> float:
        """Log loss over that of always predicting the classes' shares. Below 1, the model helps."""
        return divide(self.log_loss(), calibration.entropy(self._truths.weight))

    @metric(range=NOT_NEGATIVE, vectorized=True)
    def calibration_ratio(self) -> float:
        """Predicted over observed: the sum of the probabilities over what came true. 1 is best."""
        _, observed, predicted = self._binned
        return divide(predicted.sum(-1), observed.sum(-1))

    def reliability_curve(self) -> ReliabilityCurve:
        weight, observed, predicted = self._binned
        rows = sum_by(self._cells.coords[0] // 2, self._cells.rows, self.bins)
        columns = divide(observed, weight), divide(predicted, weight), rows
        return ReliabilityCurve(*(frozen(column[weight > 0]) for column in columns))

    def headlines(self) -> list[str]:
        return ["ece", "brier", "log_loss"]

    @lazy
    def _binned(self) -> tuple[Array, Array, Array]:
        """Each bin's weight, the weight that came true, and the weight that was predicted to."""
        (bins, outcome), weight = np.divmod(self._cells.coords[0], 2), self._sums(WEIGHT)
        predicted = sum_into(bins, self._sums(CONFIDENCE), self.bins)
        return sum_into(bins, weight, self.bins), sum_into(bins, weight * outcome, self.bins), predicted

    def _sums(self, column: int) -> Array:
        """A table without rows has no columns of sums."""
        return self._cells.values[..., column if self._cells.size else 0].astype(np.float64, copy=False)

    def _mean(self, column: int) -> Any:
        return divide(self._sums(column).sum(-1), self._sums(WEIGHT).sum(-1))

    def _count(self) -> Any:
        rows = self._truths.rows.sum(-1)
        return rows if rows.ndim else int(rows)

    def _effective_rows(self, query: Query) -> Any:
        return intervals.effective_rows(self._truths.values.sum(-2))

    def _stacked_cells(self, query: Query) -> int:
        return self.bins

    def _stacked(self, tables: Sequence[Entries]) -> Self:
        return self._replace(_truths=tables[0], _cells=tables[1])
