"""The table that rows are added to: a dense block where that pays, and a hash table for the rest."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from streameval.kernels import tables as kernels
from streameval.kernels.keys import extent
from streameval.state import keys
from streameval.state.entries import Array, Entries
from streameval.state.keys import Interner, power_of_two
from streameval.state.layout import TableSpec

Operation = tuple[Any, ...]  # A C function and its arguments.
Slots = int | Array  # One for all rows, or one per row.

MAX_DENSE_CELLS = 2**21
ALWAYS_DENSE_CELLS = 2**14
# Go dense only once there is one row per 32 cells: a dense block must be cleared and scanned.
_CELLS_PER_ROW = 32


class Addition(NamedTuple):
    """Rows for one table. A cell is a flat position in the table's shape; a negative one adds nothing.

    `sums` is a column of floats for each sum that the table keeps. `amounts` has the table's own columns,
    and is added in place of one row per cell; then no cell may be repeated within a slot.
    """

    cells: Any
    slots: Slots
    weights: Array | None = None
    sums: tuple[Array, ...] = ()
    amounts: Array | None = None


class Dense(NamedTuple):
    slots: range
    shape: tuple[int, ...]
    values: Array

    def block(self, slot: int) -> Array:
        if len(self.slots) == 1:
            return self.values
        size = len(self.values) // len(self.slots)
        start = (slot - self.slots.start) * size
        return self.values[start : start + size]

    def entries(self) -> Entries:
        values = self.values
        if len(values) <= ALWAYS_DENSE_CELLS or values.shape[1] > 1:
            cells = (values[:, 0] != 0).nonzero()[0]
        else:
            room = np.empty(len(values), np.int32)
            cells = room[: kernels.occupied(values.ravel(), room)].astype(np.int64)
        if self.slots.stop > 1:
            slots, *coords = _unravel(cells, (len(self.slots), *self.shape))
            slots += self.slots.start
        elif len(values) <= 1024:
            slots, *coords = _grid((1, *self.shape)).take(cells, axis=1)
        else:
            slots, coords = np.zeros(len(cells), np.int64), _unravel(cells, self.shape)
        return Entries((slots, *coords), values.take(cells, axis=0))


class Hashed(NamedTuple):
    shape: tuple[int, ...]
    interner: Interner
    values: Array

    def entries(self) -> Entries:
        slots, cells = self.interner.pairs()
        used = (self.values[: len(slots), 0] != 0).nonzero()[0]
        return Entries((slots[used], *_unravel(cells[used], self.shape)), self.values.take(used, axis=0))


class Table:
    """Cells are addressed by a slot, which stands for a step and a group, and their own position.

    Staging may allocate and rearrange, but changes no count; the operations that it returns cannot fail.
    """

    def __init__(self, spec: TableSpec, free_cells: int) -> None:
        self._sums, self._is_weighted = spec.sums, False
        self.dense: Dense | None = None
        self.hashed: Hashed | None = None
        self.spilled: list[Entries] = []
        self._affordable_cells = free_cells

    @property
    def possible_repeats(self) -> int:
        """How many entries compaction might do away with."""
        return sum(piece.size for piece in self.spilled) if self.spilled else 0

    @property
    def is_canonical(self) -> bool:
        """Whether there is one piece, which lists each cell once, in order."""
        return self.dense is not None and self.hashed is None and not self.spilled

    def pieces(self) -> list[Entries]:
        return self.spilled + [self._entries(held) for held in (self.dense, self.hashed) if held is not None]

    def _entries(self, held: Any) -> Entries:
        coords, values = entries = held.entries()
        if self._sums and not self._is_weighted:  # Entries with sums always have weights.
            return Entries(coords, np.hstack([values[:, :1], values[:, :1], values]))
        return entries

    def compile_kernels(self, columns: tuple[Array, ...], weighted: bool, may_grow: bool) -> None:
        """All that adding a log with these columns and reading the result could come to need."""
        _compile_kernels(self._sums, weighted, may_grow)

    def stage(self, shape: tuple[int, ...], addition: Addition) -> list[Operation]:
        cells, slots, weights, sums, amounts = addition
        if not len(cells):
            return []
        if weights is not None or (amounts is not None and amounts.shape[1] > 1):
            self.allow_weights()
        low, high = (slots, slots) if isinstance(slots, int) else extent(slots)
        dense = self._dense_for(low, high, shape, len(cells))
        if dense is None:
            positions = self.hashed_for(shape).interner.number(cells, np.atleast_1d(slots))
            values = self.hashed_for(shape).values
            np.minimum(positions, cells, out=positions, where=cells < 0)
        elif low == high:
            values, positions = dense.block(low), cells
        else:
            values, positions = dense.values, np.multiply(slots, math.prod(shape))
            positions += cells - dense.slots.start * math.prod(shape) if dense.slots.start else cells
        if amounts is None:
            return [add_rows(values, positions, weights, sums)]
        return [(values.__setitem__, positions, values[positions] + amounts)]

    def stage_block(self, slot: int, shape: tuple[int, ...], counts: Array) -> list[Operation]:
        """For the number of rows in every cell of a slot."""
        if dense := self._dense_for(slot, slot, shape, len(counts)):
            values = dense.block(slot)
            return [(np.add, values, counts[:, None], values)]
        cells = counts.nonzero()[0]
        return self.stage(shape, Addition(cells, slot, amounts=counts[cells, None]))

    def allow_weights(self) -> None:
        if not self._is_weighted:
            self.spilled, self.dense, self.hashed, self._is_weighted = Table.pieces(self), None, None, True

    def _dense_for(self, low: int, high: int, shape: tuple[int, ...], rows: int) -> Dense | None:
        """The dense block, moved to hold these slots if there have been enough rows to pay for that."""
        dense = self.dense
        if dense is not None and dense.shape == shape and low in dense.slots and high in dense.slots:
            return dense
        cells = math.prod(shape)
        room = MAX_DENSE_CELLS // cells
        start = 0 if high < room else low
        needed = high + 1 - start
        slots = range(start, start + min(needed if dense is None else power_of_two(needed), room))
        self._affordable_cells = min(self._affordable_cells + rows * _CELLS_PER_ROW, 2 * MAX_DENSE_CELLS)
        if high not in slots or len(slots) * cells > max(self._affordable_cells, ALWAYS_DENSE_CELLS):
            return None
        self._affordable_cells -= len(slots) * cells
        moved = Dense(slots, shape, self._zeros(len(slots) * cells))
        self.spilled, self.dense = self._spill(dense), moved
        return moved

    def hashed_for(self, shape: tuple[int, ...]) -> Hashed:
        """The hash table, with a row of values for every key that it has room for."""
        hashed = self.hashed
        if hashed is None or hashed.shape != shape:
            self.spilled, self.hashed = self._spill(hashed), Hashed(shape, Interner(), self._zeros(0))
            hashed = self.hashed
        if len(hashed.values) < hashed.interner.capacity:
            values = self._zeros(hashed.interner.capacity)
            values[: len(hashed.values)] = hashed.values
            self.hashed = hashed = hashed._replace(values=values)
        return hashed

    def _spill(self, held: Any) -> list[Entries]:
        return self.spilled if held is None else [*self.spilled, self._entries(held)]

    def _zeros(self, cells: int) -> Array:
        return _zeros(cells, self._sums, self._is_weighted)


def add_rows(
    values: Array, positions: Array, weights: Array | None, sums: tuple[Array, ...] = ()
) -> Operation:
    """The operation that counts one row at each position in `values`."""
    if values.shape[1] == 1:
        return kernels.add_rows.prepare(positions[:0], values.ravel()), positions, values.ravel()
    if weights is None:
        weights = np.ones(len(positions) * (values.shape[1] > 1 + len(sums)))
    others = weights, sums, values
    return kernels.add_floats.prepare(positions[:0], *others), positions, *others


def _zeros(cells: int, sums: int, weighted: bool) -> Array:
    return np.zeros((cells, 1 + 2 * weighted + sums), np.float64 if weighted or sums else np.int64)


@functools.cache
def _compile_kernels(sums: int, weighted: bool, may_grow: bool) -> None:
    nothing = np.zeros(0, np.int64)
    add_rows(_zeros(0, sums, weighted), nothing, None, (np.zeros(0),) * sums)
    if may_grow:
        keys.compile_kernels()
        kernels.occupied(nothing, nothing.astype(np.int32))


@functools.lru_cache(32)
def _grid(shape: tuple[int, ...]) -> Array:
    """The coordinates of every cell."""
    return np.indices(shape, np.int64).reshape(len(shape), -1)


def _unravel(cells: Array, shape: tuple[int, ...]) -> list[Array]:
    """Like `np.unravel_index`, which is several times slower. The first axis is unbounded."""
    coords = []
    for size in shape[:0:-1]:
        if len(cells) < 256:
            cells, last = np.divmod(cells, size)
        else:  # Only floor division is vectorised.
            rest = cells // size
            cells, last = rest, cells - rest * size
        coords.append(last)
    return [cells, *coords[::-1]]
