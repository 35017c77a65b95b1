"""Confidence intervals from counts alone. They assume independent rows.

Each cell's weight is redrawn from a gamma distribution, and the metric recomputed. The low end adds one
row where it hurts most, and the high end one where it helps most, which stands for what has not been
seen yet. For a proportion this is the Clopper–Pearson interval.
"""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from streameval.forks import import_late
from streameval.metrics import curves
from streameval.metrics.arithmetic import TINY, add_up, divide, mean, sum_into
from streameval.metrics.ratios import ClassOutcomes, Formula
from streameval.state.entries import Array

Evaluate = Callable[[Array], Any]  # From resamples × cells to a value for each resample.
BLOCK = 100_000  # Cells × resamples at a time.
MANY_CLASSES = 5


def normal_quantile(level: float) -> float:
    return -import_late("statistics").NormalDist().inv_cdf((1 - level) / 2)


def effective_rows(values: Array) -> Array:
    """Kish's effective sample size of each cell, from the columns of `Entries.values`."""
    if values.shape[-1] == 1:
        return values[..., 0].astype(np.float64)
    rows, weight, squares = np.moveaxis(values, -1, 0)
    known = (squares > 0) & (squares < math.inf)  # Else they overflowed, and the weights are taken as equal.
    with np.errstate(all="ignore"):
        effective = np.where(known, weight * (weight / squares), rows)
    return np.where(weight > 0, np.clip(effective, 1, rows), 0)


def weight_of(values: Array) -> Array:
    return values[..., min(1, values.shape[-1] - 1)].astype(np.float64)


def gathered(target: Array, values: Array, size: int) -> Array:
    """The columns of `Entries.values`, summed by `target`."""
    return np.stack(
        [sum_into(target, column.astype(np.float64), size) for column in np.moveaxis(values, -1, 0)], -1
    )


def row_weight(values: Array, otherwise: Any = 0) -> Any:
    """The weight of a typical row of each cell, the heavy ones counting for more."""
    return divide(weight_of(values), effective_rows(values), otherwise)


def extra_row_weights(classes: Array, values: Array) -> Array:
    """For each cell with no rows, the weight of a typical row of its class; 0 for the others."""
    distinct, target = np.unique(classes, return_inverse=True)
    overall = row_weight(gathered(0 * target, values, 1))
    return row_weight(gathered(target, values, len(distinct)), overall)[target] * (values[:, 0] == 0)


def outcome_row_weights(cells: Array) -> Array:
    """For each of (tn, fp, fn, tp), the weight of a typical row with that truth."""
    with np.errstate(over="ignore"):
        by_truth, overall = cells[..., ::2, :] + cells[..., 1::2, :], cells.sum(-2, keepdims=True)
    return np.repeat(row_weight(by_truth, row_weight(overall)), 2, -1)


def resampled(
    evaluate: Evaluate,
    weight: Array,
    rows: Array,
    extra: Array,
    level: float,
    *,
    many_classes: bool = False,
    draws: int = 4000,
) -> tuple[float, float]:
    """Each cell has `weight` and effective `rows`. One more row, of weight `extra`, may fall in any cell."""
    count = min(draws, max(BLOCK // len(weight), min(200, max(40, 200 * BLOCK // len(weight)))))
    scale, z = divide(weight, rows, 0), normal_quantile(level)

    order: Any = "F" if len(weight) < 8 else "C"  # NumPy is slow to sum over a few neighbouring numbers.

    def with_row(table: Array, cell: Any, size: Any = 1.0) -> Array:
        table = table.copy(order)
        table[np.arange(len(table)), cell] += extra[cell] * size
        return evaluate(table)

    places = np.flatnonzero(extra)
    parts = (places[block.start : block.stop] for block in _blocks(len(places), len(weight)))
    effects = np.concatenate(
        [with_row(np.broadcast_to(weight, (len(own), len(weight))), own) for own in parts]
    )
    if np.isnan(effects).all():
        return math.nan, math.nan
    worst, best = places[np.nanargmin(effects)], places[np.nanargmax(effects)]

    def of_draws(smooth: Array, size: Array, whole: Array | None) -> Array:
        table = smooth * scale
        results = [with_row(table, worst, size), with_row(table, best, size)]
        return np.stack(results if whole is None else [*results, evaluate(table), evaluate(whole * scale)])

    draw = _few_draws if count * len(weight) <= BLOCK else _draws
    blocks = [
        of_draws(*drawn) for drawn in draw(rows.astype(np.float64).tobytes(), count, bool(many_classes))
    ]
    results = [values[~np.isnan(values)] for values in np.concatenate(blocks, -1)]
    value = float(evaluate(weight[None])[0])
    ends = []
    for side, values in (-1, results[0]), (1, results[1]):
        if len(values) < 2:
            end: Any = math.nan
        elif count * (1 - level) >= 40:
            end = np.quantile(values, 0.5 + side * level / 2)
        else:  # Too few draws lie that far out.
            end = values.mean() + side * z * values.std(ddof=1)
            end += side * z * z * values.std() * max(0, side * _skew(values)) / 6
        if many_classes and len(results[3]) > 1:
            # Over many small classes, the estimate's bias adds up, and gamma draws spread too little.
            # Redrawing whole rows measures both.
            smooth, whole = results[2:]
            end += 2 * value - whole.mean() - smooth.mean() + side * z * max(0, whole.std() - smooth.std())
        ends.append(float(end))
    return min(ends[0], value), max(ends[1], value)


def _blocks(total: int, cells: int) -> list[range]:
    step = max(1, BLOCK // cells)
    return [range(start, min(start + step, total)) for start in range(0, total, step)]


def _draws(rows: bytes, count: int, whole_rows: bool) -> Iterator[tuple[Array, Array, Array | None]]:
    """In blocks: each cell's rows from a gamma distribution, the extra row's size, and perhaps whole rows."""
    random, means = import_late("numpy.random").default_rng(0), np.frombuffer(rows)
    for block in _blocks(count, len(means)):
        shape = len(block), len(means)
        smooth, size = random.standard_gamma(means, shape), random.standard_exponential(len(block))
        yield smooth, size, random.poisson(means, shape) if whole_rows else None


@functools.lru_cache(4)
def _few_draws(rows: bytes, count: int, whole_rows: bool) -> Iterable[tuple[Array, Array, Array | None]]:
    """Drawing takes most of the time, and the next metric of the same counts would draw the same."""
    return list(_draws(rows, count, whole_rows))


def _skew(values: Array) -> float:
    return float(np.mean(divide(values - values.mean(), np.asarray(values.std()), 0) ** 3))


def of_mean(scores: Array, values: Array, possible: tuple[float, float], level: float) -> tuple[float, float]:
    """For the weighted mean of a score that each cell gives its rows."""
    distinct, target = np.unique(np.r_[scores, possible], return_inverse=True)
    cells = gathered(target[:-2], values, len(distinct))
    extra = np.zeros(len(distinct))
    extra[target[-2:]] = row_weight(values).max()
    columns = np.stack([distinct, weight_of(cells), effective_rows(cells), extra])
    return (_of_few_scores if len(distinct) < 8 else _of_scores)(columns.tobytes(), level)


def _of_scores(columns: bytes, level: float) -> tuple[float, float]:
    scores, weight, rows, extra = np.frombuffer(columns).reshape(4, -1)
    return resampled(lambda table: mean(scores, table), weight, rows, extra, level)


_of_few_scores = functools.lru_cache(4096)(_of_scores)  # Small groups and steps often have the same counts.


def design_effect(formula: Formula, row_outcomes: ClassOutcomes, rows: Array, table: Array) -> float:
    """How many times more a pooled ratio varies than if the labels of a row were independent; at least 1."""
    part, whole, _ = formula(row_outcomes)
    weight, cell_weight = (
        curves.shares(weight_of(rows)),
        divide(weight_of(table), weight_of(rows).sum(keepdims=True)),
    )
    value = divide(add_up(part * weight), add_up(whole * weight), 0)
    actual = add_up(divide(weight**2, effective_rows(rows), 0) * (part - value * whole) ** 2)
    part, whole, _ = formula(ClassOutcomes.of_table(np.eye(4)))
    residual = part - value * whole
    residual = residual - add_up(residual * cell_weight)[:, None]
    independent = (divide(cell_weight**2, effective_rows(table), 0) * residual**2).sum()
    return min(max(1.0, divide(actual, independent, 1)), len(table))


def wilson(share: Any, rows: Any, z: float) -> tuple[Any, Any]:
    middle = (share * rows + z * z / 2) / (rows + z * z)
    reach = z * np.sqrt(share * (1 - share) * rows + z * z / 4) / (rows + z * z)
    return np.minimum(middle - reach, share), np.maximum(middle + reach, share)


def of_ranking(measure: Callable[[Array, Array], Array], values: Array, level: float) -> tuple[float, float]:
    """For a `measure` of one histogram, by outcome and bin. One more row may come at either end."""
    values = np.pad(values, ((0, 0), (1, 1), (0, 0)))
    extra = np.zeros(values.shape[:2])
    extra[:, [0, -1]] = row_weight(values.sum(1))[:, None]

    def evaluate(stack: Array) -> Array:
        return measure(*np.split(stack, 2, -1))

    return resampled(
        evaluate, weight_of(values).ravel(), effective_rows(values).ravel(), extra.ravel(), level
    )


def of_roc_auc(
    weight: Array, rows: Array, shares: Array, exclusive: bool, level: float
) -> tuple[float, float]:
    """Wilson's interval, with the sample size that gives DeLong's variance.

    `weight` and `rows` are by outcome, column and bin; `shares` weigh the columns. `exclusive` says that no
    row is positive in two columns.
    """
    weight, rows, shares = weight[:, shares > 0], rows[:, shares > 0], curves.shares(shares[shares > 0])
    areas = curves.roc_auc(*weight)
    placements = np.stack([1 - curves.placements(weight[1]), curves.placements(weight[0])])
    squares = curves.shares(weight) ** 2 / np.maximum(rows, TINY)
    effective = 1 / add_up(squares)
    spread = add_up(squares * (placements - areas[:, None]) ** 2) * effective**2
    # A side's variance as a share of its maximum. With few misranked rows, shrink it towards a prior:
    # a little above the 1/3 of untied scores, and 1 where all are tied.
    most = np.maximum(areas * (1 - areas), 1e-12)
    tied = add_up(curves.shares(weight) ** 2 * (rows > 1))[::-1]
    prior, prior_rows = 0.4 + 0.6 * tied, 0.5 / len(areas)
    fraction = (spread + prior * prior_rows) / ((effective - 1) * most + prior_rows)
    fraction += (1 - fraction) * np.minimum(1.5 / effective, 1)  # A handful of rows may hide their spread.
    negative, positive = np.sqrt(np.minimum(fraction, 1) * most / effective) * shares
    if len(areas) == 1 or not exclusive:  # Columns may be wholly correlated.
        deviation = np.hypot(negative, positive).sum()
    else:
        deviation = negative.sum() + np.linalg.norm(positive)
    area = float(mean(areas, shares))
    low, high = wilson(area, max(area * (1 - area), 1e-12) / deviation**2, normal_quantile(level))
    return float(low), float(high)
