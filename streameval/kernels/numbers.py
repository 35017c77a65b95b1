"""Conversions and functions of numbers, in forms that vectorise."""

import math

import numpy as np

from streameval.kernels.compiler import (
    Array,
    float64,
    helper,
    in_any_order,
    int64,
    intrinsics,
    kernel,
)

NOT_WHOLE = -(2**63)

_LN_2 = math.log(2)
_EXP_SERIES = tuple(1 / math.factorial(degree) for degree in range(11, -1, -1))
_LOG_SERIES = tuple(2 / degree for degree in range(19, 0, -2))
_ROOT_HALF_BITS = int(np.float64(0.5**0.5).view(np.int64))


@in_any_order
def _polynomial(coefficients: tuple[float, ...], x: float) -> float:
    """For an even number of coefficients, the highest first. Two halves run side by side."""
    odd, even = coefficients[0], coefficients[1]
    for at in range(2, len(coefficients), 2):
        odd, even = odd * (x * x) + coefficients[at], even * (x * x) + coefficients[at + 1]
    return odd * x + even


@in_any_order
def exp(power: float) -> float:
    """For powers up to 0, within 1e-13 of it."""
    twos = np.rint(max(power, -709.0) * (1 / _LN_2))
    series = _polynomial(_EXP_SERIES, max(power, -709.0) - twos * _LN_2)
    return series * intrinsics.float_of((int64(twos) + 1023) << 52)


@in_any_order
def ln(value: float) -> float:
    """For positive normal numbers, within 1e-15 of it."""
    twos = (intrinsics.bits_of(value) - _ROOT_HALF_BITS) >> 52
    near_one = intrinsics.float_of(intrinsics.bits_of(value) - (twos << 52))
    ratio = (near_one - 1.0) / (near_one + 1.0)
    return twos * _LN_2 + ratio * _polynomial(_LOG_SERIES, ratio * ratio)


@helper
def relative_logit(logit: float, largest: float) -> float:
    return 0.0 if logit == largest else float64(logit) - largest  # Equal infinities tie.


@kernel("out")
def to_whole(floats: Array, out: Array) -> bool:
    """Write the integer that each float names, or else `NOT_WHOLE`. Says whether all name one."""
    all_whole = True
    for row in range(len(floats)):
        value = float64(floats[row])
        is_whole = (abs(value) < 2.0**53) & (np.floor(value) == value)
        out[row] = int64(value if is_whole else float64(NOT_WHOLE))
        all_whole &= is_whole
    return all_whole


@kernel("out")
def widen_halves(halves: Array, out: Array) -> None:
    """16-bit floats, given as their bits, to float32. NumPy's cast is ten times slower."""
    for row in range(min(len(halves), len(out))):
        out[row] = intrinsics.as_float(halves[row])


@helper
def to_microseconds(seconds: float) -> int:
    """Rounded, but never up into the next second, which may be another step. NaN goes far into the past."""
    value = min(seconds, 9e12) if seconds > -9e12 else -9e12
    fraction = value - math.floor(value)
    return math.floor(value) * 10**6 + min(round(fraction * 1e6), 999_999)


@kernel("out")
def all_to_microseconds(seconds: Array, out: Array) -> None:
    for row in range(len(seconds)):
        out[row] = to_microseconds(float64(seconds[row]))
