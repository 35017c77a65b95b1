"""From tallies to snapshots: choose the steps of each window, then follow the nesting down."""

import time as clock
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, overload

from streameval.accumulators.plan import Leaf, Plan
from streameval.durations import to_microseconds, to_text
from streameval.inputs.times import from_seconds, one_time, to_datetime
from streameval.snapshots import CollectionSnapshot, GroupedSnapshot, Period, Series, Snapshot
from streameval.state.keys import in_order
from streameval.state.layout import Steps
from streameval.state.tally import Tally
from streameval.state.view import View, view_of


def snapshot(plan: Plan, tallies: Sequence[Tally], span: Any, end: Any) -> Snapshot:
    if not plan.windowed and (span is not None or end is not None):
        raise ValueError("span= and end= choose the steps of a Window, and there is none here")
    if isinstance(plan, Leaf):
        return plan.snapshot(view_of(plan.parts[0][1], tallies[0]), None)
    views, now = [], clock.time()
    for (_, layout), tally in zip(plan.parts, tallies, strict=True):
        if layout.steps:
            stop = _stop(layout.steps, end, now, _occupied(plan, tallies, layout.steps))
            views.append(view_of(layout, tally, _span(layout.steps, span), stop))
        else:
            views.append(view_of(layout, tally))
    return _follow(plan, views)


def series(plan: Plan, tallies: Sequence[Tally], span: Any, end: Any) -> Series:
    """Members outside a window have no steps, and are left out."""
    windowed = [
        (layout, tally) for (_, layout), tally in zip(plan.parts, tallies, strict=True) if layout.steps
    ]
    windows = [layout.steps for layout, _ in windowed if layout.steps]
    if len({steps.unit for steps in windows}) != 1:
        raise ValueError("series() needs a Window, or several with the same step")
    window = min(windows, key=lambda steps: steps.kept)
    occupied = _occupied(plan, tallies, window)
    stop = _stop(window, end, clock.time(), occupied)
    stop = occupied.stop if stop is None else stop
    start = stop - _span(window, None if span == "occupied" else span)
    if span == "occupied":
        start = max(start, occupied.start) if occupied else stop

    def of_step(step: int) -> Snapshot:
        return _follow(
            plan, [view_of(layout, tally, 1, step + 1) for layout, tally in windowed], windowed_only=True
        )

    return Series(_Lazy(of_step, range(max(start, 0) if window.by_rows else start, stop)))


class _Lazy(Sequence[Snapshot]):
    def __init__(self, build: Callable[[int], Snapshot], steps: range) -> None:
        self._build, self._steps = build, steps

    def __len__(self) -> int:
        return len(self._steps)

    @overload
    def __getitem__(self, at: int) -> Snapshot: ...
    @overload
    def __getitem__(self, at: slice) -> "_Lazy": ...
    def __getitem__(self, at: int | slice) -> "Snapshot | _Lazy":
        return _Lazy(self._build, self._steps[at]) if isinstance(at, slice) else self._build(self._steps[at])


def _occupied(plan: Plan, tallies: Sequence[Tally], window: Steps) -> range:
    """From the oldest to the newest step of all members with these steps, so that they read the same span."""
    steps = [
        tally.tables[0].coords[0]
        for (_, layout), tally in zip(plan.parts, tallies, strict=True)
        if layout.steps and layout.steps.unit == window.unit and tally.tables[0].size
    ]
    return range(min((int(s[0]) for s in steps), default=0), max((int(s[-1]) + 1 for s in steps), default=0))


def _span(window: Steps, span: Any) -> int:
    if span is None:
        return window.kept
    if window.by_rows and not isinstance(span, Integral):
        raise ValueError(f"span must be a number of rows, like this window's own, not {span!r}")
    steps, rest = divmod(int(span) if window.by_rows else to_microseconds(span, "span"), window.length)
    if rest or not 0 < steps <= window.kept:
        step, most = (
            n if window.by_rows else to_text(n) for n in (window.length, window.length * window.kept)
        )
        raise ValueError(f"span must be a whole number of steps of {step}, and at most {most}, not {span!r}")
    return steps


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
    return (from_seconds(now) if end is None or latest else one_time(end, "end") - 1) // window.length + 1


def _follow(plan: Plan, views: list[View], windowed_only: bool = False) -> Snapshot:
    if isinstance(plan, Leaf):
        return plan.snapshot(views[0], _period(views))
    if plan.kind == "Window":
        return _follow(plan.members[""], views)
    if plan.kind == "Grouped":
        inner, keys = plan.members[""], in_order(set().union(*(view.groups or () for view in views)))
        return GroupedSnapshot(
            keys,
            lambda at: _follow(inner, [view.of_group(keys[at]) for view in views], windowed_only),
            lambda: _follow(inner, [view.of_all_groups() for view in views], windowed_only),
            period=_period(views),
        )
    members, start = {}, 0
    for name, member in sorted(plan.members.items()):
        size = sum(not windowed_only or layout.steps is not None for _, layout in member.parts)
        if size:
            members[name] = _follow(member, views[start : start + size], windowed_only)
        start += size
    return CollectionSnapshot(
        {name: members[name] for name in plan.members if name in members}, period=_period(views)
    )


def _period(views: list[View]) -> Period | None:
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
    start, end = view.steps.start * window.length, view.steps.stop * window.length
    return (
        Period(max(start, 0), end, expired)
        if window.by_rows
        else Period(to_datetime(start), to_datetime(end), expired)
    )
