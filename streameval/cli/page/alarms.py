"""The alarms of a scope, open and ended: as marks on its chart, and as a table."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from markupsafe import Markup

from streameval.cli.page.address import Address, spelt
from streameval.cli.page.health import badge, change_key, moment, movement
from streameval.cli.page.listing import ListColumn, listing
from streameval.cli.page.scope import Scope
from streameval.integrations._findings import Findings
from streameval.reports.blocks import TimeMark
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


def alarm_marks(scope: Scope, alarms: Sequence[ScopeAlarm]) -> list[TimeMark]:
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
