"""How a scope's metric has moved: its time charts and its alarms."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any, NamedTuple

from markupsafe import Markup

from streameval.cli.failures import Failure
from streameval.cli.page.address import Address, spelt
from streameval.cli.page.health import badge, change_key, moment, movement
from streameval.cli.page.listing import ListColumn, listing
from streameval.cli.page.scope import Scope, of_version
from streameval.integrations._findings import Findings
from streameval.integrations._poller import Reading
from streameval.reports import charts
from streameval.reports.blocks import LineChart, TimeMark
from streameval.reports.names import Name, group_names, linked, words
from streameval.snapshots import Change


class ScopeAlarm(NamedTuple):
    metric: str
    change: Change
    group: Name | None  # None for the total.


def alarms_in(scope: Scope, findings: Findings | None) -> list[ScopeAlarm]:
    """Of its total and its groups: first the open ones, then by metric, group and time."""
    found = [
        (flat_name.removeprefix(scope.prefix), change)
        for flat_name, changes in (findings.alarms.items() if findings else ())
        if flat_name.rpartition("/")[0] == scope.member
        for change in changes
    ]
    alarms = [ScopeAlarm(*one, None) for one in found if one[1].group is None and not scope.is_of_group]
    if scope.grouped and (found := [one for one in found if one[1].group is not None]):
        names = group_names(scope.whole, [change_key(change, scope.whole) for _, change in found])
        alarms += [
            ScopeAlarm(*one, name) for one, name in zip(found, names, strict=True) if scope.includes(name.key)
        ]
    alarms.sort(key=lambda alarm: alarm.change.start, reverse=True)
    return sorted(
        alarms,
        key=lambda alarm: (alarm.change.ended is not None, alarm.metric != scope.metric, not alarm.group),
    )


def time_chart(
    scope: Scope,
    latest: Reading,
    alarms: Sequence[ScopeAlarm],
    other: Scope | None = None,
    level: float | None = 0.95,
) -> LineChart:
    """With a second line for the group that it is compared with, or else for the version before."""
    marks = [*_alarm_marks(scope, alarms), *_version_marks(scope, latest)]
    chart = _line_of(scope, latest, level)._replace(marks=marks)
    if other and other.is_of_group and other.whose != scope.whose:
        names = scope.whose, other.whose
    elif other := _version_before(scope, latest):
        names = f"version {latest.versions[-1].id}", f"version {latest.versions[-2].id}"
    if not (other and other.metric == scope.metric and other.series):
        return chart
    lines = zip((chart.lines[0], _line_of(other, latest, level).lines[0]), names, strict=True)
    x_label = chart.x_label if other.reading is scope.reading else "time (UTC)"
    return chart._replace(lines=[line._replace(name=name) for line, name in lines], x_label=x_label)


def _version_before(scope: Scope, latest: Reading) -> Scope | None:
    """If it can be drawn on the same axes: a fall may have come with the change."""
    if scope.reading is latest and len(latest.versions) > 1 and isinstance(scope.now, datetime):
        version = latest.versions[-2].id
        with suppress(Failure, ValueError):  # It may lack the member, or the keys.
            old = Scope(of_version(latest, version), scope.member, scope.address.changed(version=version))
            if isinstance(old.now, datetime) and old.is_of_group == scope.is_of_group and old.series:
                return old
    return None


def _line_of(scope: Scope, latest: Reading, level: float | None) -> LineChart:
    place = scope.address.moved(metric=scope.metric, member=scope.member, threshold=None)
    known = _known_intervals(str(place), scope.others)
    return charts.over_time(
        scope.series, scope.metric, level, known_intervals=known, **_unsettled(scope, latest)
    )


def rows_chart(scope: Scope, latest: Reading) -> LineChart:
    name = support if (support := f"support/{scope.label}") in scope.headlines else "count"
    chart = charts.over_time(scope.series, name, None, **_unsettled(scope, latest))
    return chart._replace(title="Rows per step" if name == "count" else "Its support per step")


def _unsettled(scope: Scope, latest: Reading) -> dict[str, Any]:
    """From when on steps are unfinished, as some of their rows are still to be written, or provisional."""
    if not isinstance(scope.now, datetime):
        return {}
    # A join's window ends in the step that its settled rows have reached.
    last_instant = min(scope.now - timedelta(microseconds=1), datetime.fromtimestamp(time.time(), UTC))
    until = latest.status.until if latest.status and scope.snapshot.provisional else None
    return {"now": min([last_instant, *latest.last_writes]), "provisional_from": until}


@lru_cache(64)
def _known_intervals(place: str, others: bool) -> dict[Any, Any]:
    return {}


def _alarm_marks(scope: Scope, alarms: Sequence[ScopeAlarm]) -> list[TimeMark]:
    """The total's, and a group's only where there is no other: shades upon shades would hide the line."""
    marks: list[TimeMark] = []
    for metric, change, group in sorted(alarms, key=lambda alarm: alarm.group is not None):
        if metric == scope.metric and not any(_overlap(change, mark) for mark in marks):
            whose = "" if group is None else f" of {group}"
            marks.append(TimeMark(change.start, change.ended, f"{metric}{whose} {movement(change)}", "alarm"))
    return marks


def _overlap(change: Any, mark: Any) -> bool:
    return (mark.end is None or change.start < mark.end) and (
        change.ended is None or mark.start < change.ended
    )


def _version_marks(scope: Scope, reading: Reading) -> Iterator[TimeMark]:
    if isinstance(scope.now, datetime):
        for version in sorted(reading.versions, key=lambda version: version.first)[1:]:
            yield TimeMark(version.first, None, f"version {version.id}", "version")


def alarm_listing(scope: Scope, alarms: Sequence[ScopeAlarm]) -> Markup:
    def place(alarm: ScopeAlarm) -> Address:
        group = alarm.group and spelt(alarm.group.key)
        return scope.address.moved(member=scope.member, by=None, group=group, label=None, metric=alarm.metric)

    def whose(alarm: ScopeAlarm) -> Any:
        return alarm.group or words("all rows")

    def compared(alarm: ScopeAlarm) -> Any:
        start, end = alarm.change.start, alarm.change.ended
        return linked(
            "compare with before", str(place(alarm).during(start=start, end=end).changed(vs_end=start))
        )

    columns = [
        ListColumn("group", whose),
        ListColumn("metric", lambda alarm: alarm.metric),
        ListColumn("before", lambda alarm: alarm.change.before),
        ListColumn("after", lambda alarm: alarm.change.after),
        ListColumn("start", lambda alarm: alarm.change.start, True, moment),
        ListColumn(
            "end", lambda alarm: alarm.change.ended, True, lambda end: moment(end) if end else badge("open")
        ),
        ListColumn("", compared),
    ]

    def names(some: Sequence[ScopeAlarm]) -> list[Any]:
        return [linked(whose(alarm), str(place(alarm))) for alarm in some]

    return listing(
        scope.address,
        "alarms",
        alarms,
        names,
        columns,
        "open ones first",
        rows=5,
        text=lambda alarm: f"{whose(alarm).full} {alarm.metric}",
    )
