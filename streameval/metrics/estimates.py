"""What to expect of rows without labels, from labelled ones whose scores fell in the same bins."""

from typing import Any

import numpy as np

from streameval.metrics.arithmetic import TINY, add_up, divide
from streameval.metrics.curves import shares
from streameval.metrics.intervals import normal_quantile
from streameval.state.entries import Array

DECILES = np.arange(1, 10) / 10
_ROUNDING = 1e-10


def _share_below(weight: Array) -> Array:
    own = shares(weight)
    return np.cumsum(own, -1) - own


def bin_starts(negative: Array, positive: Array, bins: int) -> Array:
    """Where to cut a run of rising scores: into at most `bins` quantiles, and at each decile.

    Both outcomes weigh the same in the quantiles, so that a rare one is resolved. The bins narrow towards
    both ends, where the chance still moves although rows are few.
    """
    levels = (1 - np.cos(np.pi * np.arange(1, bins) / bins)) / 2
    starts = np.r_[
        0,
        _share_below(shares(negative) + shares(positive)).searchsorted(levels),
        _share_below(negative + positive).searchsorted(DECILES - _ROUNDING),
    ]
    return np.unique(starts.clip(max=len(negative) - 1))


def decile_of(weight: Array) -> Array:
    """For each bin of `bin_starts`, from 0 to 9."""
    return (DECILES - 2 * _ROUNDING).searchsorted(_share_below(weight), "right")


def isotonic(negative: Array, positive: Array) -> Array:
    """The chance of a positive in each bin, as the best fit that never falls along the last axis.

    Only bins at the end may be empty. Each pass pools every run of neighbours that do not rise.
    """
    hits, weight = positive.ravel(), (negative + positive).ravel()
    starts = np.arange(len(hits))
    while True:
        chance = hits / np.maximum(weight, TINY)
        kept = np.flatnonzero(np.r_[True, chance[1:] > chance[:-1]] | (starts % positive.shape[-1] == 0))
        if len(kept) == len(starts):
            return chance.repeat(np.diff(starts, append=positive.size)).reshape(positive.shape)
        hits, weight, starts = np.add.reduceat(hits, kept), np.add.reduceat(weight, kept), starts[kept]


def expected_matrix(weight: Array, chance: Array, positive: int | None) -> Array:
    """By truth and prediction, from `weight` by column, bin and prediction, and `chance` by column and bin.

    Two classes have one column, that of the class at `positive`. With more, each class was calibrated by
    itself, so the chances need not add up to a prediction's weight. The doubtful ones make up the difference.
    """
    predicted = weight[..., 0, :, :].sum(-2)[..., None, :]
    matrix, doubt = ((own[..., None, :] @ weight)[..., 0, :] for own in (chance, chance * (1 - chance)))
    if positive is not None:
        sides = [np.maximum(predicted - matrix, 0), matrix]
        return np.concatenate(sides if positive else sides[::-1], -2)
    missing = predicted - matrix.sum(-2, keepdims=True)
    matrix = np.maximum(
        matrix + missing * divide(doubt, doubt.sum(-2, keepdims=True), 1 / matrix.shape[-2]), 0
    )
    return divide(matrix, matrix.sum(-2, keepdims=True), 0) * predicted


def psi(seen: Array, usual: Array, rows: Any) -> Array:
    """The population stability index of weights `seen` in so many `rows`, against `usual` ones.

    An empty bin counts as half a row, since its logarithm would be infinite.
    """
    has_rows, seen, usual = seen.any(-1), shares(seen), shares(usual)
    half_a_row = 0.5 / np.maximum(rows, 1)[..., None, None]
    seen = np.where(seen > 0, seen, np.minimum(half_a_row, usual))
    return np.where(has_rows, add_up((seen - usual) * np.log(divide(seen, usual, 1))), np.nan)


def redrawn_chances(weight: Array, rows: Array, draws: int, random: Any) -> Array:
    """Calibrations that the reference allows. `weight` is by outcome, column and bin; `rows` lacks the bin.

    Half of them have one more positive row in the lowest bin, and half one more negative in the highest.
    That stands for what a small reference has not seen.
    """
    one_row = divide(add_up(weight), rows, 0)
    negative, positive = (
        random.standard_gamma(shares(own) * count[:, None], (draws, *own.shape)) * size[:, None]
        for own, count, size in zip(weight, rows, one_row, strict=True)
    )
    unseen = random.standard_exponential((draws, *rows.shape)) * random.integers(2, size=(draws, 2, 1))
    negative[:, np.arange(rows.shape[1]), weight.any(0).sum(-1) - 1] += unseen[:, 0] * one_row[0]
    positive[:, :, 0] += unseen[:, 1] * one_row[1]
    return isotonic(negative, positive)


def redrawn_matrices(expected: Array, rows: Array, random: Any) -> Array:
    """For each expected matrix, one that labels might give, with so many `rows` of each prediction."""
    by_prediction, rows = np.swapaxes(expected, -1, -2), np.ceil(rows).astype(np.int64)
    drawn = random.multinomial(rows, shares(by_prediction) * (1 - _ROUNDING))
    return np.swapaxes(shares(drawn) * add_up(by_prediction)[..., None], -1, -2)


def redrawn_shares(chance: Array, rows: Array, random: Any) -> Array:
    """The share of positives that labels might give in each bin, with so many `rows`."""
    rows = np.ceil(rows).astype(np.int64)
    return random.binomial(rows, chance) / np.maximum(rows, 1)


def interval_of_draws(draws: Array, bias: float, level: float) -> tuple[float, float] | None:
    """Their quantiles, or the normal ones where those are wider, as they are when few draws lie so far out.

    An estimated `bias` is itself noisy, so it only moves one end outwards.
    """
    draws = draws[np.isfinite(draws)]
    if len(draws) < 2:
        return None
    low, high = np.quantile(draws, [0.5 - level / 2, 0.5 + level / 2])
    middle, reach = draws.mean(), normal_quantile(level) * draws.std(ddof=1)
    return min(low, middle - reach) - max(bias, 0), max(high, middle + reach) - min(bias, 0)
