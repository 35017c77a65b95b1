"""Finding where a metric changed, from its value and its number of rows in each step.

A value is treated as a share of bad outcomes among some number of independent trials. That number is learnt
from how much the earlier steps varied, so a small step has the long tail of a binomial, and a large one the
spread of real traffic. Each step is judged against the steps before it, less those of earlier alarms.

Evidence is always a log likelihood ratio, so one more unit makes a false alarm e times rarer.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streameval.state.entries import Array

LEAST_HISTORY = 12  # Steps with a value, before which nothing is judged.
# The evidence that each rule needs. Together they give about one false alarm in 3,000 steps.
RUN_EVIDENCE, STEP_EVIDENCE, SPLIT_EVIDENCE = 6.3, 8.4, 11.0
RECOVERY_EVIDENCE = 12.0
LASTING_EVIDENCE = 6.0  # What the steps of an alarm must still show together, once there are many.
IMPROVEMENT_EVIDENCE = 5.0  # On top of a rule's own, since an improvement discards the history.
SAMPLING_SHARES = np.array([1, 0.95, 0.85, 0.6, 0.3, 0.05])  # Of a typical step's variance.
BLOCKS = 8
FAR = 1e4  # Where a range has no end, one is put this many times further out than any value.


class Shift(NamedTuple):
    """Positions among the values given. `ended` is the first that was normal again."""

    start: int
    detected: int
    ended: int | None
    before: float
    after: float


class Normal(NamedTuple):
    """What each step should be, by the steps before it."""

    share: Array
    variance: Array  # Of a step of weight 1.
    persistence: Array  # How many steps in a row say as much as one independent step.


def shifts(
    values: Array,
    rows: Array,
    possible: tuple[float, float],
    direction: str | None,
    streams: int = 1,
    is_sum: bool = False,
) -> Iterator[Shift]:
    """The changes for the worse, or both ways without a direction, in finite values of `rows` > 0 each.

    `streams` is how many such series share one allowance of false alarms.
    """
    if len(values) <= LEAST_HISTORY or values.min() == values.max():
        return
    shares, one_row = _as_shares(values, rows, possible, is_sum)
    shares = _at_typical_size(shares, rows)
    weight = _weights(shares, rows)
    margin = math.log(streams * (1 if direction else 2))
    sides = [(shares, direction != "higher"), (1 - shares, direction != "lower")]
    kept, judged_from = np.arange(len(values)), LEAST_HISTORY
    while len(kept) > judged_from:
        found, w = [], weight[kept]
        normal = _normal(shares[kept], w, one_row)
        for (rising, is_worse), usual in zip(sides, (normal.share, 1 - normal.share), strict=True):
            x, own = rising[kept], normal._replace(share=usual)
            needed = margin + (0 if is_worse else IMPROVEMENT_EVIDENCE)
            sudden = _first_rise(x, w, own, judged_from, needed)
            earlier = slice(sudden[0] if sudden else None)
            if rise := _lasting_rise(x[earlier], w[earlier], judged_from, needed) or sudden:
                found.append((*rise, _end_of_rise(x, w, one_row, *rise), is_worse))
        if not found:
            return
        start, detected, end, is_worse = min(found, key=lambda rise: (rise[1], rise[0]))
        before, during = kept[:start], kept[start:end]
        if is_worse:
            levels = (float(np.average(values[steps], weights=rows[steps])) for steps in (before, during))
            ended = int(kept[end]) if end < len(kept) else None
            yield Shift(int(kept[start]), int(kept[detected]), ended, *levels)
        if not is_worse and len(during) >= 2 * LEAST_HISTORY:  # A lasting improvement is the new normal.
            kept, judged_from = kept[start:], LEAST_HISTORY
        else:
            kept, judged_from = np.r_[before, kept[end:]], max(start, LEAST_HISTORY)


def _as_shares(
    values: Array, rows: Array, possible: tuple[float, float], is_sum: bool
) -> tuple[Array, float]:
    """The values between 0 and 1, and how far one row may move a typical step's."""
    least, most = possible
    values = np.clip(values, least, most)
    if math.isfinite(most - least):
        return (values - least) / (most - least), 1 / float(rows.mean())
    if math.isfinite(least) and not is_sum:  # A loss or a distance has a longer tail than a count.
        values, least = np.sqrt(values - least), 0
    reach = FAR * float(np.ptp(values))
    least = least if math.isfinite(least) else values.min() - reach
    most = most if math.isfinite(most) else values.max() + reach
    is_count = is_sum and (values % 1 == 0).all()
    return (values - least) / (most - least), (1 if is_count else reach / FAR * 1e-3) / (most - least)


def _at_typical_size(shares: Array, rows: Array) -> Array:
    """Some metrics, such as ECE and PSI, read higher in a small step. Take that out, or each night alarms.

    It must show in nearly every block of steps, so a fault that comes with a change of traffic stays in.
    """
    length = len(shares) // BLOCKS
    if length < 6:
        return shares
    smallness = rows**-0.5
    u, x = (column[: length * BLOCKS].reshape(BLOCKS, length) for column in (smallness, shares))
    centred = u - u.mean(1, keepdims=True)
    products = (centred * (x - x.mean(1, keepdims=True))).sum(1) * (np.ptp(u, axis=1) > 0)
    if max((products > 0).sum(), (products < 0).sum()) < BLOCKS - 1:
        return shares
    slope = np.median(products / np.maximum((centred**2).sum(1), 1e-300))
    known = np.clip(smallness, np.median(u.min(1)), np.median(u.max(1)))
    adjusted = shares - slope * (known - known.mean())
    return adjusted if adjusted.min() >= 0 and adjusted.max() <= 1 else shares


def _weights(shares: Array, rows: Array) -> Array:
    """How much each step says, a typical one being 1.

    Sampling noise falls as a step grows, and the traffic's own wobble does not. Their mix is the likeliest
    one for the differences between neighbours, which a change of level hardly touches.
    """
    variances = 1 + SAMPLING_SHARES[:, None] * (rows.mean() / rows - 1)
    of_pairs = variances[:, 1:] + variances[:, :-1]
    spread = (np.diff(shares) ** 2 / of_pairs).mean(1)
    return 1 / variances[np.argmin(np.log(spread + 1e-300) + np.log(of_pairs).mean(1))]


def _before(amounts: Array) -> Array:
    return np.concatenate([[0.0], np.cumsum(amounts[:-1])])


def _normal(x: Array, w: Array, one_row: float) -> Normal:
    steps, total = np.maximum(np.arange(len(x)), 2), np.maximum(_before(w), w[0])
    mean = x[0] + _before(w * (x - x[0])) / total
    # One imagined row of each outcome keeps a flawless history from making the first mistake an alarm.
    squares = _before((x - mean) ** 2 / (1 / w + 1 / total)) + one_row**2
    share = (mean * total + one_row) / (total + 2 * one_row)
    jumps = _before(_squared_jumps(x, w)) + one_row**2
    # From older steps only, or the start of a change would pass for the usual slow swings.
    older = np.maximum(np.arange(len(x)), min(len(x), 5 * LEAST_HISTORY)) * 4 // 5
    return Normal(share, squares / (steps - 1), _persistence(jumps / squares, steps)[older])


def _squared_jumps(x: Array, w: Array) -> Array:
    """From each step's predecessor. Independent steps give their variance, on average."""
    return np.concatenate([[0.0], np.diff(x) ** 2 / (1 / w[1:] + 1 / w[:-1])])


def _persistence(jumps_over_squares: Array, steps: Array) -> Array:
    """By von Neumann's ratio; 1 unless neighbouring steps are clearly alike."""
    correlation = np.minimum(1 - jumps_over_squares, 0.95)
    cautious = (1 + correlation) / (1 - correlation) * (1 + 4 / np.sqrt(steps))  # The estimate is rough.
    return np.where(correlation * np.sqrt(steps) > 2, cautious, 1)


def _evidence(x: Array, usual: Array, other: Array) -> Array:
    """Per trial: that a share seen to be `x` is `other` rather than `usual`."""
    other = np.clip(other, 1e-15, 1 - 1e-15)
    return x * np.log(other / usual) + (1 - x) * np.log((1 - other) / (1 - usual))


def _cusum(evidence: Array) -> Array:
    """The evidence of the most telling run that ends at each step."""
    sums = np.cumsum(evidence)
    return sums - np.minimum(np.minimum.accumulate(sums), 0)


def _first_rise(x: Array, w: Array, normal: Normal, first: int, margin: float) -> tuple[int, int] | None:
    """Where the first rise at or after `first` began, and where it became certain."""
    usual, variance, persistence = (column[first:] for column in normal)
    seen, own, history = x[first:], w[first:], np.arange(first, len(x)) - 1
    # The usual share and its spread are estimates, which the next two lines allow for as Student's t does.
    trials = usual * (1 - usual) / (variance * (1 / own + 1 / _before(w)[first:]))
    surprise = np.maximum(2 * trials * _evidence(seen, usual, seen) / history, 1e-12)
    of_step = history * np.log1p(surprise) / 2
    trials *= np.log1p(surprise) / surprise / persistence
    rise = np.minimum(np.sqrt(variance * persistence / np.maximum(own, 1)), (1 - usual) / 2)
    of_run = _cusum(trials * _evidence(seen, usual, usual + rise))
    alarms = (of_run > RUN_EVIDENCE + margin) | ((of_step > STEP_EVIDENCE + margin) & (seen > usual))
    if not alarms.any():
        return None
    last = int(alarms.argmax())
    run = slice(int(np.flatnonzero(np.r_[0, of_run[:last]] == 0)[-1]), last + 1)
    excess = np.cumsum((own[run] * (seen[run] - usual[run.start]))[::-1])
    return first + last - int(np.argmax(excess / np.sqrt(np.cumsum(own[run][::-1])))), first + last


def _lasting_rise(x: Array, w: Array, first: int, margin: float) -> tuple[int, int] | None:
    """A rise that the history absorbed step by step: a small or slow one, or one soon after the start."""
    starts = np.arange(first, len(x) - LEAST_HISTORY + 1)
    if not len(starts):
        return None
    x = x - np.average(x, weights=w)
    weights, sums, squares, jumps = map(np.cumsum, (w, w * x, w * x * x, _squared_jumps(x, w)))

    def evidence(start: Array | int, last: Array | int) -> Array:
        early, late = weights[start - 1], weights[last] - weights[start - 1]
        gap = np.maximum((sums[last] - sums[start - 1]) / late - sums[start - 1] / early, 0)
        between = gap**2 / (1 / early + 1 / late)
        within = np.maximum(squares[last] - sums[last] ** 2 / weights[last] - between, jumps[last] / 20)
        within += 1e-300
        steps = np.asarray(last)
        return steps * np.log1p(between / within / _persistence(jumps[last] / within, steps)) / 2

    at_end = evidence(starts, len(x) - 1)
    if at_end.max() <= SPLIT_EVIDENCE + margin:
        return None
    start = int(starts[at_end.argmax()])
    lasts = np.arange(start + LEAST_HISTORY - 1, len(x))
    return start, int(lasts[np.argmax(evidence(start, lasts) > SPLIT_EVIDENCE + margin)])


def _end_of_rise(x: Array, w: Array, one_row: float, start: int, detected: int) -> int:
    """The step from which the share was back at what it had been before `start`; else `len(x)`."""
    normal = _normal(x[: start + 1], w[: start + 1], one_row)
    usual, variance, persistence = (float(column[-1]) for column in normal)
    later = slice(detected + 1 - start, None)
    during = _before(w[start:])[later]
    level = _before((w * x)[start:])[later] / during - usual
    spread, trials = math.sqrt(variance), usual * (1 - usual) / variance
    # After a large rise, a return half way is no recovery. With rare outcomes, the spread is no yardstick.
    rise = np.minimum(np.clip(level, spread, max(2 * spread, 3 / trials)), (1 - usual) * 0.9)
    seen, own = x[detected + 1 :], w[detected + 1 :]
    back = _cusum(-trials * own / persistence * _evidence(seen, np.asarray(usual), usual + rise))
    # A short, lucky history sets a level that never comes back. Its alarm fades as more steps are seen.
    together = np.maximum(level, 0) ** 2 / (2 * variance * persistence * (1 / during + 1 / w[:start].sum()))
    has_faded = (together < LASTING_EVIDENCE) & (np.arange(len(seen)) >= 2 * LEAST_HISTORY)
    is_over = has_faded | (back > RECOVERY_EVIDENCE)
    if not is_over.any():
        return len(x)
    certain = int(is_over.argmax())
    return detected + 1 + int(np.flatnonzero(np.r_[0, back[:certain]] == 0)[-1])
