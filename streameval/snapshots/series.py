"""A window's steps, one after another."""

import math
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from streameval.lazy import lazy
from streameval.metrics.changes import LEAST_HISTORY, shifts
from streameval.snapshots.across_groups import is_across_groups
from streameval.snapshots.base import KindSnapshot, Snapshot
from streameval.snapshots.display import Displayable
from streameval.snapshots.nested import GroupedSnapshot, Key, split_into_groups, walk
from streameval.snapshots.registry import Query
from streameval.snapshots.rows import Row, chosen, filled, marked, with_metrics
from streameval.snapshots.short_names import full_name
from streameval.snapshots.stacks import Stack, WindowStack, WindowTables
from streameval.state.entries import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Change(NamedTuple):
    """An alarm. The times are steps' starts; `ended` is the first normal step again, or None while open.

    `before` and `after` are the mean values of the normal steps and of the alarm's. `group` is None for the
    total, and `(None,)` for the group of rows that had no key.
    """

    start: datetime | int
    detected: datetime | int
    ended: datetime | int | None
    before: float
    after: float
    group: Key


class Track(NamedTuple):
    """One metric of the total or of one group: its steps, its values, and about how many rows made each."""

    steps: Array
    values: Array
    rows: Array


class Series(Displayable, Sequence[Any]):
    """A window's snapshots, one per step, oldest first."""

    def __init__(self, snapshots: Sequence[Snapshot], tables: WindowTables | None = None) -> None:
        self._snapshots, self._tables = snapshots, tables

    def __reduce__(self) -> tuple[Any, ...]:
        return Series, (list(self),)

    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return self._snapshots[range(len(self))[index]]
        tables = self._tables if index.step in (None, 1) else None
        return Series(self._snapshots[index], tables and tables._replace(steps=tables.steps[index]))

    def __len__(self) -> int:
        return len(self._snapshots)

    def __repr__(self) -> str:
        return f"Series({len(self)} steps{', estimated' * self.estimated})"

    @property
    def estimated(self) -> bool:
        """As its snapshots are."""
        return bool(self._tables or self) and self._whole.estimated

    def plot(
        self, name: str | Iterable[str] | None = None, *, level: float | None = 0.95, ax: "Axes | None" = None
    ) -> "Axes":
        """One or several flat names over time, each with its interval unless `level` is None."""
        return self._draw(ax, name, level)

    def to_rows(
        self,
        names: Iterable[str] | None = None,
        *,
        per_class: bool = False,
        intervals: bool = False,
        level: float = 0.95,
    ) -> list[Row]:
        """One dict per step (for groups, per step and group), for `pandas.DataFrame` or `polars.DataFrame`.

        `intervals` adds `NAME_low` and `NAME_high`, and makes the headline metrics the default.
        """
        tables, wanted = self._tables, level if intervals else None
        names = names if names is None else [names] if isinstance(names, str) else list(names)
        if self and any(is_across_groups(self._whole, name) for name in names or ()):
            items = [({"start": step.start, "end": step.end}, step) for step in self]
            return marked(with_metrics(items, [self._whole], names, per_class, wanted), self._whole)
        if not (tables and tables.steps):
            steps = list(self)
            items = split_into_groups([({"start": step.start, "end": step.end}, step) for step in steps])
            rows = with_metrics(items, steps, names, per_class, wanted)
            return rows and marked(rows, self._whole)
        stack = self._stack(tables, "" if isinstance(self._whole, GroupedSnapshot) else None)
        limits = (tables.limits(range(step, step + 1)) for step in tables.steps)
        of_steps = [{"start": start, "end": end} for start, end in limits]
        of_groups = [row for row, _ in split_into_groups([({}, self._whole)])]
        places = zip(*(axis.tolist() for axis in stack.places), strict=True)
        rows = [of_steps[step] | of_groups[group] for step, group in places]
        return marked(
            filled(rows, stack, chosen([self._whole], names, per_class, wanted), wanted), self._whole
        )

    def changes(self, name: str) -> list[Change]:
        """Where a flat name changed for the worse, in the total or in a group, in the order of detection.

        A metric with no direction is watched both ways. Steps are judged once twelve with a value are behind
        them. The last step may be unfinished, so it waits until it has half the rows of the one before.
        """
        if not self:
            return []
        name = full_name(self._whole, name)
        self._whole.value(name)  # Raises for a name that no step could answer.
        declared = self._whole.describe(name)
        members = walk(self._whole, totals=False)
        grouped = next((m.prefix for m in members if m.grouped and name.startswith(m.prefix)), None)
        if is_across_groups(self._whole, name):
            grouped = None
        is_sum = self._is_sum(name)
        found = []
        for prefix in dict.fromkeys([None, grouped]):
            tracks = {key: self._judged(track, is_sum) for key, track in self._tracks(name, prefix)}
            tracks = {key: track for key, track in tracks.items() if len(track.steps) > LEAST_HISTORY}
            for key, (steps, values, rows) in tracks.items():
                group = (None,) if key is None and prefix is not None else key
                for shift in shifts(values, rows, declared.range, declared.direction, len(tracks), is_sum):
                    times = (None if at is None else self._start(int(steps[at])) for at in shift[:3])
                    found.append(Change._make((*times, shift.before, shift.after, group)))
        return sorted(found, key=lambda change: change.detected)

    @lazy
    def _whole(self) -> Snapshot:
        """A snapshot with every name and label of the steps."""
        return self._tables.summed(self._tables.steps) if self._tables else self[-1]

    def _totals(self, names: Sequence[str]) -> tuple[Array, Array]:
        """Each step's count, and its value of each name as a column. Groups are taken together."""
        stack = self._stack(self._tables, None) if self._tables else Stack(self.__iter__)
        counts, columns = np.array(stack.counts() or [step.count for step in self]), []
        # Steps without rows all have the same values, so only the first is read.
        read, places = np.unique(np.where(counts, np.arange(len(self)), counts.argmin()), return_inverse=True)
        for name in names:
            if (values := counts if name == "count" else stack.at_once(name, _value)) is None:
                own = Stack(lambda: (self[step] for step in read.tolist()))
                values = np.array([row[name] for row in filled([{} for _ in read], own, [name], None)])[
                    places
                ]
            columns.append(values)
        return counts, np.array(columns, float).reshape(len(names), len(self)).T

    def _start(self, step: int) -> Any:
        tables = self._tables
        return tables.limits(tables.steps[step : step + 1])[0] if tables else self[step].start

    def _is_sum(self, name: str) -> bool:
        """Whether the value grows with the rows, as `count` and `fp` do, rather than being a rate."""
        declared = self._whole.describe(name)
        if not math.isinf(declared.range[1]):
            return False
        # A rate has no value without rows. Steps that were cut from their window have only the built-in sums.
        if self._tables:
            return self._tables.summed(self._tables.steps[:0]).value(name) == 0
        return declared.vectorized and not (declared.custom or declared.has_interval)

    def _stack(self, tables: WindowTables, prefix: str | None) -> WindowStack:
        """Of the steps, or of each step's groups in the member at `prefix`."""
        if prefix is None:
            return WindowStack(self.__iter__, tables, self._whole)

        def groups() -> Iterator[Snapshot]:
            return (group for step in self for group in _groups_at(step, prefix).values())

        whole = _groups_at(self._whole, prefix)
        return WindowStack(groups, tables, whole, prefix, list(whole))

    def _tracks(self, name: str, prefix: str | None) -> Iterator[tuple[Key, Track]]:
        """The total's track, or that of each group in the member at `prefix`."""
        own_name = name.removeprefix(prefix or "")
        stack = self._stack(self._tables, prefix) if self._tables else None
        if stack and (values := stack.at_once(own_name, _value)) is not None:
            rows = stack.at_once(own_name, _effective_rows)
            assert rows is not None
            (steps, groups), keys = stack.places, stack.keys or [None]
            order = np.argsort(groups, kind="stable")
            for key, own in zip(keys, np.split(order, np.bincount(groups).cumsum()), strict=False):
                yield key, Track(steps[own], values[own].astype(float), rows[own].astype(float))
            return
        found: dict[Key, list[tuple[int, float, float]]] = {}
        for position, step in enumerate(self):
            for key, snapshot in ({None: step} if prefix is None else _groups_at(step, prefix)).items():
                if snapshot.count:
                    leaf, query = snapshot._find(own_name)
                    found.setdefault(key, []).append(
                        (position, leaf._value(query), leaf._effective_rows(query))
                    )
        for key, readings in found.items():
            steps, values, rows = np.array(readings, float).T
            yield key, Track(steps.astype(int), values, rows)

    def _judged(self, track: Track, is_sum: bool) -> Track:
        """The steps that have something to say."""
        steps, values, rows = (column[np.isfinite(track.values)] for column in track)
        if is_sum:  # From the first rows on, a step without any is a 0. The last may yet grow.
            every = np.zeros(len(self))
            every[steps] = values
            steps = np.arange(steps[(rows > 0) | (values != 0)].min(initial=len(self)), len(self) - 1)
            return Track(steps, every[steps], np.ones(len(steps)))
        if not rows.any():  # No step can be weighed, as when an average only ever meets one class.
            rows = np.ones(len(rows))
        steps, values, rows = (column[rows > 0] for column in (steps, values, rows))
        if len(steps) > 1 and steps[-1] == len(self) - 1 and rows[-1] < rows[-2] / 2:
            return Track(steps[:-1], values[:-1], rows[:-1])
        return Track(steps, values, rows)


def _value(leaf: KindSnapshot, query: Query) -> Any:
    return query(leaf)


def _effective_rows(leaf: KindSnapshot, query: Query) -> Any:
    return leaf._effective_rows(query)


def _groups_at(snapshot: Snapshot, prefix: str) -> GroupedSnapshot:
    return next(member.snapshot for member in walk(snapshot, totals=False) if member.prefix == prefix)
