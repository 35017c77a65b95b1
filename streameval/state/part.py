"""The changing state of one kind within a nesting: tallies merged in, and tables that rows are added to."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from streameval.kernels.keys import extent
from streameval.state.blocks import LARGE
from streameval.state.entries import Array, Entries, concatenate, narrowed, starts_of_runs, sum_by
from streameval.state.histogram import Histogram
from streameval.state.keys import Interner, KeyIndex, power_of_two
from streameval.state.layout import MAX_ROWS, Layout
from streameval.state.log import Log, LogType
from streameval.state.table import ALWAYS_DENSE_CELLS, MAX_DENSE_CELLS, Addition, Operation, Slots, Table
from streameval.state.tally import Tally, combine, drop_unused_keys, may_expire, owners_of

# From some rows of a log, their slots and their weights, to what each table gets.
Additions = Callable[[Log, slice, Slots, Array | None], Sequence[Addition]]

_SMALL_LABELS = 2**10  # Their square fits a dense table.
_SMALL_GROUPS = 2**14
_SPARE_ENTRIES = 2**15
_SPARE_SLOTS = 8
_ENTRIES_PER_TALLY = 64  # Summing one more tally takes about as long as so many entries.


class Part:
    """Not thread-safe. A `temporary` part lives for one batch, and gets no large dense block for free.

    The `stage_` methods learn keys and make room. Nothing is counted until the operations they return run.
    A window with many score bins `is_large`: it is kept from ever holding more than about two copies of them.
    """

    def __init__(self, layout: Layout, tallies: Sequence[Tally] = (), temporary: bool = False) -> None:
        self.layout, self._temporary = layout, temporary
        self._merged = [tally for tally in tallies if tally.tables[0].size]
        self._base_size = self._merged[0].size if self._merged else 0
        self._merged_size = _cost_of(self._merged[1:])
        self.is_large = bool(layout.steps and layout.tables[-1].max_bins and self._base_size > LARGE)
        self._bins_per_step = self._base_size // self._occupied(1) if self.is_large else 0
        self._merged_rows: float | None = None
        self._staged_rows = 0.0
        # Indexes and tables are made when needed, so that loading is cheap.
        self._indexes: tuple[KeyIndex, KeyIndex] | None = None
        self._tables: list[Table] = []
        self._slots = Interner() if layout.steps else None
        self._most_slots = 0
        self._rows_seen: Array | None = None
        self._earlier: Part | None = None
        self._score_columns, self._has_sequences = 0, False
        self.unpublished: list[Tally] | None = None  # While there is a publisher: all but the tables' rows.

    @property
    def indexes(self) -> tuple[KeyIndex, KeyIndex]:
        """Of labels and groups."""
        if self._indexes is None:
            labels, groups = self._merged[0][1:3] if self._merged else ((), ())
            indexes = (
                KeyIndex(labels, self.layout.max_labels, _SMALL_LABELS),
                KeyIndex(groups, self.layout.max_groups, _SMALL_GROUPS),
            )
            _learn_keys(indexes, self._merged[1:])
            self._indexes = indexes
        return self._indexes

    @property
    def key_counts(self) -> tuple[int, int]:
        """At least as many as there are labels and groups. It changes nothing, so it needs no lock."""
        if (indexes := self._indexes) is not None:
            return len(indexes[0]), len(indexes[1])
        keys = [(tally.labels, tally.groups) for tally in self._merged] or [((), ())]
        labels, groups = (len(set().union(*own)) for own in zip(*keys, strict=True))
        return labels, groups

    @property
    def tables(self) -> list[Table]:
        if not self._tables:
            free = 0 if self._temporary else 2**17 if self.layout.max_groups else 2 * MAX_DENSE_CELLS
            tables = [Histogram(spec) if spec.max_bins else Table(spec, free) for spec in self.layout.tables]
            for index, table in enumerate(tables):
                if isinstance(table, Histogram) and self._merged:
                    self._resume(table, index)
            if self._slots is not None:  # Allow for as many slots as the base has.
                occupied = self._occupied(1 + bool(self.layout.max_groups))
                self._most_slots = len(self._slots) + occupied + _SPARE_SLOTS
            self._tables = tables
        return self._tables

    def _resume(self, histogram: Histogram, index: int) -> None:
        """Let it start from the shifts that are known: in a window, those of the step counted last."""
        layout, step = self.layout, 0
        tally = self._merged[-1 if layout.steps else 0]
        bins = tally.tables[index]
        if layout.steps and bins.size:
            step = int(bins.coords[0][-1])
            bins = bins.take(bins.rows_between(step, step + 1))
        if bins.coords[-1].any():
            bins = bins.take(bins.coords[-1] > 0).widened()
            leading = bins.coords[bool(layout.steps) :]
            groups = self.indexes[1].learn(tally.groups).take(leading[0]) if layout.max_groups else 0
            histogram.resume(self._slots_of(step, groups, bins.coords[-5] if layout.buckets else 0), bins)

    def _occupied(self, axes: int) -> int:
        """How many different values the base has on its first axes."""
        base = self._merged[0] if self._merged else Tally.empty(self.layout)
        return int(np.count_nonzero(starts_of_runs(*base.tables[0].coords[:axes])))

    @property
    def rows_seen(self) -> Array:
        """For a window of rows: how many the stream has had, or by its code each group that has a window."""
        if self._rows_seen is None:
            owners, rows = [np.zeros(1, np.int64)], [np.zeros(1, np.int64)]
            for tally in self._merged:
                own = np.concatenate([owners_of(self.layout, tally.tables[0]), tally.expired.coords[0]])
                owners.append(self.indexes[1].learn(tally.groups).take(own) if self._by_group else own)
                rows += tally.tables[0].rows, tally.expired.rows
            if self._earlier is not None:
                seen, keys = self._earlier.rows_seen, self._earlier.indexes[1].keys
                own = seen.nonzero()[0]
                owners.append(
                    self.indexes[1].learn([keys[at] for at in own.tolist()]) if self._by_group else own
                )
                rows.append(seen[own])
            self._rows_seen = sum_by(
                np.concatenate(owners), np.concatenate(rows), max(own.max(initial=0) for own in owners) + 1
            )
        return self._rows_seen

    @property
    def _by_group(self) -> bool:
        return self.layout.steps is not None and self.layout.steps.by_group

    def new_log(self, kind: LogType, capacity: int, weighted: bool, timed: bool) -> Log:
        layout, log = self.layout, Log(self.layout, kind, capacity, self.indexes)
        if weighted:
            log.weights = np.empty(capacity)
        if timed and layout.steps and not layout.steps.by_rows:
            log.steps = np.empty(capacity, np.int64)
        self._compile_kernels(log.arrays[1:], weighted)
        return log

    def _compile_kernels(self, columns: tuple[Array, ...], weighted: bool) -> None:
        """All that such rows could come to need, so that no later call waits for the compiler."""
        layout = self.layout
        for table, spec in zip(self.tables, layout.tables, strict=True):
            may_grow = layout.leading_axes or layout.max_labels or spec.cells > ALWAYS_DENSE_CELLS
            table.compile_kernels(columns, weighted, bool(may_grow))

    def stage_log(self, log: Log, rows: slice, additions: Additions) -> list[Operation]:
        cells, window = log.arrays[0][rows], self.layout.steps
        if not len(cells) or (cells[0] < 0 and cells.max() < 0):
            return []
        tables, operations = self.tables, self._stage_score_columns(log.type.score_columns)
        groups = 0 if log.groups is None else _one_if_alike(log.groups[rows])
        if window and window.by_rows:
            numbers, seen = self._row_numbers(cells >= 0, groups if window.by_group else 0)
            steps = _one_if_alike(numbers // window.length)
            operations.append((setattr, self, "_rows_seen", seen))
        else:
            steps = log.steps if isinstance(log.steps, int) else _one_if_alike(log.steps[rows])
        operations += self.stage_sequences(log.has_sequences)
        buckets = 0 if log.buckets is None else _one_if_alike(log.buckets[rows])
        added = additions(log, rows, self._slots_of(steps, groups, buckets), _some(log.weights, rows))
        for table, spec, addition in zip(tables, self.layout.tables, added, strict=True):
            operations += table.stage(spec.live_shape(log.side), addition)
        return operations

    def stage_counts(self, counts: Array, step: int, group: int, bucket: int) -> list[Operation]:
        """For the number of rows in every cell of the only table. Learnt labels are 0, 1, 2 and so on."""
        if not self._tables:
            self._compile_kernels((), weighted=False)
        table, spec, slot = self.tables[0], self.layout.tables[0], self._slots_of(step, group, bucket)
        assert isinstance(slot, int)
        if not self.layout.max_labels:
            return table.stage_block(slot, spec.live_shape(), counts)
        cells, classes = counts.nonzero()[0], math.isqrt(len(counts))
        truth, pred = self.indexes[0].learn(range(classes))[np.stack(np.divmod(cells, classes))]
        side = power_of_two(len(self.indexes[0]))
        addition = Addition(truth * side + pred, slot, amounts=counts[cells, None])
        return self._stage_score_columns(classes * bool(len(cells))) + table.stage((side, side), addition)

    def stage_merge(self, tallies: Sequence[Tally]) -> list[Operation]:
        """For canonical tallies."""
        tallies = [tally for tally in tallies if tally.tables[0].size]
        if self.layout.max_labels or self.layout.max_groups:
            _learn_keys(self.indexes, tallies)
        if self._merged_rows is None:
            self._merged_rows = sum(tally.rows for tally in self._merged)
        self._staged_rows = self._merged_rows + sum(tally.rows for tally in tallies)
        sizes = {"_merged_rows": self._staged_rows, "_merged_size": self._merged_size + _cost_of(tallies)}
        lists = [self._merged] if self.unpublished is None else [self._merged, self.unpublished]
        return [(vars(self).update, sizes | {"_rows_seen": None}), *((own.extend, tallies) for own in lists)]

    def stage_sequences(self, has_sequences: bool) -> list[Operation]:
        """For rows that are being counted."""
        return [(setattr, self, "_has_sequences", True)] if has_sequences and not self.layout.buckets else []

    def _stage_score_columns(self, columns: int) -> list[Operation]:
        return [(setattr, self, "_score_columns", columns)] if columns > self._score_columns else []

    def _slots_of(self, steps: int | Array, groups: int | Array, buckets: int | Array) -> Slots:
        """The buckets of one step and group have neighbouring slots."""
        slots, count = self._slots_without_buckets(steps, groups), self.layout.buckets
        if not count:
            return slots
        return buckets if isinstance(slots, int) and not slots else slots * count + buckets

    def _slots_without_buckets(self, steps: int | Array, groups: int | Array) -> Slots:
        if self._slots is None:
            return groups
        each_step = np.atleast_1d(steps) if isinstance(groups, int) else np.broadcast_to(steps, len(groups))
        slots = self._slots.number(each_step.ravel(), np.atleast_1d(groups))
        return int(slots[0]) if isinstance(steps, int) and isinstance(groups, int) else slots

    def _row_numbers(self, counted: Array, owners: int | Array) -> tuple[Array, Array]:
        """Each row's number in its owner's stream, and how many rows each owner will then have had."""
        seen = np.zeros(max(len(self.rows_seen), int(np.max(owners)) + 1), np.int64)
        seen[: len(self.rows_seen)] = self.rows_seen
        if isinstance(owners, int):
            numbers = counted.cumsum() + (seen[owners] - 1)
            seen[owners] = numbers[-1] + 1
            return numbers, seen
        added, order = np.bincount(owners[counted], minlength=len(seen)), np.argsort(owners, kind="stable")
        numbers = np.empty(len(owners), np.int64)
        numbers[order] = counted[order].cumsum() - 1 + (seen - added.cumsum() + added)[owners[order]]
        return numbers, seen + added

    def may_exceed_limits(self, merging: bool = False) -> bool:
        """With what was staged. An index may hold keys without rows, so only the counts can tell for sure."""
        for index in self._indexes or ():
            if index.is_mixed or (index.is_full and not merging):
                return True
        return merging and self._staged_rows >= MAX_ROWS

    @property
    def needs_compaction(self) -> bool:
        """Repeats and old steps may double the state before it is summed, so that summing stays linear."""
        repeats = 0
        for table in self._tables:
            repeats += table.possible_repeats
        if self._slots is not None and len(self._slots) > self._most_slots:
            return True
        if self.is_large:  # Live bins take ten times the room of settled ones.
            return repeats > 5 * self._bins_per_step // 4 + _SPARE_ENTRIES or self._has_much_to_sum
        return repeats + self._merged_size > 5 * self._base_size // 4 + _SPARE_ENTRIES

    @property
    def _has_much_to_sum(self) -> bool:
        return self._merged_size > self._base_size // 6

    @property
    def has_live_bins(self) -> bool:
        return bool(self._tables)

    def keep_sum(self, tallies: Sequence[Tally], total: Tally) -> None:
        """A reader has summed these. If they are still the first, a large part need not hold both."""
        if self.is_large and list(map(id, tallies)) == list(map(id, self._merged[: len(tallies)])):
            self._merged[: len(tallies)] = [total]
            self._base_size, self._merged_size = total.size, _cost_of(self._merged[1:])

    def tidied(self) -> "Part":
        """`compacted`, or for a large window of histograms, a part that has only settled its tables."""
        return self.settled() if self.is_large and not self._has_much_to_sum else self.compacted()

    def settled(self) -> "Part":
        """A new part with the same counts, and none in its tables. Costs what is new."""
        counted = self.freeze()._replace(merged=[]).total()
        *others, (coords, values) = counted.tables
        counted = counted._replace(tables=(*others, Entries(tuple(map(narrowed, coords)), narrowed(values))))
        part = Part(self.layout, [*self._merged, counted], self._temporary)
        part._earlier = self._earlier
        part.unpublished = None if self.unpublished is None else [*self.unpublished, counted]
        return part

    def blank(self) -> "Part":
        """An empty part that numbers keys and rows as this one does, to try a change on."""
        part = Part(self.layout, temporary=True)
        part._indexes, part._earlier = self.indexes, self
        return part

    def continue_numbering(self, earlier: "Part") -> None:
        """In a window of rows, let this part's rows follow those of another."""
        self._earlier = earlier

    def compacted(self, *added: Tally) -> "Part":
        """A new part with all these counts, and the `added` ones, as one tally."""
        frozen = self.freeze()
        if self.unpublished is None:
            total = frozen._replace(merged=[*self._merged, *added]).total()
            part = Part(self.layout, [total], self._temporary)
            part._earlier = self._earlier
            return part
        new = [frozen._replace(merged=[]).total(), *added]
        part = Part(self.layout, [combine(self.layout, self._merged + new)])
        part.unpublished = [combine(self.layout, self.unpublished + new)]
        return part

    def published(self) -> tuple["Part", Tally]:
        """A new part with the same counts and none unpublished; and those that were. Costs what is new."""
        assert self.unpublished is not None
        counted = self.freeze()._replace(merged=[]).total()
        tallies = [*self._merged, counted]
        is_small = self._base_size < _SPARE_ENTRIES and counted.size
        part = Part(self.layout, [combine(self.layout, tallies)] if is_small else tallies)
        part.unpublished = []
        return part, combine(self.layout, [*self.unpublished, counted])

    def freeze_unpublished(self) -> "Frozen":
        return self.freeze()._replace(merged=list(self.unpublished or ()))

    def freeze(self) -> "Frozen":
        """A copy of what can change, cheap enough to take under a lock. Its `total()` does the rest."""
        pieces = [table.pieces() for table in self._tables]
        if not any(pieces):
            return Frozen(self.layout, list(self._merged))
        labels, groups = self.indexes
        keys = Tally((), labels.keys, groups.keys, self._score_columns, has_sequences=self._has_sequences)
        slots = None if self._slots is None else self._slots.pairs()
        are_canonical = True
        for table, own in zip(self._tables, pieces, strict=True):
            are_canonical = are_canonical and table.is_canonical and own[0].size > 0
        return Frozen(self.layout, list(self._merged), pieces, keys, slots, are_canonical)


class Frozen(NamedTuple):
    layout: Layout
    merged: list[Tally]
    pieces: Sequence[list[Entries]] = ()
    keys: Tally = Tally(())
    slots: tuple[Array, Array] | None = None
    are_canonical: bool = False  # Each table has one piece, which lists each cell once, in order.

    def total(self) -> Tally:
        layout, merged = self.layout, self.merged
        if not (self.pieces and any(piece.size for piece in self.pieces[0])):
            if len(merged) > 1 or (merged and may_expire(layout, merged[0])):
                return combine(layout, merged, share_bins=len(merged) > 1)
            return merged[0] if merged else Tally.empty(layout)
        if self.are_canonical and not (merged or layout.max_labels or layout.leading_axes):
            tables = tuple([self._placed(piece) for (piece,) in self.pieces])
            return Tally(tables, has_sequences=self.keys.has_sequences)
        tables = tuple(
            self._placed(concatenate(pieces or [Entries.empty(1 + len(spec.shape))]))
            for spec, pieces in zip(layout.tables, self.pieces, strict=True)
        )
        return combine(layout, [*merged, drop_unused_keys(layout, Tally(tables, *self.keys[1:]))])

    def _placed(self, entries: Entries) -> Entries:
        """With the step, the group and the bucket in place of the slot."""
        slots, *coords = entries.coords
        if self.layout.buckets:
            slots, buckets = np.divmod(slots, self.layout.buckets)
            coords.insert(0, buckets)
        if self.slots is not None:
            groups, steps = self.slots
            coords[:0] = (steps.take(slots), groups.take(slots))[: 1 + bool(self.layout.max_groups)]
        elif self.layout.max_groups:
            coords.insert(0, slots)
        return Entries(tuple(coords), entries.values)


def _learn_keys(indexes: tuple[KeyIndex, KeyIndex], tallies: Sequence[Tally]) -> None:
    for tally in tallies:
        indexes[0].learn(tally.labels)
        indexes[1].learn(tally.groups)


def _cost_of(tallies: Sequence[Tally]) -> int:
    return sum(tally.size + _ENTRIES_PER_TALLY for tally in tallies)


def _one_if_alike(values: Array) -> int | Array:
    low, high = extent(values)
    return low if low == high else values


def _some(values: Array | None, rows: slice) -> Array | None:
    return None if values is None else values[rows]
