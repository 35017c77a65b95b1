"""From tallies to snapshots: choose the steps of each window, then follow the nesting down."""

import time as clock
from collections.abc import Sequence
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple, cast

import numpy as np

from streameval.accumulators import settings
from streameval.accumulators.kind import Kind
from streameval.accumulators.plan import Plan
from streameval.accumulators.settings import Portable
from streameval.durations import to_microseconds, to_text
from streameval.inputs.times import one_time, to_datetime
from streameval.kernels import numbers
from streameval.lazy import lazy
from streameval.snapshots import CollectionSnapshot, GroupedSnapshot, Period, Series, Snapshot
from streameval.snapshots.nested import key_reducer
from streameval.snapshots.stacks import SharedTables
from streameval.snapshots.steps import WindowTables
from streameval.snapshots.units import Units
from streameval.state.buckets import BucketedTable
from streameval.state.entries import Array, Entries
from streameval.state.keys import in_order
from streameval.state.layout import Steps
from streameval.state.tally import Tally
from streameval.state.view import View, view_of


class NearestSpan(NamedTuple):
    """A span that no window refuses: each reads the fewest whole steps that cover it, or all that it has."""

    span: Any


class SeriesByMember(dict[str, Series]):
    """A series for each window of a collection, where one series cannot hold them all."""

    def to_rows(self, names: Any = None, **options: Any) -> list[dict[str, Any]]:
        """The rows of each member's series, with a `member` column. `names` leave the member out."""
        names = names if names is None or isinstance(names, str) else list(names)
        return [{"member": path} | row for path, own in self.items() for row in own.to_rows(names, **options)]

    def __str__(self) -> str:
        return "\n\n".join(f"{path}\n{own}" for path, own in self.items())


def snapshot(plan: Plan, tallies: Sequence[Tally], span: Any, end: Any) -> Snapshot:
    if not plan.windowed and (span is not None or end is not None):
        raise ValueError("span= and end= choose the steps of a Window, and there is none here")
    if isinstance(plan, Kind):
        return _follow(plan, [view_of(plan.parts[0][1], tallies[0])])
    views, now, windows = [], _now(plan), _windows(plan)
    span = _checked_span(windows, span)
    for (_, layout), tally in zip(plan.parts, tallies, strict=True):
        if layout.steps:
            stop = _stop(
                layout.steps,
                _end_for(layout.steps, windows, end),
                now,
                _occupied(plan, tallies, layout.steps),
            )
            views.append(view_of(layout, tally, _span(layout.steps, span), stop))
        else:
            views.append(view_of(layout, tally))
    return _follow(plan, views)


def series(plan: Plan, tallies: Sequence[Tally], span: Any, end: Any) -> Series | SeriesByMember:
    """Members outside a window have no steps, and are left out."""
    parts = zip(settings.prefixes(plan), plan.parts, tallies, strict=True)
    windowed = {prefix: (layout, tally) for prefix, (_, layout), tally in parts if layout.steps}
    windows = _windows(plan)
    if not windows:
        raise ValueError("series() needs a Window")
    span = span if span == "occupied" else _checked_span(windows, span)
    lengths = {_span(steps, span) for steps in windows} if isinstance(span, NearestSpan) else ()
    if len({steps.unit for steps in windows}) > 1 or len(lengths) > 1:
        return _by_member(plan, tallies, span, end)
    window = min(windows, key=lambda steps: steps.kept)
    occupied = _occupied(plan, tallies, window)
    stop = _stop(window, end, _now(plan), occupied)
    stop = occupied.stop if stop is None else stop
    start = stop - _span(window, None if span == "occupied" else span)
    if span == "occupied":
        start = max(start, occupied.start) if occupied else stop

    def summed(steps: range) -> Snapshot:
        views = [view_of(layout, tally, len(steps), steps.stop) for layout, tally in windowed.values()]
        return _follow(plan, views, windowed_only=True)

    steps = range(max(start, 0) if window.by_rows else start, stop)
    return Series(WindowTables(steps, windowed, summed, partial(_limits, window)))


def _now(plan: Plan) -> float:
    return clock.time() if plan.vantage.now is None else plan.vantage.now


def _by_member(plan: Plan, tallies: Sequence[Tally], span: Any, end: Any) -> SeriesByMember:
    found: dict[str, Any] = {}
    for path in settings.window_paths(plan):
        alone, own = settings.member(plan, tallies, path)
        found[path] = series(alone, own, span, _end_for(_windows(alone)[0], _windows(plan), end))
    return SeriesByMember(found)


def _occupied(plan: Plan, tallies: Sequence[Tally], window: Steps) -> range:
    """From the oldest to the newest step of all members with these steps, so that they read the same span."""
    steps = [
        tally.tables[0].coords[0]
        for (_, layout), tally in zip(plan.parts, tallies, strict=True)
        if layout.steps and layout.steps.unit == window.unit and tally.tables[0].size
    ]
    return range(min((int(s[0]) for s in steps), default=0), max((int(s[-1]) + 1 for s in steps), default=0))


def _windows(plan: Plan) -> list[Steps]:
    return [layout.steps for _, layout in plan.parts if layout.steps]


def _checked_span(windows: list[Steps], span: Any) -> NearestSpan | None:
    """A span must be whole steps of some window, and within the reach of some window."""
    if span is None or isinstance(span, NearestSpan):
        return span
    by_rows = isinstance(span, Integral) and any(window.by_rows for window in windows)
    alike = [window for window in windows if window.by_rows == by_rows]
    if not alike:
        raise ValueError(f"span must be a number of rows, like this window's own, not {span!r}")
    length = int(span) if by_rows else to_microseconds(span, "span")
    longest = max(window.length * window.kept for window in alike)
    if all(length % window.length for window in alike) or not 0 < length <= longest:
        finest = min(window.length for window in alike)
        step, most = (n if by_rows else to_text(n) for n in (finest, longest))
        raise ValueError(f"span must be a whole number of steps of {step}, and at most {most}, not {span!r}")
    return NearestSpan(span)


def _span(window: Steps, nearest: NearestSpan | None) -> int:
    """How many steps to read. A span in rows says nothing about a window of time, and the reverse."""
    if nearest is None or isinstance(nearest.span, Integral) != window.by_rows:
        return window.kept
    length = int(nearest.span) if window.by_rows else to_microseconds(nearest.span, "span")
    return min(-(-length // window.length), window.kept)


def _end_for(window: Steps, windows: list[Steps], end: Any) -> Any:
    """Beside a window of time, `end` is a time, so a window of rows reads its newest steps."""
    return None if window.by_rows and not all(other.by_rows for other in windows) else end


def _stop(window: Steps, end: Any, now: float, occupied: range) -> int | None:
    """The step after the last one to read; None for each owner's newest."""
    latest = isinstance(end, str) and end == "latest"
    if window.by_rows:
        if end is None or latest:
            return None
        if not isinstance(end, Integral) or end < 0:
            raise ValueError(f'end must be a number of rows or "latest" for a window of rows, not {end!r}')
        return (int(end) - 1) // window.length + 1
    if latest and occupied:
        return occupied.stop
    return (
        numbers.to_microseconds(now) if end is None or latest else one_time(end, "end") - 1
    ) // window.length + 1


def _follow(plan: Plan, views: list[View], windowed_only: bool = False) -> Snapshot:
    if isinstance(plan, Kind):
        return _of_kind(plan, views[0], _period(views))
    if plan.kind == "Clustered":
        return _follow(plan.members[""], views, windowed_only)
    if plan.kind == "Window":
        return _follow(plan.members[""], views)
    if plan.kind == "Grouped":
        return _grouped(plan.members[""], views, windowed_only, plan.key_names)
    members, start = {}, 0
    for name, member in sorted(plan.members.items()):
        size = sum(not windowed_only or layout.steps is not None for _, layout in member.parts)
        if size:
            members[name] = _follow(member, views[start : start + size], windowed_only)
        start += size
    return CollectionSnapshot(
        {name: members[name] for name in plan.members if name in members}, period=_period(views)
    )


def _of_kind(kind: Kind, view: View, period: Period | None) -> Snapshot:
    """The kind never sees buckets, nor whether its rows came in sequences."""
    if not view.layout.buckets:
        found = kind.snapshot(view, period)
        return found._with_units(None, True) if view.has_sequences else found
    total = view.of_all_buckets()
    without = _WithoutBuckets(Portable(kind), view, total, period)
    units = Units(view.layout.buckets, np.unique(view.tables[0].coords[0]).tolist(), without)
    return kind.snapshot(total, period)._with_units(units, False)


class _WithoutBuckets:
    def __init__(self, kind: Portable, view: View, total: View, period: Period | None) -> None:
        self._kind, self._view, self._total, self._period = kind, view, total, period

    @lazy
    def _tables(self) -> list[BucketedTable]:
        return list(map(BucketedTable, self._view.layout.tables, self._view.tables, self._total.tables))

    def __call__(self, buckets: Sequence[int]) -> Snapshot:
        tables, kind = tuple(table.without(buckets) for table in self._tables), cast(Kind, self._kind.plan)
        return kind.snapshot(self._total._replace(tables=tables), self._period)


def _grouped(inner: Plan, views: list[View], windowed_only: bool, names: tuple[str, ...]) -> GroupedSnapshot:
    keys = in_order(set().union(*(view.groups or () for view in views)))
    return GroupedSnapshot(
        keys,
        lambda at: _follow(inner, [view.of_group(keys[at]) for view in views], windowed_only),
        lambda: _follow(inner, [view.of_all_groups() for view in views], windowed_only),
        period=_period(views),
        key_names=names,
        regroup=partial(_regrouped, Portable(inner), views, windowed_only, names) if len(names) > 1 else None,
        parts=partial(_shared_tables, inner, views, windowed_only, keys),
    )


def _shared_tables(
    inner: Plan, views: list[View], windowed_only: bool, keys: Sequence[Any]
) -> dict[str, SharedTables]:
    def of_view(view: View) -> SharedTables:
        groups = view.groups or {}
        positions = np.zeros(max(groups.values(), default=0) + 1, np.int64)
        positions[list(groups.values())] = list(map(position_of.__getitem__, groups))

        def position(table: Entries) -> Array:
            return positions.take(table.coords[0])

        return SharedTables(view.layout.tables, view.tables, position, view.layout.buckets > 0)

    position_of = dict(zip(keys, range(len(keys)), strict=True))
    parts = zip(settings.prefixes(inner), inner.parts, strict=True)
    prefixes = [prefix for prefix, (_, layout) in parts if layout.steps or not windowed_only]
    return dict(zip(prefixes, map(of_view, views), strict=True))


def _regrouped(
    inner: Portable, views: list[View], windowed_only: bool, names: tuple[str, ...], kept: tuple[str, ...]
) -> GroupedSnapshot:
    new_key = key_reducer(names, kept)
    return _grouped(inner.plan, [view.regrouped(new_key) for view in views], windowed_only, kept)


def _period(views: list[View]) -> Period | None:
    shared = _shared_span(views)
    if views[0].layout.vantage.provisional:
        return (shared or Period(None, None, None))._replace(provisional=True)
    return shared


def _shared_span(views: list[View]) -> Period | None:
    """The span that all the views share, if they do."""
    view, window = views[0], views[0].layout.steps
    if window is None:
        return None
    for other in views:
        own = other.layout.steps
        if own != window and (own is None or own.unit != window.unit or view.steps is None):
            return None
        if other.steps != view.steps:
            return None
    expired = max(int(other.expired.rows.sum()) for other in views)
    if view.steps is None:
        start = int(view.earlier.rows.sum())
        return Period(start, start + int(view.tables[0].rows.sum()), expired)
    return Period(*_limits(window, view.steps), expired)


def _limits(window: Steps, steps: range) -> tuple[Any, Any]:
    start, end = steps.start * window.length, steps.stop * window.length
    return (max(start, 0), end) if window.by_rows else (to_datetime(start), to_datetime(end))
