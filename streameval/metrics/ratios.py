"""Per-class metrics: each is one ratio of a class's outcomes against the rest."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from streameval.lazy import lazy
from streameval.metrics.arithmetic import TINY, divide, mean
from streameval.state.entries import Array


class ClassOutcomes:
    """The weight of each class's true and false positives and negatives."""

    def __init__(self, tp: Array, fp: Array, fn: Array, tn: Array) -> None:
        self.tp, self.fp, self.fn, self.tn = tp, fp, fn, tn
        self.true, self.predicted = tp + fn, tp + fp

    @classmethod
    def of_table(cls, table: Array) -> "ClassOutcomes":
        """From (tn, fp, fn, tp) on the last axis."""
        return cls(table[..., 3], table[..., 1], table[..., 2], table[..., 0])

    def map(self, function: Callable[[Array], Array]) -> "ClassOutcomes":
        return ClassOutcomes(function(self.tp), function(self.fp), function(self.fn), function(self.tn))

    @lazy
    def present(self) -> Array:
        """1 for a class that was true or predicted, else 0."""
        either = self.true + self.predicted
        return np.sign(either, either)


# The numerator, the denominator, and the true rows that the model could have got right. Where there are
# such rows, 0/0 is 0; where there are none, it is NaN.
Ratio = tuple[Array, Array, Array]
Formula = Callable[[ClassOutcomes], Ratio]


def precision(c: ClassOutcomes) -> Ratio:
    """The share of a class's predictions that were right: tp / (tp + fp)."""
    return c.tp, c.predicted, c.true


def recall(c: ClassOutcomes) -> Ratio:
    """The share of a class's rows that were found: tp / (tp + fn)."""
    return c.tp, c.true, c.true


def f1(c: ClassOutcomes) -> Ratio:
    """The harmonic mean of precision and recall: 2 tp / (2 tp + fp + fn)."""
    return c.tp + c.tp, c.true + c.predicted, c.true


def fbeta(beta: float) -> Formula:
    if not beta >= 0:
        raise ValueError(f"beta must be 0 or more, not {beta!r}")
    of_fp = 1 / (1 + beta * beta)
    of_fn = beta * beta * of_fp if of_fp else 1.0
    return lambda c: (c.tp, c.tp + of_fn * c.fn + of_fp * c.fp, c.true)


def jaccard(c: ClassOutcomes) -> Ratio:
    """Intersection over union: tp / (tp + fp + fn)."""
    return c.tp, c.true + c.fp, c.true


def specificity(c: ClassOutcomes) -> Ratio:
    """The share of other rows that were kept out of the class: tn / (tn + fp)."""
    negatives = c.tn + c.fp
    return c.tn, negatives, negatives


def npv(c: ClassOutcomes) -> Ratio:
    """Negative predictive value: tn / (tn + fn)."""
    return c.tn, c.tn + c.fn, c.tn + c.fp


def fpr(c: ClassOutcomes) -> Ratio:
    """False positive rate: fp / (fp + tn)."""
    negatives = c.tn + c.fp
    return c.fp, negatives, negatives


def fnr(c: ClassOutcomes) -> Ratio:
    """False negative rate: fn / (fn + tp)."""
    return c.fn, c.true, c.true


def selection_rate(c: ClassOutcomes) -> Ratio:
    """The share of all rows that were predicted as a class: (tp + fp) / (tp + fp + fn + tn)."""
    rows = c.predicted + c.fn + c.tn
    return c.predicted, rows, rows


def each(ratio: Ratio, zero_division: float | None = None) -> Any:
    part, whole, chance = ratio
    return divide(part, whole, np.where(chance > 0, 0, math.nan) if zero_division is None else zero_division)


def terms(ratio: Ratio, weight: Array, zero_division: float | None = None) -> tuple[Array, Array]:
    """The values and weights that an average is made of. It leaves NaN out, as scikit-learn does."""
    part, whole, _ = ratio
    values = np.maximum(whole, TINY)
    np.divide(part, values, values)  # With a million classes, a new array costs more than its arithmetic.
    if not zero_division:
        return values, weight
    if math.isnan(zero_division):
        return values, weight * (whole > 0)
    return np.where(whole > 0, values, zero_division), weight


def average(ratio: Ratio, weight: Array, zero_division: float | None = None) -> Any:
    return mean(*terms(ratio, weight, zero_division))
