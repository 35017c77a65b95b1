"""Many snapshots read together: from their tables with a few calls of a metric, or else one by one."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from streameval.lazy import lazy
from streameval.snapshots.base import KindSnapshot, Snapshot
from streameval.snapshots.registry import Query, UnknownName
from streameval.state.entries import Array, Entries, sum_by
from streameval.state.layout import TableSpec
from streameval.state.stacked import chosen_runs
from streameval.state.tally import settle

BLOCK_CELLS = 2**17  # A block of this many cells stays in the processor's cache.


def value_of(leaf: KindSnapshot, query: Query) -> Any:
    return leaf._value(query)


def low_bound(leaf: KindSnapshot, query: Query) -> Any:
    return leaf._bounds(query).low


def high_bound(leaf: KindSnapshot, query: Query) -> Any:
    return leaf._bounds(query).high


class StackColumn(NamedTuple):
    """One number per snapshot. `read` gets the member with this flat name, or a stack of those members."""

    name: str
    read: Callable[[KindSnapshot, Query], Any] = value_of


class SharedTables(NamedTuple):
    """One kind's tables for all the snapshots of a stack. `position` says whose each entry is.

    `needs_summing` if a snapshot has a cell more than once, as it does when its groups or buckets are added.
    Otherwise positions must not fall.
    """

    specs: Sequence[TableSpec]
    tables: Sequence[Entries]
    position: Callable[[Entries], Array]
    needs_summing: bool

    def chunks(self) -> Iterator[list[Entries]]:
        """The tables of some snapshots at a time, with the position as their first coordinate."""
        first, largest = self.tables[0].coords[0], max(self.tables, key=lambda table: table.size)
        if not len(first):
            return
        # Not all at once, since histograms grow several times when their integers are widened.
        cuts = largest.coords[0][4 * BLOCK_CELLS :: 4 * BLOCK_CELLS].tolist()
        for start, stop in pairwise(sorted({int(first[0]), *cuts, int(first[-1]) + 1})):
            tables = (table.take(table.rows_between(start, stop)).widened() for table in self.tables)
            yield list(map(self._placed, self.specs, tables))

    def _placed(self, spec: TableSpec, table: Entries) -> Entries:
        placed = Entries((self.position(table), *table.coords[-len(spec.shape) :]), table.values)
        return settle(spec, [placed]).widened() if self.needs_summing else placed


class Stack:
    """`size` snapshots with the same settings. `build` makes those at some rising positions.

    `parts` has their tables, by the prefix of the flat names, and `whole` gives their sum.
    """

    def __init__(
        self,
        build: Callable[[Sequence[int]], Iterator[Snapshot]],
        size: int,
        parts: Mapping[str, SharedTables] | None = None,
        whole: Callable[[], Snapshot] | None = None,
    ) -> None:
        self.snapshots, self.size, self._parts, self._whole = build, size, parts or {}, whole

    @staticmethod
    def of(snapshots: Sequence[Snapshot]) -> "Stack":
        return Stack(lambda positions: map(snapshots.__getitem__, positions), len(snapshots))

    @lazy
    def counts(self) -> Array:
        if not self._parts:
            return np.array([snapshot.count for snapshot in self.snapshots(range(self.size))], np.int64)
        return np.max(list(self._counts_by_part.values()), 0)

    @lazy
    def _counts_by_part(self) -> dict[str, Array]:
        return {
            prefix: sum_by(part.position(part.tables[0]), part.tables[0].rows, self.size)
            for prefix, part in self._parts.items()
        }

    @lazy
    def distinct(self) -> tuple[Array, Array]:
        """The positions worth reading, and the place of each among those. Empty snapshots are all alike."""
        positions = np.arange(self.size)
        if self._parts and self.size:
            positions[self.counts == 0] = self.counts.argmin()
        return np.unique(positions, return_inverse=True)

    def read(self, columns: Sequence[StackColumn], lacking: type[Exception] = UnknownName) -> list[Array]:
        """An array for each column. It is NaN where a snapshot raises `lacking`, unless all of them do."""
        found = self.at_once(columns)
        if others := [column for column in columns if column not in found]:
            found |= self._one_by_one(others, lacking)
        return [found[column] for column in columns]

    def _one_by_one(
        self, columns: Sequence[StackColumn], lacking: type[Exception]
    ) -> dict[StackColumn, Array]:
        found: dict[StackColumn, list[Any]] = {column: [] for column in columns}
        failures, (positions, places) = dict.fromkeys(columns, 0), self.distinct
        for snapshot in self.snapshots(positions.tolist()):
            for column, values in found.items():
                try:
                    values.append(column.read(*snapshot._find(column.name)))
                except lacking:
                    values.append(math.nan)
                    failures[column] += 1
                    if failures[column] == len(positions):
                        raise
        return {column: np.array(values)[places] for column, values in found.items()}

    def at_once(self, columns: Sequence[StackColumn]) -> dict[StackColumn, Array]:
        """Those of the columns whose metrics take stacks."""
        if not (self._whole and self._parts and self.size):
            return {}
        members = {column: self._whole()._find(column.name) for column in columns}
        found: dict[StackColumn, Array] = {}
        for prefix in self._parts:
            own = {
                column: query
                for column, (leaf, query) in members.items()
                if column.name.startswith(prefix) and leaf._can_stack(query)
            }
            if own:
                found |= self._of_part(prefix, members[next(iter(own))][0], own)
        return found

    def _of_part(
        self, prefix: str, like: KindSnapshot, queries: Mapping[StackColumn, Query]
    ) -> dict[StackColumn, Array]:
        pieces: dict[StackColumn, list[Array]] = {column: [] for column in queries}
        source, done = np.zeros(self.size, np.int64), 0
        fixed_cells = max(map(like._stacked_cells, queries.values()))
        for positions, tables in _blocks(self._parts[prefix], fixed_cells, self._counts_by_part[prefix] > 0):
            stack = like._stack_of(tables, len(positions))
            source[positions] = np.arange(done, done := done + len(positions))
            for column in list(pieces):
                try:
                    pieces[column].append(_read(column, stack, queries[column]))
                except ValueError:  # Perhaps only some snapshots lack it, which reading each will show.
                    del pieces[column]
        return {column: np.concatenate(own).take(source) for column, own in pieces.items()}


def _read(column: StackColumn, stack: KindSnapshot, query: Query) -> Array:
    with np.errstate(all="ignore"):  # A user's function may divide by an empty step's count.
        found, size = np.asarray(column.read(stack, query)), stack._stack_size
    if found.shape not in ((), (size,)):
        raise TypeError(
            f"the metric {query.metric.name} must return one number per snapshot, not an array of"
            f" shape {found.shape} for {size} snapshots"
        )
    return np.broadcast_to(found if found.dtype.kind == "f" else found.astype(np.int64), size)


def _blocks(part: SharedTables, fixed_cells: int, occupied: Array) -> Iterator[tuple[Array, list[Entries]]]:
    """The positions of some snapshots, and their tables. If any have no rows, the first stands for them all.

    Every snapshot is padded to the largest of its block, so those of like size go together.
    """
    if not occupied.all():
        yield np.flatnonzero(~occupied)[:1], [Entries.empty(1 + len(spec.shape)) for spec in part.specs]
    for tables in part.chunks():
        low, high = tables[0].coords[0][[0, -1]]
        positions = low + np.flatnonzero(occupied[low : high + 1])
        starts = [table.coords[0].searchsorted(np.append(positions, high + 1)) for table in tables]
        cells = fixed_cells + np.diff(sum(starts))
        order = np.argsort(cells, kind="stable")
        while len(order):
            within_reach = cells[order[: BLOCK_CELLS // cells[order[0]]]]
            padded = within_reach * np.arange(1, len(within_reach) + 1)
            chosen, order = np.split(order, [max(1, padded.searchsorted(BLOCK_CELLS, "right"))])
            yield positions[chosen], [chosen_runs(*pair, chosen) for pair in zip(tables, starts, strict=True)]
