"""Metrics of probabilities, from sums over bins of confidence."""

import math

import numpy as np

from streameval.metrics.arithmetic import divide
from streameval.state.entries import Array


def ece(weight: Array, observed: Array, predicted: Array) -> float:
    return divide(np.abs(observed - predicted).sum(), weight.sum())


def mce(weight: Array, observed: Array, predicted: Array) -> float:
    gaps = divide(np.abs(observed - predicted), weight)[weight > 0]
    return float(gaps.max()) if len(gaps) else math.nan


def entropy(weight: Array) -> float:
    """Of the classes' shares, in nats."""
    shares = np.sort(divide(weight, np.asarray(weight.sum()), 0))[:-1]
    shares = shares[shares > 0]
    rest = shares.sum()  # The commonest class's own share may round to 1.
    return float(-(shares @ np.log(shares)) - (1 - rest) * np.log1p(-rest))
