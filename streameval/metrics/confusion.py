"""Metrics of a whole confusion matrix, from its occupied cells: none builds C × C."""

import math
from typing import Any

import numpy as np

from streameval.lazy import lazy
from streameval.metrics.arithmetic import TINY, add_up, divide, mean, sum_into
from streameval.metrics.ratios import ClassOutcomes
from streameval.state.entries import Array


class PairOutcomes(ClassOutcomes):
    """The outcomes of (truth, pred) cells. `whole_numbers` says that sums neither cancel nor overflow."""

    def __init__(self, truth: Array, pred: Array, weight: Array, size: int, whole_numbers: bool) -> None:
        self.truth, self.pred, self.weight, self.whole_numbers = truth, pred, weight, whole_numbers
        self.predicted = sum_into(pred, weight, size)
        self._size = size = self.predicted.shape[-1]  # One longer, if there are abstentions.
        self.true = sum_into(truth, weight, size)
        if truth.ndim == 1:
            right = (truth == pred).nonzero()[0]
            self.tp = sum_into(truth[right], weight.take(right, -1), size)
        else:  # Each snapshot of a stack has cells of its own.
            self.tp = sum_into(truth, weight * (truth == pred), size)
        self.total = add_up(self.true)
        self._count = (
            float(self.total if weight.ndim == 1 else self.total.max()) if whole_numbers else math.inf
        )

    @lazy
    def fp(self) -> Array:  # type: ignore[override]
        return self._wrong(self.predicted, self.pred)

    @lazy
    def fn(self) -> Array:  # type: ignore[override]
        return self._wrong(self.true, self.truth)

    def _wrong(self, all_rows: Array, classes: Array) -> Array:
        if self._count < 2**53:
            return all_rows - self.tp
        return sum_into(classes, self.weight * (self.truth != self.pred), self._size)

    @lazy
    def tn(self) -> Array:  # type: ignore[override]
        total = self.total if self.weight.ndim == 1 else self.total[:, None]
        rest = total - (self.true + self.fp)
        if not self.whole_numbers:
            # Subtraction loses the rest where one class has nearly all the weight, which few can.
            for dominant in np.unique(np.nonzero(rest < 0.001 * total)[-1]):
                others = (self.truth != dominant) & (self.pred != dominant)
                rest[..., dominant] = np.vecdot(self.weight, others)
        return rest

    @lazy
    def moments(self) -> tuple[Any, Any, Any, Any]:
        """The covariance of truth and prediction, their variances, and the disagreement due to chance."""
        c: ClassOutcomes = self
        if self._count < 2**26 and self.weight.ndim == 1:  # The products are exact, so they may cancel.
            total, true, predicted = self._count, self.true, self.predicted
            square, by_chance = total * total, true.dot(predicted)
            return (
                total * add_up(self.tp) - by_chance,
                square - true.dot(true),
                square - predicted.dot(predicted),
                square - by_chance,
            )
        if not self.whole_numbers:
            exponent = np.frexp(self.total)[1][..., None]
            c = self.map(lambda side: np.ldexp(side, -exponent))
        dot = np.ndarray.dot if self.weight.ndim == 1 else np.vecdot
        not_predicted = c.tn + c.fn
        return (
            dot(c.tp, c.tn) - dot(c.fp, c.fn),
            dot(c.true, c.tn + c.fp),
            dot(c.predicted, not_predicted),
            dot(c.true, not_predicted),
        )


def classes_in_use(classes: int, *axes: Array) -> list[Array]:
    """The classes of some cells in rising order, then the cells' coordinates as places among those.

    With a row of cells for each snapshot, each has its own classes, padded with `classes` at least once.
    """
    both = np.concatenate(axes, -1)
    if both.ndim == 1:
        used, places = np.unique(both, return_inverse=True)
    else:
        bits = both.shape[1].bit_length()  # Sorting numbers is several times faster than `argsort`.
        numbered = np.sort(both << bits | np.arange(both.shape[1]))
        ordered, rows, ranks = numbered >> bits, np.arange(len(both))[:, None], np.zeros_like(both)
        np.cumsum(ordered[:, 1:] != ordered[:, :-1], 1, out=ranks[:, 1:])
        used, places = np.full((len(both), ranks.max(initial=0) + 2), classes), np.empty_like(both)
        used[rows, ranks], places[rows, numbered & 2**bits - 1] = ordered, ranks
    return [used, *np.split(places, len(axes), -1)]


def accuracy(c: PairOutcomes) -> Any:
    return divide(add_up(c.tp), c.total)


def mcc(c: PairOutcomes) -> Any:
    covariance, of_truth, of_pred, _ = c.moments
    # Not the root of the product, which can underflow and can miss an exact 1.
    least, most = (min, max) if c.weight.ndim == 1 else (np.minimum, np.maximum)
    less, more = least(of_truth, of_pred), most(of_truth, of_pred)
    value = divide(covariance, less, np.where(of_truth > 0, 0, np.nan)) * divide(less, more, 0) ** 0.5
    return most(least(value, 1.0), -1.0)


def kappa(c: PairOutcomes) -> Any:
    covariance, _, _, by_chance = c.moments
    return divide(covariance, by_chance)


def weighted_kappa(truth: Array, pred: Array, weight: Array, classes: int, power: int) -> Any:
    """Disagreement is distance to the `power`. An abstention (`pred == classes`) is as far as can be."""
    share = weight / np.maximum(add_up(weight), TINY)[..., None]
    answered = pred < classes
    farthest = float(max(classes - 1, 1)) ** power
    observed = add_up(share * np.where(answered, np.abs(truth - pred).astype(float) ** power, farthest))
    positions, rows, columns = classes_in_use(classes, truth, pred)
    true = sum_into(rows, share, positions.shape[-1])
    predicted = sum_into(columns, share * answered, positions.shape[-1])
    gaps = np.diff(positions).astype(float)
    expected = add_up(share * ~answered) * farthest
    for low, high in (true, predicted), (predicted, true):
        # Each gap is crossed by the pairs with one end below it and one above. All terms are positive.
        below, above = np.cumsum(low, -1)[..., :-1] * gaps, np.cumsum(high[..., ::-1], -1)[..., -2::-1]
        if power == 2:
            below = (2 * np.cumsum(below, -1) - below) * gaps
        expected = expected + add_up(below * above)
    return 1 - divide(observed, expected)


def balanced_accuracy(c: ClassOutcomes, kept: Array) -> Any:
    return mean(c.tp / np.maximum(c.true, TINY), kept * (c.true > 0))
