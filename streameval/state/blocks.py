"""Score histograms of many steps, groups or classes: summed a block at a time, and kept in narrow integers.

So a large table takes about as much memory as its bytes do, and summing it takes little more than the result.
"""

import math
import mmap
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from streameval.state.entries import Array, Entries, concatenate, narrowed

LARGE = 2**17  # Entries.
_LEAST_BLOCK, _MOST_BLOCKS = 2**15, 64

Change = Callable[[Entries], Entries]


def sum_in_blocks(pieces: Sequence[Entries], axis: int, prepare: Change, settle: Change) -> Entries:
    """`settle(prepare(concatenate(pieces)))`, where `prepare` makes `axis` the first axis."""
    total_size = sum(piece.size for piece in pieces)
    if total_size <= LARGE:
        return settle(prepare(concatenate(pieces).widened()))
    block, weighted = max(_LEAST_BLOCK, total_size // _MOST_BLOCKS), any(piece.weighted for piece in pieces)
    nothing, columns = prepare(Entries.empty(len(pieces[0].coords))), _Columns(total_size)
    for parts in _blocks([piece for piece in pieces if piece.size], axis, block):
        total, waiting = nothing, []
        for part in parts:  # One coordinate may have far more entries than a block: then they are folded in.
            waiting.append(prepare(part))
            if sum(own.size for own in waiting) >= max(2 * block, total.size):
                total, waiting = settle(concatenate([total, *waiting])), []
        if waiting:
            total = settle(concatenate([total, *waiting]))
        if total.size:
            columns.append(total.with_weights() if weighted else total)
    return columns.entries() if columns.size else nothing


def _blocks(pieces: Sequence[Entries], axis: int, size: int) -> Iterator[Iterator[Entries]]:
    """For rising ranges of coordinates with about `size` entries: those entries, in parts no larger."""
    axes = [piece.coords[axis] for piece in pieces]
    are_sorted = [not (own[1:] < own[:-1]).any() for own in axes]
    sample = np.sort(np.concatenate([own[:: size // 64] for own in axes], dtype=np.int64))
    lowest, highest = min(int(own.min()) for own in axes), max(int(own.max()) for own in axes)

    def between(start: int, stop: int) -> Iterator[Entries]:
        for piece, own, is_sorted in zip(pieces, axes, are_sorted, strict=True):
            if is_sorted:
                rows = piece.rows_between(start, stop, axis)
                for first in range(rows.start, rows.stop, size):
                    yield piece.take(slice(first, min(first + size, rows.stop))).widened()
            else:
                found = ((own >= start) & (own < stop)).nonzero()[0]
                for first in range(0, len(found), size):
                    yield piece.take(found[first : first + size]).widened()

    for start, stop in pairwise([lowest, *np.unique(sample[64::64]).tolist(), highest + 1]):
        yield between(start, stop)


class _Columns:
    """Narrow arrays with room for `most` entries. Joining the blocks at the end would hold them twice."""

    def __init__(self, most: int) -> None:
        self.most, self.size = most, 0
        self.arrays: dict[int, Array] = {}

    def append(self, entries: Entries) -> None:
        for at, added in enumerate(map(narrowed, (*entries.coords, entries.values))):
            held = self.arrays.get(at, added[:0])
            if not self.size or not np.can_cast(added.dtype, held.dtype):
                self.arrays[at] = _mapped((self.most, *added.shape[1:]), added.dtype)
                self.arrays[at][: self.size] = held[: self.size]
            self.arrays[at][self.size : self.size + len(added)] = added
        self.size += entries.size

    def entries(self) -> Entries:
        *coords, values = (array[: self.size] for array in self.arrays.values())
        return Entries(tuple(coords), values)


def _mapped(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Unlike the heap, a mapping takes no memory until it is written, and gives all back when it is freed."""
    memory = mmap.mmap(-1, math.prod(shape) * dtype.itemsize, access=mmap.ACCESS_COPY)
    return np.frombuffer(memory, dtype).reshape(shape)
