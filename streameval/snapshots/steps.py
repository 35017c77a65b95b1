"""A window's tables as a stack: of its steps, or of the groups in each step."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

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
    `places` are the step and the group of each snapshot, as positions in the series and in `groups`.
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

        groups, first_step = groups_of(whole), tables.steps.start
        parts, shows_all = {}, False
        for path, (layout, tally) in tables.parts.items():
            if path.startswith(prefix):
                is_regrouped = by not in ((), layout.key_names)
                keys = map(key_reducer(layout.key_names, by), tally.groups) if is_regrouped else tally.groups
                codes = np.array([groups._positions.get(key, 0) for key in keys], np.int64)
                parts[path.removeprefix(prefix)] = SharedTables(
                    layout.tables,
                    tables.of_steps(tally),
                    partial(_numbers_of, first_step, len(groups), codes),
                    is_regrouped or layout.buckets > 0,
                )
                shows_all |= bool(empty_too and layout.steps and layout.steps.by_group)
        if shows_all:
            numbers = np.arange(len(tables.steps) * len(groups))
        else:
            numbers = _distinct([part.position(part.tables[0]) for part in parts.values()])
            for path, part in parts.items():
                parts[path] = part._replace(position=partial(_positions_among, numbers, part.position))
        places = np.divmod(numbers, max(len(groups), 1))

        def build(positions: Sequence[int]) -> Iterator[Snapshot]:
            chosen = zip(*(axis[positions].tolist() for axis in places), strict=True)
            for step, own in groupby(chosen, itemgetter(0)):
                of_step = groups_of(tables.step(step))
                yield from (of_step[groups._keys[group]] for _, group in own)

        super().__init__(build, len(numbers), parts, lambda: groups)
        self.groups, self.places = groups, places


def _numbers_of(first_step: int, groups: int, codes: Array, table: Entries) -> Array:
    """Step × groups + group, for each entry."""
    steps = table.coords[0].astype(np.int64, copy=False) - first_step
    return steps * groups + codes.take(table.coords[1])


def _distinct(pieces: Sequence[Array]) -> Array:
    """Each piece is nearly in order, which makes this several times faster than `np.unique`."""
    numbers = np.sort(np.concatenate([own[starts_of_runs(own)] for own in pieces]), kind="stable")
    return numbers[starts_of_runs(numbers)]


def _positions_among(known: Array, numbers_of: Callable[[Entries], Array], table: Entries) -> Array:
    numbers = numbers_of(table)
    starts = np.flatnonzero(starts_of_runs(numbers))
    return known.searchsorted(numbers[starts]).repeat(np.diff(starts, append=len(numbers)))


def groups_at(snapshot: Snapshot, prefix: str) -> GroupedSnapshot:
    return next(member.snapshot for member in walk(snapshot, totals=False) if member.prefix == prefix)


def grouped_prefix(snapshot: Snapshot, name: str) -> str | None:
    """Of the grouped member that has this flat name, if one does."""
    members = walk(snapshot, totals=False)
    return next((one.prefix for one in members if one.grouped and name.startswith(one.prefix)), None)
