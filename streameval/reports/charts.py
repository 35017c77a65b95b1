"""What each picture shows, whatever draws it."""

import math
from collections.abc import Iterable, Sequence
from functools import singledispatch
from typing import Any

import numpy as np

from streameval.metrics.arithmetic import divide
from streameval.reports.blocks import Chart, Heat, Line, LineChart, NamedValue, Ranking
from streameval.reports.names import Name, class_names, distinct, group_names, words
from streameval.reports.timeline import over_time
from streameval.reports.values import caveats, named_value
from streameval.snapshots.base import KindSnapshot
from streameval.snapshots.calibration import CalibrationSnapshot
from streameval.snapshots.comparison import Comparisons
from streameval.snapshots.confusion import ConfusionSnapshot
from streameval.snapshots.curves import CurvesSnapshot
from streameval.snapshots.entities import EntitiesSnapshot
from streameval.snapshots.multilabel import MultilabelSnapshot
from streameval.snapshots.nested import GroupedSnapshot, Ranked
from streameval.snapshots.series import Series
from streameval.snapshots.top_k import TopKSnapshot
from streameval.state.classes import Label
from streameval.state.entries import Array

MAX_CLASSES = 20
MAX_CURVES = 6
MAX_POINTS = 1000


@singledispatch
def chart(subject: object, *args: Any) -> Chart:
    """What `plot()` draws. A kind may register its own."""
    raise TypeError(f"there is no chart of {type(subject).__name__}")


@chart.register
def headline_values(snapshot: KindSnapshot) -> Ranking:
    values = [named_value(snapshot, name) for name in snapshot.headlines()]
    return Ranking("Metrics" + caveats(snapshot), "value", values)


@chart.register
def heat(snapshot: ConfusionSnapshot, n: int = MAX_CLASSES) -> Heat:
    """The whole matrix, or the classes of the commonest mistakes, with each pair side by side."""
    title, whole, labels = "Confusion matrix", snapshot, snapshot.labels
    if len(labels) > n:
        mistaken = [label for mistake in snapshot.most_confused(n * n) for label in mistake[:2]]
        commonest = np.argsort(-snapshot.support(average=None), kind="stable")[:n]
        snapshot = snapshot.select(list(dict.fromkeys(mistaken + [labels[i] for i in commonest]))[:n])
        title = f"The {n} most confused of {len(labels):,} classes"
    shares = np.nan_to_num(snapshot.normalized("true"))
    return Heat(title + caveats(whole), class_names(whole, snapshot.labels), snapshot.matrix, shares)


def weakest(values: Array, n: int) -> list[int]:
    """All positions if they are few; else those of the `n` lowest values, NaN left out."""
    if len(values) <= n:
        return list(range(len(values)))
    return [i for i in np.argsort(values, kind="stable")[:n].tolist() if not math.isnan(values[i])]


@chart.register
def labels_ranked(
    snapshot: MultilabelSnapshot | EntitiesSnapshot, name: str = "f1", n: int = MAX_CLASSES
) -> Ranking:
    declared = snapshot.describe(name)
    if not declared.per_class or name != declared.name:
        raise ValueError(f"labels are ranked by a per-class metric such as 'f1', not by {name!r}")
    merit = (
        np.array([snapshot.value(f"{name}/{label}") for label in snapshot.labels])
        if declared.custom
        else declared.function(snapshot, average=None)
    )
    merit = merit * (-1 if declared.direction == "lower" else 1)
    labels = [snapshot.labels[i] for i in np.argsort(merit, kind="stable")[:n]]
    values = [
        named_value(snapshot, f"{name}/{label.key}")._replace(name=label)
        for label in class_names(snapshot, labels)
    ]
    return Ranking(_ranking_title(len(labels), len(merit), "labels") + caveats(snapshot), name, values)


def notable_groups(snapshot: GroupedSnapshot, n: int) -> tuple[list[Ranked], str]:
    """The `n` worst groups by the first headline, or the largest if it has no direction; and which it was."""
    name = snapshot.headlines()[0]
    if snapshot.describe(name).direction:
        return snapshot.worst(name, n), "worst"
    largest = sorted(snapshot, key=lambda key: -snapshot[key].count)[:n]
    return [Ranked(key, snapshot[key].value(name), snapshot[key].count) for key in largest], "largest"


@chart.register
def groups_ranked(snapshot: GroupedSnapshot, name: str | None = None, n: int = MAX_CLASSES) -> Ranking:
    groups, order = (snapshot.worst(name, n), "worst") if name else notable_groups(snapshot, n)
    name = name or snapshot.headlines()[0]
    names = group_names(snapshot, [ranked.group for ranked in groups])
    values = [
        named_value(snapshot[group], name)._replace(name=shown, rows=count)
        for (group, _, count), shown in zip(groups, names, strict=True)
    ]
    things = "groups" + (f" by {words(', '.join(snapshot.key_names))}" if snapshot.key_names else "")
    title = _ranking_title(len(values), len(snapshot), things, order)
    return Ranking(title, words(name) + caveats(snapshot, [name]), values)


def _ranking_title(shown: int, total: int, things: str, order: str = "worst") -> str:
    if shown < total:
        return f"The {shown} {order} of {total:,} {things}"
    return f"{things[0].upper()}{things[1:]}, {order} first"


@chart.register
def differences(table: Comparisons) -> Ranking:
    values = [
        NamedValue(name, one.difference, one.low, one.high)
        for name, one in zip(distinct(table, limit=48), table.values(), strict=True)
    ]
    return Ranking(f"Differences, with {100 * table.level:g}% intervals", "b - a", values, from_zero=True)


@chart.register
def top_k(snapshot: TopKSnapshot) -> LineChart:
    ranks = np.unique(np.geomspace(1, snapshot.k, 100).round().astype(int))
    values = np.array([named_value(snapshot, f"top{k}_accuracy")[1:4] for k in ranks])
    line = Line("", ranks, values[:, 0], values[:, 1:])
    return LineChart("Top-k accuracy" + caveats(snapshot), "k", "accuracy", [line], dots=len(ranks) < 30)


@chart.register
def reliability(snapshot: CalibrationSnapshot) -> LineChart:
    curve = snapshot.reliability_curve()
    line = Line(f"ECE {snapshot.ece():.3f}", curve.prob_pred, curve.prob_true, rows=curve[2])
    x_label = "predicted probability" if len(snapshot.labels) == 2 else "probability of the top class"
    x_label += f" (bars: rows, up to {curve[2].max():,})" if len(curve[2]) else ""
    title, y_label = "Reliability" + caveats(snapshot), "share that came true"
    return LineChart(title, x_label, y_label, [line], unit=True, diagonal=True, dots=True, bars=True)


@chart.register
def curves(
    snapshot: CurvesSnapshot,
    kind: str = "roc",
    label: Label | Iterable[Label] | None = None,
    at: float | None = None,
) -> LineChart:
    """A ring marks where the threshold is `at`."""
    if kind == "threshold":
        return _against_threshold(snapshot, label, at)
    if kind not in ("roc", "pr"):
        raise ValueError(f"kind must be 'roc', 'pr' or 'threshold', not {kind!r}")
    title, score = ("ROC", snapshot.roc_auc) if kind == "roc" else ("PR", snapshot.average_precision)
    labels: Sequence[Any] = [label]
    if isinstance(label, Iterable) and not isinstance(label, str):
        labels = list(label)
    elif label is None and not snapshot.binary:
        labels = [snapshot.labels[i] for i in weakest(score(average=None), MAX_CURVES)]
        if 0 < len(labels) < len(snapshot.labels):
            title += f": the {len(labels)} weakest of {len(snapshot.labels):,} classes"
    lines = []
    for one in labels:
        if kind == "roc":
            x, y, thresholds = _thinned_curve(*snapshot.roc_curve(label=one))
        else:
            y, x, thresholds = _thinned_curve(*snapshot.pr_curve(label=one))
            # Steps, whose area is average precision.
            x, y, thresholds = np.repeat(x, 2)[1:], np.repeat(y, 2)[:-1], np.repeat(thresholds, 2)[:-1]
        legend = f"{'AUC' if kind == 'roc' else 'AP'} {score(label=one):.3f}".replace("nan", "undefined")
        if one is not None:
            name = _name(snapshot, one)
            legend = Name(f"{name}: {legend}", f"{name.full}: {legend}", name.kind, name.key)
        lines.append(Line(legend, x, y, thresholds=thresholds))
    cuts = [] if at is None else [snapshot.at(at, label=one) for one in labels]
    rings = [(cut.fpr(), cut.recall()) if kind == "roc" else (cut.recall(), cut.precision()) for cut in cuts]
    axes = ("false positive rate", "true positive rate") if kind == "roc" else ("recall", "precision")
    return LineChart(title + caveats(snapshot), *axes, lines, unit=True, diagonal=kind == "roc", rings=rings)


def _against_threshold(snapshot: CurvesSnapshot, label: Any, at: float | None) -> LineChart:
    precision, recall, thresholds = snapshot.pr_curve(label=label)
    finite = np.flatnonzero(np.isfinite(thresholds))
    kept = finite[_kept(thresholds[finite], precision[finite], recall[finite])]
    thresholds, precision, recall = thresholds[kept], precision[kept], recall[kept]
    x = np.repeat(thresholds, 2)[:-1]  # Between two scores, the counts are those of the higher.
    lines = [Line(name, x, np.repeat(y, 2)[1:]) for name, y in (("precision", precision), ("recall", recall))]
    title = "Precision and recall" + ("" if label is None else f" of {_name(snapshot, label)}")
    rings = []
    if at is not None:
        cut = snapshot.at(at, label=label)
        rings = [(at, cut.precision()), (at, cut.recall())]
    return LineChart(title + caveats(snapshot), "threshold", "", lines, unit=True, rings=rings)


def _name(snapshot: CurvesSnapshot, label: Label) -> Name:
    return class_names(snapshot, [snapshot.labels[snapshot._position(label)]])[0]


def _thinned_curve(first: Array, second: Array, thresholds: Array) -> list[Array]:
    kept = _kept(first, second)
    return [first[kept], second[kept], np.r_[thresholds, math.nan][kept]]  # PR ends with no threshold.


def _kept(*columns: Array) -> Array:
    """The positions of points evenly spaced along a curve, and of those just before: jumps stay sharp."""
    if len(columns[0]) <= MAX_POINTS:
        return np.arange(len(columns[0]))
    steps = [np.abs(np.diff(np.nan_to_num(column) / 2)) for column in columns]
    length = np.r_[0, np.cumsum(sum(divide(step, step.sum(keepdims=True), 0) for step in steps))]
    marks = np.searchsorted(length, np.linspace(0, length[-1], MAX_POINTS // 2))
    return np.unique(np.r_[marks, np.maximum(marks - 1, 0), len(length) - 1])


chart.register(Series, over_time)
