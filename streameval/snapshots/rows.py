"""The values of many snapshots as the rows of a table."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from streameval.snapshots.base import Snapshot
from streameval.snapshots.stacks import Stack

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
    """Each item's row, with the count and the values of its snapshot."""
    stack = Stack(lambda: (snapshot for _, snapshot in items))
    return filled([dict(row) for row, _ in items], stack, chosen(sources, names, per_class, level), level)


def marked(rows: list[Row], source: Snapshot) -> list[Row]:
    """With a column `estimated`, if any of the others holds estimates."""
    if rows and source.estimated:
        members = {name for name in source.names() if source._find(name)[0].estimated}
        prefixes = tuple({name[: name.rfind("/") + 1] for name in members})
        if any(column.startswith(prefixes) for column in rows[0]):
            return [row | {"estimated": True} for row in rows]
    return rows


def chosen(
    sources: Sequence[Snapshot], names: Iterable[str] | None, per_class: bool, level: float | None
) -> list[str]:
    """The flat names of a table's columns. Learnt labels may differ from one source to the next."""
    asked = None if names is None else [names] if isinstance(names, str) else list(names)
    columns: dict[str, None] = {}
    for source in sources:
        wanted = source.headlines() if asked is None and level is not None else asked
        columns |= dict.fromkeys(source._chosen(wanted, per_class))
    return list(columns)


def filled(rows: list[Row], stack: Stack, names: Sequence[str], level: float | None) -> list[Row]:
    """Give each row the count and the values of its snapshot. A name that some lack is NaN there."""
    columns: dict[str, list[Any]] = {}
    for name in names if level is None else ():
        if (values := stack.at_once(name, lambda leaf, query: query(leaf))) is not None:
            columns[name] = (values if values.dtype.kind == "f" else values.astype(int)).tolist()
    counts, failures = stack.counts(), {}
    one_by_one: dict[str, list[Row]] = {name: [] for name in names if name not in columns}
    if one_by_one or counts is None:
        counts = []
        for snapshot in stack.snapshots():
            counts.append(snapshot.count)
            for name, cells in one_by_one.items():
                try:
                    cells.append(_cells(snapshot, name, level))
                except ValueError as error:
                    cells.append({})
                    failures[name] = error
    ordered = {"count": counts}
    for name in names:
        if name in columns:
            ordered[name] = columns[name]
            continue
        cells = one_by_one[name]
        if name in failures and not any(cells):
            raise failures[name]
        for column in max(cells, key=len, default=()):
            ordered[column] = [cell.get(column, math.nan) for cell in cells]
    for column, found in ordered.items():
        for row, value in zip(rows, found, strict=True):
            row[column] = value
    return rows


def _cells(snapshot: Snapshot, name: str, level: float | None) -> Row:
    cells = {name: snapshot.value(name)}
    if level is not None and snapshot.describe(name).has_interval:
        cells[f"{name}_low"], cells[f"{name}_high"] = snapshot.interval(name, level=level)
    return cells
