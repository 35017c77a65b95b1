"""Bins confidences, and sums what calibration needs."""

import math

import numpy as np
from numba import float64, int32, int64, uint64

from streameval.kernels import EPSILON, PROBABILITIES
from streameval.kernels.compiler import Array, helper, kernel
from streameval.kernels.intrinsics import float_of, stack
from streameval.kernels.tables import is_below, weight_of

_BLOCK = 256
_LN_2 = math.log(2)
_TAYLOR = tuple(1 / math.factorial(degree) for degree in range(12, -1, -1))


@helper
def _clip(value: float, margin: float) -> float:
    return min(max(float64(value), margin), 1.0 - margin)


@kernel("confidence", "likelihood", "brier")
def read_binary(scores: Array, outcomes: Array, confidence: Array, likelihood: Array, brier: Array) -> None:
    for row in range(len(scores)):
        positive = _clip(scores[row], 0.0)
        confidence[row] = positive
        likelihood[row] = _clip(positive if outcomes[row] else 1.0 - positive, EPSILON)
        brier[row] = (positive - outcomes[row]) ** 2


@helper
def _exp(power: float) -> float:
    """For powers up to 0, within 1e-13 of it. Unlike numba's own it vectorises, so a softmax is one pass."""
    twos = np.rint(max(power, -709.0) * (1 / _LN_2))
    rest, series = max(power, -709.0) - twos * _LN_2, 0.0
    for coefficient in _TAYLOR:
        series = series * rest + coefficient
    return series * float_of((int64(twos) + 1023) << 52)


@helper
def _share(score: float, largest: float | None) -> float:
    if largest is None:
        return _clip(score, 0.0)
    return _exp(0.0 if score == largest else float64(score) - largest)  # Equal infinities tie.


@helper
def _largest(logits: bool | None, line: Array, best: int) -> float | None:
    if logits is None:
        return None
    return float64(line[best])


@kernel("confidence", "likelihood", "brier", in_any_order=True)
def read_classes(
    scores: Array,
    logits: bool | None,
    truth: Array,
    top: Array,
    confidence: Array,
    likelihood: Array,
    brier: Array,
) -> None:
    """`logits` is None for probabilities."""
    for row in range(len(scores)):
        line, last = scores[row], uint64(scores.shape[1] - 1)
        actual, best = min(uint64(truth[row]), last), min(uint64(top[row]), last)
        largest, rest, squares = _largest(logits, line, best), 0.0, 0.0
        for column in range(last + uint64(1)):
            share = _share(line[column], largest) * (column != actual)
            rest += share
            squares += share * share
        own = _share(line[actual], largest)
        total, missing = (1.0, 1.0 - own) if logits is None else (own + rest, rest)
        confidence[row] = _share(line[best], largest) / total
        likelihood[row] = _clip(own / total, EPSILON)
        brier[row] = (squares + missing * missing) / (total * total)


@kernel("cells", "amounts")
def sum_bins(
    confidence: Array, outcomes: Array, weights: Array | None, bins: int, cells: Array | None, amounts: Array
) -> None:
    """Add up rows, weight, squares and confidence: by row if there are `cells` to write, else by cell.

    A cell is bin × 2 + outcome. Without weights, the weight and squares are left to the caller.
    """
    width, found = 1.0 / bins, stack(_BLOCK, np.int32)
    for start in range(0, len(confidence), _BLOCK):
        block, own = confidence[start : start + _BLOCK], outcomes[start:]
        for index in range(len(block)):
            value = block[index]
            guess = np.floor(value * bins)
            # The product may round across an edge. The edges are those of np.linspace, closed on the right.
            guess += float64(value > (guess + 1) * width) - float64(value <= guess * width)
            found[index] = min(max(int32(guess), 0), bins - 1) * 2 + (own[index] != 0)
        for index in range(len(block)):
            target, weight = uint64(found[index]), weight_of(weights, start + index)
            if cells is not None:
                target, cells[start + index] = uint64(start + index), found[index]
            amounts[target, 0] += 1.0
            amounts[target, 3] += weight * block[index]
            if weights is not None:
                amounts[target, 1] += weight
                amounts[target, 2] += weight * weight


_read_binary, _sum_bins = read_binary.inline, sum_bins.inline


@kernel("amounts")
def sum_binary(scores: Array, truth: Array, positive: int, bins: int, amounts: Array) -> tuple[float, float]:
    """`read_binary` and `sum_bins` in one pass, without weights. Returns the Brier score and log loss.

    They are NaN if a truth is neither 0 nor 1, or a score is no probability.
    """
    outcomes, confidence = stack(_BLOCK, np.uint8), stack(_BLOCK, np.float64)
    likelihood, brier, lanes = stack(_BLOCK, np.float64), stack(_BLOCK, np.float64), stack(16, np.float64)
    all_brier = loss = 0.0
    for start in range(0, len(scores), _BLOCK):
        block, actual = scores[start : start + _BLOCK], truth[start:]
        good = True
        for index in range(len(block)):
            outcomes[index] = actual[index] == positive
            good &= (
                is_below(actual[index], 2)
                & (block[index] >= PROBABILITIES[0])
                & (block[index] <= PROBABILITIES[1])
            )
        if not good:
            return np.nan, np.nan
        for index in range(len(block), _BLOCK):
            likelihood[index], brier[index] = 1.0, 0.0
        _read_binary(block, outcomes, confidence, likelihood, brier)
        _sum_bins(confidence[: len(block)], outcomes, None, bins, None, amounts)
        for lane in range(16):
            product, total = 1.0, 0.0
            for index in range(lane, _BLOCK, 16):  # Sixteen likelihoods of 2^-52 do not underflow.
                product, total = product * likelihood[index], total + brier[index]
            lanes[lane], brier[lane] = product, total
        for lane in range(16):
            all_brier, loss = all_brier + brier[lane], loss - math.log(lanes[lane])
    return all_brier, loss
