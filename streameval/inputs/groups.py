"""Group keys: integers, strings, tuples of them, and None for a missing one."""

from typing import Any

import numpy as np

from streameval.errors import InputError
from streameval.inputs import strings
from streameval.inputs.arrays import Values, library_of
from streameval.inputs.batch import Batch, Rows, first_true, to_values
from streameval.inputs.label_values import NotALabel, to_column, to_key, to_keys
from streameval.state.keys import Column, Interner


def read_groups(batch: Batch, rows: Rows) -> Column:
    """One key for each kept row, or one for all."""
    group = batch.group
    if type(group) is Column or not isinstance(group, tuple):
        return _read_column(_values(group), rows)
    if not group:
        raise InputError("an empty tuple is no key", "group")
    columns = [_read_column(to_values(column, "group"), rows).distinct() for column in group]
    size = max(len(codes) for codes, _ in columns)
    numbers, keys = np.zeros(size, np.int64), [()]
    for codes, own_keys in columns:
        interner = Interner()
        numbers = interner.number(codes if len(codes) == size else codes.repeat(size), numbers)
        pairs = zip(*(half.tolist() for half in interner.pairs()), strict=True)
        keys = [(*keys[earlier], own_keys[own]) for earlier, own in pairs]
    return Column(numbers, keys)


def _values(group: Any) -> Values:
    if library_of(group) == "list" and isinstance(next((k for k in group if k is not None), None), tuple):
        return strings.from_objects(group)  # NumPy would make a matrix of tuples.
    return to_values(group, "group")


def _read_column(values: Values, rows: Rows) -> Column:
    if len(values.shape) > len(rows.shape) and values.shape[-1] > 1:
        raise InputError(f"its shape is {values.shape}: give several columns as a tuple of columns", "group")
    column = to_column(values)
    codes = rows.beside(column.codes, "group")
    if column.keys is None:
        return Column(codes)
    codes, given = Column(codes, column.keys, column.tight and rows.kept is None).distinct()
    keys = to_keys(given)
    if keys is not given:
        keys = [
            _to_tuple(value) if type(value) is tuple else key for value, key in zip(given, keys, strict=True)
        ]
        refused = np.array([isinstance(key, NotALabel) for key in keys]).take(codes)
        if refused.any():
            index = first_true(refused)
            raise rows.refusal(keys[codes[index]].reason, "group", index if values.shape else None)
    return Column(codes, keys)


def _to_tuple(values: tuple[Any, ...]) -> Any:
    keys = tuple(map(to_key, values))
    return next(
        (key for key in keys if isinstance(key, NotALabel)), keys or NotALabel("an empty tuple is no key")
    )
