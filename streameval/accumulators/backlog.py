"""The shortcut for scalar rows: they wait, to be counted as one batch before anything else happens.

A row may wait only if the general route has already accepted each of its values, so it cannot be refused.
"""

import itertools
import math
import operator
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from streameval.accumulators import staging
from streameval.accumulators.plan import Plan
from streameval.inputs.batch import ABSENT, MAX_WEIGHT, Batch
from streameval.inputs.times import MOST_SECONDS_AHEAD
from streameval.state.part import Reading
from streameval.state.table import Operation

SCALARS = frozenset((int, bool, str, float, *(np.dtype(code).type for code in "?bhilqBHIfdU")))
_NUMBERS = frozenset((int, float, np.int64, np.float64))
_SCORES = frozenset((float, np.float64, np.float32))
_MOST_WAITING = 2048
_HAS_GIL = getattr(sys, "_is_gil_enabled", lambda: True)


class Backlog:
    """Guarded by its accumulator's lock, but for one thing.

    A pair in `repeats` may be counted by `repeats[truth][prediction] += 1` without the lock: the
    interpreter does not switch threads within that statement. Only a bare matrix of labels has any.
    """

    def __init__(self, plan: Plan) -> None:
        self.rows: list[tuple[Any, ...]] = []
        self.repeats: dict[Any, dict[Any, int]] = {}
        self._closed_repeats: list[dict[Any, dict[Any, int]]] = []
        self._plan, self._scored = plan, plan.takes_one_score
        self._may_repeat = plan.kind == "ConfusionMatrix" and not self._scored and _HAS_GIL()
        self.forget()

    def forget(self) -> None:
        self._truths: set[Any] = set()
        self._predictions: set[Any] = set()
        self._groups: set[Any] = set() if self._plan.grouped else {ABSENT, None}
        self._lowest, self._highest = math.inf, -math.inf

    def remember(self, batch: Batch) -> None:
        """Note the values of a scalar row that every member has counted."""
        self._truths.add(batch.y_true)
        if type(batch.group) in SCALARS or batch.group is None:
            self._groups.add(batch.group)
        if not self._scored:
            self._predictions.add(batch.y_pred)
        elif type(batch.y_pred) in _SCORES:
            self._lowest, self._highest = (
                min(self._lowest, float(batch.y_pred)),
                max(self._highest, float(batch.y_pred)),
            )

    def hold(self, truth: Any, pred: Any, weight: Any, time: Any, group: Any, now: float) -> bool:
        if self._scored:
            known = type(pred) in _SCORES and self._lowest <= float(pred) <= self._highest
        else:
            known = pred in self._predictions
        if (
            not (known and truth in self._truths and len(self.rows) < _MOST_WAITING)
            or not ((type(group) in SCALARS or group is ABSENT or group is None) and group in self._groups)
            or not (weight is None or (type(weight) in _NUMBERS and 0 <= weight <= MAX_WEIGHT))
            or not (
                time is None
                or (self._plan.timed and type(time) in _NUMBERS and 0 <= time <= now + MOST_SECONDS_AHEAD)
            )
        ):
            return False
        if self._may_repeat and weight is None:
            self.repeats.setdefault(truth, {}).setdefault(pred, 0)
            self.repeats[truth][pred] += 1
        else:
            self.rows.append(
                (weight is None, type(pred), truth, pred, weight, now if time is None else time, group)
            )
        return True

    def __bool__(self) -> bool:
        return bool(self.rows or self.repeats or self._closed_repeats)

    def readings(self) -> Iterator[tuple[list[Reading], Operation]]:
        """Each waiting batch, and the operation that removes it from here."""
        if self.repeats:
            self._closed_repeats, self.repeats = [*self._closed_repeats, self.repeats], {}
        while self._closed_repeats:
            pairs = [(t, p, n) for t, counts in self._closed_repeats[-1].items() for p, n in counts.items()]
            truth, pred, repeats = zip(*pairs, strict=True) if pairs else ((), (), ())
            [reading] = staging.read(self._plan, Batch(truth, pred, None, None, None, ABSENT), 0)
            tables = [cells._replace(amounts=np.array(repeats)[:, None]) for cells in reading.tables]
            yield [reading._replace(tables=tables)], (self._closed_repeats.pop,)
        for (unweighted, _), run in itertools.groupby(list(self.rows), key=operator.itemgetter(0, 1)):
            _, _, truth, pred, weights, times, groups = zip(*run, strict=True)
            time, group = times if self._plan.timed else None, list(groups) if self._plan.grouped else ABSENT
            batch = Batch(truth, pred, None if unweighted else weights, None, time, group)
            yield staging.read(self._plan, batch, max(times)), (self.rows.__delitem__, slice(len(truth)))
