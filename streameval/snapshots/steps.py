"""A window's tables as a stack: of its steps, or of the groups in each step."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from streameval.lazy import lazy
from streameval.snapshots.across_groups import AcrossGroups
from streameval.snapshots.base import Snapshot
from streameval.snapshots.nested import GroupedSnapshot, key_reducer, walk
from streameval.snapshots.stacks import SharedTables, Stack, StackColumn
from streameval.state.entries import Array, Entries, starts_of_runs
from streameval.state.layout import Layout
from streameval.state.tally import Tally


class WindowTables(NamedTuple):
    """What a series was cut from. `parts` are by the prefix of their flat names."""

    steps: range
    parts: Mapping[str, tuple[Layout, Tally]]
    summed: Callable[[range], Snapshot]
    limits: Callable[[range], tuple[Any, Any]]  # The start and the end of some steps.

    def step(self, position: int) -> Snapshot:
        return self.summed(range(self.steps[position], self.steps[position] + 1))

    def of_steps(self, tally: Tally) -> list[Entries]:
        return [table.take(table.rows_between(self.steps.start, self.steps.stop)) for table in tally.tables]


class StepStack(Stack):
    """One snapshot per step, its groups taken together. `whole` is their sum."""

    def __init__(self, tables: WindowTables, whole: Snapshot) -> None:
        def position(table: Entries) -> Array:
            return table.coords[0].astype(np.int64, copy=False) - tables.steps.start

        parts = {
            prefix: SharedTables(layout.tables, tables.of_steps(tally), position, layout.leading_axes > 1)
            for prefix, (layout, tally) in tables.parts.items()
        }
        super().__init__(partial(map, tables.step), len(tables.steps), parts, lambda: whole)
        self._tables, self._total = tables, whole

    def at_once(self, columns: Sequence[StackColumn]) -> dict[StackColumn, Array]:
        found = super().at_once(columns)
        for column in columns if self.size else ():
            across, query = self._total._find(column.name)
            if isinstance(across, AcrossGroups):
                prefix = grouped_prefix(self._total, column.name) or ""
                groups = GroupStepStack(self._tables, self._total, prefix, across.key_names)
                stack = across.of_steps(groups, groups.places[0], self.size)
                found[column] = np.asarray(column.read(stack, query))
        return found


class GroupStepStack(Stack):
    """The snapshots of each step's groups in the member at `prefix`, perhaps `by` only some of their keys.

    A step has the groups with rows in it; if each group has its own window and with `empty_too`, all groups.
    """

    def __init__(
        self,
        tables: WindowTables,
        whole: Snapshot,
        prefix: str,
        by: tuple[str, ...] = (),
        empty_too: bool = True,
    ) -> None:
        def groups_of(snapshot: Snapshot) -> GroupedSnapshot:
            return groups_at(snapshot, prefix).by(*by) if by else groups_at(snapshot, prefix)

        def build(positions: Sequence[int]) -> Iterator[Snapshot]:
            places = zip(*(axis[positions].tolist() for axis in self.places), strict=True)
            for step, own in groupby(places, itemgetter(0)):
                groups = groups_of(tables.step(step))
                yield from (groups[self.groups._keys[group]] for _, group in own)

        self.groups, self._steps = groups_of(whole), tables.steps
        parts, self._shows_all = {}, False
        for path, (layout, tally) in tables.parts.items():
            if path.startswith(prefix):
                is_regrouped = by not in ((), layout.key_names)
                keys = map(key_reducer(layout.key_names, by), tally.groups) if is_regrouped else tally.groups
                codes = np.array([self.groups._positions.get(key, 0) for key in keys], np.int64)
                parts[path.removeprefix(prefix)] = SharedTables(
                    layout.tables,
                    tables.of_steps(tally),
                    partial(self._number, codes),
                    is_regrouped or layout.buckets > 0,
                )
                self._shows_all |= bool(empty_too and layout.steps and layout.steps.by_group)
        self._numbers = self._shown(list(parts.values()))
        parts = {
            path: own._replace(position=partial(self._find, own.position)) for path, own in parts.items()
        }
        super().__init__(build, len(self._numbers), parts, lambda: self.groups)

    @lazy
    def places(self) -> tuple[Array, Array]:
        """The step and the group of each snapshot, as positions in the series and in `groups`."""
        return np.divmod(self._numbers, max(len(self.groups), 1))

    def _number(self, codes: Array, table: Entries) -> Array:
        """Step × groups + group, for each entry."""
        steps = table.coords[0].astype(np.int64, copy=False) - self._steps.start
        return steps * len(self.groups) + codes.take(table.coords[1])

    def _shown(self, parts: Sequence[SharedTables]) -> Array:
        if self._shows_all:
            return np.arange(len(self._steps) * len(self.groups))
        numbers = np.sort(np.concatenate([part.position(part.tables[0]) for part in parts]), kind="stable")
        return numbers[starts_of_runs(numbers)]

    def _find(self, number: Callable[[Entries], Array], table: Entries) -> Array:
        numbers = number(table)
        starts = np.flatnonzero(starts_of_runs(numbers))
        return self._numbers.searchsorted(numbers[starts]).repeat(np.diff(starts, append=len(numbers)))


def groups_at(snapshot: Snapshot, prefix: str) -> GroupedSnapshot:
    return next(member.snapshot for member in walk(snapshot, totals=False) if member.prefix == prefix)


def grouped_prefix(snapshot: Snapshot, name: str) -> str | None:
    """Of the grouped member that has this flat name, if one does."""
    members = walk(snapshot, totals=False)
    return next((one.prefix for one in members if one.grouped and name.startswith(one.prefix)), None)
