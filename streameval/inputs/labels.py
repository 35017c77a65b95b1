"""The settings that say which classes there are, and which class each row's label is."""

import collections
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from streameval.errors import InputError, show
from streameval.inputs.arrays import Values, library_of, to_list
from streameval.inputs.label_values import NO_CODE, NotALabel, to_integers, to_key, to_keys
from streameval.kernels.rules import TruthRule
from streameval.lazy import lazy
from streameval.state.classes import Classes, Label
from streameval.state.entries import Array
from streameval.state.keys import Column, distinct, kinds_of, translate

MAX_DECLARED = 10_000_000

_IGNORED_CODE = -2  # The code of an `ignore_index` that is not a class, if labels need translating.
_WIDEST_LOOKUP = 2**16


class Labels:
    """The declared classes, the positive one and the ignored one. `ids` is None if labels are learnt."""

    def __init__(self, labels: Any, pos_label: Any = None, ignore_index: Any = None) -> None:
        self.names: Sequence[Label] | None = None
        self.ids: Sequence[Label] | None = None
        self._positions: dict[Label, int] = {}
        if isinstance(labels, Mapping):
            labels, self.names = _ids_and_names(labels)
        if labels is not None:
            self.ids = _declared(labels, "labels")
            if not isinstance(self.ids, range):
                self._positions = dict(zip(self.ids, range(len(self.ids)), strict=True))
        self.ignore_index = None if ignore_index is None else _setting(ignore_index, "ignore_index")
        self.pos_label = None if pos_label is None else _setting(pos_label, "pos_label")
        if self.ids is not None:
            self.pos_label = self._declared_positive(self.ids)
            positive, excluded = self.position(self.pos_label), self.position(self.ignore_index)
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

    def check_columns(self, names: Any, argument: str) -> None:
        """Refuse a data frame whose columns are the labels in another order."""
        if not self.ids or len(names) != len(self.ids) or type(names).__name__ == "RangeIndex":  # Positions.
            return
        listed = names.tolist() if hasattr(names, "tolist") else list(names)
        given = list(map(str, listed))  # Files and Polars have only text as names.
        spellings = [list(map(str, own)) for own in (self.names, self.ids) if own]
        if given not in spellings and set(given) in map(set, spellings):
            declared = self.names or self.ids
            order = "[" + ", ".join(map(show, declared[:8])) + (", …]" if len(declared) > 8 else "]")
            raise InputError(f"its columns {show(listed)} are not in the labels' order, {order}", argument)

    def code_of(self, key: Any, miss: bool = False) -> int:
        """The class of a key from `to_key`. With `miss`, an unknown or missing one is one past the last."""
        assert self.ids is not None
        if (position := self.position(key)) is not None:
            return position
        if miss:
            return len(self.ids) if key is None or type(key) is type(self.ids[0]) else NO_CODE
        rule = self.truth_rule
        if rule.ignores and key == self.ignore_index:
            return rule.ignored
        return NO_CODE - (rule.ignored == NO_CODE)

    @lazy
    def truth_rule(self) -> TruthRule:
        """The kernels' rule for coded truths. Labels 0 to C − 1 and an ignored integer need no coding."""
        assert self.ids is not None
        ignored = self.ignore_index
        if ignored is not None and not self.are_own_codes:
            ignored = _IGNORED_CODE if self.position(ignored) is None else self.position(ignored)
        return TruthRule.of(len(self.ids), ignored)  # type: ignore[arg-type]

    @lazy
    def are_own_codes(self) -> bool:
        ignored = 0 if self.ignore_index is None else self.ignore_index
        return isinstance(self.ids, range) and isinstance(ignored, int) and ignored < 2**63

    def codes(self, values: Values, miss: bool = False) -> Array:
        """`code_of` each value, as flat int64."""
        values = to_integers(values)
        if not isinstance(values, Column):
            if self.are_own_codes and not miss:
                return values.astype(np.int64, copy=False).ravel()
            if not miss and (lookup := self._lookup):
                return translate(values.astype(np.int64, copy=False), *lookup)
        few_keys = isinstance(values, Column) and len(values.keys) <= max(values.codes.size, 64)
        codes, keys = (values.codes, values.keys) if few_keys else distinct(values)  # type: ignore[union-attr]
        table = np.array([self.code_of(key, miss) for key in to_keys(keys)], np.int64)
        return translate(codes, table) if codes.ndim else table[codes, None]

    @lazy
    def _lookup(self) -> tuple[Array, int] | None:
        """If the labels are integers close together: a table of codes by offset, and the lowest label."""
        known: Any = [*(self.ids or ()), *[self.ignore_index] * (self.ignore_index is not None)]
        if kinds_of(known) != {int} or max(known) - min(known) > _WIDEST_LOOKUP or max(known) >= 2**63:
            return None
        table = np.full(max(known) - min(known) + 2, NO_CODE)
        table[np.array(known) - min(known)] = list(map(self.code_of, known))
        return table, min(known)


def _ids_and_names(labels: Mapping[Any, Any]) -> tuple[list[Any], Sequence[Label]]:
    """Names that several ids share are told apart by id."""
    ids = in_column_order(labels)
    names = [_setting(labels[key], "each of the names in labels") for key in ids]
    uses = collections.Counter(names)
    if len(uses) < len(names):
        names = [
            f"{name} ({key})" if uses[name] > 1 else str(name) for key, name in zip(ids, names, strict=True)
        ]
    return ids, _declared(names, "the names in labels")


def in_column_order(labels: Mapping[Any, Any]) -> list[Any]:
    """The ids, sorted by number if they are consecutive or in JSON's text order; otherwise as given."""
    ids = list(labels)
    if not all(isinstance(key, Integral) or (isinstance(key, str) and key.isdecimal()) for key in ids):
        is_label2id = set(labels.values()) == set(range(len(ids)))  # From each name to its column.
        return sorted(ids, key=labels.__getitem__) if is_label2id else ids
    by_number = sorted(ids, key=int)
    consecutive = not ids or int(by_number[-1]) - int(by_number[0]) == len(ids) - 1
    return by_number if consecutive or ids == sorted(ids, key=str) else ids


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
        labels = to_list(labels)
    values = list(labels)
    keys = tuple(to_keys(values))
    if kinds_of(keys) not in ({int}, {str}) or None in keys:
        keys = tuple(_setting(value, f"each of {name}") for value in values)
        raise ValueError(f"{name} mix text with numbers")
    if len(set(keys)) < len(keys):
        raise ValueError(f"{name} hold {collections.Counter(keys).most_common(1)[0][0]!r} twice")
    return range(len(keys)) if keys[0] == 0 and keys == tuple(range(len(keys))) else keys
