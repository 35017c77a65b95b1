"""A scope's classes: a table of them all, and what one of them is confused with."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from markupsafe import Markup

from streameval.cli.page.address import spelt
from streameval.cli.page.listing import ListColumn, listing
from streameval.cli.page.scope import Scope
from streameval.reports.blocks import DataTable, Note, ReportBlock, amount
from streameval.reports.names import class_names, linked
from streameval.snapshots import ConfusionSnapshot, EntitiesSnapshot, PerClassSnapshot
from streameval.snapshots.entities import ERRORS

MOST_MISTAKES = 15


def class_listing(scope: Scope) -> Markup:
    snapshot, labels = scope.snapshot, scope.labels
    values = {name: getattr(snapshot, name)(average=None) for name in scope.class_metrics}
    ranked_by = "f1" if "f1" in values else scope.class_metrics[0]

    def names(positions: Sequence[int]) -> list[Any]:
        found = class_names(snapshot, [labels[at] for at in positions])
        return [linked(name, str(scope.address.moved(label=spelt(name.key)))) for name in found]

    columns = [ListColumn("class", labels.__getitem__)]
    for name, own in values.items():
        is_count = name == "support"
        columns.append(ListColumn(name, own.tolist().__getitem__, is_count, amount if is_count else None))
    # Among the many classes that are never right, the commonest matter most.
    order = np.lexsort((-values.get("support", np.zeros(len(labels))), values[ranked_by])).tolist()
    return listing(scope.address, "classes", order, names, columns, f"lowest {ranked_by} first")


def class_details(snapshot: Any, label: Any) -> Iterator[ReportBlock]:
    if isinstance(snapshot, ConfusionSnapshot):
        yield from _confusions(snapshot, label)
    elif isinstance(snapshot, PerClassSnapshot):
        names = ("tp", "fp", "fn", *(ERRORS if isinstance(snapshot, EntitiesSnapshot) else ["tn"]))
        rows = [(name.replace("_", " "), amount(getattr(snapshot, name)(label=label))) for name in names]
        yield DataTable("Outcomes", ("outcome", "count"), rows)


def _confusions(snapshot: ConfusionSnapshot, label: Any) -> Iterator[ReportBlock]:
    mistakes = snapshot.most_confused(2 * len(snapshot.labels), label=label)
    if not mistakes:
        yield Note("This class has not been confused with another.")
    right, [name] = snapshot.tp(label=label), class_names(snapshot, [label])
    missed = [(one.predicted, one.count) for one in mistakes if one.true == label]
    false = [(one.true, one.count) for one in mistakes if one.predicted == label]
    for title, header, found, total in (
        (f"Class {name} was predicted as", "predicted", missed, right + snapshot.fn(label=label)),
        (f"Predicted as {name}, but truly", "true", false, right + snapshot.fp(label=label)),
    ):
        if found:
            shown, rest = found[:MOST_MISTAKES], found[MOST_MISTAKES:]
            names: list[Any] = class_names(snapshot, [other for other, _ in shown])
            counts = [count for _, count in shown]
            if rest:
                names, counts = [*names, f"({len(rest):,} more)"], [*counts, sum(count for _, count in rest)]
            rows = [(other, amount(n), f"{n / total:.1%}") for other, n in zip(names, counts, strict=True)]
            yield DataTable(title + ", estimated" * snapshot.estimated, (header, "count", "share"), rows)
