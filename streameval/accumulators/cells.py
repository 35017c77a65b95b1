"""A batch's arguments as one plain value per row, which msgpack can hold, and back again.

A cell is a number, text or None; a tuple of cells; an array, as bytes that start with its type and shape; or
a dict, for a set of tags, a row of a sparse matrix, or a value that no accumulator takes.
"""

from collections.abc import Sequence, Set
from typing import Any

import numpy as np

from streameval.errors import InputError
from streameval.forks import import_late
from streameval.inputs.arrays import BFLOAT16, UNREADABLE, Values, convert, library_of, unreadable
from streameval.inputs.label_values import NotALabel, to_key
from streameval.inputs.numbers import is_number
from streameval.inputs.ragged import to_ragged
from streameval.state.entries import Array
from streameval.state.keys import Column

Cell = Any


def split(batch: Any, argument: str, rows: int) -> list[Cell]:
    """A cell for each entry of the first axis. A single value is repeated, unless it is a prediction."""
    if batch is None and argument != "y_pred":
        return [None] * rows
    if library_of(batch) == "scipy" and (sparse := to_ragged(batch, argument)):
        each = (sparse[row : row + 1] for row in range(sparse.shape[0]))
        cells = [{"width": own.width, "at": _bytes(own.items), "values": _bytes(own.values)} for own in each]
    else:
        try:
            values = convert(batch)
        except UNREADABLE as error:  # Its rows may be sets, or differ in length.
            if not hasattr(batch, "__len__") or isinstance(batch, Set | dict):
                raise unreadable(batch, argument, error) from error
            listed = batch.to_pylist() if hasattr(batch, "to_pylist") else batch
            cells = list(map(to_cell, listed))
        else:
            if not values.shape and argument == "y_pred" and rows != 1:
                raise InputError(f"it is one value, but there are {rows:,} ids", argument)
            cells = _cells(values) if values.shape else _cells(values.reshape((1,))) * rows
    if len(cells) != rows:
        raise InputError(f"it has {len(cells):,} rows, but there are {rows:,} ids", argument)
    return cells


def to_cell(row: Any) -> Cell:
    if isinstance(row, float):
        return float(row)
    if isinstance(row, Set):
        return {"tags": sorted(map(_plain, row), key=repr)}
    if type(row) in (int, str) or row is None:
        return _plain(row)
    if library_of(row) == "scipy":
        return split(row.reshape(1, -1), "", 1)[0]
    try:
        values = convert(row)
    except UNREADABLE as error:
        return {"invalid": unreadable(row, "", error).reason}
    return _cells(values.reshape((1, *values.shape)))[0]


def _cells(values: Values) -> list[Cell]:
    if 0 in values.shape[1:]:
        return [()] * values.shape[0]
    if isinstance(values, Column):
        keys = np.fromiter(map(_plain, values.keys), object, len(values.keys))
        return keys[values.codes].tolist()
    if values.ndim == 1 and values.dtype.char in "?bBhHiIlLqQd":
        return values.tolist()
    head, data, size = _head(values.dtype, values.shape[1:]), values.tobytes(), values[:1].nbytes
    return [head + data[start : start + size] for start in range(0, len(data), size or 1)]


def _plain(value: Any) -> Cell:
    if isinstance(value, Set):
        return to_cell(value)
    if type(value) is tuple:
        return tuple(map(_plain, value))
    key = to_key(value)
    if not isinstance(key, NotALabel):
        return key
    return float(value) if is_number(value) and not isinstance(value, int) else {"invalid": key.reason}


def _head(dtype: np.dtype[Any], shape: Sequence[int]) -> bytes:
    """The float type matters, since a threshold is rounded to it."""
    return " ".join(["bfloat16" if dtype == BFLOAT16 else dtype.str, *map(str, shape)]).encode() + b";"


def _bytes(array: Any) -> bytes:
    return _head(array.dtype, array.shape) + array.tobytes()


def _arrays(cells: Sequence[bytes]) -> Array:
    head = cells[0].partition(b";")[0]
    name, *shape = head.decode().split()
    data = b"".join([cell[len(head) + 1 :] for cell in cells])
    return np.frombuffer(data, BFLOAT16 if name == "bfloat16" else name).reshape(len(cells), *map(int, shape))


def form_of(cell: Cell) -> Any:
    """A key that is equal for cells that can be stacked into one batch."""
    if type(cell) is bytes:
        return cell[: cell.index(b";")]
    return (*cell, cell.get("width")) if type(cell) is dict else type(cell)


def stack(cells: Sequence[Cell], argument: str) -> Any:
    """What `update` takes for these rows, which have one form."""
    first = cells[0]
    if type(first) is bytes:
        return _arrays(cells)
    if type(first) is not dict:
        return list(cells)
    if "invalid" in first:
        raise InputError(first["invalid"], argument, (0,))
    if "tags" in first:
        if invalid := [tag for cell in cells for tag in cell["tags"] if type(tag) is dict]:
            return stack(invalid, argument)
        return [set(cell["tags"]) for cell in cells]
    at, values = ([_arrays([cell[part]])[0] for cell in cells] for part in ("at", "values"))
    parts = np.concatenate(values), np.concatenate(at), np.cumsum([0, *map(len, at)])
    return import_late("scipy.sparse").csr_array(parts, shape=(len(cells), first["width"]))
