"""A metric's value and interval, as a report reads them."""

from collections.abc import Sequence

from streameval.reports.blocks import NamedValue
from streameval.reports.names import words
from streameval.snapshots.base import Snapshot
from streameval.snapshots.confusion import ConfusionSnapshot

MAX_RESAMPLED_CELLS = 20_000  # With more, an interval takes up to seconds, and a report leaves it out.
_SHARES = ("accuracy", "coverage")  # Their intervals redraw two sums, however large the matrix.


def named_value(snapshot: Snapshot, name: str, level: float | None = 0.95) -> NamedValue:
    value = NamedValue(words(name), snapshot.value(name))
    if level is None or not snapshot.describe(name).has_interval or has_slow_interval(snapshot, name):
        return value
    low, high = snapshot.interval(name, level=level)
    return value._replace(low=low, high=high)


def resampled_cells(snapshot: Snapshot, name: str) -> int:
    """How many occupied cells of a confusion matrix the interval redraws; 0 where that is not its cost."""
    leaf, query = snapshot._find(name)
    if not isinstance(leaf, ConfusionSnapshot) or query.metric.name in _SHARES or "label" in query.options:
        return 0
    return leaf._pairs.size


def has_slow_interval(snapshot: Snapshot, name: str) -> bool:
    return resampled_cells(snapshot, name) > MAX_RESAMPLED_CELLS


def is_estimated(snapshot: Snapshot, name: str) -> bool:
    return snapshot.estimated and name != "count" and snapshot._find(name)[0].estimated


def caveats(snapshot: Snapshot, names: Sequence[str] = ()) -> str:
    """For the end of a title, since a picture may be shown without its report."""
    estimated = any(is_estimated(snapshot, name) for name in names) if names else snapshot.estimated
    return ", estimated" * estimated + ", provisional" * snapshot.provisional
