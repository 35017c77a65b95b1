"""The view of one name, which an address narrows to a member, a group, a class or a period."""

from typing import Any

from streameval.cli.failures import Failure, shortened
from streameval.cli.page.address import Address, key_spelt
from streameval.cli.page.groups import other_groups
from streameval.cli.page.member import member_section
from streameval.cli.page.period import offered_spans
from streameval.cli.page.scope import Scope, class_metrics_of, members_of, of_version
from streameval.integrations._findings import Findings
from streameval.integrations._poller import Reading
from streameval.snapshots import Snapshot, walk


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
    spans = dict.fromkeys(span for scope in windows for span in offered_spans(scope.counts))
    return {
        "lacks_metric": address["metric"] not in ("", *(one.metric.partition("/")[0] for one in scopes)),
        "members": members * (len(members) > 1),
        "scope": scopes[0],
        "window": next(iter(windows), None),
        "spans": [span for span in spans if not (reading.span and reading.span.span == span)],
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
