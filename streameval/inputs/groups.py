"""Group keys: integers, strings, tuples of them, and None for a missing one."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streameval.errors import InputError, show
from streameval.inputs import strings
from streameval.inputs.arrays import Values, library_of, to_values
from streameval.inputs.label_values import NotALabel, codes_of, to_integers, to_key, to_keys
from streameval.inputs.shapes import leading_axes, line_up
from streameval.kernels.keys import extent
from streameval.state.entries import Array
from streameval.state.keys import Column, Interner, KeyIndex, distinct, has_parts, to_int64, translate

LONGEST_KEY = 7  # A longer tuple of single values is far more likely a column than one key.

_EMPTY_TUPLE = "an empty tuple is no key"


def read_groups(group: Any, truth_is_tuple: bool, names: tuple[str, ...] = ()) -> Values:
    """Integers, or a column of keys that are not yet checked. `names` are those of the key's parts."""
    if not names:
        if type(group) is dict:
            raise InputError(f"to group by named columns, pass by={show(list(group))} to Grouped", "group")
        return _read_unnamed(group, truth_is_tuple)
    columns = named_columns(group, names)
    if len(names) == 1 and isinstance(columns, tuple) and len(columns) == 1:
        columns = columns[0]
    keys = _read_unnamed(columns, truth_is_tuple and columns is group and len(names) == 1)
    if isinstance(keys, Column):
        if len(names) > 1 or tuple in set(map(type, keys.keys)):
            keys = Column(keys.codes, [_with_parts(key, names) for key in keys.keys], keys.tight)
    elif len(names) > 1:
        raise InputError(_needs(names), "group")
    return keys


def named_columns(group: Any, names: tuple[str, ...]) -> Any:
    """A mapping's or a data frame's columns of these names, as a tuple. All else stays as it is."""
    if isinstance(group, str):
        return group
    listed = group if isinstance(group, Mapping) else getattr(group, "column_names", None)
    listed = getattr(group, "columns", None) if listed is None else listed
    if listed is None or not names:
        return group
    for name in names:
        if name not in listed:
            raise InputError(f"it has no {show(name)}, only {show(list(listed))}", "group")
    return tuple(group[name] for name in names)


def _with_parts(key: Any, names: tuple[str, ...]) -> Any:
    if key is None and len(names) > 1:
        return (None,) * len(names)
    return key if has_parts(key, len(names)) else NotALabel(f"{_needs(names)}, not {show(key)}")


def _needs(names: tuple[str, ...]) -> str:
    return f"a key needs one value for each of {show(list(names))}, in a dict, a data frame or a tuple"


def _read_unnamed(group: Any, truth_is_tuple: bool) -> Values:
    if not isinstance(group, tuple):
        if library_of(group) == "list" and isinstance(next((k for k in group if k is not None), None), tuple):
            return strings.from_objects(group)  # NumPy would make a matrix of tuples.
        return to_integers(to_values(group, "group"))
    if not group:
        raise InputError(_EMPTY_TUPLE, "group")
    if not any(map(_has_rows, group)):
        if truth_is_tuple:  # As `zip(*rows)` gives them.
            return _read_unnamed(list(group), False)
        if len(group) > LONGEST_KEY:
            raise InputError(
                f"a tuple is one key, of at most {LONGEST_KEY} parts, and this one has {len(group):,};"
                " for one key per row, pass list(group)",
                "group",
            )
    return _side_by_side([to_integers(to_values(column, "group")) for column in group])


def _has_rows(value: Any) -> bool:
    return not isinstance(value, str | bytes) and bool(getattr(value, "shape", hasattr(value, "__len__")))


def _side_by_side(columns: list[Values]) -> Column:
    shape = max((leading_axes(column.shape) for column in columns), key=len)
    numbers, keys = np.zeros(1, np.int64), [()]
    for column in columns:
        codes, own_keys = distinct(column)
        codes = np.broadcast_to(
            line_up(codes.reshape(column.shape), shape, "group"), np.prod(shape, dtype=int)
        )
        interner = Interner()
        numbers = interner.number(to_int64(codes), numbers)
        pairs = zip(*(half.tolist() for half in interner.pairs()), strict=True)
        keys = [(*keys[earlier], own_keys[own]) for earlier, own in pairs]
    return Column(numbers.reshape(shape), keys)


def learn_groups(index: KeyIndex, groups: Values) -> tuple[Array, bool]:
    """Each key's code, in the shape of `groups`, and whether all are valid. Invalid ones are negative."""
    if not isinstance(groups, Column) and index.learn_range(*extent(own := to_int64(groups))):
        return own.reshape(groups.shape), True
    codes, given = distinct(groups)
    keys, valid = given, None
    # `to_keys` would word a refusal for every tuple.
    if (len(given) and type(given[0]) is tuple) or to_keys(given) is not given:
        keys = list(map(to_group_key, given))
        valid = [not isinstance(key, NotALabel) for key in keys]
    return translate(codes, codes_of(index, keys, valid)).reshape(groups.shape), valid is None or all(valid)


def to_group_key(value: Any) -> Any:
    if type(value) is not tuple:
        return to_key(value)
    keys = tuple(map(to_key, value))
    return next((key for key in keys if isinstance(key, NotALabel)), keys or NotALabel(_EMPTY_TUPLE))
