"""Checks predictions and truths that arrive separately, by those rules of `update` that need only one."""

import math
import time as clock
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from streameval.accumulators import limits
from streameval.accumulators.base import Accumulator
from streameval.accumulators.cells import Cell, split, stack, to_cell
from streameval.accumulators.encoding import read_extras
from streameval.errors import InputError, show
from streameval.inputs.arrays import UNREADABLE, convert, library_of, to_values
from streameval.inputs.extras import ABSENT, Extras, steps_of
from streameval.inputs.label_values import NotALabel, to_key, to_keys
from streameval.inputs.refusals import why_no_class
from streameval.state.keys import Column
from streameval.state.layout import Vantage

ARGUMENTS = ("y_pred", "sample_weight", "mask", "group", "unit")

_SCALAR = (int, float, str, np.number, np.bool_)
_PLAIN = frozenset((bool, int, float, str, type(None), type(ABSENT)))  # Such a value is its own cell.

Samples = list[list[list[Any]]]  # For each part: some learnt labels, and some group keys.


class Halves:
    """Checks a prediction alone, or a truth alone, against a template, and converts it to cells."""

    def __init__(self, template: Accumulator[Any]) -> None:
        self._trial, self._plan = template.empty_copy(), template._plan
        self.is_timed, self.is_grouped = self._plan.timed, self._plan.grouped
        self.has_units = self._plan.clustered
        self._kinds = [kind for kind, _ in self._plan.parts]
        every = [kind.labels for kind in self._kinds]
        self._declared = [labels for labels in every if labels.ids is not None]
        ignored = {labels.ignore_index for labels in every}
        known = self._declared[0].ids if self._declared else range(len(every) + 1)
        self._label = next((label for label in known or () if label not in ignored), 0)
        self._axis = next((kind.class_axis for kind in self._kinds if kind.class_axis is not None), None)

    def predictions(self, rows: int, y_pred: Any, *extras: Any) -> list[tuple[Cell, ...]]:
        """For each row, a cell for each of `ARGUMENTS`. Raises what `update` would, whatever the truth."""
        columns = [split(y_pred, "y_pred", rows)]
        options = _options(*extras)
        self._check(y_pred, options)
        # However the keys were given, they come back as values or tuples.
        options["group"] = read_extras(self._plan, None, None, None, None, options["group"]).groups
        columns += [split(value, name, rows) for name, value in options.items()]
        return list(zip(*columns, strict=True))

    def prediction(
        self, y_pred: Any, sample_weight: Any, mask: Any, group: Any, unit: Any
    ) -> tuple[Cell, ...]:
        """The same for a single row. Plain scalars, which services usually pass, need no arrays."""
        are_plain = {type(sample_weight), type(mask), type(group), type(unit)} <= _PLAIN
        if are_plain and isinstance(y_pred, _SCALAR):
            self._check(y_pred, _options(sample_weight, mask, group, unit))
            return to_cell(y_pred), sample_weight, mask, None if group is ABSENT else group, unit
        sample_weight, mask, unit = (
            None if value is None else stack([to_cell(value)], name)
            for name, value in (("sample_weight", sample_weight), ("mask", mask), ("unit", unit))
        )
        return self.predictions(1, stack([to_cell(y_pred)], "y_pred"), sample_weight, mask, group, unit)[0]

    def _check(self, y_pred: Any, options: dict[str, Any]) -> None:
        errors = []
        for truth in self._stand_ins(y_pred):
            try:
                return self._trial.update(truth, y_pred, **options)
            except InputError as error:
                errors.append(error)
        first = errors[0]
        if first.argument == "y_true":  # The prediction was used as the truth, so the fault is its own.
            first = InputError(first.reason.partition(";")[0], "y_pred", first.position)
        raise next((error for error in errors if error.argument not in (None, "y_true")), first) from None

    def _stand_ins(self, y_pred: Any) -> Iterable[Any]:
        """Placeholder truths, one of each shape that could go with these predictions."""
        itself = [] if self._declared else [y_pred]  # Where labels are learnt, it has their type.
        if isinstance(y_pred, _SCALAR):
            return *itself, self._label
        return chain(itself, self._shaped_like(y_pred))

    def _shaped_like(self, y_pred: Any) -> Iterator[Any]:
        try:
            shape = (y_pred if library_of(y_pred) == "scipy" else convert(y_pred)).shape
        except UNREADABLE:  # Its rows are sets, or differ in length.
            shape = None
        if any(kind.takes_ragged for kind in self._kinds):
            if shape is not None and len(shape) > 1 and library_of(y_pred) != "scipy":
                yield np.zeros(shape, np.uint8)
            yield [set()] * (len(y_pred) if shape is None else math.prod(shape[:1]))
        if shape is None:
            yield [[self._label] * len(row) for row in y_pred if hasattr(row, "__len__")]
        else:
            axis = (-1 if self._axis is None else self._axis) % max(len(shape), 1)
            for rows in [shape[:axis] + shape[axis + 1 :], shape] if len(shape) > 1 else [shape]:
                yield Column(np.zeros(rows, np.int64), [self._label])
        if shape is None or len(shape) > 1:  # Sequences, whose padding may be an ignored label.
            yield y_pred

    def truths(self, rows: int, y_true: Any) -> list[Cell]:
        if hasattr(type(y_true), "columns"):
            self._trial._truth_converters.read(y_true)  # It refuses columns that are in the wrong order.
        cells = split(y_true, "y_true", rows)
        return list(map(_whole, cells)) if {bool, float} & set(map(type, cells)) else cells

    def check_default(self, truth: Cell) -> None:
        key = stack([truth], "default")[0]
        for labels in self._declared if type(truth) in (int, float, str) else ():
            if labels.position(key) is None and key != labels.ignore_index:
                raise ValueError(f"default: {why_no_class(key, labels, 'y_true').partition(';')[0]}")


def _options(sample_weight: Any, mask: Any, group: Any, unit: Any) -> dict[str, Any]:
    return {"sample_weight": sample_weight, "mask": mask, "group": group, "unit": unit}


def to_truth(y_true: Any) -> Cell:
    """The cell for one row's truth."""
    return _whole(to_cell(y_true))


def _whole(cell: Cell) -> Cell:
    """Normalise 1.0 and True to 1, so that sending another spelling does not count as a correction."""
    return key if type(cell) in (bool, float) and not isinstance(key := to_key(cell), NotALabel) else cell


def read_ids(ids: Any) -> tuple[list[str], bool]:
    """Each as text, and whether there is just one, outside any container."""
    if type(ids) in (int, str) and isinstance(key := to_key(ids), int | str):
        return [str(key)], True
    if type(ids) is list and (keys := to_keys(ids)) is ids:
        return list(map(str, keys)), False
    values = to_values(ids, "ids")
    if len(values.shape) > 1:
        raise InputError(f"its shape is {values.shape}: give one integer or string per row", "ids")
    flat = values.reshape((-1,))
    given = [flat.keys[code] for code in flat.codes.tolist()] if isinstance(flat, Column) else flat
    # A narrow float may have been rounded to another row's id, and 64-bit ones are checked as keys.
    if not isinstance(flat, Column) and flat.dtype.char not in "bBhHiIlLqQd":
        raise InputError(f"ids are integers or strings, not {flat.dtype}", "ids")
    keys = to_keys(given.tolist() if isinstance(given, np.ndarray) else given)
    for row, key in enumerate(keys):
        if key is None or isinstance(key, NotALabel):
            raise InputError(
                f"{show(given[row])} is a missing value" if key is None else key.reason, "ids", (row,)
            )
    return list(map(str, keys)), not values.shape


def read_times(time: Any, rows: int) -> list[int]:
    """In microseconds, and refused as a window would."""
    extras, counted = Extras.read(None, None, time, None), np.zeros(rows, np.int64)
    times = steps_of(extras, (rows,), counted, 1, clock.time()).tolist()
    return times if len(times) == rows else times * rows


def seen_from(counts: Accumulator[Any], now: float, provisional: bool) -> Accumulator[Any]:
    """The same counts, with windows that end at that Unix time, and perhaps marked as provisional."""
    plan = counts._plan.seen_from(Vantage(now if counts._plan.timed else None, provisional))
    return counts._of(plan, counts._tallies())


def with_keys_of(counts: Accumulator[Any], samples: Samples) -> Samples:
    """Add a sample of each type of key in `counts`. Raises `MergeError` if they could not be merged.

    Counts that all pass with the same samples can be merged with each other.
    """
    found = []
    for at, ((_, layout), tally) in enumerate(zip(counts._plan.parts, counts._tallies(), strict=True)):
        pairs = zip(samples[at] if samples else ((), ()), (tally.labels, tally.groups), strict=True)
        labels, groups = (list({_types(key): key for key in (*new, *known)}.values()) for known, new in pairs)
        limits.check(layout, tally, tally._replace(labels=labels, groups=groups), True, (0, 0))
        found.append([labels, groups])
    return found


def _types(key: Any) -> Any:
    return tuple(map(type, key)) if type(key) is tuple else type(key)
