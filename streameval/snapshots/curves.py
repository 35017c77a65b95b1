"""The snapshot of a `Curves`."""

import math
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from operator import methodcaller
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import numpy as np

from streameval.lazy import lazy
from streameval.metrics import curves, intervals
from streameval.metrics.arithmetic import add_up, divide, frozen, mean
from streameval.snapshots.base import Interval, LabelledSnapshot, Period
from streameval.snapshots.cuts import Cuts, CutSnapshot
from streameval.snapshots.histogram import BinGrid
from streameval.snapshots.registry import NOT_NEGATIVE, SHARE, Metric, Query, metric
from streameval.state.classes import Classes, Label
from streameval.state.entries import Array, Entries
from streameval.state.score_keys import FLOAT_TYPES, FloatType, Scale, to_thresholds, widest
from streameval.state.stacked import stacked

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Average = Literal["macro", "micro", "weighted"] | None
BoundsFunction = Callable[[Array, Array, Array], tuple[Array, Array]]

# A grid takes many times the room of its bins, so of many groups or steps only the last few read keep theirs.
_SMALL_GRID, _LARGE_GRIDS = 512, 8
_laid_out: deque["weakref.ref[CurvesSnapshot]"] = deque()


class RocCurve(NamedTuple):
    fpr: Array
    tpr: Array
    thresholds: Array


class PrCurve(NamedTuple):
    precision: Array
    recall: Array
    thresholds: Array


class CurvesSnapshot(LabelledSnapshot):
    """Histograms of scores by outcome: the positive class's for two classes, else one per class."""

    _averages = ("macro", "micro", "weighted")
    _bins: Entries
    _totals: Entries
    _max_bins: int
    _scale: Scale
    multilabel: bool
    _bound: int | None = None  # In a copy whose metrics give their low (0) or high (1) bound.

    def __init__(
        self,
        classes: Classes,
        bins: Entries,
        totals: Entries,
        *,
        max_bins: int,
        scale: Scale,
        multilabel: bool,
        period: Period | None = None,
    ) -> None:
        vars(self).update(
            _classes=classes,
            _bins=bins,
            _totals=totals,
            _max_bins=max_bins,
            _scale=scale,
            multilabel=multilabel,
            _period=period,
        )

    @property
    def labels(self) -> Sequence[Label]:
        labels = self._classes.labels
        return labels if isinstance(labels, range) else tuple(labels)

    @property
    def binary(self) -> bool:
        """Whether there is one curve, the positive class's."""
        return len(self._classes.labels) == 2 and not self.multilabel

    @property
    def exact(self) -> bool:
        """Whether every distinct score still has a bin of its own."""
        return self._histogram.exact

    def _roc_auc_interval(self, query: Query, level: float) -> tuple[float, float] | None:
        average, label = query.options.get("average", "macro"), query.options.get("label")
        h = self._source(average, label)
        values = np.stack([h.spread(column) for column in h.bins.values.T], -1)
        if (max_fpr := query.options.get("max_fpr")) not in (None, 1):
            if label is None and not self.binary:  # The counts do not show how the columns vary together.
                return None
            low, high = intervals.of_ranking(
                partial(curves.partial_auc, max_fpr=max_fpr), values[:, 0], level
            )
            return self._widened_by_bounds(query, low, high)
        weight, rows = intervals.weight_of(values), intervals.effective_rows(values)
        if average == "micro" and label is None and not self.binary:
            # The many scores of a row are not independent.
            most_rows = self.count / (1 if self.multilabel else 2)
            rows *= np.minimum(1, most_rows / rows.sum((1, 2), keepdims=True))
        shares = self._shares(curves.roc_auc(*weight), h, average)
        low, high = intervals.of_roc_auc(weight, rows, shares, not self.multilabel, level)
        return self._widened_by_bounds(query, low, high)

    def _widened_by_bounds(self, query: Query, low: float, high: float) -> tuple[float, float]:
        least, most = self._bounds(query)
        return low - (most - least) / 2, high + (most - least) / 2

    @metric(direction="higher", range=SHARE, per_class=True, interval=_roc_auc_interval)
    def roc_auc(
        self, *, average: Average = "macro", label: Label | None = None, max_fpr: float | None = None
    ) -> Any:
        """The chance that a positive row outscores a negative one, ties counting half.

        With `max_fpr`, the area up to that false positive rate, scaled as scikit-learn does.
        """
        if max_fpr is not None and (limit := _checked_share(max_fpr, "max_fpr")) < 1:
            return self._reduce(
                lambda h: curves.partial_auc(h.negative, h.positive, limit, h.lead),
                partial(curves.partial_auc_bounds, limit),
                average,
                label,
            )
        return self._reduce(
            lambda h: curves.roc_auc(h.negative, h.positive, h.lead), curves.roc_auc_bounds, average, label
        )

    @metric(direction="higher", range=SHARE, per_class=True)
    def average_precision(self, *, average: Average = "macro", label: Label | None = None) -> Any:
        """The mean, over positive rows, of the precision at their score."""
        return self._reduce(
            lambda h: curves.average_precision(
                h.negative, h.positive, h.spread_out, h.rows[1], h.lead * h.well_filled
            ),
            curves.average_precision_bounds,
            average,
            label,
        )

    @metric(direction="higher", range=SHARE, per_class=True, jackknife="biased")
    def ks(self, *, average: Average = "macro", label: Label | None = None) -> Any:
        """Kolmogorov–Smirnov: the widest gap between the true and false positive rates."""
        return self._reduce(lambda h: curves.ks(h.negative, h.positive), _ks_bounds, average, label)

    @metric(direction="higher", range=SHARE, per_class=True)
    def gain(self, share: float, *, average: Average = "macro", label: Label | None = None) -> Any:
        """The share of the positives that are among the highest-scoring `share` of the rows."""
        share = _checked_share(share, "share")
        return self._reduce(
            lambda h: curves.gain(h.negative, h.positive, share),
            partial(curves.gain_bounds, share),
            average,
            label,
        )

    @metric(direction="higher", range=NOT_NEGATIVE, per_class=True)
    def lift(self, share: float, *, average: Average = "macro", label: Label | None = None) -> Any:
        """How many times commoner positives are among the highest-scoring `share` of the rows than in all."""
        return self.gain(share, average=average, label=label) / share

    def bounds(
        self, name: str, *, average: Average = "macro", label: Label | None = None, **options: Any
    ) -> Interval:
        """Certain limits on what a metric would be with every row kept. Other keywords go to the metric.

        A user's metric is computed from the low limits of the built-in ones, and from the high ones.
        """
        query = self._find(name)[1].given(options)
        if query.metric.per_class and (average != "macro" or label is not None):
            query = query._replace(options={"average": average, "label": label, **query.options})
        return self._bounds(query)

    def roc_curve(self, *, label: Label | None = None, drop_intermediate: bool = True) -> RocCurve:
        """As in scikit-learn: thresholds fall from infinity, and points inside even runs are dropped."""
        fp, tp, thresholds = (column[::-1] for column in self._points(label))
        if drop_intermediate and len(fp) > 2:
            corner = np.r_[True, (np.diff(fp, 2) != 0) | (np.diff(tp, 2) != 0), True]
            fp, tp, thresholds = fp[corner], tp[corner], thresholds[corner]
        fp, tp = np.r_[0.0, fp], np.r_[0.0, tp]
        return RocCurve(*map(frozen, (divide(fp, fp[-1:]), divide(tp, tp[-1:]), np.r_[math.inf, thresholds])))

    def pr_curve(self, *, label: Label | None = None) -> PrCurve:
        """As in scikit-learn: thresholds rise, and a last point with none has precision 1 and recall 0."""
        fp, tp, thresholds = self._points(label)
        found = np.r_[tp, 0.0]
        return PrCurve(*map(frozen, (np.r_[tp / (tp + fp), 1.0], divide(found, found[:1]), thresholds)))

    def at(self, threshold: float, *, label: Label | None = None) -> CutSnapshot:
        """The confusion matrix of `score >= threshold`. Inside a bin, it moves to the nearer edge."""
        return self._of_same_units(self._cuts(label).at(threshold), label)

    def best(self, name: str, *, label: Label | None = None, **options: Any) -> CutSnapshot:
        """The confusion matrix at the threshold where a confusion metric is best.

        `min_precision=0.9`, `max_fpr=0.01` and the like narrow the choice; other keywords go to the metric.
        """
        return self._of_same_units(self._cuts(label).best(name, options), label)

    def plot(
        self,
        kind: Literal["roc", "pr", "threshold"] = "roc",
        *,
        label: Label | Sequence[Label] | None = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """The ROC or PR curve, or precision and recall against the threshold."""
        return self._draw(ax, kind, label)

    def headlines(self) -> list[str]:
        return [name if self.binary else f"{name}_macro" for name in ("roc_auc", "average_precision", "ks")]

    @lazy
    def _histogram(self) -> BinGrid:
        if self._bins.size > _SMALL_GRID:
            _laid_out.append(weakref.ref(self))
            if len(_laid_out) > _LARGE_GRIDS and (oldest := _laid_out.popleft()()) is not None:
                for name in "_histogram", "_pooled":
                    vars(oldest).pop(name, None)
        float_type = widest([FLOAT_TYPES[index] for index in np.unique(self._totals.coords[0]).tolist()])
        return BinGrid(
            self._bins.widened(),
            (self._stack_size or 1) * self._columns,
            self._max_bins,
            self._scale,
            float_type,
        )

    @lazy
    def _pooled(self) -> BinGrid:
        return self._histogram.pooled(self._stack_size or 1)

    @property
    def _columns(self) -> int:
        return 1 if self.binary else len(self._classes.labels)

    def _count(self) -> Any:
        rows = self._totals.rows.sum(-1)
        return rows if rows.ndim else int(rows)

    def _can_stack(self, query: Query) -> bool:
        return not query.metric.custom

    def _stacked_cells(self, query: Query) -> int:
        return self._columns

    def _stack_of(self, tables: Sequence[Entries], size: int) -> Self:
        """Each snapshot's curves become columns of the same grid."""
        totals, ((position, column, *own), values) = tables
        bins = Entries((position * self._columns + column, *own), values)
        return self._replace(_totals=stacked(totals, size), _bins=bins, _stack_size=size)

    def _effective_rows(self, query: Query) -> Any:
        """Of the positives and the negatives, the fewer decide."""
        if query.metric.name == "count":
            return self.count
        h = self._source(None, query.options.get("label"))
        sums = np.stack([add_up(h.spread(column)) for column in h.bins.values.T], -1)
        negative, positive = intervals.effective_rows(self._by_snapshot(sums, 1).sum(-2))
        return divide(negative * positive, negative + positive, 0)

    def _column(self, label: Label | None) -> tuple[BinGrid, Classes]:
        """One class's scores, and the two classes that a threshold parts them into."""
        classes = self._classes
        position = classes.positive if label is None else self._position(label)
        if self.binary:
            if position != classes.positive:
                raise ValueError(f"the scores are not those of {label!r}: build Curves with that pos_label=")
            return self._histogram, classes
        if position is None:
            raise ValueError("there is a curve for each class: say which with label=")
        name = classes.labels[position]
        return self._histogram.column(position, self._stack_size or 1), Classes(
            (f"not {name}", name), positive=1
        )

    def _cuts(self, label: Label | None) -> Cuts:
        return Cuts(*self._column(label), self._period)

    def _of_same_units(self, cut: CutSnapshot, label: Label | None) -> CutSnapshot:
        units = self._units and self._units.then(methodcaller("_cut_at", cut.raw_threshold, label))
        return cut._with_units(units, self._has_sequences)

    def _cut_at(self, raw: float, label: Label | None) -> CutSnapshot:
        return self._cuts(label).from_edge(raw)

    def _points(self, label: Label | None) -> tuple[Array, Array, Array]:
        h = self._column(label)[0]
        negative, positive = h.negative[0], h.positive[0]
        used = np.flatnonzero(negative + positive)
        thresholds = to_thresholds(h.edges[0][used], self._scale)
        return curves.at_or_above(negative[used]), curves.at_or_above(positive[used]), thresholds

    def _occupied_bins(self, label: Label | None) -> tuple[Array, Array, Array, FloatType]:
        """Of the bins with weight: the lowest and highest scores, the values by outcome, the float type."""
        h = self._column(label)[0]
        used = np.flatnonzero(h.negative[0] + h.positive[0])
        values = np.stack([h.spread(column)[:, 0, used] for column in h.bins.values.T], -1)
        return h.edges[0][used], h.edges[1][used], values, h.float_type

    def _bounds(self, query: Query) -> Interval:
        # Copies share the histogram, which is slow to lay out.
        low, high = (query(self._replace(_bound=end, _histogram=self._histogram)) for end in (0, 1))
        if query.metric.custom:  # It may fall as they rise.
            values = low, high, self._value(query)
            return Interval(float(np.min(values)), float(np.max(values)))
        return Interval(low, high)

    def _reduce(
        self,
        estimate: Callable[[BinGrid], Array],
        bounds: BoundsFunction,
        average: Average,
        label: Label | None,
    ) -> Any:
        h = self._source(average, label)
        if self._bound is None or h.exact:
            return self._average(estimate(h), h, average, label)
        return self._average(bounds(h.negative, h.positive, h.mixed)[self._bound], h, average, label)

    def _source(self, average: Any, label: Any) -> BinGrid:
        if average is not None and average not in self._averages:
            raise ValueError(f"average must be 'macro', 'micro', 'weighted' or None, not {average!r}")
        if label is not None:
            return self._column(label)[0]
        return self._pooled if average == "micro" and not self.binary else self._histogram

    def _average(self, values: Array, histogram: BinGrid, average: Any, label: Any) -> Any:
        if self.binary or label is not None or average == "micro":
            return values if self._stack_size else float(values[0])
        if average is None:
            return frozen(self._by_snapshot(values))
        shares = self._shares(values, histogram, average)
        return mean(self._by_snapshot(np.nan_to_num(values)), self._by_snapshot(shares))

    def _by_snapshot(self, values: Array, axis: int = 0) -> Array:
        """In a stack, the axis of a grid's columns becomes two: the snapshot, and its own columns."""
        if not self._stack_size:
            return values
        return values.reshape(*values.shape[:axis], self._stack_size, -1, *values.shape[axis + 1 :])

    def _shares(self, values: Array, histogram: BinGrid, average: Any) -> Array:
        return ~np.isnan(values) * (add_up(histogram.positive) if average == "weighted" else 1.0)

    def _evidence(self, query: Query) -> Any:
        rows = self._source(None, query.options.get("label")).rows
        negative, positive = self._by_snapshot(rows, 1).sum((-2, -1))
        fewer = positive if query.metric.name == "average_precision" else np.minimum(negative, positive)
        return np.minimum(self.count, fewer)

    def _names_of(self, declared: Metric, per_class: bool) -> list[str]:
        name = declared.name
        if self.binary or not declared.per_class:
            return [name]
        by_class = [f"{name}/{label}" for label in (self.labels if per_class else ())]
        return [f"{name}_macro", f"{name}_weighted", *by_class]


def _checked_share(value: Any, name: str) -> float:
    if not (isinstance(value, Real) and 0 < float(value) <= 1):
        raise ValueError(f"{name} must be above 0 and at most 1, such as 0.1, not {value!r}")
    return float(value)


def _ks_bounds(negative: Array, positive: Array, mixed: Array) -> tuple[Array, Array]:
    """The gap at an edge is real. Inside a `mixed` bin, either outcome may come wholly first."""
    at_edges = curves.ks(negative, positive)
    negative, positive = curves.shares(negative), curves.shares(positive)
    before = np.cumsum(negative - positive, -1) - (negative - positive)
    inside = (np.maximum(before + negative, positive - before) * mixed).max(-1)
    slack = curves.ROUNDING * mixed.any(-1)
    return np.maximum(at_edges - slack, 0), np.minimum(np.maximum(at_edges, inside) + slack, 1)
