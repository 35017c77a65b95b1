"""Predictions and truths that come apart, judged by the rules of `update` as far as one half allows."""

import time as clock
from collections.abc import Callable, Iterator, Sequence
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

Samples = list[list[list[Any]]]  # For each part: some learnt labels, and some group keys.


class Halves:
    """What a template makes of a prediction alone, or of a truth alone."""

    def __init__(self, template: Accumulator[Any]) -> None:
        self._trial, self._plan = template.empty_copy(), template._plan
        self.is_timed, self.is_grouped = self._plan.timed, self._plan.grouped
        self.has_units = getattr(self._plan, "clustered", False)
        self._kinds = [kind for kind, _ in self._plan.parts]
        every = [kind.labels for kind in self._kinds]
        self._declared = [labels for labels in every if labels.ids is not None]
        ignored = {labels.ignore_index for labels in every}
        known = self._declared[0].ids if self._declared else range(len(every) + 1)
        self._label = next((label for label in known or () if label not in ignored), 0)
        self._axis = next((kind.class_axis for kind in self._kinds if kind.class_axis is not None), None)

    def check_prediction(self, y_pred: Any, options: dict[str, Any]) -> None:
        """Raise what `update` would for this batch, unless some truth could go with it."""
        errors = []
        for truth in self._stand_ins(y_pred):
            try:
                return self._trial.update(truth, y_pred, **options)
            except InputError as error:
                errors.append(error)
        raise next((error for error in errors if error.argument not in (None, "y_true")), errors[0]) from None

    def _stand_ins(self, y_pred: Any) -> Iterator[Any]:
        """A truth of each shape that such predictions may have."""
        if type(y_pred) in (int, float, str):
            yield from (self._label,) if self._declared else (y_pred, self._label)
            return
        try:
            shape = y_pred.shape if hasattr(y_pred, "shape") else convert(y_pred).shape
        except UNREADABLE:
            shape = None
        if not self._declared:
            yield y_pred
        if any(kind.takes_ragged for kind in self._kinds):
            if shape is not None and len(shape) > 1 and library_of(y_pred) != "scipy":
                yield np.zeros(shape, np.uint8)
            yield [set()] * (shape[0] if shape else len(y_pred))
        if shape is None:
            yield y_pred
            return
        axis = 1 if self._axis is None else self._axis % max(len(shape), 1)
        for rows in (*shape[:axis], *shape[axis + 1 :]), tuple(shape):
            yield (
                Column(np.zeros(rows, np.int8), [self._label])
                if type(self._label) is str
                else np.full(rows, self._label)
            )

    def keys_of(self, group: Any, rows: int) -> list[Cell]:
        """However the keys were given, they come back as the values or tuples that `update` takes too."""
        return split(read_extras(self._plan, None, None, None, None, group).groups, "group", rows)

    def truths(self, y_true: Any, rows: int) -> list[Cell]:
        if hasattr(type(y_true), "columns"):
            self._trial._truth_converters.read(y_true)  # It refuses columns that are in the wrong order.
        return list(map(as_truth, split(y_true, "y_true", rows)))

    def check_default(self, truth: Cell) -> None:
        key = stack([truth], "default")[0]
        for labels in self._declared if type(truth) in (int, float, str) else ():
            if labels.position(key) is None and key != labels.ignore_index:
                raise ValueError(f"default: {why_no_class(key, labels, 'y_true').partition(';')[0]}")


def as_truth(cell: Cell) -> Cell:
    """1, 1.0 and True are one label, and so one is no correction of another."""
    if type(cell) in (bool, float) and not isinstance(key := to_key(cell), NotALabel):
        return key
    return cell


def read_ids(ids: Any) -> tuple[list[str], bool]:
    """Each as text, and whether there is just one, outside any container."""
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
    extras, counted = Extras.read(None, None, time, ABSENT, False), np.zeros(rows, np.int64)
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
