"""Metrics of all the groups at once: the gap between the best and the worst, and their mean."""

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from streameval.metrics import gaps, intervals
from streameval.snapshots.base import Interval, KindSnapshot, NoInterval, Snapshot
from streameval.snapshots.registry import SHARE, Metric, Query
from streameval.snapshots.stacks import Stack, StackColumn, high_bound, low_bound, value_of
from streameval.snapshots.units import LeftOut
from streameval.state.entries import Array, starts_of_runs, sum_by

if TYPE_CHECKING:
    from streameval.snapshots.nested import GroupedSnapshot

SUMMARIES = ("gap", "ratio", "mean")


class AcrossGroups(KindSnapshot):
    """What a flat name such as `gap/recall` is read from. Groups where `recall` is NaN are left out."""

    _groups: "GroupedSnapshot"
    _total: Snapshot
    _name: str
    _summary: str
    _stack: Stack  # Of the groups.
    _steps: Array  # In a stack of steps, that of each group in `_stack`.

    def __init__(self, groups: "GroupedSnapshot", total: Snapshot, summary: str, name: str) -> None:
        vars(self).update(_groups=groups, _total=total, _summary=summary, _name=name, _period=None)
        vars(self).update(_stack=groups._stack, _steps=np.zeros(len(groups), np.int64))

    @property
    def key_names(self) -> tuple[str, ...]:
        return self._groups.key_names

    def of_steps(self, groups: Stack, steps: Array, size: int) -> Self:
        """A stack of `size` steps, from all their `groups` and the step of each."""
        return self._replace(_stack=groups, _steps=steps, _stack_size=size)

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

    def read(self, options: Mapping[str, Any], *others: Callable[[KindSnapshot, Query], Any]) -> list[Array]:
        """Of the groups that have a value: their positions, their values, and what `others` read of them."""

        def column(read: Callable[[KindSnapshot, Query], Any]) -> StackColumn:
            return StackColumn(self._name, lambda leaf, query: read(leaf, query.given(options)))

        columns = list(map(column, (value_of, *others)))
        if not self._stack.size:  # A wrong name or option is refused all the same.
            columns[0].read(*self._total._find(self._name))
        found = self._stack.read(columns)
        positions = np.flatnonzero(~np.isnan(found[0]))
        return [positions, *(own[positions] for own in found)]

    def values(self, options: Mapping[str, Any]) -> dict[Any, float]:
        positions, values = (own.tolist() for own in self.read(options))
        return dict(zip(map(self._groups._keys.__getitem__, positions), values, strict=True))

    def _count(self) -> Any:
        if self._stack_size:
            return sum_by(self._steps, self._stack.counts, self._stack_size)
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
        value = self._value(query)
        *_, lows, highs = self.read(query.options, low_bound, high_bound)
        if math.isnan(value) or (lows == highs).all():
            return Interval(value, value)
        if self._summary == "mean":
            return Interval(float(lows.mean()), float(highs.mean()))
        if self._summary == "gap":
            return Interval(float(max(lows.max() - highs.min(), 0)), float(highs.max() - lows.min()))
        return Interval(float(lows.min() / highs.max()), float(highs.min() / max(lows.max(), highs.min())))


def is_across_groups(snapshot: Snapshot, name: str) -> bool:
    """Whether no one group has this metric."""
    return isinstance(snapshot._find(name)[0], AcrossGroups)


def _summarize(across: AcrossGroups, **options: Any) -> Any:
    positions, values = across.read(options)
    steps = across._steps[positions]
    starts = np.flatnonzero(starts_of_runs(steps))
    least, most = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
    with np.errstate(all="ignore"):
        if across._summary == "mean":
            found = np.add.reduceat(values, starts) / np.diff(starts, append=len(steps))
        elif across._summary == "gap":
            found = most - least
        else:
            found = np.where((least >= 0) & (most > 0), least / most, math.nan)
    if not across._stack_size:
        return found.item() if len(found) else math.nan
    of_steps = np.full(across._stack_size, math.nan)
    of_steps[steps[starts]] = found
    return found if len(found) == len(of_steps) else of_steps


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
