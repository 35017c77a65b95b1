"""The form of a small call: its arguments' types and trailing shapes, which decide what it means.

Once the general route has accepted a form, a call of that form can be refused only for its values.
"""

import math
from collections.abc import Sequence
from operator import length_hint
from typing import Any

import numpy as np
from numpy import ndarray

from streameval.accumulators.lanes import (
    KEYS,
    SCALARS,
    Keys,
    Lane,
    Numbers,
    OneKey,
    OneNumber,
    Tags,
    are_sets,
    is_tuple_key,
)
from streameval.accumulators.plan import Plan, Span
from streameval.inputs.arrays import KERNEL_TYPES
from streameval.inputs.batch import ABSENT, EXACT_FLOATS, Batch
from streameval.inputs.views import Categories
from streameval.kernels import AT_ONCE, MAX_WEIGHT
from streameval.state.part import Part

TRUTH, PRED, WEIGHTS, MASK, TIME, GROUP = range(6)  # The arguments, in the order of `Batch`.

_MOST_ROWS, _MOST_VALUES = 2**16, 2**17  # That wait in a lane; a call brings at most a quarter.
_COLUMNS = frozenset((ndarray, list, Categories))
_MOST_KEYS = 2**14
_NUMBERS = frozenset((int, float, np.int64, np.float64))
_SCORES = frozenset((float, np.float64, np.float32))


def name_of(arguments: Sequence[Any]) -> tuple[Any, ...] | None:
    """What calls of one form share, or None for a call that cannot wait."""
    name: list[Any] = []
    truth = arguments[TRUTH]
    lone_row = type(truth) in SCALARS
    if not (lone_row or (type(truth) in _COLUMNS and 0 < length_hint(truth) <= AT_ONCE)):
        return None
    for argument, value in enumerate(arguments):
        if _is_single(argument, value):
            name.append(type(value))
        elif type(value) not in _COLUMNS or (type(value) is ndarray and not _is_small(value)):
            return None
        elif type(value) is ndarray and value.dtype in KERNEL_TYPES:
            name.append((value.dtype, value.shape if lone_row else value.shape[1:]))
        else:
            name.append(getattr(value, "ndim", 1))
    return tuple(name)


def _is_small(values: Any) -> bool:
    return values.ndim in (1, 2) and values.size <= _MOST_VALUES // 4


def _is_single(argument: int, value: Any) -> bool:
    return type(value) in KEYS or (argument == GROUP and (value is ABSENT or is_tuple_key(value)))


class Form:
    """The first `rows` rows of its lanes are waiting."""

    def __init__(self, lanes: dict[int, Lane], lone_row: bool) -> None:
        self.lanes, self.rows, self._capacity, self._lone_row = lanes, 0, 0, lone_row
        self._puts = [(argument, lane.put) for argument, lane in lanes.items()]
        self._absent = [argument for argument in range(GROUP) if argument not in lanes]
        self._most_rows = min(_MOST_ROWS, _MOST_VALUES // max(lane.width for lane in lanes.values()))

    @classmethod
    def of(
        cls, plan: Plan, parts: Sequence[Part], arguments: Sequence[Any], old: "Form | None"
    ) -> "Form | None":
        """For a call that was accepted; it keeps the keys that `old` has learnt. None if it cannot wait."""
        lone_row, lanes = type(arguments[TRUTH]) in SCALARS, {}
        if (spans := _spans(plan, parts, arguments, lone_row)) is None:
            return None
        needed = {PRED: True, TIME: plan.timed, GROUP: plan.grouped}  # For these, None is a value.
        for argument, (value, span) in enumerate(zip(arguments, spans, strict=True)):
            if needed.get(argument, value is not None):
                lane = _lane(argument, value, span, lone_row)
                if lane is None:
                    return None
                earlier = old.lanes.get(argument) if old else None
                if isinstance(lane, Keys) and isinstance(earlier, Keys):
                    lane.codes = earlier.codes
                lanes[argument] = lane
        return cls(lanes, lone_row)

    def learn(self, arguments: Sequence[Any]) -> None:
        """From a call of this form, all of whose rows were counted."""
        for argument, lane in self.lanes.items():
            if isinstance(lane, Keys):
                if len(lane.codes) > _MOST_KEYS:  # Off-list answers, for one, never end.
                    lane.codes.clear()
                lane.learn(arguments[argument])

    def hold(self, arguments: Sequence[Any], now: float) -> bool:
        start = self.rows
        try:
            stop = start + (1 if self._lone_row else len(arguments[TRUTH]))
        except (TypeError, ValueError):
            return False
        if not start < stop <= self._capacity and not self._grow(start, stop):
            return False
        for argument in self._absent:
            if arguments[argument] is not None:
                return False
        for argument, put in self._puts:
            if not put(arguments[argument], start, stop, now):
                return False
        self.rows = stop
        return True

    def _grow(self, start: int, stop: int) -> bool:
        """Make room, unless the call is too large or the form is full."""
        if not 0 < stop - start <= self._most_rows // 4 or stop > self._most_rows:
            return False
        capacity = min(4 * stop, self._most_rows)
        for lane in self.lanes.values():
            lane.grow(capacity)
        self._capacity = capacity
        return True

    def batch(self) -> Batch:
        arguments = [None] * GROUP + [ABSENT]
        for argument, lane in self.lanes.items():
            arguments[argument] = lane.take(self.rows)
        return Batch(*arguments)


def _spans(plan: Plan, parts: Sequence[Part], arguments: Sequence[Any], lone_row: bool) -> list[Any] | None:
    """For each argument, the numbers that every part is sure to accept; None where they are no span."""
    shapes = (value.shape if type(value) is ndarray else () for value in arguments[:WEIGHTS])
    truth, pred = ((1, *(shape if lone_row else shape[1:])) for shape in shapes)
    by_leaf = [leaf.spans(part, truth, pred) for (leaf, _), part in zip(plan.parts, parts, strict=True)]
    if are_sets(arguments[TRUTH]) and are_sets(arguments[PRED]):  # Only multilabel leaves accept them.
        by_leaf = [(None, None)]
    if plan.class_axes != {None} or len(pred) > 2 or None in by_leaf:
        return None
    groups = [part.indexes[1].own_codes for part in parts if part.layout.max_groups]
    allowed: tuple[Sequence[Any], ...] = (
        *zip(*by_leaf, strict=True),
        [Span(0, MAX_WEIGHT)],
        [Span(0, 1, whole=True)],
        [Span(0, math.inf)],
        [Span(0, len(keys) - 1, whole=True) if keys else None for keys in groups],
    )
    return [_common(spans) if spans and None not in spans else None for spans in allowed]


def _common(spans: Sequence[Span]) -> Span:
    lows, highs, wholes, others = zip(*spans, strict=True)
    also = others[0] if len(set(others)) == 1 and abs(others[0]) <= EXACT_FLOATS else math.nan
    return Span(float(max(lows)), float(min(highs)), any(wholes), float(also))


def _lane(argument: int, value: Any, span: Span | None, lone_row: bool) -> Lane | None:
    is_key = argument in (TRUTH, PRED, GROUP) and (span is None or span.whole)
    if _is_single(argument, value):
        if argument == MASK or (argument == PRED and not lone_row):
            return None
        if is_key or span is None:
            return OneKey()
        if argument != PRED:
            return OneNumber(_NUMBERS, float, span, argument == TIME)
        kind = type(value)  # A score's type decides how a threshold is rounded.
        return OneNumber(frozenset([kind]), kind, span, False) if kind in _SCORES else None
    if lone_row and argument != PRED:
        return None
    if are_sets(value):
        return Tags()
    if span is None or type(value) is not ndarray or value.dtype not in KERNEL_TYPES:
        return Keys() if is_key and not lone_row and getattr(value, "ndim", 1) == 1 else None
    if (argument > PRED and value.ndim > 1) or (argument, value.dtype.kind) == (TIME, "b"):
        return None
    if value.dtype.kind != "f":  # Larger integers are refused as scores.
        span = span._replace(low=max(span.low, -EXACT_FLOATS * 1.0), high=min(span.high, EXACT_FLOATS * 1.0))
    return Numbers(value, span, argument == TIME, lone_row)
