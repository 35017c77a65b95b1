"""Cutting a large batch along its first axis, before anything is converted."""

import math
from typing import Any

from streameval.inputs.arrays import library_of
from streameval.inputs.batch import Batch


def rows_a_chunk(batch: Batch, most_rows: int, most_scores: int, class_axes: set[int | None]) -> int:
    """How much of the first axis to take at a time, or 0 to take the batch whole."""
    length = _length(batch.y_pred)
    if length is None or length < 2:
        return 0
    scores, rows = _size(batch.y_pred, length), _size(batch.y_true, length)
    if scores <= most_scores and (rows <= most_rows or rows == scores > length):
        return 0
    if class_axes & {0, -len(getattr(batch.y_pred, "shape", (length,)))}:
        return 0
    columns = batch.group if isinstance(batch.group, tuple) else (batch.group,)
    others = map(_length, (batch.sample_weight, batch.mask, batch.time, *columns))
    if _length(batch.y_true) != length or any(other not in (None, length) for other in others):
        return 0  # Whole, it gets a refusal that names the shapes as they were given.
    return max(1, min(most_scores * length // scores, most_rows))


def length_of(batch: Batch) -> int:
    return _length(batch.y_pred) or 0


def chunk(batch: Batch, start: int, stop: int) -> Batch:
    def cut(value: Any) -> Any:
        return value if _length(value) is None else getattr(value, "iloc", value)[start:stop]

    group = tuple(map(cut, batch.group)) if isinstance(batch.group, tuple) else cut(batch.group)
    return Batch(*map(cut, (batch.y_true, batch.y_pred, batch.sample_weight, batch.mask, batch.time)), group)  # type: ignore[call-arg]


def _length(value: Any) -> int | None:
    """None for a single value; -1 for rows that cannot be sliced."""
    shape = getattr(value, "shape", None)
    if shape is None:
        if isinstance(value, str | bytes) or not hasattr(value, "__len__"):
            return None
        return len(value) if library_of(value) in ("list", "pyarrow") else -1
    if not shape:
        return None
    sliceable = (
        value.format == "csr" if hasattr(type(value), "nnz") else not getattr(value, "is_sparse", False)
    )
    return shape[0] if sliceable and hasattr(value, "__getitem__") else -1


def _size(value: Any, length: int) -> int:
    return (
        max(value.nnz, length)
        if hasattr(type(value), "nnz")
        else math.prod(getattr(value, "shape", (length,)))
    )
