"""How a scope's metric has moved: its charts over time."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any

from streameval.cli.failures import Failure
from streameval.cli.page.alarms import ScopeAlarm, alarm_marks
from streameval.cli.page.scope import Scope, of_version
from streameval.integrations._poller import Reading
from streameval.reports import charts
from streameval.reports.blocks import LineChart, TimeMark


def time_chart(
    scope: Scope,
    latest: Reading,
    alarms: Sequence[ScopeAlarm],
    other: Scope | None = None,
    level: float | None = 0.95,
) -> LineChart:
    """With a second line for the group that it is compared with, or else for the version before."""
    marks = [*alarm_marks(scope, alarms), *_version_marks(scope, latest)]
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


def _version_marks(scope: Scope, reading: Reading) -> Iterator[TimeMark]:
    if isinstance(scope.now, datetime):
        for version in sorted(reading.versions, key=lambda version: version.first)[1:]:
            yield TimeMark(version.first, None, f"version {version.id}", "version")
