"""A scope's groups: the worst, and a table of them all."""

import math
from collections.abc import Sequence
from typing import Any

from flask import render_template
from markupsafe import Markup

from streameval.cli.page import comparison
from streameval.cli.page.address import spelt
from streameval.cli.page.alarms import ScopeAlarm
from streameval.cli.page.drawing import drawn
from streameval.cli.page.health import badge
from streameval.cli.page.listing import ListColumn, listing
from streameval.cli.page.scope import Scope
from streameval.reports import charts
from streameval.reports.names import MISSING, group_names, linked
from streameval.snapshots import GroupedSnapshot, UnknownName

ROWS = 12


def groups_section(scope: Scope, alarms: Sequence[ScopeAlarm]) -> Markup | None:
    """Under one value of a named key, the groups that have it. A single group has none."""
    if not scope.grouped or (scope.is_of_group and scope.groups is scope.whole):
        return None
    address, metric = scope.address, scope.metric
    alarmed = {alarm.group.key for alarm in alarms if alarm.group and alarm.change.ended is None}
    if scope.is_of_group:
        groups, inside = scope.subgroups, address.changed(by=None)
    else:
        groups, inside, alarmed = scope.groups, address, set(map(scope.regrouped, alarmed))
    if not groups:
        return None
    keys, order, ranking = list(groups), [], []
    if groups.describe(metric).direction:
        worst = [ranked.group for ranked in groups.worst(metric, len(groups))]
        keys, order = list(dict.fromkeys(worst + keys)), [f"worst {metric}"]
        ranking = [charts.groups_ranked(groups, metric, ROWS)]
    columns = [ListColumn(", ".join(groups.key_names) or "group", _text)]
    if alarmed:
        keys, order = sorted(keys, key=lambda key: key not in alarmed), ["alarms", *order]
        columns.append(
            ListColumn("alarm", alarmed.__contains__, True, lambda is_open: badge("alarm") * is_open)
        )
    for name in dict.fromkeys(["count", metric, *scope.headlines]):
        columns.append(_column(groups, name, address["groups_sort"].removeprefix("-")))

    def names(some: Sequence[Any]) -> list[Any]:
        return [linked(name, str(inside.moved(group=spelt(name.key)))) for name in group_names(groups, some)]

    return Markup(
        render_template(
            "groups.html",
            address=address,
            keys=() if scope.is_of_group else scope.whole.key_names,
            ranking=drawn(ranking, inside),
            listing=listing(
                address, "groups", keys, names, columns, " and ".join(order) + " first" * bool(order), ROWS
            ),
        )
    )


def other_groups(scope: Scope) -> Markup:
    """A table in which to pick the group to compare with."""
    groups, address = scope.groups, scope.address.changed(**dict.fromkeys(comparison.FIELDS))

    def names(some: Sequence[Any]) -> list[Any]:
        return [
            linked(name, str(address.changed(vs_group=spelt(name.key)))) for name in group_names(groups, some)
        ]

    keys = [key for key in groups if key != scope.key]
    return listing(scope.address, "others", keys, names, [ListColumn("group", _text)], rows=10)


def _text(key: Any) -> Any:
    if isinstance(key, tuple):
        return ", ".join(str(_text(part)) for part in key)
    return MISSING if key is None else key


def _column(groups: GroupedSnapshot, name: str, sorted_by: str) -> ListColumn:
    """Only the column that sorts the table is worked out for every group."""
    title, highest_first = "rows" if name == "count" else name, groups.describe(name).direction != "higher"
    if title == sorted_by:
        values = dict(zip(groups, (row[name] for row in groups.to_rows([name])), strict=True))
        return ListColumn(title, values.__getitem__, highest_first)

    def value(key: Any) -> float:
        try:
            return groups[key].value(name)
        except UnknownName:  # A learnt label may be missing from some groups.
            return math.nan

    return ListColumn(title, value, highest_first)
