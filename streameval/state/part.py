"""The changing state of one leaf: tallies that were merged in, and tables that updates add to."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streameval.state.entries import Array, Entries, concatenate, starts_of_runs, sum_by
from streameval.state.histogram import Histogram
from streameval.state.keys import Column, Interner, KeyIndex, power_of_two
from streameval.state.layout import MAX_ROWS, Layout
from streameval.state.table import MAX_DENSE_CELLS, Cells, Operation, Table
from streameval.state.tally import Tally, combine, drop_unused_keys, owners_of

_SMALL_LABELS = 2**10  # Their square fits a dense table.
_SMALL_GROUPS = 2**14
_SPARE_ENTRIES = 2**15
_SPARE_SLOTS = 8


class Reading(NamedTuple):
    """A checked batch of `size` rows. `steps` and `groups` hold one value a row, or one for all."""

    size: int
    tables: Sequence[Cells]
    weights: Array | None
    steps: int | Array = 0
    groups: Column | None = None
    columns: int = 0


class Part:
    """Not thread-safe. `scratch` parts live for one large batch, and get no dense block for free."""

    def __init__(self, layout: Layout, base: Tally, scratch: bool = False) -> None:
        self.layout, self._scratch = layout, scratch
        self._merged = [base] if base.tables[0].size else []
        self._base_size, self._merged_size = base.size, 0
        self._merged_rows: float | None = None
        self._indexes: tuple[KeyIndex, KeyIndex] | None = None
        self._tables: list[Table] = []
        self._slots = Interner() if layout.steps else None
        self._most_slots = 0
        self._seen = np.zeros(1, np.int64)  # For a window of rows: how many each owner has had.
        self._staged_rows = 0.0
        self.columns = 0
        self.spare_keys = 0, 0  # A scratch part may meet as many keys as merging has given its owner.

    @property
    def indexes(self) -> tuple[KeyIndex, KeyIndex]:
        """Of labels and groups. Like the tables, they are made when needed, so that loading is cheap."""
        if self._indexes is None:
            labels, groups = self._merged[0][1:3] if self._merged else ((), ())
            self._indexes = (
                KeyIndex(labels, self.layout.max_labels, _SMALL_LABELS),
                KeyIndex(groups, self.layout.max_groups, _SMALL_GROUPS),
            )
        return self._indexes

    @property
    def tables(self) -> list[Table]:
        if not self._tables:
            credit = 2**14 if self._scratch else 2**17 if self.layout.max_groups else 2 * MAX_DENSE_CELLS
            tables = [
                Histogram(spec) if spec.max_bins else Table(spec, credit) for spec in self.layout.tables
            ]
            self._resume(self._merged[0] if self._merged else Tally.empty(self.layout), tables)
            self._tables = tables
        return self._tables

    def _resume(self, base: Tally, tables: list[Table]) -> None:
        """Take from `base` what further counting depends on: row numbers and histogram shifts."""
        layout, rows = self.layout, base.tables[0]
        group_codes = self.indexes[1].learn(base.groups) if layout.max_groups else np.zeros(1, np.int64)
        if layout.steps and layout.steps.by_rows and rows.size:
            owners = np.concatenate([owners_of(layout, rows), base.expired.coords[0]])
            owners = group_codes.take(owners) if layout.steps.by_group else owners
            self._seen = sum_by(owners, np.concatenate([rows.rows, base.expired.rows]), owners.max() + 1)
        for table, entries in zip(tables, base.tables, strict=True):
            if isinstance(table, Histogram) and entries.coords[-1].any():
                coarse = entries.take(starts_of_runs(*entries.coords[:-2]) & (entries.coords[-1] > 0))
                leading = coarse.coords[: layout.leading_axes]
                groups = group_codes.take(leading[-1]) if layout.max_groups else 0
                table.resume(self.slots(leading[0] if layout.steps else 0, groups), coarse, entries)
        if self._slots is not None:
            occupied = np.count_nonzero(starts_of_runs(*rows.coords[: layout.leading_axes]))
            self._most_slots = len(self._slots) + int(occupied) + _SPARE_SLOTS

    def slot(self, step: int, group: int) -> int:
        return (
            group if self._slots is None else int(self._slots.number(np.array([step]), np.array([group]))[0])
        )

    def slots(self, steps: int | Array, groups: int | Array) -> int | Array:
        if self._slots is None:
            return groups
        if isinstance(steps, int) and isinstance(groups, int):
            return self.slot(steps, groups)
        if isinstance(groups, int) and not groups:
            return self._slots.number_near(steps)  # type: ignore[arg-type]
        size = len(groups if isinstance(steps, int) else steps)  # type: ignore[arg-type]
        return self._slots.number_near(
            *(np.full(size, v) if isinstance(v, int) else v for v in (steps, groups))
        )

    def shape(self, table: int) -> tuple[int, ...]:
        shape = self.layout.tables[table].shape
        if not self.layout.max_labels:
            return shape  # type: ignore[return-value]
        return (power_of_two(max(len(self.indexes[0]), 2)),) * len(shape)

    def stage(self, reading: Reading) -> list[Operation]:
        """Learn keys and make room. Nothing is counted until the returned operations run."""
        if not reading.size:
            return []
        tables, steps, groups = self.tables, reading.steps, 0
        operations: list[Operation] = []
        if reading.groups is not None:
            codes = self.indexes[1].codes(reading.groups)
            groups = int(codes[0]) if len(codes) == 1 else codes  # type: ignore[assignment]
        if self.layout.steps and self.layout.steps.by_rows:
            numbers, seen = self._row_numbers(reading.size, groups if self.layout.steps.by_group else 0)
            steps = numbers // self.layout.steps.length
            operations.append((setattr, self, "_seen", seen))
        if reading.columns > self.columns:
            self.indexes[0].learn(range(reading.columns))
            operations.append((setattr, self, "columns", reading.columns))
        slots = self.slots(steps, groups)
        for index, cells in enumerate(reading.tables):
            if self.layout.max_labels:
                cells = Cells(tuple(map(self.indexes[0].codes, cells.coords)), amounts=cells.amounts)
            operations += tables[index].stage(slots, self.shape(index), cells, reading.weights)
        return operations

    def _row_numbers(self, size: int, owners: int | Array) -> tuple[Array, Array]:
        """Each row's number in its owner's stream, and how many rows each owner will then have had."""
        seen = np.zeros(max(len(self._seen), int(np.max(owners)) + 1), np.int64)
        seen[: len(self._seen)] = self._seen
        if isinstance(owners, int):
            seen[owners] += size
            return np.arange(seen[owners] - size, seen[owners]), seen
        added, order = np.bincount(owners, minlength=len(seen)), np.argsort(owners, kind="stable")
        numbers = np.empty(size, np.int64)
        numbers[order] = np.arange(size) + (seen - added.cumsum() + added).repeat(added)
        return numbers, seen + added

    def stage_merge(self, tallies: Sequence[Tally]) -> list[Operation]:
        """Like `stage`, for canonical tallies."""
        tallies = [tally for tally in tallies if tally.tables[0].size]
        if self.layout.max_labels or self.layout.max_groups:
            for tally in tallies:
                self.indexes[0].learn(tally.labels)
                self.indexes[1].learn(tally.groups)
        size, rows = sum(tally.size for tally in tallies), sum(tally.rows for tally in tallies)
        self._staged_rows = self.merged_rows + rows
        return [
            (setattr, self, "_merged_rows", self._staged_rows),
            (setattr, self, "_merged_size", self._merged_size + size + 64 * len(tallies)),
            (self._merged.extend, tallies),
        ]

    @property
    def merged_rows(self) -> float:
        if self._merged_rows is None:
            self._merged_rows = sum(tally.rows for tally in self._merged)
        return self._merged_rows

    @property
    def key_counts(self) -> tuple[int, int]:
        labels, groups = self._indexes or (self._merged[0][1:3] if self._merged else ((), ()))
        return len(labels), len(groups)

    def is_doubtful(self, merging: bool) -> bool:
        """Whether what was staged might break a rule. Only the counts can tell if it does."""
        for index in self._indexes or ():
            if index.is_mixed or (index.is_full and not merging):
                return True
        return merging and self._staged_rows >= MAX_ROWS

    @property
    def _most_entries(self) -> int:
        """Repeats and old steps may double the state before it is summed, so that summing stays linear."""
        return 5 * self._base_size // 4 + _SPARE_ENTRIES - self._merged_size

    @property
    def is_cluttered(self) -> bool:
        clutter = 0
        for table in self._tables:
            clutter += table.clutter
        return clutter > self._most_entries or (
            self._slots is not None and len(self._slots) > self._most_slots
        )

    def rebuilt(self, tally: Tally | None = None) -> "Part":
        part = Part(self.layout, self.freeze().total() if tally is None else tally, self._scratch)
        part.spare_keys = self.spare_keys
        return part

    def freeze(self) -> "Frozen":
        """A copy of what can change, cheap enough to take under a lock. Its `total()` does the rest."""
        layout, tables = self.layout, self._tables
        if not tables:
            return Frozen(layout, list(self._merged))
        pieces = [table.pieces() for table in tables]
        ordered = len(pieces) == len(pieces[0]) == 1 and tables[0].dense is not None
        if ordered and not (self._merged or layout.max_labels or layout.leading_axes):
            coords, values = pieces[0][0]
            return Frozen(layout, [Tally((Entries(coords[1:], values),))] if len(values) else [])
        labels, groups = (index.keys for index in self._indexes) if self._indexes else ((), ())
        slots = None if self._slots is None else self._slots.pairs()
        return Frozen(
            layout, list(self._merged), pieces, Tally((), labels, groups, self.columns), slots, ordered
        )


class Frozen(NamedTuple):
    layout: Layout
    merged: list[Tally]
    pieces: Sequence[list[Entries]] = ()
    keys: Tally = Tally(())
    slots: tuple[Array, Array] | None = None
    ordered: bool = False

    def total(self) -> Tally:
        layout = self.layout
        if not (self.pieces and any(piece.size for pieces in self.pieces for piece in pieces)):
            if len(self.merged) < 2:
                return self.merged[0] if self.merged else Tally.empty(layout)
            return combine(layout, self.merged)
        tables = tuple(
            self._placed(concatenate(pieces or [Entries.empty(1 + len(spec.shape))]))
            for spec, pieces in zip(layout.tables, self.pieces, strict=True)
        )
        counted = drop_unused_keys(layout, Tally(tables, *self.keys[1:]))
        own_codes = not (
            layout.steps or isinstance(self.keys.labels, list) or isinstance(self.keys.groups, list)
        )
        return (
            counted
            if self.ordered and own_codes and not self.merged
            else combine(layout, [*self.merged, counted])
        )

    def _placed(self, entries: Entries) -> Entries:
        """With the step and the group in place of the slot."""
        slots, *coords = entries.coords
        if self.slots is not None:
            groups, steps = self.slots
            coords[:0] = (steps.take(slots), groups.take(slots))[: self.layout.leading_axes]
        elif self.layout.max_groups:
            return entries
        return Entries(tuple(coords), entries.values)
