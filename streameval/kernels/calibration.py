"""Bins confidences, and sums what calibration needs."""

import numpy as np
from numba import float64, int32, uint64

from streameval.kernels.compiler import Array, helper, kernel
from streameval.kernels.intrinsics import stack
from streameval.kernels.tables import weight_of

_EPSILON = 2.0**-52
_BLOCK = 256


@helper
def _clip(value: float, margin: float) -> float:
    return min(max(float64(value), margin), 1.0 - margin)


@kernel("confidence", "likelihood", "brier")
def read_binary(scores: Array, outcomes: Array, confidence: Array, likelihood: Array, brier: Array) -> None:
    for row in range(len(scores)):
        positive = _clip(scores[row], 0.0)
        confidence[row] = positive
        likelihood[row] = _clip(positive if outcomes[row] else 1.0 - positive, _EPSILON)
        brier[row] = (positive - outcomes[row]) ** 2


@kernel("confidence", "likelihood", "brier", in_any_order=True)
def read_classes(
    shares: Array,
    normalise: bool,
    truth: Array,
    top: Array,
    confidence: Array,
    likelihood: Array,
    brier: Array,
) -> None:
    for row in range(len(shares)):
        line, last = shares[row], uint64(shares.shape[1] - 1)
        actual, best = min(uint64(truth[row]), last), min(uint64(top[row]), last)
        rest = squares = 0.0
        for column in range(last + uint64(1)):
            share = 0.0 if column == actual else _clip(line[column], 0.0)
            rest += share
            squares += share * share
        own = _clip(line[actual], 0.0)
        total, missing = (own + rest, rest) if normalise else (1.0, 1.0 - own)
        confidence[row] = _clip(line[best], 0.0) / total
        likelihood[row] = _clip(own / total, _EPSILON)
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
