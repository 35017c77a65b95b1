"""What each picture shows, whatever draws it."""

import math
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import singledispatch
from typing import Any

import numpy as np

from streameval.metrics.arithmetic import divide
from streameval.reports.blocks import Chart, Heat, Line, LineChart, NamedValue, Ranking, words
from streameval.snapshots.base import KindSnapshot, Snapshot
from streameval.snapshots.calibration import CalibrationSnapshot
from streameval.snapshots.comparison import Comparisons
from streameval.snapshots.confusion import ConfusionSnapshot
from streameval.snapshots.curves import CurvesSnapshot
from streameval.snapshots.entities import EntitiesSnapshot
from streameval.snapshots.multilabel import MultilabelSnapshot
from streameval.snapshots.nested import GroupedSnapshot, Ranked
from streameval.snapshots.rows import tabulate
from streameval.snapshots.series import Series
from streameval.snapshots.top_k import TopKSnapshot
from streameval.state.classes import Label
from streameval.state.entries import Array

MAX_CLASSES = 20
MAX_CURVES = 6
MAX_POINTS = 1000


def named_value(snapshot: Snapshot, name: str, level: float | None = 0.95) -> NamedValue:
    if level is None or not snapshot.describe(name).has_interval:
        return NamedValue(words(name), snapshot.value(name))
    return NamedValue(words(name), snapshot.value(name), *snapshot.interval(name, level=level))


def _if_estimated(snapshots: Sequence[Snapshot], names: Sequence[str]) -> str:
    """For a title, since a picture may be shown without its report."""
    return ", estimated" * any(
        one.estimated and one._find(name)[0].estimated for one in snapshots for name in names
    )


@singledispatch
def chart(subject: object, *args: Any) -> Chart:
    """What `plot()` draws. A kind may register its own."""
    raise TypeError(f"there is no chart of {type(subject).__name__}")


@chart.register
def headline_values(snapshot: KindSnapshot) -> Ranking:
    return Ranking("Metrics", "value", [named_value(snapshot, name) for name in snapshot.headlines()])


@chart.register
def heat(snapshot: ConfusionSnapshot, n: int = MAX_CLASSES) -> Heat:
    """The whole matrix, or the classes of the commonest mistakes, with each pair side by side."""
    title, labels = "Confusion matrix", snapshot.labels
    if len(labels) > n:
        mistaken = [label for mistake in snapshot.most_confused(n * n) for label in mistake[:2]]
        commonest = np.argsort(-snapshot.support(average=None), kind="stable")[:n]
        snapshot = snapshot.select(list(dict.fromkeys(mistaken + [labels[i] for i in commonest]))[:n])
        title = f"The {n} most confused of {len(labels):,} classes"
    shares = np.nan_to_num(snapshot.normalized("true"))
    title += ", estimated" * snapshot.estimated
    return Heat(title, [words(label, 28) for label in snapshot.labels], snapshot.matrix, shares)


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
    values = [named_value(snapshot, f"{name}/{label}")._replace(name=words(label, 28)) for label in labels]
    return Ranking(_ranking_title(len(labels), len(merit), "labels"), name, values)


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
    values = [
        named_value(snapshot[group], name)._replace(name=f"{key_text(snapshot, group, 28)} ({count:,})")
        for group, _, count in groups
    ]
    things = "groups" + (f" by {words(', '.join(snapshot.key_names))}" if snapshot.key_names else "")
    title = _ranking_title(len(values), len(snapshot), things, order) + " (rows)"
    return Ranking(title, words(name) + _if_estimated([snapshot], [name]), values)


def key_text(snapshot: GroupedSnapshot, key: Any, limit: int) -> str:
    return words(", ".join(map(str, key)) if len(snapshot.key_names) > 1 else key, limit)


def _ranking_title(shown: int, total: int, things: str, order: str = "worst") -> str:
    if shown < total:
        return f"The {shown} {order} of {total:,} {things}"
    return f"{things[0].upper()}{things[1:]}, {order} first"


@chart.register
def differences(table: Comparisons) -> Ranking:
    values = [NamedValue(words(one.name), one.difference, one.low, one.high) for one in table.values()]
    return Ranking(f"Differences, with {100 * table.level:g}% intervals", "b - a", values, from_zero=True)


@chart.register
def top_k(snapshot: TopKSnapshot) -> LineChart:
    ranks = np.unique(np.geomspace(1, snapshot.k, 100).round().astype(int))
    values = np.array([named_value(snapshot, f"top{k}_accuracy")[1:] for k in ranks])
    line = Line("", ranks, values[:, 0], values[:, 1:])
    return LineChart("Top-k accuracy", "k", "accuracy", [line], dots=len(ranks) < 30)


@chart.register
def reliability(snapshot: CalibrationSnapshot) -> LineChart:
    curve = snapshot.reliability_curve()
    line = Line(f"ECE {snapshot.ece():.3f}", curve.prob_pred, curve.prob_true, rows=curve[2])
    x_label = "predicted probability" if len(snapshot.labels) == 2 else "probability of the top class"
    x_label += f" (bars: rows, up to {curve[2].max():,})" if len(curve[2]) else ""
    return LineChart("Reliability", x_label, "share that came true", [line], True, diagonal=True, dots=True)


@chart.register
def curves(
    snapshot: CurvesSnapshot, kind: str = "roc", label: Label | Iterable[Label] | None = None
) -> LineChart:
    if kind == "threshold":
        return _against_threshold(snapshot, label)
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
            x, y = _thinned(*snapshot.roc_curve(label=one)[:2])
        else:
            y, x = _thinned(*snapshot.pr_curve(label=one)[:2])
            x, y = np.repeat(x, 2)[1:], np.repeat(y, 2)[:-1]  # Steps, whose area is average precision.
        prefix = "" if one is None else f"{_name(snapshot, one)}: "
        lines.append(Line(f"{prefix}{'AUC' if kind == 'roc' else 'AP'} {score(label=one):.3f}", x, y))
    axes = ("false positive rate", "true positive rate") if kind == "roc" else ("recall", "precision")
    return LineChart(title, *axes, lines, unit=True, diagonal=kind == "roc")


def _against_threshold(snapshot: CurvesSnapshot, label: Any) -> LineChart:
    precision, recall, thresholds = snapshot.pr_curve(label=label)
    finite = np.flatnonzero(np.isfinite(thresholds))
    thresholds, precision, recall = _thinned(thresholds[finite], precision[finite], recall[finite])
    x = np.repeat(thresholds, 2)[:-1]  # Between two scores, the counts are those of the higher.
    lines = [Line(name, x, np.repeat(y, 2)[1:]) for name, y in (("precision", precision), ("recall", recall))]
    title = "Precision and recall" + ("" if label is None else f" of {_name(snapshot, label)}")
    return LineChart(title, "threshold", "", lines, unit=True)


def _name(snapshot: CurvesSnapshot, label: Label) -> str:
    return words(snapshot.labels[snapshot._position(label)], 28)


def _thinned(*columns: Array) -> list[Array]:
    """Points evenly spaced along a curve, and those just before them, so that jumps stay sharp."""
    if len(columns[0]) <= MAX_POINTS:
        return list(columns)
    steps = [np.abs(np.diff(np.nan_to_num(column) / 2)) for column in columns]
    length = np.r_[0, np.cumsum(sum(divide(step, step.sum(keepdims=True), 0) for step in steps))]
    marks = np.searchsorted(length, np.linspace(0, length[-1], MAX_POINTS // 2))
    kept = np.unique(np.r_[marks, np.maximum(marks - 1, 0), len(length) - 1])
    return [column[kept] for column in columns]


@chart.register
def over_time(
    series: Series, name: str | Iterable[str] | None = None, level: float | None = 0.95
) -> LineChart:
    steps = list(series)
    if name is None:
        name = steps[-1].headlines()[0] if steps else ()
    names = [name] if isinstance(name, str) else list(name)
    times = any(isinstance(step.start, datetime) for step in steps)
    x = np.array([step.start.timestamp() if times else step.start for step in steps], float)
    lines = []
    for one in names:
        rows = tabulate(steps, [one], level)
        table = np.array([[row.get(one + end, math.nan) for end in ("", "_low", "_high")] for row in rows])
        table = table.reshape(-1, 3).astype(float)
        legend = words(one) if len(names) > 1 else ""
        lines.append(Line(legend, x, table[:, 0], table[:, 1:]))
    banded = any(line.band is not None and np.isfinite(line.band).any() for line in lines)
    title = words(", ".join(names), 60) + _if_estimated(steps[-1:], names)
    title += f", with {100 * level:g}% interval" if level and banded else ""
    return LineChart(title, "time (UTC)" if times else "row", "", lines, dots=len(steps) <= 100, times=times)
