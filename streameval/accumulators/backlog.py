"""Scalar rows and small batches wait here, to be counted as one batch before anything else happens.

Only what cannot be refused may wait: a scalar that the general route has already accepted, or an array of
an accepted form whose values lie in its spans.
"""

import itertools
import math
import operator
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from streameval.accumulators import staging
from streameval.accumulators.forms import GROUP, TIME, Form
from streameval.accumulators.plan import Plan
from streameval.inputs.arrays import view
from streameval.inputs.batch import ABSENT, Batch
from streameval.inputs.times import MOST_SECONDS_AHEAD
from streameval.kernels import MAX_WEIGHT
from streameval.state.part import Part, Reading
from streameval.state.table import Operation

SCALARS = frozenset((int, bool, str, float, *(np.dtype(code).type for code in "?bhilqBHIfdU")))
_SINGLE = SCALARS | {type(None), type(ABSENT)}
_NUMBERS = frozenset((int, float, np.int64, np.float64))
_SCORES = frozenset((float, np.float64, np.float32))
_ROOM = 2**15  # In predicted values; each call takes some besides.
_A_CALL = 32
_TEXTS = Form((), [])
_MOST_REMEMBERED = 2**14
_HAS_GIL = getattr(sys, "_is_gil_enabled", lambda: True)


class Backlog:
    """Guarded by its accumulator's lock, but for one thing.

    A pair in `repeats` may be counted by `repeats[truth][prediction] += 1` without the lock: the
    interpreter does not switch threads within that statement. Only a bare matrix of labels has any.
    """

    def __init__(self, plan: Plan) -> None:
        self.repeats: dict[Any, dict[Any, int]] = {}
        self._closed_repeats: list[dict[Any, dict[Any, int]]] = []
        self._waiting: list[tuple[Any, ...]] = []  # What makes calls alike, then their six arguments.
        self._plan, self._room = plan, _ROOM
        self.forget()

    def __bool__(self) -> bool:
        return bool(self._waiting or self.repeats or self._closed_repeats)

    def forget(self) -> None:
        self._truths: set[Any] = set()
        self._predictions: set[Any] = set()
        self._groups: set[Any] = set() if self._plan.grouped else {ABSENT, None}
        self._lowest, self._highest = math.inf, -math.inf
        self._forms: dict[Any, Form | None] = {}
        self._key_counts: list[tuple[int, int]] = []

    def remember(self, arguments: Sequence[Any], parts: Sequence[Part], rows: int) -> None:
        """Learn from a call of which every member has counted at least `rows` rows."""
        truth, pred, group = arguments[0], arguments[1], arguments[GROUP]
        if max(map(len, (self._truths, self._predictions, self._groups, self._forms))) > _MOST_REMEMBERED:
            self.forget()  # Off-list answers, for one, never end.
        if type(group) in _SINGLE:
            self._groups.add(group)
        if type(truth) in SCALARS and type(pred) in SCALARS:
            self._truths.add(truth)
            if not self._plan.takes_one_score:
                self._predictions.add(pred)
            elif type(pred) in _SCORES:
                self._lowest, self._highest = min(self._lowest, float(pred)), max(self._highest, float(pred))
        elif _are_texts(arguments):
            if rows == len(truth):  # A row that was dropped was not judged.
                self._truths.update(truth)
                self._predictions.update(pred)
        elif found := _as_small_arrays(arguments):
            if (key_counts := [part.key_counts for part in parts]) != self._key_counts:
                self._forms, self._key_counts = {}, key_counts  # Their spans have grown.
            if found[0] not in self._forms:
                self._forms[found[0]] = Form.of(self._plan, parts, found[1])

    def hold_row(self, truth: Any, pred: Any, weight: Any, time: Any, group: Any, now: float) -> bool:
        if self._plan.takes_one_score:
            known = type(pred) in _SCORES and self._lowest <= float(pred) <= self._highest
        else:
            known = pred in self._predictions
        weighable = weight is None or (type(weight) in _NUMBERS and 0 <= weight <= MAX_WEIGHT)
        if not (known and weighable and truth in self._truths and self._room > 0):
            return False
        if not (self._is_time(time, now) and type(group) in _SINGLE and group in self._groups):
            return False
        if weight is None and self._predictions and self._plan.kind == "ConfusionMatrix" and _HAS_GIL():
            self._room -= 1
            self.repeats.setdefault(truth, {}).setdefault(pred, 0)
            self.repeats[truth][pred] += 1
            return True
        self._room -= _A_CALL
        alike = weight is None, type(pred)
        self._waiting.append((alike, truth, pred, weight, None, now if time is None else time, group))
        return True

    def hold_batch(self, arguments: Sequence[Any], now: float) -> bool:
        if type(arguments[0]) is list and _are_texts(arguments):
            return self._hold_texts(arguments, now)
        found = self._forms and self._room > 0 and _as_small_arrays(arguments)
        if not found or (form := self._forms.get(found[0])) is None:
            return False
        held = found[1]
        time, group = held[TIME], held[GROUP]
        if type(group) is not ndarray and group not in self._groups:
            return False
        if type(time) is not ndarray:
            if not self._is_time(time, now):
                return False
            held[TIME] = now if time is None else time
        for argument, dtype, within, (low, high, whole, also) in form.checks:
            held[argument] = copy = held[argument].astype(dtype, "C")
            if not within(
                copy.ravel(), low, now + MOST_SECONDS_AHEAD if argument == TIME else high, whole, also
            ):
                return False
        self._room -= held[1].size + _A_CALL
        self._waiting.append((form, *held))
        return True

    def _hold_texts(self, arguments: Sequence[Any], now: float) -> bool:
        truth, pred, _, _, time, group = arguments
        try:
            known = (
                self._truths.issuperset(truth)
                and self._predictions.issuperset(pred)
                and group in self._groups
            )
        except TypeError:
            return False
        if not (known and self._room > 0 and self._is_time(time, now)):
            return False
        self._room -= len(truth) + _A_CALL
        self._waiting.append((_TEXTS, truth[:], pred[:], None, None, now if time is None else time, group))
        return True

    def _is_time(self, time: Any, now: float) -> bool:
        return time is None or (
            self._plan.timed and type(time) in _NUMBERS and 0 <= time <= now + MOST_SECONDS_AHEAD
        )

    def readings(self) -> Iterator[tuple[list[Reading], Operation]]:
        """Each waiting batch, and the operation that removes it from here."""
        plan, self._room = self._plan, _ROOM
        if self.repeats:
            self._closed_repeats, self.repeats = [*self._closed_repeats, self.repeats], {}
        while self._closed_repeats:
            pairs = [(t, p, n) for t, counts in self._closed_repeats[-1].items() for p, n in counts.items()]
            truths, predictions, repeats = zip(*pairs, strict=True) if pairs else ((), (), ())
            [reading] = staging.read(plan, Batch(truths, predictions, None, None, None, ABSENT), 0)
            tables = [cells._replace(amounts=np.array(repeats)[:, None]) for cells in reading.tables]
            yield [reading._replace(tables=tables)], (self._closed_repeats.pop,)
        for alike, calls in itertools.groupby(list(self._waiting), key=operator.itemgetter(0)):
            columns: list[Any] = list(zip(*calls, strict=True))[1:]
            if isinstance(alike, Form):
                truth, pred, weights, mask, time, group = alike.join(columns, plan)
                if alike is _TEXTS:
                    truth, pred = (list(itertools.chain.from_iterable(column)) for column in columns[:2])
            else:
                truth, pred, weights, mask = *columns[:2], None if alike[0] else columns[2], None
                time, group = np.array(columns[TIME], np.float64), list(columns[GROUP])
            batch = Batch(
                truth, pred, weights, mask, time if plan.timed else None, group if plan.grouped else ABSENT
            )
            latest = float(time.max()) if plan.timed else 0.0  # The clock may have been set back since.
            yield staging.read(plan, batch, latest), (self._waiting.__delitem__, slice(len(columns[0])))


def _are_texts(arguments: Sequence[Any]) -> bool:
    """Two short lists that start with strings, with no weights or mask, and one time and group."""
    truth, pred, weights, mask, time, group = arguments
    if type(truth) is not list or type(pred) is not list or not 0 < len(truth) == len(pred) <= _ROOM // 8:
        return False
    return (
        type(truth[0]) is type(pred[0]) is str
        and weights is mask is None
        and {type(time), type(group)} <= _SINGLE
    )


def _as_small_arrays(arguments: Sequence[Any]) -> tuple[Any, list[Any]] | None:
    """The key of their form, and the arguments as single values or arrays of one length."""
    truth = arguments[0]
    try:
        rows = (len(truth),)
    except (TypeError, ValueError):
        return None
    if not 0 < rows[0] <= _ROOM // 8 or type(truth) in _SINGLE or type(arguments[1]) in _SINGLE:
        return None
    key: list[Any] = []
    found = []
    for value in arguments:
        if type(value) in _SINGLE:
            key.append(value is None)
        else:
            if type(value) is not ndarray and (type(value) is tuple or (value := view(value)) is None):
                return None
            shape = value.shape
            if shape[:1] != rows or value.size > _ROOM // 4:
                return None
            key.append((value.dtype, shape[1:]))
        found.append(value)
    return tuple(key), found
