"""The values of many snapshots as the rows of a table."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from streameval.snapshots.base import Snapshot

Row = dict[str, Any]


def tabulate(snapshots: Sequence[Snapshot], names: Sequence[str], level: float | None = None) -> list[Row]:
    """A row for each snapshot, its groups taken together."""
    return with_metrics([({}, snapshot) for snapshot in snapshots], snapshots[:1], names, False, level)


def with_metrics(
    items: list[tuple[Row, Snapshot]],
    sources: Sequence[Snapshot],
    names: Iterable[str] | None,
    per_class: bool,
    level: float | None,
) -> list[Row]:
    """Rows that all have the same columns, though learnt labels may differ from one to the next."""
    asked = None if names is None else [names] if isinstance(names, str) else list(names)
    columns: dict[str, None] = {}
    for source in sources:
        wanted = source.headlines() if asked is None and level is not None else asked
        columns |= dict.fromkeys(source._chosen(wanted, per_class))
    rows = [row | {"count": snapshot.count} for row, snapshot in items]
    for name in columns:
        cells, failure = [], None
        for _, snapshot in items:
            try:
                cells.append(_cells(snapshot, name, level))
            except ValueError as error:
                cells.append({})
                failure = error
        if failure and not any(cells):
            raise failure
        blank = dict.fromkeys(max(cells, key=len, default=()), math.nan)
        for row, cell in zip(rows, cells, strict=True):
            row |= blank | cell
    return rows


def _cells(snapshot: Snapshot, name: str, level: float | None) -> Row:
    cells = {name: snapshot.value(name)}
    if level is not None and snapshot.describe(name).has_interval:
        cells[f"{name}_low"], cells[f"{name}_high"] = snapshot.interval(name, level=level)
    return cells
