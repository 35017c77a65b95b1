"""What the snapshot of a `Clustered` has beside its counts: the same snapshot without some of its units."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streameval.forks import import_late
from streameval.metrics import jackknife
from streameval.snapshots.registry import Query, UnknownName

LEAST_UNITS = 10
_HALVINGS = 8


class LeftOut(NamedTuple):
    """For each occupied bucket: a metric's value without it, and how many rows of it the metric rests on.

    Without a number of `buckets`, the keys are the units themselves. Noise may have added `bias`.
    """

    values: dict[Any, float]
    rows: dict[Any, float]
    buckets: int | None
    bias: float = 0.0

    @property
    def shortage(self) -> str | None:
        """Why no interval can be had, if that is so."""
        units = sum(rows > 0 for rows in self.rows.values())
        if units < LEAST_UNITS:
            return f"too few units: the value rests on about {units}, and an interval needs {LEAST_UNITS}"
        if not all(map(math.isfinite, self.values.values())):
            return "too few units: without one of them there is no value"
        return None

    def spread(self) -> jackknife.Spread:
        values, rows = (np.array(list(own.values()), float) for own in (self.values, self.rows))
        return jackknife.spread(values, rows, self.buckets)


class Units(NamedTuple):
    """`without` gives the snapshot less some of the `occupied` buckets, of which there may be `buckets`."""

    buckets: int
    occupied: Sequence[int]
    without: Callable[[Sequence[int]], Any]

    def then(self, derive: Callable[[Any], Any]) -> "Units":
        """For a snapshot that was derived from this one."""
        return self._replace(without=partial(_derived, derive, self.without))

    def left_out(self, whole: Any, query: Query) -> LeftOut:
        values, rows, evidence = {}, {}, whole._evidence(query)
        for bucket in self.occupied:
            rest = self.without([bucket])
            values[bucket] = _value(rest, query)
            is_lost = math.isnan(values[bucket])
            rows[bucket] = evidence if is_lost else abs(evidence - rest._evidence(query))
        found = LeftOut(values, rows, self.buckets)
        if query.metric.jackknife != "biased" or found.shortage:
            return found
        random = import_late("numpy.random").default_rng(0)
        halves = [
            half for _ in range(_HALVINGS) for half in np.array_split(random.permutation(self.occupied), 2)
        ]
        of_halves = np.array([_value(self.without(half.tolist()), query) for half in halves])
        return found._replace(bias=jackknife.upward_bias(query(whole), of_halves[np.isfinite(of_halves)]))


def _derived(
    derive: Callable[[Any], Any], without: Callable[[Sequence[int]], Any], buckets: Sequence[int]
) -> Any:
    return derive(without(buckets))


def _value(snapshot: Any, query: Query) -> float:
    try:
        return float(query(snapshot))
    except UnknownName:  # Only the missing units had this learnt label.
        return math.nan
