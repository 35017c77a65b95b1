"""One member's part of a view, in the order in which a fault is traced: what, since when, for whom, how."""

from itertools import takewhile

from flask import render_template
from markupsafe import Markup

from streameval.cli.failures import Failure
from streameval.cli.page import classes, comparison, history
from streameval.cli.page.alarms import alarm_listing, alarms_in
from streameval.cli.page.drawing import drawn
from streameval.cli.page.groups import groups_section
from streameval.cli.page.scope import Scope
from streameval.cli.page.threshold import threshold_section
from streameval.integrations._findings import Findings
from streameval.integrations._poller import Reading
from streameval.reports import contents
from streameval.reports.blocks import DataTable, Headlines, Note, Notice, ReportBlock
from streameval.reports.values import named_value


def member_section(
    scope: Scope, latest: Reading, findings: Findings | None, with_groups: bool, with_classes: bool
) -> Markup:
    address, alarms = scope.address, alarms_in(scope, findings)
    try:
        other = comparison.other_scope(scope, latest)
        differences = list(comparison.compared(other, scope)) if other else []
    except Failure as error:  # The rest of the view does not depend on it.
        other, differences = None, [Notice(str(error), "warning")]
    has_steps = scope.windowed and len(scope.series) > 0
    with_classes = with_classes and scope.label is None and scope.snapshot.count > 0
    top, details = _report(scope)
    if threshold := threshold_section(scope):
        details = []  # They are the curves, which it draws itself.
    elif with_classes:
        details = [block for block in details if not _is_per_class(block, scope)]
    return Markup(
        render_template(
            "member.html",
            scope=scope,
            address=address,
            top=drawn(top),
            comparison=differences and drawn(differences, address),
            history=has_steps and drawn([history.time_chart(scope, latest, alarms, other)]),
            rows=has_steps and drawn([history.rows_chart(scope, latest)]),
            alarms=alarms and alarm_listing(scope, alarms),
            groups=with_groups and groups_section(scope, alarms),
            threshold=threshold,
            details=details and drawn(details, address),
            classes=with_classes and classes.class_listing(scope),
        )
    )


def _report(scope: Scope) -> tuple[list[ReportBlock], list[ReportBlock]]:
    """The summary and the tiles, and the rest. The charted metric always has a tile."""
    snapshot = scope.snapshot
    if scope.label is not None:
        top = [contents.summary(snapshot), *contents.headlines(snapshot, scope.headlines, True)]
        return top, list(classes.class_details(snapshot, scope.label))
    blocks = list(contents.report(snapshot, True))
    top = list(takewhile(lambda block: isinstance(block, Note | Headlines), blocks))
    for at, block in enumerate(top):
        if isinstance(block, Headlines) and scope.metric not in [item.name for item in block.values]:
            top[at] = Headlines([*block.values, named_value(snapshot, scope.metric)])
    return top, blocks[len(top) :]


def _is_per_class(block: ReportBlock, scope: Scope) -> bool:
    """Whether it is the report's short table, which the listing replaces."""
    return isinstance(block, DataTable) and scope.class_metrics[0] in block.header
