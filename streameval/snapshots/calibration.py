"""The snapshot of a `Calibration`."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streameval.lazy import lazy
from streameval.metrics import calibration
from streameval.metrics.arithmetic import divide, frozen, sum_into
from streameval.snapshots.base import KindSnapshot, Period
from streameval.snapshots.registry import NOT_NEGATIVE, SHARE, metric
from streameval.state.classes import Classes, Label
from streameval.state.entries import Array, Entries, sum_by

CONFIDENCE, BRIER, LOG_LOSS = 1, 2, 3  # The columns of `sums.values`.


class ReliabilityCurve(NamedTuple):
    """For each bin that is not empty: the share that came true, the mean probability, and the rows."""

    prob_true: Array
    prob_pred: Array
    count: Array  # type: ignore[assignment]


class CalibrationSnapshot(KindSnapshot):
    """Sums over equal bins of the positive class's probability; with more classes, the top class's."""

    bins: int
    _classes: Classes
    _outcomes: Entries
    _sums: Entries
    _truths: Entries

    def __init__(
        self,
        classes: Classes,
        bins: int,
        outcomes: Entries,
        sums: Entries,
        truths: Entries,
        *,
        period: Period | None = None,
    ) -> None:
        vars(self).update(
            _classes=classes, bins=bins, _outcomes=outcomes, _sums=sums, _truths=truths, _period=period
        )

    @property
    def labels(self) -> Sequence[Label]:
        labels = self._classes.labels
        return labels if isinstance(labels, range) else tuple(labels)

    @metric(direction="lower", range=SHARE, jackknife="biased")
    def ece(self) -> float:
        """Expected calibration error: the mean gap between a bin's probability and its outcomes."""
        return calibration.ece(*self._binned)

    @metric(direction="lower", range=SHARE, jackknife=False)
    def mce(self) -> float:
        """Maximum calibration error: the widest gap of any bin."""
        return calibration.mce(*self._binned)

    @metric(direction="lower", range=(0, 2))
    def brier(self) -> float:
        """The mean squared error of the probabilities: at most 1 for two classes, summed over more."""
        return divide(self._sum(BRIER).sum(), self._outcomes.weight.sum())

    @metric(direction="lower", range=NOT_NEGATIVE)
    def log_loss(self) -> float:
        """The mean of −ln(the truth's probability), clipped at float64's epsilon."""
        return divide(self._sum(LOG_LOSS).sum(), self._outcomes.weight.sum())

    @metric(direction="lower", range=(1, math.inf))
    def perplexity(self) -> float:
        """The exponential of the log loss: in effect, among how many classes the model guesses."""
        with np.errstate(over="ignore"):
            return float(np.exp(self.log_loss()))

    @metric(direction="lower", range=NOT_NEGATIVE)
    def normalized_entropy(self) -> float:
        """Log loss over that of always predicting the classes' shares. Below 1, the model helps."""
        return divide(self.log_loss(), calibration.entropy(self._truths.weight))

    @metric(range=NOT_NEGATIVE)
    def calibration_ratio(self) -> float:
        """Predicted over observed: the sum of the probabilities over what came true. 1 is best."""
        _, observed, predicted = self._binned
        return divide(predicted.sum(), observed.sum())

    def reliability_curve(self) -> ReliabilityCurve:
        weight, observed, predicted = self._binned
        rows = sum_by(self._outcomes.coords[0], self._outcomes.rows, self.bins)
        columns = divide(observed, weight), divide(predicted, weight), rows
        return ReliabilityCurve(*(frozen(column[weight > 0]) for column in columns))

    def headlines(self) -> list[str]:
        return ["ece", "brier", "log_loss"]

    @lazy
    def _binned(self) -> tuple[Array, Array, Array]:
        """Each bin's weight, the weight that came true, and the weight that was predicted to."""
        (bins, outcome), weight = self._outcomes.coords, self._outcomes.weight.astype(np.float64)
        predicted = sum_into(self._sums.coords[0], self._sum(CONFIDENCE), self.bins)
        return sum_into(bins, weight, self.bins), sum_into(bins, weight * outcome, self.bins), predicted

    def _sum(self, column: int) -> Array:
        return self._sums.values[:, column] if self._sums.size else np.zeros(0)

    def _count(self) -> int:
        return int(self._outcomes.rows.sum())
