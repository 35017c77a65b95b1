"""The immutable form of a table: its occupied cells. Merging, bytes and snapshots all use it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Entries(NamedTuple):
    """One coordinate array an axis, and one row of `values` a cell.

    `values[:, 0]` counts rows. An unweighted table has that int64 column alone. A weighted one is
    float64 and adds the sum of the weights and the sum of their squares, which intervals need.
    """

    coords: tuple[Array, ...]
    values: Array

    @classmethod
    def empty(cls, axes: int) -> "Entries":
        return cls((np.zeros(0, np.int64),) * axes, np.zeros((0, 1), np.int64))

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
        return Entries(tuple(axis[which] for axis in self.coords), self.values[which])


def concatenate(pieces: Sequence[Entries]) -> Entries:
    """All the cells of `pieces`, repeats included; weighted if any piece is."""
    pieces = [piece for piece in pieces if piece.size] or [Entries.empty(len(pieces[0].coords))]
    if len(pieces) == 1:
        return pieces[0]
    width = max(piece.values.shape[1] for piece in pieces)
    values = np.concatenate([np.broadcast_to(piece.values, (piece.size, width)) for piece in pieces])
    return Entries(tuple(map(np.concatenate, zip(*(piece.coords for piece in pieces), strict=True))), values)


def add_repeats(entries: Entries) -> Entries:
    """The canonical form: cells in order, each once. Repeats are added in the order given."""
    if entries.size < 2:
        return entries
    rank = _rank(entries.coords)
    if (rank[1:] > rank[:-1]).all():
        return entries
    space = int(rank.max()) + 1
    if space <= 4 * entries.size:
        example = np.full(space, -1)
        example[rank] = np.arange(entries.size)
        occupied = example >= 0
        example, target = example[occupied], (np.cumsum(occupied) - 1)[rank]
    else:
        order = np.argsort(rank)
        first = starts_of_runs(rank[order])
        example, target = order[first], np.empty(entries.size, np.int64)
        target[order] = np.cumsum(first) - 1
    sums = [sum_by(target, column, len(example)) for column in entries.values.T]
    return Entries(tuple(axis[example] for axis in entries.coords), np.stack(sums, axis=1))


def sum_by(target: Array, amounts: Array, size: int) -> Array:
    """Like `np.bincount(target, amounts)`, but integers stay exact."""
    if amounts.dtype.kind == "f":
        return np.bincount(target, amounts, size).astype(np.float64, copy=False)
    sums = np.zeros(size, np.int64)
    np.add.at(sums, target, amounts)
    return sums


def starts_of_runs(*columns: Array) -> Array:
    """True where a row differs from the one before it."""
    first = np.zeros(len(columns[0]), bool)
    first[:1] = True
    for column in columns:
        first[1:] |= column[1:] != column[:-1]
    return first


def _rank(coords: Sequence[Array]) -> Array:
    """One integer a cell that sorts as the coordinates do."""
    lows = [int(axis.min()) for axis in coords]
    spans = [int(axis.max()) - low + 1 for axis, low in zip(coords, lows, strict=True)]
    axes = list(coords)
    if math.prod(spans) >= 2**63:  # Score keys fill 64 bits alone; their ranks are narrow.
        widest = spans.index(max(spans))
        distinct, axes[widest] = np.unique(axes[widest], return_inverse=True)
        lows[widest], spans[widest] = 0, len(distinct)
    if math.prod(spans) >= 2**63:
        return np.unique(np.stack(axes, axis=1), axis=0, return_inverse=True)[1].ravel()
    rank = np.zeros(len(axes[0]), np.int64)
    for axis, low, span in zip(axes, lows, spans, strict=True):
        if span > 1:
            rank *= span
            rank += axis - low if low else axis
    return rank
