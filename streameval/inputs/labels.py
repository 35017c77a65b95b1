"""The settings that say which classes there are, and which class each row's label is."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from streameval import kernels
from streameval.errors import InputError
from streameval.inputs.arrays import convert, library_of
from streameval.inputs.batch import Rows, first_true, show
from streameval.inputs.label_values import NotALabel, checked, to_column, to_key, to_keys
from streameval.state.classes import Classes, Label
from streameval.state.entries import Array
from streameval.state.keys import Column, kinds_of, translate

MAX_DECLARED = 10_000_000


class Labels:
    """`ids` is None when the labels are learnt."""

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
            positive, excluded = self.position(self.pos_label), self.position(ignored)
            shown, ids = (self.ids, None) if self.names is None else (self.names, self.ids)
            self._classes = Classes(shown, positive, excluded, False, self.pos_label, ids)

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
            return self._classes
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

    def would_misread(self, names: Any) -> bool:
        """Whether a data frame's columns are the labels in another order."""
        declared = self.names or self.ids
        if names is None or not declared or type(names).__name__ == "RangeIndex":  # pandas' are positions.
            return False
        if len(names) != len(declared):
            return False
        listed = names.tolist() if hasattr(names, "tolist") else list(names)
        return listed[0] in declared and listed != list(declared) and set(listed) == set(declared)

    def check_columns(self, frame: Any, argument: str) -> None:
        names: Any = (
            frame.column_names if hasattr(type(frame), "column_names") else getattr(frame, "columns", None)
        )
        if self.would_misread(names):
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
