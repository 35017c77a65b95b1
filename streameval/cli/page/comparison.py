"""A scope against another period, group or version."""

from collections.abc import Iterator
from typing import Any

from streameval.cli.failures import Failure
from streameval.cli.page.health import moment
from streameval.cli.page.scope import Scope, of_version
from streameval.integrations._poller import Reading
from streameval.reports import charts, contents
from streameval.reports.blocks import Facts, Note, Notice, ReportBlock
from streameval.reports.values import has_slow_interval
from streameval.snapshots import ConfusionSnapshot, compare

FIELDS = ("vs", "vs_group", "vs_start", "vs_end", "vs_version")


def other_scope(scope: Scope, latest: Reading) -> Scope | None:
    """What the address compares it with. Whatever the `vs` fields leave unsaid is as in the scope."""
    own, reading = scope.address, scope.reading
    if not any(own[field] for field in FIELDS):
        return None
    address = own.changed(group=own["vs_group"] or own["group"])
    if own["vs_version"] not in ("", own["version"]):
        address, reading = address.changed(version=own["vs_version"]), of_version(latest, own["vs_version"])
    if own["vs_start"] or own["vs_end"]:
        address = address.during(start=own["vs_start"], end=own["vs_end"])
    elif own["vs"] == "before" and scope.windowed:
        address = address.during(start=_before(scope.whole.start, scope.whole.end), end=scope.whole.start)
    return Scope(reading, scope.member, address, others=own["vs"] == "others")


def _before(start: Any, end: Any) -> Any:
    """The start of the period of the same length that ends at `start`."""
    if start == 0:
        raise Failure("No rows came before this period.")
    earlier = start - (end - start)
    return max(earlier, 0) if isinstance(earlier, int) else earlier


def compared(a: Scope, b: Scope) -> Iterator[ReportBlock]:
    """The view's own scope is `b`, so that a difference reads as what has become of it."""
    yield Facts([("a", _described(a)), ("b, this view", _described(b))])
    rates = [name for name in b.headlines if b.snapshot.describe(name).direction]
    shared = [name for name in dict.fromkeys([*rates, b.metric]) if name in a.metrics]
    names = [name for name in shared if not any(has_slow_interval(own.snapshot, name) for own in (a, b))]
    if b.overlaps(a):
        yield Notice("The two share rows. Choose periods that do not overlap, or another group.", "warning")
    elif not (a.snapshot.count and b.snapshot.count):
        yield Notice("One of the two has no rows.", "warning")
    elif not names:
        yield Notice("The two have no metric in common.", "warning")
    else:
        yield from contents.report(compare(a.snapshot, b.snapshot, names), True)
        if slow := [name for name in shared if name not in names]:
            yield Note(f"Left out, as their intervals are slow for so large a matrix: {', '.join(slow)}.")
        for letter, side in ("a", a), ("b", b):
            if isinstance(side.snapshot, ConfusionSnapshot):
                matrix = charts.heat(side.snapshot)
                yield matrix._replace(title=f"{letter}: {matrix.title}")


def _described(scope: Scope) -> str:
    whole, parts = scope.whole, []
    if scope.address["version"]:
        parts.append(f"version {scope.address['version']}")
    if scope.is_of_group:
        parts.append(scope.whose)
    if whole.start is not None:
        parts.append(f"{moment(whole.start)} to {moment(whole.end)}")
    return ", ".join([*parts, f"{scope.snapshot.count:,} rows"])
