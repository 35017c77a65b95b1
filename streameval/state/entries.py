"""The immutable form of a table: its occupied cells. Merging, bytes and snapshots all use it."""

import bisect
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
_INTEGERS = np.uint8, np.uint16, np.uint32, np.int64


class Entries(NamedTuple):
    """One coordinate array an axis, and one row of `values` a cell.

    `values[:, 0]` counts rows. An unweighted table has that int64 column alone. A weighted one is
    float64 and adds the sum of the weights and the sum of their squares, which intervals need.

    Integers are int64, except in score histograms (see `blocks`): those need `widened` for arithmetic.
    """

    coords: tuple[Array, ...]
    values: Array

    @staticmethod
    @functools.cache
    def empty(axes: int) -> "Entries":
        return Entries((np.zeros(0, np.int64),) * axes, np.zeros((0, 1), np.int64))

    @property
    def size(self) -> int:
        return len(self.values)

    @property
    def weighted(self) -> bool:
        return self.values.shape[1] > 1

    @property
    def rows(self) -> Array:
        return self.values[:, 0].astype(np.int64, copy=False)

    @property
    def weight(self) -> Array:
        return self.values[:, 1 if self.weighted else 0]

    @property
    def squares(self) -> Array:
        return self.values[:, 2 if self.weighted else 0]

    def take(self, which: Array | slice) -> "Entries":
        if isinstance(which, slice):
            return Entries(tuple(axis[which] for axis in self.coords), self.values[which])
        rows = which.nonzero()[0] if which.dtype == bool else which
        return Entries(tuple(axis.take(rows) for axis in self.coords), self.values.take(rows, axis=0))

    def rows_between(self, start: int, stop: int, axis: int = 0) -> slice:
        """Where a sorted axis is from `start` up to `stop`."""
        coords = self.coords[axis]
        if coords.dtype == np.int64:
            return slice(*coords.searchsorted((start, stop)).tolist())
        low, high = (bisect.bisect_left(coords, end, key=int) for end in (start, stop))
        return slice(low, high)  # `searchsorted` would widen a copy of the whole axis.

    def widened(self) -> "Entries":
        values = self.values if self.weighted else self.values.astype(np.int64, copy=False)
        return Entries(tuple([axis.astype(np.int64, copy=False) for axis in self.coords]), values)

    def with_weights(self) -> "Entries":
        """Unweighted rows each get a weight of 1."""
        return (
            self if self.weighted else Entries(self.coords, self.values.astype(np.float64).repeat(3, axis=1))
        )


def narrowed(array: Array) -> Array:
    """Integers in the first of uint8, uint16, uint32 and int64 that holds them all. Floats as they are."""
    if array.dtype.kind == "f":
        return array
    bits = int(np.bitwise_or.reduce(array, axis=None))
    return array.astype(
        _INTEGERS[3 if bits < 0 else (bits >= 2**8) + (bits >= 2**16) + (bits >= 2**32)], copy=False
    )


def concatenate(pieces: Sequence[Entries]) -> Entries:
    """All the cells of `pieces`, repeats included; weighted if any piece is."""
    pieces = [piece for piece in pieces if piece.size] or [Entries.empty(len(pieces[0].coords))]
    if len(pieces) == 1:
        return pieces[0]
    width = max(piece.values.shape[1] for piece in pieces)
    values = np.concatenate([v if v.shape[1] == width else v.repeat(width, axis=1) for _, v in pieces])
    return Entries(tuple(map(np.concatenate, zip(*(piece.coords for piece in pieces), strict=True))), values)


def add_repeats(entries: Entries) -> Entries:
    """The canonical form: cells in order, each once. Repeats are added in the order given."""
    if entries.size < 2:
        return entries
    rank, space = _rank(entries.coords)
    if (rank[1:] > rank[:-1]).all():
        return entries
    if space <= 4 * entries.size:
        example = np.full(space, -1)
        example[rank] = np.arange(entries.size)
        occupied = (example >= 0).nonzero()[0]
        numbers = np.empty(space, np.int64)
        numbers[occupied] = np.arange(len(occupied))
        example, target = example.take(occupied), numbers.take(rank)
    else:
        order = _order_of(rank, space)
        first = starts_of_runs(rank.take(order))
        if first.all():
            return entries.take(order)
        example, target = order.take(first.nonzero()[0]), np.empty(entries.size, np.int64)
        target[order] = np.cumsum(first) - 1
    sums = [sum_by(target, column, len(example)) for column in entries.values.T]
    return Entries(tuple(axis.take(example) for axis in entries.coords), np.stack(sums, axis=1))


def order_by(*coords: Array) -> Array:
    """The positions that sort cells."""
    if len(coords) == 1 and _is_nearly_sorted(coords[0]):
        return coords[0].argsort(kind="stable")
    return _order_of(*_rank(coords)) if len(coords[0]) else np.zeros(0, np.int64)


def positions_in(ordered: Sequence[Array], cells: Sequence[Array]) -> Array:
    """For each of the `cells`, the last of the `ordered` ones that does not come after it."""
    if not len(cells[0]):
        return np.zeros(0, np.int64)
    rank = _rank([np.concatenate(axes, dtype=np.int64) for axes in zip(ordered, cells, strict=True)])[0]
    return rank[: len(ordered[0])].searchsorted(rank[len(ordered[0]) :], "right") - 1


def _is_nearly_sorted(values: Array) -> bool:
    """Whether the values are a few sorted runs and a short tail. Only then is the stable sort fastest."""
    falls = values[1 : len(values) - len(values) // 32] < values[: -1 - len(values) // 32]
    return int(np.count_nonzero(falls)) < 8


def _order_of(rank: Array, space: int) -> Array:
    if _is_nearly_sorted(rank):
        return rank.argsort(kind="stable")
    bits = len(rank).bit_length()
    if space << bits >= 2**63:
        return np.argsort(rank)
    numbered = rank << bits  # Sorting numbers takes a third of the time of sorting their positions.
    numbered |= np.arange(len(rank))
    numbered.sort()
    numbered &= 2**bits - 1
    return numbered


def sum_by(target: Array, amounts: Array, size: int) -> Array:
    """Like `np.bincount(target, amounts)`, but integers stay exact."""
    if amounts.dtype.kind == "f":
        return np.bincount(target, amounts, size).astype(np.float64, copy=False)
    sums = np.zeros(size, np.int64)
    np.add.at(sums, target, amounts)
    return sums


def sum_runs_from(starts: Array, values: Array) -> Array:
    """The sum of the rows of `values` from each start to the next. A faster `np.add.reduceat`."""
    if values.dtype.kind == "f":  # A running total would lose small weights to rounding.
        runs = np.arange(len(starts)).repeat(np.diff(starts, append=len(values)))
        return np.stack([sum_by(runs, column, len(starts)) for column in values.T], axis=1)
    totals = np.zeros(len(values) + 1, np.int64)  # They may wrap, which the differences undo.
    np.cumsum(values[:, 0], out=totals[1:])
    before = np.append(totals.take(starts), totals[-1])
    return (before[1:] - before[:-1])[:, None]


def starts_of_runs(column: Array, *others: Array) -> Array:
    """True where a row differs from the one before it."""
    first = np.empty(len(column), bool)
    first[:1] = True
    np.not_equal(column[1:], column[:-1], out=first[1:])
    for column in others:
        first[1:] |= column[1:] != column[:-1]
    return first


def _rank(coords: Sequence[Array]) -> tuple[Array, int]:
    """One integer a cell that sorts as the coordinates do, and a number that all are below."""
    rank, space = np.zeros(len(coords[0]), np.int64), 1
    for axis in coords:
        low, high = int(axis.min()), int(axis.max())
        if low == high:
            continue
        if high - low >= 2**32:  # Score keys fill 64 bits, but seldom the low ones.
            bits = int(np.bitwise_or.reduce(axis))
            zeros = (bits & -bits).bit_length() - 1
            axis, low, high = axis >> zeros, low >> zeros, high >> zeros
        if space * (high - low + 1) >= 2**63:
            (high, axis), low = _densely(axis), 0
            if space * (high + 1) >= 2**63:
                space, rank = _densely(rank)
        if space > 1:
            rank *= high - low + 1
        rank += axis - low if low else axis
        space *= high - low + 1
    return rank, space


def _densely(values: Array) -> tuple[int, Array]:
    distinct, positions = np.unique(values, return_inverse=True)
    return len(distinct), positions
