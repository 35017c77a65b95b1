"""Metrics of all the groups at once: the gap between the best and the worst, and their mean."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from streameval.metrics import gaps, intervals
from streameval.snapshots.base import Interval, KindSnapshot, NoInterval, Snapshot
from streameval.snapshots.registry import SHARE, Metric, Query, UnknownName
from streameval.snapshots.units import LeftOut
from streameval.state.entries import Array

SUMMARIES = ("gap", "ratio", "mean")


class AcrossGroups(KindSnapshot):
    """What a flat name such as `gap/recall` is read from. Groups where `recall` is NaN are left out."""

    _groups: Mapping[Any, Snapshot]
    _total: Snapshot
    _name: str
    _summary: str

    def __init__(self, groups: Mapping[Any, Snapshot], total: Snapshot, summary: str, name: str) -> None:
        vars(self).update(_groups=groups, _total=total, _summary=summary, _name=name, _period=None)

    def query(self) -> Query:
        inner, name = self._total.describe(self._name), self._name
        least, most = inner.range
        fields: dict[str, Any] = {"summary": f"The mean of the groups' {name}.", "interval": _mean_interval}
        if self._summary == "gap":
            fields = {"summary": f"The highest minus the lowest {name} of any group.", "direction": "lower"}
            fields |= {"range": (0, most - least)}
        elif self._summary == "ratio":
            fields = {"summary": f"The lowest over the highest {name} of any group.", "direction": "higher"}
            fields |= {"range": SHARE}
        fields.setdefault("interval", _gap_interval)
        declared: Metric = inner._replace(
            name=f"{self._summary}/{name}", function=_summarize, per_class=False, vectorized=False, **fields
        )
        return Query(declared, {})

    def values(self, options: Mapping[str, Any]) -> dict[Any, float]:
        return values_by_group(self._groups, self._total, self._name, options)

    def _count(self) -> int:
        return self._total.count

    def _why_no_interval(self, query: Query) -> str | None:
        leaf, inner = self._total._find(self._name)
        return None if self._summary == "mean" else leaf._why_no_interval(inner)

    def _can_pair(self, query: Query) -> bool:
        return self._summary == "mean"

    def _left_out(self, query: Query) -> LeftOut:
        """The groups are the units of their mean."""
        values = self.values(query.options)
        total, others = sum(values.values()), max(len(values) - 1, 1)
        left_out = {key: (total - value) / others for key, value in values.items()}
        return LeftOut(left_out, dict.fromkeys(values, 1.0), None)

    def _interval(self, query: Query, level: float) -> Interval:
        if self._summary == "mean" and (reason := self._left_out(query).shortage):
            return NoInterval.because(reason)
        return super()._interval(query, level)

    def _bounds(self, query: Query) -> Interval:
        value, found = (
            self._value(query),
            (self._groups[key]._find(self._name) for key in self.values(query.options)),
        )
        ends = [leaf._bounds(own.given(query.options)) for leaf, own in found]
        if math.isnan(value) or all(low == high for low, high in ends):
            return Interval(value, value)
        lows, highs = np.array(ends).T
        if self._summary == "mean":
            return Interval(float(lows.mean()), float(highs.mean()))
        if self._summary == "gap":
            return Interval(float(max(lows.max() - highs.min(), 0)), float(highs.max() - lows.min()))
        return Interval(float(lows.min() / highs.max()), float(highs.min() / max(lows.max(), highs.min())))


def is_across_groups(snapshot: Snapshot, name: str) -> bool:
    """Whether no one group has this metric."""
    return isinstance(snapshot._find(name)[0], AcrossGroups)


def values_by_group(
    groups: Mapping[Any, Snapshot], total: Snapshot, name: str, options: Mapping[str, Any]
) -> dict[Any, float]:
    """Of the groups that have a value."""
    found = {}
    for key, group in groups.items():
        leaf, query = group._find(name)
        try:
            found[key] = leaf._value(query.given(options))
        except UnknownName:  # A learnt label may be missing from some groups.
            total.value(name)
    if not groups:
        leaf, query = total._find(name)
        leaf._value(query.given(options))
    return {key: value for key, value in found.items() if not math.isnan(value)}


def _summarize(across: AcrossGroups, **options: Any) -> float:
    values = list(across.values(options).values())
    if not values:
        return math.nan
    if across._summary == "mean":
        return sum(values) / len(values)
    if across._summary == "gap":
        return max(values) - min(values)
    return min(values) / max(values) if min(values) >= 0 < max(values) else math.nan


def _gap_interval(across: AcrossGroups, query: Query, level: float) -> tuple[float, float] | None:
    values = across.values(query.options)
    if len(values) < 2:
        return None
    least, most = across._total.describe(across._name).range
    is_ratio = across._summary == "ratio"

    def estimates(level: float) -> Array:
        ends = [across._groups[key].interval(across._name, level, **query.options) for key in values]
        lows, highs = np.array(ends).T  # A group with no interval may be anywhere.
        return np.stack(
            [list(values.values()), np.fmax(lows, 0 if is_ratio else least), np.fmin(highs, most)]
        )

    each = estimates(level)
    jointly = each if len(values) == 2 else estimates(gaps.level_for_all_pairs(level, len(values)))
    return gaps.of_gap(each, jointly, is_ratio)


def _mean_interval(across: AcrossGroups, query: Query, level: float) -> tuple[float, float] | None:
    """The groups are the sample, as images are for per-image Dice."""
    values = np.array(list(across.values(query.options).values()), float)
    # One more group may be anywhere in the range, or where that has no end, well beyond those seen.
    beyond = values.min() - np.ptp(values), values.max() + np.ptp(values)
    least, most = np.where(np.isfinite(query.metric.range), query.metric.range, beyond)
    return intervals.of_mean(values, np.ones((len(values), 1)), (least, most), level)
