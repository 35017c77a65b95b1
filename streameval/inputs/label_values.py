"""What counts as a label: an integer or a string, however it is held."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from streameval import kernels
from streameval.inputs.arrays import Values, for_kernels, library_of
from streameval.inputs.batch import EXACT_FLOATS, Rows, first_true, show
from streameval.state.classes import Label
from streameval.state.entries import Array
from streameval.state.keys import Column, Texts, kinds_of


class NotALabel(NamedTuple):
    """Stands among the keys of a column for a value that is refused if its row counts."""

    reason: str


def to_key(value: Any) -> Label | NotALabel | None:
    """An `int` or a `str`; None for a missing value."""
    if value is None or isinstance(value, NotALabel):
        return value
    if isinstance(value, str):
        text = str.__str__(value)
        return text if _encodes(text) else NotALabel(f"{show(text)} is not valid Unicode")
    if getattr(value, "shape", None) == () and not isinstance(value, np.datetime64 | np.timedelta64):
        value = value.item()
    if not isinstance(value, Real):
        missing = library_of(value) == "pandas" and str(value) in ("<NA>", "NaT")
        return None if missing else NotALabel(f"{show(value)} is not an integer or a string")
    if value != value:
        return None
    if not (isinstance(value, Integral) or float(value).is_integer()):
        return NotALabel(f"{show(value)} is not a whole number")
    if not isinstance(value, Integral) and abs(float(value)) > EXACT_FLOATS:
        return NotALabel(f"{show(value)} is too large for a float to name one integer")
    whole = int(value)  # type: ignore[call-overload]
    return whole if -(2**63) <= whole < 2**64 else NotALabel(f"{show(value)} does not fit 64 bits")


def to_keys(values: Sequence[Any]) -> Sequence[Any]:
    if type(values) is Texts:
        return values
    types = set(map(type, values))
    if types == {str} and _encodes("".join(values)):
        return values
    if types == {int} and min(values) >= -(2**63) and max(values) < 2**64:
        return values
    return [to_key(value) for value in values]


def _encodes(text: str) -> bool:
    return text.isascii() or text.encode(errors="ignore").decode() == text


def to_column(values: Values) -> Column:
    """Integers that fit int64 as they are, and all else coded. Nothing is judged yet."""
    if isinstance(values, Column):
        return (
            values
            if values.codes.dtype != np.uint64
            else values._replace(codes=values.codes.astype(np.int64))
        )
    kind = values.dtype.kind
    if kind == "b":
        return Column(values.view(np.uint8))
    if kind == "i" or (kind == "u" and values.itemsize < 8):
        return Column(values)
    if kind in "uf" and values.dtype.char != "g":
        whole, most = np.empty(values.shape, np.int64), EXACT_FLOATS if kind == "f" else 2**63 - 1
        if kernels.tables.to_whole(
            (for_kernels(values) if values.itemsize == 2 else values).ravel(), most, whole.ravel()
        ):
            return Column(whole)
    keys, codes = np.unique(values, return_inverse=True)
    return Column(codes.reshape(values.shape), keys)  # type: ignore[arg-type]


def is_not(column: Column, label: Label) -> Array:
    if column.keys is None:
        return column.codes.ravel() != label if isinstance(label, int) else np.ones(column.codes.size, bool)
    return np.array([key != label for key in to_keys(list(column.keys))], bool).take(column.codes.ravel())


def checked(
    column: Column, rows: Rows, argument: str, allow_missing: bool = False, coded: bool = False
) -> Column:
    """A flat column whose keys are all labels, and all in use."""
    if column.keys is None and not coded:
        return column
    if isinstance(column.keys, np.ndarray) and len(column.keys) > 64 and column.keys.dtype.kind == "f":
        _refuse_fractions(column, rows, argument)
    codes, values = column.distinct()
    keys = to_keys(values)
    if keys is not values:
        refused = [isinstance(key, NotALabel) or (key is None and not allow_missing) for key in keys]
        if any(refused):
            index = first_true(np.array(refused).take(codes))
            raise rows.refusal(_why_no_label(values[codes[index]], argument), argument, index)
        if len(kinds_of(keys)) > 1:
            is_text = np.array([isinstance(key, str) for key in keys]).take(codes)
            present = np.array([key is not None for key in keys]).take(codes)
            first = first_true(present)
            index = first_true(present & (is_text != is_text[first]))
            pair = f"{show(keys[codes[index]])} comes after {show(keys[codes[first]])}"
            raise rows.refusal(f"{pair}: text cannot be mixed with numbers", argument, index)
    return Column(codes, keys)


def _refuse_fractions(column: Column, rows: Rows, argument: str) -> None:
    """Scores given as labels are refused without a Python object for each."""
    values = np.take(column.keys, column.codes)  # type: ignore[arg-type]
    fractional = (np.floor(values) != values) & (values == values)
    if fractional.any():
        index = first_true(fractional)
        raise rows.refusal(_why_no_label(values[index], argument), argument, index)


def _why_no_label(value: Any, argument: str) -> str:
    key = to_key(value)
    if not isinstance(key, NotALabel):
        fix = (
            'mask=, or unknown="miss" to count it as a miss'
            if argument == "y_pred"
            else "mask= to skip such rows"
        )
        return f"{show(value)} is a missing value, not a label; pass {fix}"
    if not isinstance(value, float | np.floating) or not math.isfinite(value):
        return key.reason
    if argument == "y_true":
        return f"{key.reason}; if these are scores, the arguments are swapped: the truth comes first"
    return f"{key.reason}; for scores, pass threshold= (one a row) or class_axis= (one a class)"
