"""Finding where a metric changed, from its value and its number of rows in each step.

A value is treated as a share of bad outcomes among some number of independent trials. That number is learnt
from how much the earlier steps varied, so a small step has the long tail of a binomial, and a large one the
spread of real traffic. Each step is judged against the steps before it, less those of earlier alarms.

Evidence is always a log likelihood ratio, so one more unit makes a false alarm e times rarer. Steps are
the last axis, and up to the first alarm, an axis before it may hold several series.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streameval.state.entries import Array

LEAST_HISTORY = 12  # Steps with a value, before which nothing is judged.
# The evidence that each rule needs. Together they give about one false alarm in 3,000 steps.
RUN_EVIDENCE, STEP_EVIDENCE, SPLIT_EVIDENCE = 6.3, 8.4, 11.0
BURST_EVIDENCE, BURST_LENGTHS = 11.0, (3, 6, 12)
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
    persistence_so_far: Array  # The same, estimated only from the steps before each one.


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
    shares, weight, one_row = _prepared(values, rows, possible, is_sum)
    kept, judged_from = np.arange(len(values)), LEAST_HISTORY
    while len(kept) > judged_from:
        found, w = [], weight[kept]
        for x, normal, needed, is_worse in _sides(shares[kept], w, one_row, direction, streams):
            sudden = _first_rise(x, w, normal, judged_from, needed)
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


def may_shift(
    values: Array,
    rows: Array,
    possible: tuple[float, float],
    direction: str | None,
    streams: int,
    is_sum: bool,
) -> Array:
    """For each of several series of one length, whether `shifts` has anything to look into. Most have not."""
    found, varies = np.zeros(len(values), bool), np.ptp(values, axis=-1) > 0
    shares, w, one_row = _prepared(values[varies], rows[varies], possible, is_sum)
    for x, normal, needed, _ in _sides(shares, w, one_row, direction, streams):
        found[varies] |= _rises(x, w, normal, LEAST_HISTORY, needed)[0].any(-1)
        found[varies] |= _splits(x, w, LEAST_HISTORY, needed)[0].any(-1)
    return found


def _prepared(
    values: Array, rows: Array, possible: tuple[float, float], is_sum: bool
) -> tuple[Array, Array, Array]:
    """The steps' shares and weights, and how far one row may move a typical step's share."""
    shares, one_row = _as_shares(values, rows, possible, is_sum)
    shares = _at_typical_size(shares, rows)
    return shares, _weights(shares, rows), one_row


def _sides(
    shares: Array, w: Array, one_row: Array, direction: str | None, streams: int
) -> Iterator[tuple[Array, Normal, float, bool]]:
    """Up, then down: the shares that would rise, their normal, the extra evidence, and if it is bad."""
    normal, margin = _normal(shares, w, one_row), math.log(streams * (1 if direction else 2))
    mirrored = normal._replace(share=1 - normal.share)
    for x, own, is_worse in (
        (shares, normal, direction != "higher"),
        (1 - shares, mirrored, direction != "lower"),
    ):
        yield x, own, margin + (0 if is_worse else IMPROVEMENT_EVIDENCE), is_worse


def _as_shares(
    values: Array, rows: Array, possible: tuple[float, float], is_sum: bool
) -> tuple[Array, Array]:
    """The values between 0 and 1, and how far one row may move a typical step's."""
    least, most = possible
    values = np.clip(values, least, most)
    if math.isfinite(most - least):
        return (values - least) / (most - least), 1 / rows.mean(-1, keepdims=True)
    if math.isfinite(least) and not is_sum:  # A loss or a distance has a longer tail than a count.
        values, least = np.sqrt(values - least), 0
    lowest, highest = values.min(-1, keepdims=True), values.max(-1, keepdims=True)
    reach = FAR * (highest - lowest)
    lowest = least if math.isfinite(least) else lowest - reach
    width = (most if math.isfinite(most) else highest + reach) - lowest
    is_count = is_sum & (values % 1 == 0).all(-1, keepdims=True)
    return (values - lowest) / width, np.where(is_count, 1, reach / FAR * 1e-3) / width


def _at_typical_size(shares: Array, rows: Array) -> Array:
    """Some metrics, such as ECE and PSI, read higher in a small step. Take that out, or each night alarms.

    It must show in nearly every block of steps, so a fault that comes with a change of traffic stays in.
    """
    length = shares.shape[-1] // BLOCKS
    if length < 6:
        return shares
    smallness, shape = rows**-0.5, (*shares.shape[:-1], BLOCKS, length)
    u, x = (column[..., : length * BLOCKS].reshape(shape) for column in (smallness, shares))
    centred = u - u.mean(-1, keepdims=True)
    products = (centred * (x - x.mean(-1, keepdims=True))).sum(-1) * (np.ptp(u, axis=-1) > 0)
    shows = np.maximum((products > 0).sum(-1), (products < 0).sum(-1)) >= BLOCKS - 1
    if not shows.any():
        return shares
    slopes = products / np.maximum((centred**2).sum(-1), 1e-300)
    slope, low, high = np.median([slopes, u.min(-1), u.max(-1)], -1, keepdims=True)
    known = np.clip(smallness, low, high)
    adjusted = shares - slope * (known - known.mean(-1, keepdims=True))
    shows &= (adjusted.min(-1) >= 0) & (adjusted.max(-1) <= 1)
    return np.where(shows[..., None], adjusted, shares)


def _weights(shares: Array, rows: Array) -> Array:
    """How much each step says, a typical one being 1.

    Sampling noise falls as a step grows, and the traffic's own wobble does not. Their mix is the likeliest
    one for the differences between neighbours, which a change of level hardly touches.
    """
    smallness = rows.mean(-1, keepdims=True) / rows - 1
    variances = 1 + np.multiply.outer(SAMPLING_SHARES, smallness)
    of_pairs = variances[..., 1:] + variances[..., :-1]
    spread = (np.diff(shares) ** 2 / of_pairs).mean(-1)
    likeliest = np.argmin(np.log(spread + 1e-300) + np.log(of_pairs).mean(-1), 0)
    return 1 / (1 + SAMPLING_SHARES[likeliest, None] * smallness)


def _after_zero(amounts: Array) -> Array:
    return np.concatenate([np.zeros((*amounts.shape[:-1], 1)), amounts], -1)


def _before(amounts: Array) -> Array:
    return _after_zero(amounts[..., :-1].cumsum(-1))


def _normal(x: Array, w: Array, one_row: Array) -> Normal:
    places, first = np.arange(x.shape[-1]), x[..., :1]
    steps, total = np.maximum(places, 2), np.maximum(_before(w), w[..., :1])
    mean = first + _before(w * (x - first)) / total
    # One imagined row of each outcome keeps a flawless history from making the first mistake an alarm.
    squares = _before((x - mean) ** 2 / (1 / w + 1 / total)) + one_row**2
    share = (mean * total + one_row) / (total + 2 * one_row)
    jumps = _before(_squared_jumps(x, w)) + one_row**2
    # From older steps only, or the start of a change would pass for the usual slow swings.
    older = np.maximum(places, min(len(places), 5 * LEAST_HISTORY)) * 4 // 5
    persistence = _persistence(jumps / squares, steps)
    return Normal(share, squares / (steps - 1), persistence.take(older, -1), persistence)


def _squared_jumps(x: Array, w: Array) -> Array:
    """From each step's predecessor. Independent steps give their variance, on average."""
    return _after_zero(np.diff(x) ** 2 / (1 / w[..., 1:] + 1 / w[..., :-1]))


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
    sums = evidence.cumsum(-1)
    return sums - np.minimum(np.minimum.accumulate(sums, -1), 0)


def _rises(x: Array, w: Array, normal: Normal, first: int, margin: float) -> tuple[Array, Array]:
    """For each step from `first` on: whether it shows a rise, and the evidence of the run that ends there."""
    usual, variance, persistence, so_far = (column[..., first:] for column in normal)
    seen, own, history = x[..., first:], w[..., first:], np.arange(first, x.shape[-1]) - 1
    earlier = _before(w)[..., first:]
    of_step, trials = _surprise(seen, usual, variance * (1 / own + 1 / earlier), history)
    rise = np.minimum(np.sqrt(variance * persistence / np.maximum(own, 1)), (1 - usual) / 2)
    of_run = _cusum(trials / persistence * _evidence(seen, usual, usual + rise))
    alarms = (of_run > RUN_EVIDENCE + margin) | ((of_step > STEP_EVIDENCE + margin) & (seen > usual))
    # Bad steps soon distort a short history, so a burst is compared with the steps before it began.
    weights, sums = _after_zero(own.cumsum(-1)), _after_zero((own * seen).cumsum(-1))
    for length in BURST_LENGTHS:
        weight = weights[..., length:] - weights[..., :-length]
        mean, at = (sums[..., length:] - sums[..., :-length]) / weight, np.s_[..., : weight.shape[-1]]
        spread = variance[at] * so_far[at] * (1 / weight + 1 / earlier[at])
        of_burst = _surprise(mean, usual[at], spread, history[at])[0]
        alarms[..., length - 1 :] |= (of_burst > BURST_EVIDENCE + margin) & (mean > usual[at])
    return alarms, of_run


def _surprise(seen: Array, usual: Array, variance: Array, history: Array) -> tuple[Array, Array]:
    """The evidence that a share is not the usual one, and how many trials it is worth.

    Like Student's t, it allows for the usual share and the variance being estimates from `history` steps.
    """
    trials = usual * (1 - usual) / variance
    surprise = np.maximum(2 * trials * _evidence(seen, usual, seen) / history, 1e-12)
    return history * np.log1p(surprise) / 2, trials * np.log1p(surprise) / surprise


def _first_rise(x: Array, w: Array, normal: Normal, first: int, margin: float) -> tuple[int, int] | None:
    """Where the first rise at or after `first` began, and where it became certain."""
    alarms, of_run = _rises(x, w, normal, first, margin)
    if not alarms.any():
        return None
    seen, own, usual = x[first:], w[first:], normal.share[first:]
    last = int(alarms.argmax())
    run_start = int(np.flatnonzero(np.r_[0, of_run[:last]] == 0)[-1])
    run = slice(min(run_start, max(last + 1 - max(BURST_LENGTHS), 0)), last + 1)
    excess = np.cumsum((own[run] * (seen[run] - usual[run.start]))[::-1])
    return first + last - int(np.argmax(excess / np.sqrt(np.cumsum(own[run][::-1])))), first + last


def _split_evidence(x: Array, w: Array, start: Array, last: Array) -> Array:
    """That the steps from `start` to `last` lie higher than those before them."""
    x = x - (w * x).sum(-1, keepdims=True) / w.sum(-1, keepdims=True)
    totals = [amounts.cumsum(-1) for amounts in (w, w * x, w * x * x, _squared_jumps(x, w))]
    early, early_sum = (total.take(start - 1, -1) for total in totals[:2])
    weight, whole_sum, squares, jumps = (total.take(last, -1) for total in totals)
    late = weight - early
    gap = np.maximum((whole_sum - early_sum) / late - early_sum / early, 0)
    between = gap**2 / (1 / early + 1 / late)
    within = np.maximum(squares - whole_sum**2 / weight - between, jumps / 20) + 1e-300
    return last * np.log1p(between / within / _persistence(jumps / within, last)) / 2


def _splits(x: Array, w: Array, first: int, margin: float) -> tuple[Array, Array]:
    """For each step from `first` on with enough after it: whether a rise began there, and the evidence."""
    length = x.shape[-1]
    evidence = _split_evidence(x, w, np.arange(first, length - LEAST_HISTORY + 1), np.array([length - 1]))
    return evidence > SPLIT_EVIDENCE + margin, evidence


def _lasting_rise(x: Array, w: Array, first: int, margin: float) -> tuple[int, int] | None:
    """A rise that the history absorbed step by step: a small or slow one, or one soon after the start."""
    is_split, evidence = _splits(x, w, first, margin)
    if not is_split.any():
        return None
    start = first + int(evidence.argmax())
    lasts = np.arange(start + LEAST_HISTORY - 1, len(x))
    return start, int(
        lasts[np.argmax(_split_evidence(x, w, np.array([start]), lasts) > SPLIT_EVIDENCE + margin)]
    )


def _end_of_rise(x: Array, w: Array, one_row: Array, start: int, detected: int) -> int:
    """The step from which the share was back at what it had been before `start`; else `len(x)`."""
    normal = _normal(x[: start + 1], w[: start + 1], one_row)
    usual, variance, persistence, _ = (float(column[-1]) for column in normal)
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
