"""What makes a row count, be skipped, or be refused. Each rule is one function, which all kernels call."""

import math
from typing import NamedTuple

from streameval.kernels.compiler import Array, float64, helper, int64, kernel, uint64

# In the log these stand in place of a cell. They stay negative when a slot's offset is added to them.
SKIPPED = -(2**62)
BAD_PREDICTION = SKIPPED - 1
BAD_TRUTH = SKIPPED - 2

MAX_WEIGHT = 1e290  # Sums of such weights stay finite.
SCORE_RANGE = {
    "probability": (-0.01, 1.01),  # With room for rounding.
    "logit": (-math.inf, math.inf),
    "raw": (-math.inf, math.inf),
}


class TruthRule(NamedTuple):
    """The classes are 0 to `classes` − 1. If `ignores`, rows whose truth is `ignored` are skipped."""

    classes: int
    ignores: bool
    ignored: int

    @classmethod
    def of(cls, classes: int, ignored: int | None) -> "TruthRule":
        return cls(classes, ignored is not None, ignored or 0)


@helper
def is_below(index: int, size: int) -> bool:
    """And not negative. numba would compare a signed integer with an unsigned one as floats."""
    return uint64(int64(index)) < uint64(size)


@helper
def is_ignored(label: float, rule: TruthRule) -> bool:
    return rule.ignores & (label == rule.ignored)


@helper
def is_score(score: float, low: float, high: float) -> bool:
    """NaN never is."""
    return (score >= low) & (score <= high)


@helper
def is_positive(score: float, cut: float) -> bool:
    return score >= cut


@helper
def is_weight(weight: float) -> bool:
    return (weight >= 0) & (weight <= MAX_WEIGHT)


@kernel("cells")
def apply_mask(cells: Array, mask: Array) -> int:
    """Skip the rows that the mask leaves out. Returns the lowest cell."""
    lowest = 0
    for row in range(min(len(cells), len(mask))):
        cells[row] = cells[row] if mask[row] else SKIPPED
        lowest = min(lowest, cells[row])
    return lowest


@kernel("out")
def copy_weights(weights: Array, out: Array) -> bool:
    """Says whether all are valid."""
    valid = True
    for row in range(min(len(weights), len(out))):
        out[row] = float64(weights[row])
        valid &= is_weight(float64(weights[row]))
    return valid
