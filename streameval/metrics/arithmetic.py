"""The few helpers that all metrics share. None of them warns."""

import math
import operator
from typing import Any

import numpy as np

from streameval.lazy import lazy as lazy
from streameval.state.entries import Array

TINY = np.array(5e-324)  # As the least divisor, it turns 0/0 into 0 and changes nothing else.
_FLOAT = np.dtype(np.float64)


def divide(part: Any, whole: Any, undefined: Any = math.nan) -> Any:
    """`part / whole`, and `undefined` where `whole` is 0. Scalars give a Python float."""
    if not isinstance(whole, np.ndarray):
        return float(part) / float(whole) if whole else float(undefined)
    with np.errstate(all="ignore"):
        return np.where(whole != 0, part / whole, undefined)


def add_up(values: Array) -> Any:
    if values.size < 32 and values.ndim == 1 and values.dtype is _FLOAT:  # A third of NumPy's time.
        return np.float64(sum(values.tolist()))
    return np.add.reduce(values, -1)


def mean(values: Array, weight: Array) -> Any:
    """Both sums run in the same order, so a mean of ones is exactly 1."""
    if values.ndim == 1 == weight.ndim and len(values) < 32:
        weights = weight.tolist()
        return divide(sum(map(operator.mul, values.tolist(), weights)), sum(weights))
    return divide(add_up(values * weight), add_up(weight.astype(np.float64, copy=False)))


def sum_into(target: Array, amounts: Array, size: int) -> Array:
    """`np.bincount` along the last axis."""
    if amounts.ndim == 1:
        return np.bincount(target, amounts, size) if len(target) else np.zeros(size)
    flat = (np.arange(len(amounts))[:, None] * size + target).ravel()
    return (
        np.bincount(flat, amounts.ravel(), len(amounts) * size)
        .astype(float, copy=False)
        .reshape(len(amounts), size)
    )


def frozen(array: Array) -> Array:
    array.flags.writeable = False
    return array
