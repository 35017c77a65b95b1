"""The rows that have been checked, and wait to be added to a part's tables."""

from typing import Any, NamedTuple

import numpy as np

from streameval.state.entries import Array
from streameval.state.keys import KeyIndex, power_of_two
from streameval.state.layout import Layout

_SPARE_ROWS = 8  # Kernels may read a whole word where less is left.
_MOST_RAGGED = 2**17  # Cells. A few long rows may add to millions.


class LogType(NamedTuple):
    """What a kind writes down for each row. A log holds one type, and is added up before it takes another."""

    columns: tuple[tuple[Any, tuple[int, ...]], ...] = ()  # Beside the cell: each one's dtype and shape.
    rows: int = 2**16  # So many wait before they are added.
    detail: Any = None  # Whatever else the kind must know about all the rows.
    score_columns: int = 0  # With learnt labels: how many classes the scores have named.


class Log:
    """Only the accumulator knows how many rows are committed. Those beyond may be overwritten at will.

    `arrays` is each row's cell in the first table, then the kind's own columns. `steps` is one number if the
    rows came without times. Rows that add to any number of cells keep those in `ragged`, by their first row.
    """

    def __init__(
        self, layout: Layout, kind: LogType, capacity: int, indexes: tuple[KeyIndex, KeyIndex]
    ) -> None:
        self.type, self.capacity, (self.label_index, self.group_index) = kind, capacity, indexes
        columns = (np.int64, ()), *kind.columns
        self.arrays = tuple([np.empty((capacity + _SPARE_ROWS, *shape), dtype) for dtype, shape in columns])
        self.weights: Array | None = None
        self.steps: Any = 0
        self.groups = np.empty(capacity, np.int64) if layout.max_groups else None
        self.buckets = np.empty(capacity, np.int64) if layout.buckets else None
        self.has_sequences = False  # Whether several rows came in one entry of the truth, such as an image.
        self.ragged: list[tuple[int, Any, int]] = []  # Each batch's row, its columns, and the cells so far.
        self.side = 2  # With learnt labels, the length of each axis of the table.

    def fit_labels(self, rows: int) -> int:
        """Lengthen `side` to hold all the learnt labels, renumbering the first `rows` cells to match."""
        if len(self.label_index) > self.side:
            side, old = power_of_two(len(self.label_index)), self.arrays[0][:rows]
            cells = np.empty_like(self.arrays[0])
            cells[:rows] = old + np.maximum(old, 0) // self.side * (side - self.side)
            self.arrays, self.side = (cells, *self.arrays[1:]), side
        return self.side

    def keep_ragged(self, at: int, columns: Array) -> None:
        """For the batch at `at`: a column for each cell that it adds to, with the batch's row first."""
        while self.ragged and self.ragged[-1][0] >= at:  # Those were refused, or have been added up.
            self.ragged.pop()
        self.ragged.append((at, columns, columns.shape[1] + (self.ragged[-1][2] if self.ragged else 0)))

    @property
    def has_many_ragged(self) -> bool:
        return bool(self.ragged) and self.ragged[-1][2] > _MOST_RAGGED

    def ragged_in(self, rows: slice) -> Array:
        """What was kept for these rows, which are now numbered from 0."""
        batches = [(at - rows.start, own) for at, own, _ in self.ragged if rows.start <= at < rows.stop]
        joined = np.concatenate([own for _, own in batches], axis=1)
        if len(batches) > 1 or batches[0][0]:
            joined[0] += np.repeat([at for at, _ in batches], [own.shape[1] for _, own in batches])
        return joined
