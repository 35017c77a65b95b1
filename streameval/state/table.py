"""The table that updates add to: a dense block where that pays, and a hash table for the rest."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from streameval import kernels
from streameval.state.entries import Array, Entries
from streameval.state.keys import Interner, power_of_two
from streameval.state.layout import TableSpec

Operation = tuple[Any, ...]  # A C function and its arguments.

MAX_DENSE_CELLS = 2**21
# A dense block must be cleared and scanned, so each row counted earns only so many of its cells.
_CELLS_A_ROW = 32
_FEW_CELLS = 1024


class Cells(NamedTuple):
    """What a batch adds to one table: the batch's rows, or the rows in `source`, one for each cell.

    With `amounts`, those are added as they are, whatever the weights.
    """

    coords: tuple[Any, ...]
    source: Array | None = None
    amounts: Array | None = None


class Dense(NamedTuple):
    slots: range
    shape: tuple[int, ...]
    values: Array

    def block(self, slot: int) -> Array:
        size = len(self.values) // len(self.slots)
        start = (slot - self.slots.start) * size
        return self.values[start : start + size]

    def entries(self) -> Entries:
        values = self.values
        if len(values) < 2**14:
            cells = values[:, 0].nonzero()[0]
        else:
            room = np.empty(len(values), np.int32)
            cells = room[: kernels.tables.occupied(as_counted(values), room)].astype(np.int64)
        if self.slots.stop > 1:
            slots, *coords = _unravel(cells, (len(self.slots), *self.shape))
            slots += self.slots.start
        elif len(values) <= _FEW_CELLS:
            slots, *coords = _grid((1, *self.shape)).take(cells, axis=1)
        else:
            slots, coords = np.zeros(len(cells), np.int64), _unravel(cells, self.shape)
        return Entries((slots, *coords), values.take(cells, axis=0))


class Hashed(NamedTuple):
    shape: tuple[int, ...]
    interner: Interner
    values: Array

    def entries(self) -> Entries:
        majors, minors = self.interner.pairs()
        used = (self.values[: len(majors), 0] != 0).nonzero()[0]
        coords = *_unravel(majors[used], (0, self.shape[0])), *_unravel(minors[used], self.shape[1:])
        return Entries(coords[: 1 + len(self.shape)], self.values.take(used, axis=0))


class Table:
    """Cells are addressed by a slot, which stands for a step and a group, and their own coordinates.

    Staging may allocate and rearrange, but changes no count; the operations it returns cannot fail.
    """

    def __init__(self, spec: TableSpec, credit: int) -> None:
        self.width = 3 + spec.sums if spec.sums else 1
        self.dense: Dense | None = None
        self.hashed: Hashed | None = None
        self.spilled: list[Entries] = []
        self._credit = credit

    @property
    def clutter(self) -> int:
        """How many entries might be repeats."""
        return sum(piece.size for piece in self.spilled) if self.spilled else 0

    def pieces(self) -> list[Entries]:
        return self.spilled + [held.entries() for held in (self.dense, self.hashed) if held is not None]

    def stage(
        self, slots: int | Array, shape: tuple[int, ...], cells: Cells, weights: Array | None
    ) -> list[Operation]:
        coords, source, amounts = cells
        self.prepare_for(weights)
        size = len(coords[0])
        if not size:
            return []
        if source is not None:
            slots = slots if isinstance(slots, int) else slots.take(source)
            weights = None if weights is None else weights.take(source)
        low, high = (slots, slots) if isinstance(slots, int) else kernels.tables.extent(slots)
        dense = self.dense_for(low, high, shape, size)
        if dense is not None:
            values, positions = dense.values, _ravel(slots, coords, shape, dense.slots.start, np.int32)
        else:
            majors, minors = (
                _ravel(slots, coords[:1], shape),
                _ravel(0, coords[1:] or coords, shape[1:] or shape),
            )
            positions = self.hashed_for(shape).interner.number(minors, majors)
            values = self.hashed_for(shape).values
        if amounts is None:
            return [self.addition(values, positions, weights)]
        amounts = amounts if amounts.shape[1] == self.width else amounts.repeat(self.width, axis=1)
        add = kernels.tables.add_amounts.prepare((positions[:0], amounts, values), size)
        return [(add, positions, amounts, values)]

    def prepare_for(self, weights: Array | None) -> None:
        if weights is not None and self.width == 1:
            self.spilled, self.dense, self.hashed, self.width = Table.pieces(self), None, None, 3

    def addition(self, values: Array, positions: Array, weights: Array | None) -> Operation:
        values = as_counted(values)
        add = kernels.tables.add_rows.prepare((positions[:0], weights, values), len(positions))
        return add, positions, weights, values

    def dense_for(self, low: int, high: int, shape: tuple[int, ...], rows: int) -> Dense | None:
        """The dense block, moved to hold these slots if the rows so far have earned that."""
        dense = self.dense
        if (
            dense is not None
            and dense.shape == shape
            and dense.slots.start <= low
            and high < dense.slots.stop
        ):
            return dense
        cells = math.prod(shape)
        room = MAX_DENSE_CELLS // cells
        start = 0 if high < room else low
        needed = high + 1 - start
        slots = range(start, start + min(needed if dense is None else power_of_two(needed), room))
        self._credit = min(self._credit + rows * _CELLS_A_ROW, 2 * MAX_DENSE_CELLS)
        if high not in slots or len(slots) * cells > self._credit:
            return None
        self._credit -= len(slots) * cells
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
        return self.spilled if held is None else [*self.spilled, held.entries()]

    def _zeros(self, cells: int) -> Array:
        return np.zeros((cells, self.width), np.int64 if self.width == 1 else np.float64)


def as_counted(values: Array) -> Array:
    """`values` as the counting kernels take them: a vector when unweighted."""
    return values.ravel() if values.shape[1] == 1 else values


def _ravel(
    slots: int | Array,
    coords: tuple[Array, ...],
    shape: tuple[int, ...],
    first_slot: int = 0,
    dtype: Any = np.int64,
) -> Array:
    if len(coords) > 2:
        return _ravel(_ravel(slots, coords[:1], shape, first_slot), coords[1:], shape[1:], 0, dtype)
    base, by_row = (slots - first_slot, None) if isinstance(slots, int) else (-first_slot, slots)
    if len(coords) == 1 and by_row is None and not base:
        return np.ascontiguousarray(coords[0])
    first, second = (
        np.ascontiguousarray(coords[0]),
        np.ascontiguousarray(coords[1]) if len(coords) > 1 else None,
    )
    cells = np.empty(len(first), dtype)
    kernels.tables.ravel(cells, base, by_row, first, shape[0], second, shape[len(coords) - 1])
    return cells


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
