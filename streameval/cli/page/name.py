"""The view of one name, which an address narrows to a member, a group, a class or a period."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

from markupsafe import Markup

from streameval.cli.failures import Failure, shortened
from streameval.cli.page.address import Address, key_spelt
from streameval.cli.page.groups import other_groups
from streameval.cli.page.health import WARNING, ago, badge
from streameval.cli.page.listing import ListColumn, listing
from streameval.cli.page.member import member_section
from streameval.cli.page.scope import Scope, class_metrics_of, members_of, of_version
from streameval.durations import to_timedelta
from streameval.integrations._findings import Findings
from streameval.integrations._poller import Reading
from streameval.reports.names import distinct
from streameval.snapshots import Series, Snapshot, walk
from streameval.store import Writer

SPANS = ("10s", "1m", "5m", "15m", "1h", "6h", "24h", "7d", "30d", "90d")


def name_view(latest: Reading, findings: Findings | None, address: Address) -> dict[str, Any]:
    """What its template shows."""
    reading = of_version(latest, address["version"])
    assert reading.snapshot is not None
    members = _members(reading.snapshot, address)
    scopes = [Scope(reading, member, address) for member in members if address["member"] in ("", member)]
    if address["label"] and not (scopes := [scope for scope in scopes if scope.label is not None]):
        raise Failure(f"There is no class {shortened(key_spelt(address['label'], ()))} in these rows.")
    if not scopes:
        raise Failure(
            f"There is no member {shortened(address['member'])}." if members else "There are no groups."
        )
    # Members share their groups and mostly their classes, so one table of each is enough.
    grouped = next((scope for scope in scopes if scope.grouped), None)
    labelled = next((scope for scope in scopes if scope.labels), None)
    findings = findings if reading is latest else None
    windows = [scope for scope in scopes if scope.windowed]
    usual = reading.span and reading.span.span
    return {
        "lacks_metric": address["metric"]
        and not any(one.metric.partition("/")[0] == address["metric"] for one in scopes),
        "members": members * (len(members) > 1),
        "scope": scopes[0],
        "window": next(iter(windows), None),
        "spans": list(dict.fromkeys(span for scope in windows for span in _spans(scope) if span != usual)),
        "other_groups": scopes[0].is_of_group and other_groups(scopes[0]),
        "sections": [
            member_section(one, latest, findings, one is grouped, one is labelled) for one in scopes
        ],
    }


def _members(snapshot: Snapshot, address: Address) -> list[str]:
    """Those that have groups and classes, if the address is of one."""
    groupings = tuple(member.prefix for member in walk(snapshot) if member.grouped)
    return [
        path
        for path, own in members_of(snapshot).items()
        if (not address["group"] or f"{path}/".startswith(groupings))
        and (not address["label"] or class_metrics_of(own))
    ]


def _spans(scope: Scope) -> Iterator[str]:
    """Lengths of period to offer, from two steps to half the window."""
    steps: Series = scope.all_steps
    if steps and isinstance(step := (last := steps[-1]).end - last.start, timedelta):
        yield from (span for span in SPANS if 2 * step <= to_timedelta(span, "span") <= len(steps) * step / 2)


def writer_listing(writers: Sequence[Writer], address: Address) -> Markup:
    def state(text: str) -> Any:
        return badge(text, WARNING) if text in ("silent", "clock ahead") else text

    columns = [
        ListColumn("writer", lambda writer: writer.id),
        ListColumn(
            "state",
            lambda one: "silent" if one.silent else "clock ahead" if one.ahead else one.state,
            show=state,
        ),
        ListColumn("last write", lambda writer: writer.age, show=ago),
    ]
    # Not by age, or they would swap places at every write.
    ordered = sorted(writers, key=lambda one: (not (one.silent or one.ahead), one.closed, one.id))
    return listing(
        address,
        "writers",
        ordered,
        lambda some: distinct([one.id for one in some]),
        columns,
        "problems first",
        rows=10,
    )
