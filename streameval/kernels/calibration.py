"""Bins confidences, and sums what calibration needs in each bin."""

from numba import float64, int64, uint64

from streameval.kernels.compiler import Array, kernel
from streameval.kernels.tables import weight_of

_EPSILON = 2.0**-52


@kernel("confidence", "likelihood", "brier")
def read_binary(scores: Array, outcomes: Array, confidence: Array, likelihood: Array, brier: Array) -> None:
    for row in range(len(scores)):
        positive = min(max(float64(scores[row]), 0.0), 1.0)
        confidence[row] = positive
        likelihood[row] = min(max(positive if outcomes[row] else 1.0 - positive, _EPSILON), 1.0 - _EPSILON)
        brier[row] = (positive - outcomes[row]) ** 2


@kernel("confidence", "likelihood", "brier")
def read_classes(
    scores: Array, truth: Array, top: Array, confidence: Array, likelihood: Array, brier: Array
) -> None:
    for row in range(len(scores)):
        line, squares = scores[row], 0.0
        for column in range(len(line)):
            squares += (min(max(float64(line[column]), 0.0), 1.0) - (column == truth[row])) ** 2
        last = uint64(len(line) - 1)
        confidence[row] = min(max(float64(line[min(uint64(top[row]), last)]), 0.0), 1.0)
        likelihood[row] = min(max(float64(line[min(uint64(truth[row]), last)]), _EPSILON), 1.0 - _EPSILON)
        brier[row] = squares


@kernel("cells", "amounts")
def sum_bins(
    confidence: Array,
    outcomes: Array,
    log_likelihood: Array,
    brier: Array,
    weights: Array | None,
    bins: int,
    pooled: bool,
    cells: Array,
    amounts: Array,
) -> None:
    """Each row's cell, bin × 2 + outcome, and its amounts: added up by cell if `pooled`, else by row."""
    width = 1.0 / bins
    for row in range(len(confidence)):
        value = confidence[row]
        guess = int64(value * bins)
        # The product may round across an edge. The edges are those of np.linspace, closed on the right.
        guess += int64(value > (guess + 1) * width) - int64(value <= guess * width)
        cells[row] = min(max(guess, 0), bins - 1) * 2 + outcomes[row]
    for row in range(len(confidence)):
        target, weight = uint64(cells[row] if pooled else row), weight_of(weights, row)
        amounts[target, 0] += 1.0
        amounts[target, 1] += weight
        amounts[target, 2] += weight * weight
        amounts[target, 3] += weight * confidence[row]
        amounts[target, 4] += weight * brier[row]
        amounts[target, 5] -= weight * log_likelihood[row]
