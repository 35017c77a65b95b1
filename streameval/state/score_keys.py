"""Scores as order-preserving int64 keys, and thresholds in the scores' own float type."""

import bisect
import functools
import math
from collections.abc import Collection
from typing import Literal

import numpy as np

from streameval.kernels.curves import HALF_BITS, ZERO_GAP
from streameval.kernels.rules import SCORE_RANGE
from streameval.state.entries import Array

Scale = Literal["probability", "logit", "raw"]
FloatType = Literal["float16", "bfloat16", "float32", "float64"]
FLOAT_TYPES: tuple[FloatType, ...] = ("float16", "bfloat16", "float32", "float64")
ONE_BITS = 0x3FF0000000000000
INFINITY_BITS = 0x7FF0000000000000


def to_keys(scores: Array, scale: Scale) -> Array:
    """The float's bits. Probabilities are folded at 0.5, so that both ends keep their resolution."""
    scores = np.asarray(scores, np.float64)
    if scale != "probability":
        return _signed_bits(scores)
    lower = _signed_bits(scores) - HALF_BITS - (scores <= 0) * ZERO_GAP
    return np.where(scores > 0.5, HALF_BITS - _signed_bits(1 - scores), lower)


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
        threshold = (
            math.log(threshold / (1 - threshold)) if inside else math.copysign(math.inf, threshold - 0.5)
        )
    return round_to(threshold, float_type)


def from_keys(keys: Array, scale: Scale) -> Array:
    """The inverse of `to_keys`. A key between those of two floats gives one of the two."""
    if scale != "probability":
        return _from_signed_bits(keys)
    lower = np.where(keys < -HALF_BITS, np.minimum(keys + HALF_BITS + ZERO_GAP, 0), keys + HALF_BITS)
    return np.where(keys > 0, 1 - _from_signed_bits(HALF_BITS - keys), _from_signed_bits(lower))


def _from_signed_bits(bits: Array) -> Array:
    magnitude = np.abs(np.clip(bits, -INFINITY_BITS, INFINITY_BITS)).view(np.float64)
    return np.where(bits < 0, -magnitude, magnitude)


def round_up(values: Array, float_type: FloatType) -> Array:
    """The lowest number of that type that is not below each value."""
    with np.errstate(over="ignore"):
        narrow = values.astype("float32" if float_type == "bfloat16" else float_type)
        narrow = np.where(narrow < values, np.nextafter(narrow, narrow.dtype.type(np.inf)), narrow)
    if float_type == "bfloat16":
        away_from_zero = np.where(narrow > 0, np.uint32(0xFFFF), np.uint32(0))
        narrow = ((narrow.view(np.uint32) + away_from_zero) & np.uint32(0xFFFF0000)).view(np.float32)
    return narrow.astype(np.float64) + 0.0


@functools.cache
def score_range(scale: Scale, float_type: FloatType) -> list[float]:
    """Rounded inwards, so that comparing in the scores' own type is exact."""
    return (round_up(np.array(SCORE_RANGE[scale]) * (1, -1), float_type) * (1, -1)).tolist()


def bin_edges(keys: Array, shifts: Array, scale: Scale, float_type: FloatType) -> tuple[Array, Array]:
    """The lowest and the highest score of that type that each bin can hold."""
    last = keys | ((np.int64(1) << shifts) - 1)
    low, high = from_keys(keys, scale), from_keys(last, scale)
    if scale == "probability":  # Above 0.5 there are more keys than floats.
        with np.errstate(over="ignore"):
            low = np.where((keys > 0) & (low < 2) & (to_keys(low, scale) < keys), np.nextafter(low, 2), low)
            high = np.where((high < 2) & (to_keys(high, scale) > last), np.nextafter(high, 0), high)
    return round_up(low, float_type), -round_up(-high, float_type) + 0.0


def widest(float_types: Collection[FloatType]) -> FloatType:
    """The narrowest type that holds every number of all these."""
    if set(float_types) == {"float16", "bfloat16"}:
        return "float32"
    return max(float_types, key=FLOAT_TYPES.index, default="float64")


def to_thresholds(scores: Array, scale: Scale) -> Array:
    """Scores in the units of thresholds: probabilities, where they are log-odds."""
    if scale != "logit":
        return scores
    odds = np.exp(-np.abs(scores))
    return np.where(scores < 0, odds, 1) / (1 + odds)


def probability_that_cuts(floor: float, aim: float, ceiling: float, float_type: FloatType) -> float | None:
    """A threshold for logits whose cut is near `aim` and within [floor, ceiling], if there is one."""

    def number(bits: int) -> float:
        return float(np.int64(bits).view(np.float64))

    def cut_of(threshold: float) -> float:
        return cut(threshold, "logit", float_type)

    above = bisect.bisect_right(range(ONE_BITS), aim, key=lambda bits: cut_of(number(bits)))
    tries = float(to_thresholds(np.array(aim), "logit")), number(above - 1), number(above)
    return next((threshold for threshold in tries if floor <= cut_of(threshold) <= ceiling), None)
