"""Metrics of probabilities, from sums over bins of confidence."""

import math
from typing import Any

import numpy as np

from streameval.metrics.arithmetic import TINY, divide
from streameval.state.entries import Array


def ece(weight: Array, observed: Array, predicted: Array) -> Any:
    return divide(np.abs(observed - predicted).sum(-1), weight.sum(-1))


def mce(weight: Array, observed: Array, predicted: Array) -> Any:
    widest = np.fmax.reduce(divide(np.abs(observed - predicted), weight), -1, initial=math.nan)
    return widest if widest.ndim else float(widest)


def entropy(weight: Array) -> Any:
    """Of the classes' shares, in nats."""
    shares = np.sort(divide(weight, weight.sum(-1, keepdims=True), 0))[..., :-1]
    rest = shares.sum(-1)  # The commonest class's own share may round to 1.
    return -(shares * np.log(np.maximum(shares, TINY))).sum(-1) - (1 - rest) * np.log1p(-rest)
