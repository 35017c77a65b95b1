"""Intervals for differences and ratios of independent estimates, from the estimates' own intervals.

This is the method of variance estimates recovery (Newcombe; Donner and Zou). An estimate is (value, low,
high) on the first axis.
"""

from typing import Any

import numpy as np

from streameval.state.entries import Array

_MOST_PAIRED = 300  # Of many groups, only so many at each extreme are tried against each other.


def least_difference(first: Any, second: Any) -> Any:
    """The low end for `first` − `second`."""
    return first[0] - second[0] - np.hypot(first[0] - first[1], second[2] - second[0])


def least_ratio(first: Array, second: Array) -> Array:
    """The low end for `first` / `second`, neither of which can be negative."""
    product = first[0] * second[0]
    above, below = first[1] * (2 * first[0] - first[1]), second[2] * (2 * second[0] - second[2])
    return np.where(above > 0, above / (product + np.sqrt(np.maximum(product**2 - above * below, 0))), 0)


def level_for_all_pairs(level: float, groups: int) -> float:
    """Bonferroni's level: with it, no pair of equal groups looks different, with the confidence `level`."""
    return 1 - (1 - level) / max(groups * (groups - 1) // 2, 1)


def of_gap(each: Array, jointly: Array, ratio: bool) -> tuple[float, float]:
    """For the highest minus the lowest of several estimates, or the lowest over the highest.

    `jointly` has their intervals at `level_for_all_pairs`. The widest gap is at least what some pair
    proves, and at most what any pair allows.
    """
    least = least_ratio if ratio else least_difference
    allowed, proved = (least(*_pairs(estimates)) for estimates in (each, jointly))
    if ratio:
        return float(np.nanmin(allowed)), float(1 / np.nanmax(proved, initial=1))
    return float(np.nanmax(proved, initial=0)), float(-np.nanmin(allowed))


def _pairs(estimates: Array) -> tuple[Array, Array]:
    order = np.argsort(estimates)
    extreme = np.union1d(order[:, : _MOST_PAIRED // 3], order[:, -_MOST_PAIRED // 3 :])
    first, second = (~np.eye(len(extreme), dtype=bool)).nonzero()
    return estimates[:, extreme[first]], estimates[:, extreme[second]]
