"""Intervals and tests from a metric's values with each bucket of units left out in turn."""

import functools
import math
from typing import NamedTuple

import numpy as np

from streameval.metrics.intervals import normal_quantile, wilson
from streameval.state.entries import Array

_AS_GOOD_AS_NORMAL = 2000  # Degrees of freedom.


class Spread(NamedTuple):
    """A standard error, its degrees of freedom, and about how many units and rows it rests on."""

    error: float
    freedom: int
    units: float
    rows: float
    skew: float  # Of the buckets' effects on the value.


def spread(left_out: Array, rows: Array, buckets: int | None) -> Spread:
    """`rows` is how many of the rows that the metric rests on are in each of the occupied buckets.

    Without a number of `buckets`, each holds one unit.
    """
    count, squares = len(left_out), (left_out - left_out.mean()) ** 2
    if not squares.max() > (1e-14 * np.abs(left_out).max()) ** 2:
        squares *= 0
    total, even = rows.sum(), rows.sum() ** 2 / (rows**2).sum()
    # A variance is only as sure as the buckets are even, and as their effects are free of outliers.
    shares = squares / squares.sum() if squares.any() else np.ones(count) / count
    freedom = min(even - 1, 2 / max((shares**2).sum() - 1 / count, 1e-9))
    # The more units there are, the more evenly hashing fills the buckets.
    units = total**2 / max((rows**2).sum() - total**2 / buckets, total) if buckets else even
    error = math.sqrt(squares.sum() * (count - 1) / count)
    skew = float((np.sign(left_out.mean() - left_out) * shares**1.5).sum()) if error else 0.0
    return Spread(error, max(1, int(freedom + 1e-6)), max(units, even), total, skew)


def interval(value: float, found: Spread, possible: tuple[float, float], level: float) -> tuple[float, float]:
    """On a scale that suits the range: Wilson's between two ends, and one that stretches away from one."""
    (least, most), t = possible, t_quantile(level, found.freedom)
    if math.isfinite(most - least):
        # Korn and Graubard's effective sample size. Few misses cannot show how they cluster, so until there
        # are some, each unit counts as one row.
        share = min(max((value - least) / (most - least), 0), 1)
        seen = (found.error / (most - least)) ** 2 / (share * (1 - share)) if 0 < share < 1 else 0
        rows = 1 / (seen + 1 / found.units / (1 + found.rows * min(share, 1 - share)))
        ends = wilson(np.clip([share - 0.5 / rows, share + 0.5 / rows], 0, 1), rows, t)
        return least + (most - least) * ends[0][0], least + (most - least) * ends[1][1]
    reach = t * found.error
    stretch = reach**2 / (value - least) if value > least else 0
    return value - reach - long_tail(found, -1, level), value + reach + stretch + long_tail(found, 1, level)


def long_tail(found: Spread, side: float, level: float) -> float:
    """What the end on this `side` needs beyond Student's t, if the effects lean that way (Johnson, Hall)."""
    return found.error * max(side * found.skew, 0) * (2 * normal_quantile(level) ** 2 + 1) / 6


def margin(found: Spread, width: float, level: float) -> float:
    """Of a difference. If no bucket moves it, a unit that does by the whole `width` may yet come."""
    if found.error:
        return t_quantile(level, found.freedom) * found.error
    return -math.log((1 - level) / 2) * width / found.units


def p_value(distance: float, found: Spread, width: float) -> float:
    """One minus the level whose `margin` is this `distance`."""
    if not distance > 0:
        return 1.0
    if found.error:
        return t_tails(distance / found.error, found.freedom)
    return min(1.0, 2 * math.exp(-distance * found.units / width))


def upward_bias(value: float, halves: Array) -> float:
    """Noise adds to a maximum or an absolute value, and √2 times as much with half the units."""
    return max(0.0, float(np.mean(halves) - value)) / (math.sqrt(2) - 1)


def t_tails(t: float, freedom: int) -> float:
    """The chance that Student's t lies beyond ±t, by the finite series for whole degrees of freedom."""
    if freedom >= _AS_GOOD_AS_NORMAL:
        return math.erfc(t / math.sqrt(2))
    angle, odd = math.atan(t / math.sqrt(freedom)), freedom % 2
    steps = np.arange(1 + odd, freedom - 1, 2)
    series = (freedom > 1) + float(np.cumprod(math.cos(angle) ** 2 * steps / (steps + 1)).sum())
    within = math.sin(angle) * series
    return max(0.0, 1 - ((angle + within * math.cos(angle)) * 2 / math.pi if odd else within))


@functools.lru_cache(1024)
def t_quantile(level: float, freedom: int) -> float:
    low, high = normal_quantile(level), 1 / (1 - level)
    while high > low * (1 + 1e-9):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if t_tails(middle, freedom) > 1 - level else (low, middle)
    return low
