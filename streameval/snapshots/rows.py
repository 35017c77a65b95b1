"""The values of many snapshots as the rows of a table."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from streameval.snapshots.base import Snapshot, check_level
from streameval.snapshots.registry import UnknownName
from streameval.snapshots.stacks import Stack, StackColumn
from streameval.state.entries import Array

Row = dict[str, Any]


def tabulate(snapshots: Sequence[Snapshot], names: Sequence[str], level: float | None = None) -> list[Row]:
    """A row for each snapshot, its groups taken together. A `Series` is read at once."""
    stack = getattr(snapshots, "_stack", None) or Stack.of(snapshots)
    return filled([{} for _ in range(len(snapshots))], stack, list(dict.fromkeys(names)), level)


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
    columns = {"count": stack.counts.tolist()}
    arrays = dict(zip(names, stack.read([StackColumn(name) for name in names], ValueError), strict=True))
    intervals = {} if level is None else _intervals(stack, arrays, level)
    for name, values in arrays.items():
        columns[name] = values.tolist()
        if name in intervals:
            columns[f"{name}_low"], columns[f"{name}_high"] = zip(*intervals[name], strict=True)
    for column, found in columns.items():
        for row, value in zip(rows, found, strict=True):
            row[column] = value
    return rows


def _intervals(
    stack: Stack, values: Mapping[str, Array], level: float
) -> dict[str, list[tuple[float, float]]]:
    """For the names that have an interval in some snapshot."""
    check_level(level)
    found: dict[str, list[tuple[float, float]]] = {}
    positions = stack.distinct[0].tolist()  # Without rows there is no interval.
    for position, snapshot in zip(positions, stack.snapshots(positions), strict=True):
        for name, own in values.items():
            try:
                leaf, query = snapshot._find(name)
            except UnknownName:
                continue
            if leaf._why_no_interval(query) is None:
                if name not in found:
                    found[name] = [(math.nan, math.nan)] * stack.size
                if math.isfinite(own[position]):
                    found[name][position] = leaf._interval(query, level)
    return found
