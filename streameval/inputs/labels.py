"""What counts as a label, and which class each row's label is."""

import math
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from streameval import kernels
from streameval.errors import InputError
from streameval.inputs.arrays import Values, convert, library_of
from streameval.inputs.batch import EXACT_FLOATS, Rows, first_true, show
from streameval.state.classes import Classes, Label
from streameval.state.entries import Array
from streameval.state.keys import Column, kinds_of, translate

MAX_DECLARED = 10_000_000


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
            (values.astype("f4") if values.itemsize == 2 else values).ravel(), most, whole.ravel()
        ):
            return Column(whole)
    keys, codes = np.unique(values, return_inverse=True)
    return Column(codes.reshape(values.shape), keys)  # type: ignore[arg-type]


def is_not(column: Column, label: Label) -> Array:
    if column.keys is None:
        return column.codes.ravel() != label if isinstance(label, int) else np.ones(column.codes.size, bool)
    return np.array([key != label for key in to_keys(list(column.keys))], bool).take(column.codes.ravel())


class Labels:
    """The settings that say which classes there are. `ids` is None when they are learnt."""

    def __init__(self, labels: Any, pos_label: Any = None, ignore_index: Any = None) -> None:
        self.names: Sequence[Label] | None = None
        self.ids: Sequence[Label] | None = None
        self._positions: dict[Label, int] = {}
        if isinstance(labels, Mapping):
            self.names = _declared(list(labels.values()), "the names in labels")
            labels = list(labels)
        if labels is not None:
            self.ids = _declared(labels, "labels")
            if not isinstance(self.ids, range):
                self._positions = dict(zip(self.ids, range(len(self.ids)), strict=True))
        self.ignore_index = None if ignore_index is None else _setting(ignore_index, "ignore_index")
        self.pos_label = None if pos_label is None else _setting(pos_label, "pos_label")
        ignored = self.ignore_index
        self.integer_ignored = ignored if isinstance(ignored, int) and ignored < 2**63 else None
        if self.ids is not None:
            self.pos_label = self._declared_positive(self.ids)

    def _declared_positive(self, ids: Sequence[Label]) -> Label | None:
        if self.pos_label is None:
            return _default_positive(ids)
        if self.position(self.pos_label) is not None or self.pos_label == _default_positive(ids):
            return self.pos_label
        if self.names is not None and self.pos_label in self.names:
            return ids[self.names.index(self.pos_label)]
        raise ValueError(f"pos_label={self.pos_label!r} is not among the labels, {self.describe()}")

    def settings(self) -> dict[str, Any]:
        ids = self.ids
        return {
            "labels": len(ids) if isinstance(ids, range) else None if ids is None else list(ids),
            "names": None if self.names is None else list(self.names),
            "pos_label": self.pos_label,
            "ignore_index": self.ignore_index,
        }

    def position(self, label: Label | None) -> int | None:
        if isinstance(self.ids, range):
            return label if isinstance(label, int) and label in self.ids else None
        return self._positions.get(label)  # type: ignore[arg-type]

    def at_least(self, count: int, needed_by: str) -> int:
        if self.ids is None or len(self.ids) < count:
            raise ValueError(
                f"{needed_by} needs at least {count} declared labels, but they are {self.describe()}"
            )
        return len(self.ids)

    def positive(self, needed_by: str) -> int:
        """The positive one of two classes."""
        if self.ids is None or len(self.ids) != 2:
            raise ValueError(f"{needed_by} needs two classes, but the labels are {self.describe()}")
        position = self.position(self.pos_label)
        if position is None:
            raise ValueError(
                f"{needed_by} needs to know the positive class: pass pos_label=, one of {self.describe()}"
            )
        return position

    def classes(self, learnt: Sequence[Label] = ()) -> Classes:
        if self.ids is not None:
            positive, ignored = self.position(self.pos_label), self.position(self.ignore_index)
            shown, ids = (self.ids, None) if self.names is None else (self.names, self.ids)
            return Classes(shown, positive, ignored, False, self.pos_label, ids)
        pos_label = _default_positive(learnt) if self.pos_label is None else self.pos_label
        positive, ignored = (
            learnt.index(key) if key is not None and key in learnt else None
            for key in (pos_label, self.ignore_index)
        )
        return Classes(learnt, positive, ignored, True, pos_label)

    def describe(self) -> str:
        ids = self.ids
        if ids is None:
            return "not declared"
        if isinstance(ids, range) and len(ids) > 2:
            return f"0 to {len(ids) - 1}"
        return (
            "[" + ", ".join(map(show, ids[:8])) + (f", and {len(ids) - 8:,} more]" if len(ids) > 8 else "]")
        )

    def check_columns(self, frame: Any, argument: str) -> None:
        """A data frame whose columns are the labels in another order would be silently misread."""
        declared = self.names or self.ids
        names = getattr(frame, "column_names", getattr(frame, "columns", None))
        if names is not None and declared and list(names) != list(declared) and set(names) == set(declared):
            raise InputError(
                f"its columns {show(list(names))} are not in the labels' order, {self.describe()}", argument
            )

    def positions(self, column: Column, rows: Rows, argument: str, miss: bool = False) -> Array:
        """Each kept row's class. With `miss`, an unknown or missing label is one past the last."""
        assert self.ids is not None
        count = len(self.ids)
        if column.keys is None and isinstance(self.ids, range):
            low, high = kernels.tables.extent(column.codes)
            if low >= 0 and high < count:
                return column.codes
        codes, keys, _ = checked(column, rows, argument, allow_missing=miss, coded=True)
        assert keys is not None
        found = list(map(self.position if isinstance(self.ids, range) else self._positions.get, keys))
        if None in found:
            text = isinstance(self.ids[0], str)
            foreign = [key is not None and isinstance(key, str) != text for key in keys]
            refused = np.array(foreign if miss else [position is None for position in found]).take(codes)
            if refused.any():
                index = first_true(refused)
                raise rows.refusal(self._why_unknown(keys[codes[index]], argument), argument, index)
            found = [count if position is None else position for position in found]
        return translate(codes, np.array(found))

    def _why_unknown(self, key: Label, argument: str) -> str:
        assert self.ids is not None
        reason = f"{show(key)} is not among the labels, {self.describe()}"
        if self.names is not None and key in self.names:
            return f"{reason}: with a mapping, ids come in and names go out"
        if isinstance(key, str) != isinstance(self.ids[0], str):
            return f"{reason}: text cannot be mixed with numbers"
        if argument == "y_true":
            return f"{reason}; to skip such rows, pass ignore_index={show(key)}"
        return f'{reason}; a ConfusionMatrix with unknown="miss" counts it as a miss'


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


def _default_positive(labels: Sequence[Label]) -> int | None:
    return 1 if len(labels) <= 2 and (set(labels) <= {0, 1} or set(labels) <= {-1, 1}) else None


def _setting(value: Any, name: str) -> Label:
    key = to_key(value)
    if key is None or isinstance(key, NotALabel):
        raise ValueError(f"{name} must be an integer or a string, not {show(value)}")
    return key


def _declared(labels: Any, name: str) -> Sequence[Label]:
    if isinstance(labels, Integral) and not isinstance(labels, bool):
        labels = range(max(int(labels), 0)) if labels <= MAX_DECLARED else range(MAX_DECLARED + 1)
    if isinstance(labels, str | bytes | set | frozenset) or not hasattr(labels, "__len__"):
        raise ValueError(f"{name} must be a count, an ordered list or a mapping, not {show(labels)}")
    if not 0 < len(labels) <= MAX_DECLARED:
        raise ValueError(f"{name} must be at least 1 and at most {MAX_DECLARED:,} classes")
    if isinstance(labels, range) and labels == range(len(labels)):
        return range(len(labels))
    if library_of(labels) not in ("", "list"):
        column = to_column(convert(labels))
        labels = (
            column.codes.tolist() if column.keys is None else [column.keys[code] for code in column.codes]
        )
    values = list(labels)
    keys = tuple(to_keys(values))
    if kinds_of(keys) not in ({int}, {str}) or None in keys:
        keys = tuple(_setting(value, f"each of {name}") for value in values)
        raise ValueError(f"{name} mix text with numbers")
    if len(set(keys)) < len(keys):
        seen: set[Label] = set()
        raise ValueError(f"{name} hold {next(k for k in keys if k in seen or seen.add(k))!r} twice")  # type: ignore[func-returns-value]
    return range(len(keys)) if keys[0] == 0 and keys == tuple(range(len(keys))) else keys
