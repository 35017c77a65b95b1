"""Scores as order-preserving int64 keys, and thresholds in the scores' own float type."""

import math
from typing import Literal

import numpy as np

from streameval.state.entries import Array

Scale = Literal["probability", "logit", "raw"]
FloatType = Literal["float16", "bfloat16", "float32", "float64"]
FLOAT_TYPES: tuple[FloatType, ...] = ("float16", "bfloat16", "float32", "float64")
HALF_BITS = 0x3FE0000000000000


def to_keys(scores: Array, scale: Scale) -> Array:
    """The float's bits. Probabilities are folded at 0.5, so that both ends keep their resolution."""
    scores = np.asarray(scores, np.float64)
    if scale != "probability":
        return _signed_bits(scores)
    return np.where(scores > 0.5, HALF_BITS - _signed_bits(1 - scores), _signed_bits(scores) - HALF_BITS)


def _signed_bits(values: Array) -> Array:
    magnitude = np.abs(values).view(np.int64)
    return np.where(values < 0, -magnitude, magnitude)


def round_to(value: float, float_type: FloatType) -> float:
    """`value` as NumPy or PyTorch round it before comparing it with scores of that type."""
    with np.errstate(over="ignore"):
        if float_type != "bfloat16":
            return float(np.dtype(float_type).type(value))
        bits = int(np.float32(value).view(np.uint32))
    return float(np.uint32((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32))


def cut(threshold: float, scale: Scale, float_type: FloatType) -> float:
    """The lowest score that `threshold` calls positive. For logits, `threshold` is a probability."""
    if scale == "logit":
        inside = 0 < threshold < 1
        threshold = math.log(threshold / (1 - threshold)) if inside else math.copysign(math.inf, threshold - 0.5)
    return round_to(threshold, float_type)
