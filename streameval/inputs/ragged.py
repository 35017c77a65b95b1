"""Rows that each hold any number of items: sets of tags, and the rows of sparse matrices."""

import itertools
from typing import Any, Self

import numpy as np

from streameval.errors import InputError, show
from streameval.inputs import strings
from streameval.inputs.arrays import Values, library_of, to_values
from streameval.state.entries import Array


class Ragged:
    """Row i holds `items[offsets[i] : offsets[i + 1]]`.

    The items of a sparse matrix are positions below its `width`, and have `values`.
    """

    def __init__(self, offsets: Array, items: Values, values: Array | None = None, width: int = 0) -> None:
        self.offsets, self.items, self.values, self.width = offsets, items, values, width
        self.shape, self.dtype = (len(offsets) - 1,), ("ragged", width, getattr(values, "dtype", None))

    def __getitem__(self, rows: slice) -> Self:
        offsets = self.offsets[rows.start : rows.stop + 1]
        own = slice(offsets[0], offsets[-1])
        values = None if self.values is None else self.values[own]
        return type(self)(offsets - offsets[0], self.items[own], values, self.width)

    @property
    def rows(self) -> Array:
        """The row of each item."""
        return np.arange(self.shape[0]).repeat(np.diff(self.offsets))


def to_ragged(value: Any, argument: str) -> Ragged | None:
    """None unless it is a sparse matrix or rows of tags."""
    if library_of(value) == "scipy" and value.ndim == 2:
        matrix = value.tocsr()
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        return Ragged(matrix.indptr.astype(np.int64), matrix.indices, matrix.data, matrix.shape[1])
    if (rows := _rows_of_tags(value)) is None:
        return None
    if wrong := {
        kind for kind in set(map(type, rows)) if issubclass(kind, str) or not hasattr(kind, "__len__")
    }:
        row = next(at for at, tags in enumerate(rows) if type(tags) in wrong)
        raise InputError(f"{show(rows[row])} is not a set of tags", argument, (row,))
    offsets = np.fromiter(itertools.accumulate(map(len, rows), initial=0), np.int64, len(rows) + 1)
    flat = list(itertools.chain.from_iterable(rows))
    are_numbers = flat and type(flat[0]) is int
    return Ragged(offsets, to_values(flat, argument) if are_numbers else strings.from_objects(flat))


def _rows_of_tags(value: Any) -> list[Any] | None:
    """Types alone decide: sets, or lists of strings, or only empty lists."""
    if isinstance(value, set | frozenset):
        return [value]
    library, dtype = library_of(value), getattr(value, "dtype", None)
    if library in ("pyarrow", "polars"):
        described = str(getattr(value, "type", dtype)).lower()
        if "list" not in described or not any(
            word in described for word in ("string", "categorical", "enum", "null")
        ):
            return None
        return value.to_pylist() if library == "pyarrow" else value.to_list()
    if library != "list" and not (getattr(dtype, "kind", "") in ("O", "U") and value.ndim):
        return None
    rows = value if library == "list" else list(value)
    for row in rows:
        if not isinstance(row, list | tuple | np.ndarray):
            return rows if isinstance(row, set | frozenset | str) else None
        if len(row):
            return rows if isinstance(row[0], str) else None
    return rows
