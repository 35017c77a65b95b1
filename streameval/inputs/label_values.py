"""What counts as a label or a group key: an integer or a string, however it is held."""

import sys
from collections.abc import Sequence
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from streameval.errors import show
from streameval.inputs.arrays import BFLOAT16, Values, library_of
from streameval.inputs.numbers import EXACT_FLOATS, is_number, to_floats
from streameval.kernels.keys import extent
from streameval.kernels.numbers import NOT_WHOLE, to_whole
from streameval.state.classes import Label
from streameval.state.entries import Array
from streameval.state.keys import Column, KeyIndex, Texts, distinct, to_int64, translate

NO_CODE = -1  # Marks an invalid value, which raises an error unless its row is skipped.
INTEGERS = frozenset(np.dtype(code) for code in "?bhilqBHI")  # Those that fit int64.

_MOST_QUOTED = 64


class NotALabel(NamedTuple):
    """Replaces an invalid value among a column's keys. It raises an error unless its row is skipped."""

    reason: str


def to_key(value: Any) -> Label | NotALabel | None:
    """An `int` or a `str`; None for a missing value."""
    if value is None or isinstance(value, NotALabel) or (type(value) is int and abs(value) < 2**63):
        return value
    if isinstance(value, str):
        text = str.__str__(value)
        return text if _encodes(text) else NotALabel(f"{show(text)} is not valid Unicode")
    if getattr(value, "shape", None) == () and not isinstance(value, np.datetime64 | np.timedelta64):
        value = value.item()
    if not (isinstance(value, Number) and is_number(value)):
        return _from_object(value)
    number: Any = value
    if number != number:
        return None
    if abs(number) == np.inf or number != int(number):
        return NotALabel(f"{show(number)} is not a whole number")
    if isinstance(number, float | np.floating) and abs(float(number)) > EXACT_FLOATS:
        return NotALabel(f"{show(number)} is too large for a float to name one integer")
    whole = int(number)
    return whole if -(2**63) <= whole < 2**64 else NotALabel(f"{show(number)} does not fit 64 bits")


def _from_object(value: Any) -> str | NotALabel | None:
    from_pandas = library_of(value) == "pandas"
    if from_pandas and str(value) in ("<NA>", "NaT"):
        return None
    is_uuid = "uuid" in sys.modules and isinstance(value, sys.modules["uuid"].UUID)
    if is_uuid or (from_pandas and type(value).__name__ in ("Interval", "Period")):
        return str(value)  # Such as a bin of `pd.cut`.
    return NotALabel(f"{show(value)} is not an integer or a string")


def to_keys(values: Sequence[Any]) -> Sequence[Any]:
    """Apply `to_key` to each value. If none needs converting, return `values` itself."""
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


def to_integers(values: Values) -> Values:
    """An array of one of `INTEGERS` if that holds them all, and otherwise a column. Nothing is refused."""
    if isinstance(values, Column) or values.dtype in INTEGERS:
        return values
    if values.dtype.kind == "u" and values.max(initial=0) < 2**63:
        return values.astype(np.int64)
    if values.dtype.char not in "efd" and values.dtype != BFLOAT16:
        found, codes = np.unique(values, return_inverse=True)
        return Column(codes.reshape(values.shape), list(found))
    floats, whole = to_floats(values).ravel(), np.empty(values.size, np.int64)
    if to_whole(floats, whole):
        return whole.reshape(values.shape)
    # These may be millions of scores, given by mistake: make no Python object for each.
    codes, keys = distinct(whole)
    is_other = whole == NOT_WHOLE
    others, places = np.unique(floats[is_other], return_inverse=True)
    places = np.where(np.isnan(floats[is_other]), 0, 2 + np.where(places < _MOST_QUOTED, places, -1))
    codes[is_other] = len(keys) + places
    rest = [None, NotALabel("it is not a whole number"), *others[:_MOST_QUOTED]]
    return Column(codes.reshape(values.shape), [*keys, *rest], tight=False)


def known_code(index: KeyIndex, values: Values) -> Array | None:
    """Look up a single known string, as a service passes with every request. None for anything else."""
    if (
        type(values) is not Column
        or values.shape
        or not values.tight
        or type(key := values.keys[0]) is not str
    ):
        return None
    return None if (code := index.code_of(key)) is None else np.array((code,))


def learn(index: KeyIndex, values: Values) -> Array:
    """Each label's code, flat, or `NO_CODE`."""
    if (known := known_code(index, values)) is not None:
        return known
    values = to_integers(values)
    if not isinstance(values, Column) and index.learn_range(*extent(values := to_int64(values))):
        return values
    codes, given = distinct(values)
    keys = to_keys(given)
    valid = None if keys is given else [not (key is None or isinstance(key, NotALabel)) for key in keys]
    return translate(codes, codes_of(index, keys, valid))


def codes_of(index: KeyIndex, keys: Sequence[Any], valid: Sequence[bool] | None) -> Array:
    """Learn the keys that are `valid`; None says that all are."""
    if valid is None:
        return index.learn(keys)
    codes = np.full(len(keys), NO_CODE)
    codes[valid] = index.learn([key for key, is_valid in zip(keys, valid, strict=True) if is_valid])
    return codes
