"""Runs a kind's `encode_row` over a batch: into the log, on several threads, or into a dense table."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from streameval.inputs.shapes import Shape, blocks
from streameval.kernels import loop
from streameval.kernels.compiler import Kernel
from streameval.kernels.rules import SKIPPED, TruthRule
from streameval.kernels.threads import spread, thread_count
from streameval.state.entries import Array
from streameval.state.log import Log

Read = Callable[[Any], Array]  # From some rows, with any class axis last, to what the kernel indexes by row.
Block = tuple[int, Any, Any]  # The number of its first row, the truth and the prediction.

VIEWS = (np.ndarray.ravel, np.ascontiguousarray)  # Readers that copy nothing of a contiguous array.
_MOST_JOINT_CELLS = 2**18  # A table of this size still fits the CPU's cache.


@functools.cache
def kernels_for(encode_row: Any) -> tuple[Kernel, Kernel]:
    return loop.encode.using(encode_row=encode_row), loop.count.using(encode_row=encode_row)


class RowLoop:
    """For batches of one type, whose rows have this `shape`. A `block` of them is converted at a time."""

    def __init__(
        self,
        encode_row: Any,
        settings: Any,
        rule: TruthRule,
        readers: tuple[Read, Read],
        shape: Shape,
        block: int,
    ) -> None:
        self._settings, self._rule, (self._read_truth, self._read_pred) = settings, rule, readers
        self._shape, self._rows, self._block, self._cells = shape, math.prod(shape), block, 0
        self._encoding, self._counting = kernels_for(encode_row)
        self._run: Callable[..., int] = lambda *arguments: self._compile(*arguments)(*arguments)
        self._run_count: Any = None

    def _compile(self, *arguments: Any) -> Callable[..., int]:
        """Compile both kernels at the first call, whatever its size. Later calls have the same types."""
        if self._cells:
            self._run_count = self._counting.entry(*arguments[:4], *[np.zeros(0, np.uint32)] * 2)
        self._run = self._encoding.entry(*arguments)
        return self._run

    def counter(self, cells: int) -> Callable[[Any, Any], Array | None]:
        """For a table of so many cells: the function that gives the rows in each, or None if one is bad."""
        self._cells = cells
        return self._count_all

    def encode(self, truth: Any, pred: Any, log: Log, at: int, _: Any) -> int:
        run, read_truth, read_pred = self._run, self._read_truth, self._read_pred
        return run(read_truth(truth), read_pred(pred), self._rule, self._settings, log.arrays, at)

    def encode_in_blocks(self, truth: Any, pred: Any, log: Log, at: int, _: Any) -> int:
        # Write to scratch arrays, not the log: after an interrupt, other threads may go on writing.
        own = tuple(np.empty_like(array[: self._rows]) for array in log.arrays)

        def encode(found: list[Block]) -> int:
            return min(self._run(*self._read(*block), own, start) for start, *block in found)

        lowest = min(self._spread(encode, truth, pred, self._block))
        for array, written in zip(log.arrays, own, strict=True):
            array[at : at + self._rows] = written
        return lowest

    def _count_all(self, truth: Any, pred: Any) -> Array | None:
        if self._rows <= self._block:
            return self._count([(0, truth, pred)])
        are_views = self._read_truth in VIEWS and self._read_pred in VIEWS
        in_place = are_views and truth.flags.c_contiguous and pred.flags.c_contiguous
        block = max(self._block, -(-self._rows // thread_count())) if in_place else self._block
        shares = self._spread(self._count, truth, pred, block)
        return None if any(counts is None for counts in shares) else functools.reduce(np.add, shares)

    def _count(self, found: list[Block]) -> Array | None:
        counts = np.zeros(self._cells + 1, np.uint32)
        for _, truth, pred in found:
            arguments, size = self._read(truth, pred), len(counts) ** 2
            if self._run_count is None:
                self._compile(*arguments, (np.zeros(0, np.int64),), 0)
            joint = np.zeros(size * (size <= min(len(arguments[0]) // 6, _MOST_JOINT_CELLS)), np.uint32)
            if self._run_count(*arguments, counts, joint) < SKIPPED:
                return None
        return counts[:-1]

    def _read(self, truth: Any, pred: Any) -> tuple[Any, ...]:
        return self._read_truth(truth), self._read_pred(pred), self._rule, self._settings

    def _spread(self, work: Callable[[list[Block]], Any], truth: Any, pred: Any, block: int) -> list[Any]:
        found, start = [], 0
        for index in blocks(self._shape, block):
            found.append((start, truth[index], pred[index]))
            start += math.prod(found[-1][1].shape)
        return spread(lambda first, last: work(found[first:last]), len(found), 1)
