"""The base class for the snapshot of a new kind."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streameval.snapshots.base import KindSnapshot, Period
from streameval.snapshots.registry import Query
from streameval.snapshots.resampling import MAX_CANDIDATES, interval_from_table, reweighted
from streameval.state.entries import Array, Entries


class TableSnapshot(KindSnapshot):
    """Tables of counts, of which the first counts each row once. A subclass adds `@metric` methods.

    `settings` become attributes. A metric's interval comes from calling it with other weights in the first
    table, so it should read `tables[0].weight`. One that reads a later table has none: both ends are NaN.
    """

    tables: tuple[Entries, ...]

    def __init__(self, tables: Sequence[Entries], period: Period | None = None, **settings: Any) -> None:
        vars(self).update(settings, tables=tuple(tables), _period=period)

    def extreme_cells(self) -> Sequence[tuple[int, ...]]:
        """The cells of the first table where the best and the worst rows would fall, occupied or not.

        Intervals allow for one more row in any of these, or in an occupied cell.
        """
        return ()

    def _count(self) -> Any:
        rows = self.tables[0].rows.sum(-1)
        return rows if rows.ndim else int(rows)

    def _resampled_interval(self, query: Query, level: float) -> tuple[float, float] | None:
        table, *others = self.tables
        if not table.weight.any():
            return None

        def value_with(first: Entries) -> Any:
            return query(self._replace(tables=(first, *[None] * len(others))))

        def evaluate(cells: Entries, stack: Array) -> Array:
            return np.array([value_with(reweighted(cells, weight)) for weight in stack], float)

        try:
            value_with(table)
        except (AttributeError, TypeError):  # It reads a table whose cells need not be independent.
            return None
        occupied = table.take(np.linspace(0, table.size - 1, min(table.size, MAX_CANDIDATES)).astype(int))
        extremes = np.array(self.extreme_cells(), np.int64).reshape(-1, len(table.coords)).T
        candidates = tuple(map(np.concatenate, zip(occupied.coords, extremes, strict=True)))
        return interval_from_table(evaluate, table, candidates, level)
