"""A window's steps, one after another."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from streameval.lazy import lazy
from streameval.metrics.changes import LEAST_HISTORY, may_shift, shifts
from streameval.snapshots.across_groups import is_across_groups
from streameval.snapshots.base import KindSnapshot, Snapshot
from streameval.snapshots.display import Displayable
from streameval.snapshots.nested import GroupedSnapshot, Key, key_columns
from streameval.snapshots.registry import Query
from streameval.snapshots.rows import Row, chosen, filled, marked
from streameval.snapshots.short_names import full_name
from streameval.snapshots.stacks import Stack, StackColumn
from streameval.snapshots.steps import GroupStepStack, StepStack, WindowTables, grouped_prefix, groups_at
from streameval.state.entries import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_STEPS_AT_A_TIME = 2**13  # Of all tracks together, so that their arrays stay in the processor's cache.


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

    def __init__(self, source: Sequence[Snapshot] | WindowTables) -> None:
        self._tables = source if isinstance(source, WindowTables) else None
        self._snapshots: Sequence[Snapshot] = () if isinstance(source, WindowTables) else source

    def __reduce__(self) -> tuple[Any, ...]:
        return Series, (list(self),)

    def __getitem__(self, index: int | slice) -> Any:
        tables = self._tables
        if tables is None:
            return Series(self._snapshots[index]) if isinstance(index, slice) else self._snapshots[index]
        if not isinstance(index, slice):
            return tables.step(index)
        if index.step in (None, 1):
            return Series(tables._replace(steps=tables.steps[index]))
        return Series([self[at] for at in range(len(self))[index]])

    def __len__(self) -> int:
        return len(self._tables.steps if self._tables else self._snapshots)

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
        if not self:
            return []
        wanted, whole = level if intervals else None, self._whole
        names = names if names is None else [names] if isinstance(names, str) else list(names)
        rows, stack = [{"start": start, "end": end} for start, end in self._limits()], self._stack
        if isinstance(whole, GroupedSnapshot) and not any(is_across_groups(whole, n) for n in names or ()):
            stack, keys, steps, groups = self._groups("", empty_too=True)
            of_groups = key_columns(whole, keys)
            rows = [
                rows[step] | of_groups[at] for step, at in zip(steps.tolist(), groups.tolist(), strict=True)
            ]
        names = chosen([whole] if self._tables else self, names, per_class, wanted)
        return marked(filled(rows, stack, names, wanted), whole)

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
        grouped = None if is_across_groups(self._whole, name) else grouped_prefix(self._whole, name)
        is_sum = self._is_sum(name)
        found = []
        for prefix in dict.fromkeys([None, grouped]):
            tracks = {key: self._judged(track, is_sum) for key, track in self._tracks(name, prefix)}
            tracks = {key: track for key, track in tracks.items() if len(track.steps) > LEAST_HISTORY}
            rules = declared.range, declared.direction, len(tracks), is_sum
            for key, (steps, values, rows) in _restless(tracks, rules).items():
                group = (None,) if key is None and prefix is not None else key
                for shift in shifts(values, rows, *rules):
                    times = (None if at is None else self._start(int(steps[at])) for at in shift[:3])
                    found.append(Change._make((*times, shift.before, shift.after, group)))
        return sorted(found, key=lambda change: change.detected)

    @lazy
    def _whole(self) -> Snapshot:
        """A snapshot with every name and label of the steps."""
        return self._tables.summed(self._tables.steps) if self._tables else self[-1]

    def _totals(self, names: Sequence[str]) -> tuple[Array, Array]:
        """Each step's count, and its value of each name as a column. Groups are taken together."""
        stack = self._stack
        read = iter(stack.read([StackColumn(name) for name in names if name != "count"], ValueError))
        columns = [stack.counts if name == "count" else next(read) for name in names]
        return stack.counts, np.array(columns, float).reshape(len(names), len(self)).T

    def _start(self, step: int) -> Any:
        tables = self._tables
        return tables.limits(tables.steps[step : step + 1])[0] if tables else self[step].start

    def _limits(self) -> Iterator[tuple[Any, Any]]:
        if tables := self._tables:
            return (tables.limits(range(step, step + 1)) for step in tables.steps)
        return ((step.start, step.end) for step in self)

    def _is_sum(self, name: str) -> bool:
        """Whether the value grows with the rows, as `count` and `fp` do, rather than being a rate."""
        declared = self._whole.describe(name)
        if not math.isinf(declared.range[1]):
            return False
        # A rate has no value without rows. Steps that were cut from their window have only the built-in sums.
        if self._tables:
            return self._tables.summed(self._tables.steps[:0]).value(name) == 0
        return declared.vectorized and not (declared.custom or declared.has_interval)

    @lazy
    def _stack(self) -> Stack:
        """Of the steps."""
        return StepStack(self._tables, self._whole) if self._tables else Stack.of(self)

    @lazy
    def _group_stacks(self) -> dict[tuple[str, bool], GroupStepStack]:
        return {}

    def _groups(self, prefix: str, empty_too: bool) -> tuple[Stack, list[Key], Array, Array]:
        """The groups of all steps in the member at `prefix`, their keys, and the step and key of each."""
        if self._tables:
            if (stack := self._group_stacks.get((prefix, empty_too))) is None:
                stack = GroupStepStack(self._tables, self._whole, prefix, empty_too=empty_too)
                self._group_stacks[prefix, empty_too] = stack
            return stack, list(stack.groups), *stack.places
        members, codes = [groups_at(step, prefix) for step in self], dict[Key, int]()
        places = [(at, codes.setdefault(key, len(codes))) for at, own in enumerate(members) for key in own]
        groups = [group for own in members for group in own.values()]
        steps, keys = np.array(places, np.int64).reshape(-1, 2).T
        return Stack.of(groups), list(codes), steps, keys

    def _tracks(self, name: str, prefix: str | None) -> Iterator[tuple[Key, Track]]:
        """The total's track, or that of each group in the member at `prefix`."""
        total = self._stack, [None], np.arange(len(self)), np.zeros(len(self), np.int64)
        stack, keys, steps, groups = total if prefix is None else self._groups(prefix, empty_too=False)
        name = name.removeprefix(prefix or "")
        values, rows = stack.read([StackColumn(name, _value), StackColumn(name, _effective_rows)])
        order = np.argsort(groups, kind="stable")
        for key, own in zip(keys, np.split(order, np.bincount(groups).cumsum()), strict=False):
            yield key, Track(steps[own], values[own].astype(float), rows[own].astype(float))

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


def _restless(tracks: dict[Key, Track], rules: tuple[Any, ...]) -> dict[Key, Track]:
    """The tracks that may have changed. Those of one length are judged together."""
    by_length, found = defaultdict(list), set[Key]()
    for key, track in tracks.items():
        by_length[len(track.steps)].append(key)
    for length, keys in by_length.items():
        for start in range(0, len(keys), size := _STEPS_AT_A_TIME // length + 1):
            _, values, rows = zip(*(tracks[key] for key in keys[start : start + size]), strict=True)
            found.update(
                compress(keys[start : start + size], may_shift(np.array(values), np.array(rows), *rules))
            )
    return {key: track for key, track in tracks.items() if key in found}


def _value(leaf: KindSnapshot, query: Query) -> Any:
    """A user's function is not asked about an empty step."""
    return leaf._value(query) if leaf._stack_size or leaf.count else math.nan


def _effective_rows(leaf: KindSnapshot, query: Query) -> Any:
    return leaf._effective_rows(query)
