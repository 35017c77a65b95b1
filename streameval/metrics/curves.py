"""Metrics of score histograms: a row a column of scores, with its bins in rising order."""

from collections.abc import Callable

import numpy as np

from streameval.metrics.arithmetic import TINY, add_up, divide
from streameval.state.entries import Array

ROUNDING = 1e-13  # Bounds allow for the order in which floats were added.


def at_or_above(weight: Array) -> Array:
    return np.cumsum(weight[..., ::-1], -1)[..., ::-1]


def above(weight: Array) -> Array:
    """Summed, not subtracted, so that a heavy bin cannot swallow light ones."""
    result = np.zeros_like(weight)
    result[..., :-1] = at_or_above(weight[..., 1:])
    return result


def shares(weight: Array) -> Array:
    return weight / np.maximum(add_up(weight), TINY)[..., None]


def placements(weight: Array, lead: Array | float = 0.0) -> Array:
    """The share of `weight` that each bin outranks, with 0.5 + `lead` of its own."""
    below = weight.cumsum(-1, np.float64)
    total = below[..., -1:]
    return (below - weight * (0.5 - lead)) / np.where(total != 0, total, np.nan)


def tilt(rows: Array) -> Array:
    """How far above its middle a bin's rows lie on average, in bin widths, judging by its neighbours."""
    logs = np.log(rows + 0.5)
    slope = np.zeros_like(logs)
    slope[..., 1:-1] = (logs[..., 2:] - logs[..., :-2]) / 2
    return slope / np.sqrt(144 + 4 * slope**2)  # Close to the mean of an exponential density with that slope.


def roc_auc(negative: Array, positive: Array, lead: Array | float = 0.0) -> Array:
    """Within a bin, a positive outranks the share 0.5 + `lead` of the negatives."""
    outranked = placements(negative, lead)
    outranked *= positive
    return divide(add_up(outranked), add_up(positive))


def roc_auc_bounds(negative: Array, positive: Array, mixed: Array) -> tuple[Array, Array]:
    """In a `mixed` bin, one that may hold several scores, the positives may all be first or all last."""
    doubt = add_up(shares(negative) * shares(positive) * mixed) / 2 + ROUNDING * mixed.any(-1)
    value = roc_auc(negative, positive)
    return np.maximum(value - doubt, 0), np.minimum(value + doubt, 1)


def partial_auc(negative: Array, positive: Array, max_fpr: float, lead: Array | float = 0.0) -> Array:
    """The area up to `max_fpr`, scaled so that chance gives 0.5 and a perfect ranking 1 (McClish)."""
    return _scaled_area(negative, positive, max_fpr, lambda part: part * (0.5 + lead))


def partial_auc_bounds(max_fpr: float, negative: Array, positive: Array, mixed: Array) -> tuple[Array, Array]:
    low = _scaled_area(negative, positive, max_fpr, lambda part: np.where(mixed, 0, part / 2))
    high = _scaled_area(negative, positive, max_fpr, lambda part: np.where(mixed, 1, part / 2))
    return _widened(low, high, mixed)


def _scaled_area(negative: Array, positive: Array, max_fpr: float, ahead: Callable[[Array], Array]) -> Array:
    """A part of each bin's negatives is within `max_fpr`. `ahead(part)` of its positives outrank that."""
    is_defined = (add_up(negative) > 0) & (add_up(positive) > 0)
    negative, positive = shares(negative), shares(positive)
    within = np.clip(max_fpr - above(negative), 0, negative)
    mean_tpr = add_up(within / max_fpr * (above(positive) + positive * ahead(divide(within, negative, 0))))
    return np.where(is_defined, np.minimum(0.5 + (mean_tpr - max_fpr / 2) / (2 - max_fpr), 1), np.nan)


def gain(negative: Array, positive: Array, share: float) -> Array:
    """The bin that the cut falls in gives its positives in proportion."""
    return _share_found(
        positive * divide(_taken(negative, positive, share), negative + positive, 0), positive
    )


def gain_bounds(share: float, negative: Array, positive: Array, mixed: Array) -> tuple[Array, Array]:
    """If the cut falls in a `mixed` bin, its positives may all be first or all last."""
    taken = _taken(negative, positive, share)
    tied = positive * divide(taken, negative + positive, 0)
    low, high = (
        _share_found(np.where(mixed, np.clip(found, 0, positive), tied), positive)
        for found in (taken - negative, taken)
    )
    return _widened(low, high, mixed)


def _taken(negative: Array, positive: Array, share: float) -> Array:
    """How much of each bin's weight is in the highest `share` of all."""
    weight = negative + positive
    return np.clip(share * add_up(weight)[..., None] - above(weight), 0, weight)


def _share_found(found: Array, positive: Array) -> Array:
    return divide(add_up(found), add_up(positive))


def _widened(low: Array, high: Array, mixed: Array) -> tuple[Array, Array]:
    slack = ROUNDING * mixed.any(-1)
    return np.maximum(low - slack, 0), np.minimum(high + slack, 1)


def average_precision(
    negative: Array, positive: Array, mixed: Array, positive_rows: Array, lead: Array
) -> Array:
    """A tie takes the precision at its end; a `mixed` bin, that at its middle positive. See `roc_auc`."""
    tp = above(positive) + positive * np.where(mixed, 0.5 + 0.5 / np.maximum(positive_rows, 1), 1)
    fp = above(negative) + negative * np.where(mixed, 0.5 - lead, 1)
    return divide(add_up(positive * (tp / np.maximum(tp + fp, TINY))), add_up(positive))


def average_precision_bounds(negative: Array, positive: Array, mixed: Array) -> tuple[Array, Array]:
    """At best a bin's positives tie ahead of its negatives; at worst they trickle in behind them."""
    tp, fp = at_or_above(positive), at_or_above(negative)
    tied = divide(tp, tp + fp, 0)
    best = divide(tp, tp + above(negative), 0)
    start = above(positive) + fp
    growth = np.minimum(divide(positive, start, 0), 1e300)
    worst = 1 - divide(fp, start, 0) * divide(np.log1p(growth), growth, 1)
    low, high = (
        divide(add_up(positive * np.where(mixed, end, tied)), add_up(positive)) for end in (worst, best)
    )
    return _widened(low, high, mixed)


def ks(negative: Array, positive: Array) -> Array:
    below = np.cumsum(negative, -1), np.cumsum(positive, -1)
    return np.abs(np.subtract(*(divide(side, side[..., -1:]) for side in below))).max(-1)
