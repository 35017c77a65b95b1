"""A lane holds one argument of the waiting calls, and takes only values that are sure to be accepted.

`put(value, start, stop, now)` writes those rows, or returns False. Rows count once their form says so.
"""

import functools
import math
from typing import Any

import numpy as np
from numpy import ndarray

from streameval import kernels
from streameval.accumulators.plan import Span
from streameval.inputs.arrays import KERNEL_TYPES, READY, for_kernels
from streameval.inputs.batch import EXACT_FLOATS
from streameval.inputs.times import MOST_SECONDS_AHEAD
from streameval.inputs.views import MOST_LISTED, Categories
from streameval.state.entries import Array
from streameval.state.keys import Column, look_up

SCALARS = frozenset((int, bool, str, float, *(np.dtype(code).type for code in "?bhilqBHIfdU")))
KEYS = SCALARS | {type(None)}
_MOST_SETS = 16  # Copying more takes longer than counting them.
_SETS = frozenset((set, frozenset))


class Lane:
    def __init__(self, dtype: Any, trailing: tuple[int, ...] = ()) -> None:
        self._trailing, self.width = trailing, math.prod(trailing)
        self._use(np.empty(0, dtype))

    def _use(self, values: Array) -> None:
        self._values, self._items = values, values.data  # A memoryview sets one item sooner.

    def _fill(self, item: Any, start: int, stop: int) -> None:
        if stop - start == 1:
            self._items[start] = item
        else:
            self._values[start:stop] = item

    def grow(self, rows: int) -> None:
        values = np.empty(max(rows * self.width, len(self._values)), self._values.dtype)
        values[: len(self._values)] = self._values
        self._use(values)

    def put(self, value: Any, start: int, stop: int, now: float) -> bool:
        raise NotImplementedError

    def take(self, rows: int) -> Any:
        return self._values[: rows * self.width].reshape(rows, *self._trailing)


class Numbers(Lane):
    """Arrays like one that was accepted. In a `lone_row`, they lack the axis of rows."""

    def __init__(self, like: Array, span: Span, is_time: bool, lone_row: bool) -> None:
        self._dtype, self._span, self._is_time, self._lone_row = like.dtype, span, is_time, lone_row
        stored = ready = KERNEL_TYPES[like.dtype]
        self._is_ready = like.dtype in READY
        if span.whole and math.isnan(span.also):  # Narrow labels are counted sooner.
            stored = np.dtype(np.uint8 if span.high < 2**8 else np.int32)
        super().__init__(stored, like.shape[not lone_row :])
        self._keep = _keep_for(ready, stored)

    def put(self, value: Any, start: int, stop: int, now: float) -> bool:
        if type(value) is not ndarray or value.dtype != self._dtype:
            return False
        if value.shape != (self._trailing if self._lone_row else (stop - start, *self._trailing)):
            return False
        low, high, whole, also = self._span
        return self._keep(
            value.ravel() if self._is_ready else for_kernels(value).ravel(),
            low,
            now + MOST_SECONDS_AHEAD if self._is_time else high,
            whole,
            also,
            self._values,
            start * self.width,
        )

    def take(self, rows: int) -> Any:
        held = super().take(rows)
        return held.astype("f2") if self._dtype.char == "e" and held.dtype.char == "f" else held


@functools.cache
def _keep_for(given: Any, stored: Any) -> Any:
    return kernels.tables.keep.entry(np.zeros(0, given), *Span(0.0, 0.0), np.zeros(0, stored), 0)


class OneNumber(Lane):
    """One value for all of a call's rows, of one of `types`. For a time, None is now."""

    def __init__(self, types: frozenset[type], dtype: Any, span: Span, is_time: bool) -> None:
        super().__init__(dtype)
        self._types, self._low, self._high, self._is_time = types, span.low, span.high, is_time

    def put(self, value: Any, start: int, stop: int, now: float) -> bool:
        if value is None and self._is_time:
            value = now
        elif type(value) not in self._types:
            return False
        elif type(value) is not int:
            value = float(value)  # NumPy would round the bounds to a narrower type.
        if not self._low <= value <= (now + MOST_SECONDS_AHEAD if self._is_time else self._high):
            return False
        self._fill(value, start, stop)
        return True


class Keys(Lane):
    """Labels or groups, each of which has been accepted in this form before."""

    def __init__(self) -> None:
        super().__init__(np.int32)
        self.codes: dict[Any, int] = {}

    def learn(self, value: Any) -> None:
        items = as_list(value) or []
        for key in set(items).difference(self.codes) if set(map(type, items)) <= KEYS else ():
            self._learn_one(key)

    def _learn_one(self, key: Any) -> None:
        if not any(map(_equals_a_refused_float, key if type(key) is tuple else (key,))):
            self.codes.setdefault(key, len(self.codes))

    def put(self, value: Any, start: int, stop: int, now: float) -> bool:
        items = value if type(value) is list else as_list(value)
        if items is None or len(items) != stop - start:
            return False
        try:
            if stop - start == 1:
                self._items[start] = self.codes[items[0]]
            else:
                self._items.cast("B")[4 * start : 4 * stop] = look_up(self.codes, items)
        except (KeyError, TypeError):
            return False
        return True

    def take(self, rows: int) -> Any:
        return Column(self._values[:rows], list(self.codes), tight=False)


class OneKey(Keys):
    """One key for all of a call's rows."""

    def learn(self, value: Any) -> None:
        self._learn_one(value)

    def put(self, value: Any, start: int, stop: int, now: float) -> bool:
        code = self.codes.get(value) if type(value) in KEYS or is_tuple_key(value) else None
        if code is None:
            return False
        self._fill(code, start, stop)
        return True


class Tags(Keys):
    """Multilabel rows given as sets."""

    def __init__(self) -> None:
        super().__init__()
        self._rows: list[frozenset[Any]] = []
        self.width = 128  # A set takes the memory of about so many numbers.

    def grow(self, rows: int) -> None:
        """A list grows by itself."""

    def learn(self, value: Any) -> None:
        if are_sets(value):
            super().learn(list(frozenset().union(*value)))

    def put(self, value: Any, start: int, stop: int, now: float) -> bool:
        if not are_sets(value) or len(value) != stop - start:
            return False
        self._rows[start:] = rows = list(map(frozenset, value))
        tags = frozenset().union(*rows)
        return len(tags) <= self.width and self.codes.keys() >= tags and KEYS.issuperset(map(type, tags))

    def take(self, rows: int) -> Any:
        return self._rows[:rows]


def _equals_a_refused_float(key: Any) -> bool:
    """Such a float may be a neighbouring id, rounded, and a dict would take it for this one."""
    return isinstance(key, int | np.integer) and abs(int(key)) > EXACT_FLOATS and float(key) == int(key)


def are_sets(value: Any) -> bool:
    return type(value) is list and len(value) <= _MOST_SETS and _SETS.issuperset(map(type, value))


def is_tuple_key(value: Any) -> bool:
    return type(value) is tuple and KEYS.issuperset(map(type, value))


def as_list(value: Any) -> Any:
    """None for what is no short, flat column of keys."""
    if type(value) is ndarray:
        is_column = value.ndim == 1 and value.dtype.kind in "UOTiubf"
        return value.tolist() if is_column and len(value) <= MOST_LISTED else None
    if type(value) is Categories and len(value) <= MOST_LISTED:
        return [value.keys[code] for code in value.codes.tolist()]
    return value if type(value) is list else None
