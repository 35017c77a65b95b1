"""Scores and weights as floats. Nothing is judged here: what is no number becomes NaN, which rules refuse."""

import math
from typing import Any

import numpy as np

from streameval.inputs.arrays import BFLOAT16, Values
from streameval.kernels.numbers import widen_halves
from streameval.state.entries import Array
from streameval.state.keys import Column
from streameval.state.score_keys import FloatType

EXACT_FLOATS = 2**53 - 1  # Beyond, a float no longer names one integer.
FLOATS = frozenset((np.dtype(np.float32), np.dtype(np.float64)))  # Those that kernels take.

_FLOAT_TYPES: dict[Any, FloatType] = {
    np.dtype(np.float16): "float16",
    BFLOAT16: "bfloat16",
    np.dtype(np.float32): "float32",
}
_BITS_OF_HALVES: dict[Any, Any] = {np.dtype(np.float16): np.int16, BFLOAT16: np.uint16}


def float_type_of(scores: Any) -> FloatType:
    """It decides how a threshold is rounded."""
    return _FLOAT_TYPES.get(scores.dtype, "float64")


def to_floats(values: Values) -> Array:
    """Contiguous float32 or float64."""
    if isinstance(values, Column):
        return np.array([to_float(key) for key in values.keys], np.float64)[values.codes.reshape(-1)].reshape(
            values.shape
        )
    if values.dtype in _BITS_OF_HALVES:
        widened = np.empty(values.shape, np.float32)
        widen_halves(to_comparable(values).ravel(), widened.ravel())
        return widened
    if values.dtype.kind == "M":
        return np.full(values.shape, math.nan)
    return values.astype(values.dtype if values.dtype in FLOATS else np.float64, order="C", copy=False)


def to_scores(values: Values) -> Array:
    """Like `to_floats`, but NaN for a number that would be rounded, and so might tie with another."""
    scores = to_floats(values)
    if values.dtype.char in "lqLQ":
        return np.where(np.abs(scores) > EXACT_FLOATS, math.nan, scores)
    return np.where(scores == values, scores, math.nan) if values.dtype.char == "g" else scores


def to_comparable(values: Values) -> Array:
    """Like `to_scores`, but 16-bit floats stay as their bits, for kernels that widen them as they read."""
    if isinstance(values, np.ndarray) and (bits := _BITS_OF_HALVES.get(values.dtype)):
        return np.asarray(values.view(bits), order="C")
    return to_scores(values)


def to_float(value: Any) -> float:
    return float(value) if is_number(value) else math.nan


def is_number(value: Any) -> bool:
    return hasattr(value, "__float__") and not isinstance(value, str | bytes | np.datetime64 | complex)


def value_at(values: Values, index: tuple[int, ...]) -> Any:
    """As the user gave it, for a message."""
    if isinstance(values, Column):
        return values.keys[values.codes[index]]
    return to_floats(values[(*index, None)])[0] if values.dtype == BFLOAT16 else values[index]
