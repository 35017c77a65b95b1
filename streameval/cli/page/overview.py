"""All names, health first."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from markupsafe import Markup

from streameval.cli.page.address import Address
from streameval.cli.page.alarms import alarms_in
from streameval.cli.page.drawing import drawn
from streameval.cli.page.health import SEVERE, Problem, ago, badge, has_window
from streameval.cli.page.history import time_chart
from streameval.cli.page.listing import ListColumn, listing
from streameval.cli.page.scope import Scope, members_of
from streameval.integrations._findings import Findings
from streameval.integrations._poller import Poll
from streameval.join import Status
from streameval.reports.names import Name, distinct, linked

MOST_CHARTS = 6


def overview(
    poll: Poll, findings: Mapping[str, Findings], problems: Sequence[Problem], address: Address
) -> dict[str, Any]:
    """What its template shows."""
    readings, by_name = poll.readings, defaultdict[str, dict[str, str]](dict)
    for problem in problems:
        by_name[problem.name].setdefault(problem.kind, problem.tone)
    names = sorted(readings, key=lambda name: (SEVERE not in by_name[name].values(), not by_name[name], name))
    windows = [name for name in names if has_window(readings[name])]

    def links(some: Sequence[str]) -> list[Any]:
        return [linked(name, str(Address({"name": name.key}))) for name in distinct(some)]

    def badges(name: str) -> Markup:
        usual = (
            badge("checking", "unsure") if name in windows and name not in findings else badge("fine", "fine")
        )
        return Markup(" ").join(badge(*kind) for kind in by_name[name].items()) or usual

    def of_snapshot(title: str, read: Any) -> ListColumn:
        return ListColumn(title, lambda name: None if (own := readings[name].snapshot) is None else read(own))

    def last_write(name: str) -> float | None:
        return min((writer.age for writer in readings[name].writers), default=None)

    columns = [
        ListColumn("name", str),
        ListColumn("health", badges),
        of_snapshot("metric", _metric),
        of_snapshot("value", lambda snapshot: snapshot.value(snapshot.headlines()[0])),
        of_snapshot("rows", lambda snapshot: snapshot.count),
    ]
    if any(reading.status for reading in readings.values()):
        columns.append(ListColumn("predictions", lambda name: _predictions(readings[name].status)))
    else:
        columns.append(
            ListColumn("last write", last_write, show=lambda age: None if age is None else ago(age))
        )
    charted = windows[:MOST_CHARTS]
    trends = [_trend(poll, name, findings.get(name)) for name in charted]
    return {
        "problem_listing": _problem_listing(problems, address),
        "names": names and listing(address, "names", names, links, columns, "problems first", rows=50),
        "trends": [(link, trend) for link, trend in zip(links(charted), trends, strict=True) if trend],
    }


def _problem_listing(problems: Sequence[Problem], address: Address) -> Markup:
    def links(some: Sequence[Problem]) -> list[Any]:
        return [linked(one.name, one.link) if one.name else "the store" for one in some]

    columns = [
        ListColumn("name", lambda problem: problem.name),
        ListColumn("problem", lambda problem: badge(problem.kind, problem.tone)),
        ListColumn("details", lambda problem: Name(problem.text, link=problem.link)),
    ]
    return listing(
        address,
        "problems",
        problems,
        links,
        columns,
        "most urgent first",
        rows=10,
        text=lambda one: f"{one.kind} {one.name} {one.text}",
    )


def _predictions(status: Status | None) -> Name | None:
    if status is None:
        return None
    return Name(f"{status.waiting:,} waiting, {status.labelled:,} labelled, {status.unlabelled:,} unlabelled")


def _metric(snapshot: Any) -> str:
    name = snapshot.headlines()[0]
    is_estimate = members_of(snapshot)[name.rpartition("/")[0]].estimated
    return name + " (estimated)" * is_estimate + " (provisional)" * snapshot.provisional


def _trend(poll: Poll, name: str, findings: Findings | None) -> Markup | None:
    reading: Any = poll.readings[name]
    member = next(path for path, own in members_of(reading.snapshot).items() if own.end is not None)
    scope = Scope(reading, member, Address({"name": name}))
    return (
        drawn([time_chart(scope, reading, alarms_in(scope, findings), level=None)]) if scope.series else None
    )
