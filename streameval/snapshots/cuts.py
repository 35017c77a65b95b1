"""One column of scores cut at a threshold, as a two-class confusion matrix."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from streameval.lazy import lazy
from streameval.metrics.curves import at_or_above
from streameval.snapshots.base import Period
from streameval.snapshots.confusion import ConfusionSnapshot
from streameval.snapshots.histogram import BinGrid
from streameval.snapshots.registry import Query, UnknownName
from streameval.state.classes import Classes
from streameval.state.entries import Array, Entries
from streameval.state.score_keys import cut, probability_that_cuts, round_up


class CutSnapshot(ConfusionSnapshot):
    """What `at` and `best` return. Scores of `raw_threshold` or more are positive."""

    raw_threshold: float

    @property
    def threshold(self) -> float:
        """What to give a `ConfusionMatrix` to get these counts."""
        if self._threshold is None:
            raise ValueError(
                f"no probability separates logits near {self.raw_threshold:g}: use .raw_threshold,"
                ' which is a logit, with scores="raw"'
            )
        return self._threshold


class Cuts:
    """Cut i calls bin i and those above it positive. The last cut calls nothing positive."""

    def __init__(self, histogram: BinGrid, classes: Classes, period: Period | None) -> None:
        self.histogram, self.classes, self.period = histogram, classes, period
        self.low, self.high = histogram.edges
        self.truth, self.pred = np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1])

    def at(self, threshold: float) -> CutSnapshot:
        scale = self.histogram.scale
        if math.isnan(threshold):
            raise ValueError("the threshold is NaN")
        if scale == "logit" and not 0 <= threshold <= 1:
            raise ValueError(f"a threshold for logits is a probability, from 0 to 1, not {threshold!r}")
        raw = cut(threshold, scale, self.histogram.float_type)
        index = int(np.searchsorted(self.low, raw))
        if index == 0 or self.high[index - 1] < raw:
            return self._snapshot(index, raw, float(threshold))
        down, up = float(self.low[index - 1]), self._just_above(index - 1)
        if self._is_usable(up) and (up - raw < raw - down or not self._is_usable(down)):
            return self._at_edge(index, up)
        return self._at_edge(index - 1, down)

    def from_edge(self, raw: float) -> CutSnapshot:
        """For a `raw_threshold` that is known to split no bin."""
        return self._snapshot(int(np.searchsorted(self.low, raw)), raw, None)

    def best(self, name: str, options: Mapping[str, Any]) -> CutSnapshot:
        limits = {key: limit for key, limit in options.items() if key.startswith(("min_", "max_"))}
        every = self._every_cut()
        query = every._find(name)[1]
        if query.metric.direction is None:
            raise ValueError(f"{name} is neither better high nor better low")
        limited = {key: every._find(key[4:])[1] for key in limits}
        # An argument that only a limit's metric needs, such as the matrix of `max_cost`, is not passed on.
        for_limits = {one.metric.needs for one in limited.values()} - {query.metric.needs}
        own = {key: options[key] for key in options.keys() - limits.keys() - for_limits}

        def at_every_cut(asked: Query) -> Array:
            if needs := asked.metric.needs:
                if needs not in options:
                    raise UnknownName(f"{asked.metric.name} needs {needs}=")
                asked = asked._replace(options={**asked.options, needs: options[needs]})
            with np.errstate(divide="ignore", invalid="ignore"):  # The outermost cuts have empty cells.
                return every._on_stack(asked, every._weight)

        merit = at_every_cut(query._replace(options={**query.options, **own}))
        merit = merit if query.metric.direction == "higher" else -merit
        allowed = ~np.isnan(merit)
        for key, limit in limits.items():
            values = at_every_cut(limited[key])
            allowed &= values >= limit if key.startswith("min_") else values <= limit
        last = len(self.low)
        allowed[last] &= last > 0 and self._is_usable(self._just_above(last - 1))
        if not allowed.any():
            wanted = " and ".join(f"{key}={limit}" for key, limit in limits.items())
            raise ValueError(f"no threshold meets {wanted}" if limits else f"no threshold has a {name} yet")
        # Break ties by accuracy, so that no other threshold has fewer errors of both kinds; then go highest.
        equals = np.flatnonzero(allowed & (merit == merit[allowed].max()))[::-1]
        index = int(equals[np.argmax(np.asarray(every.accuracy())[equals])])
        return self._at_edge(index, float(self.low[index]) if index < last else self._just_above(last - 1))

    def _every_cut(self) -> ConfusionSnapshot:
        """All cuts at once: its metrics are arrays."""
        weight = self._cells(np.stack([self.histogram.negative, self.histogram.positive]))
        rows = np.zeros((4, 1), np.int64)
        rows[0] = self.histogram.bins.rows.sum()  # Only their sum is read, as `count`.
        weight = weight if self.histogram.bins.weighted else weight.astype(np.int64)
        snapshot = ConfusionSnapshot(self.classes, Entries((self.truth, self.pred), rows), period=self.period)
        return snapshot._replace(_other_weight=weight)

    @lazy
    def _values(self) -> Array:
        with np.errstate(over="ignore"):
            columns = [self._cells(self.histogram.spread(column)) for column in self.histogram.bins.values.T]
        return np.stack(columns, -1).astype(self.histogram.bins.values.dtype)

    def _cells(self, table: Array) -> Array:
        """The flattened confusion matrix of each cut."""
        table = table[:, 0, : len(self.low)]
        cells = np.zeros((2, 2, len(self.low) + 1))
        cells[:, 0, 1:], cells[:, 1, :-1] = np.cumsum(table, -1), at_or_above(table)
        return (cells[::-1, ::-1] if self.classes.positive == 0 else cells).reshape(4, -1).T

    def _just_above(self, index: int) -> float:
        """The next score after a bin; NaN if there is none."""
        high = float(self.high[index])
        above = round_up(np.array(math.nextafter(high, math.inf)), self.histogram.float_type)
        return float(above) if high < math.inf else math.nan

    def _is_usable(self, raw: float) -> bool:
        return 0 <= raw <= 1 if self.histogram.scale == "probability" else not math.isnan(raw)

    def _at_edge(self, index: int, raw: float) -> CutSnapshot:
        histogram = self.histogram
        if histogram.scale != "logit":
            return self._snapshot(index, raw, raw)
        floor = self._just_above(index - 1) if index else -math.inf
        ceiling = float(self.low[index]) if index < len(self.low) else math.inf
        threshold = probability_that_cuts(floor, raw, ceiling, histogram.float_type)
        if threshold is None and index and not histogram.exact and histogram.float_type == "float64":
            # Adjacent bins leave one float64 to hit, and probabilities are sparser than that.
            sliver = 1e-7 * (float(self.high[index - 1]) - float(self.low[index - 1]))
            threshold = probability_that_cuts(floor - min(sliver, 1e-9), raw, ceiling, "float64")
        return self._snapshot(index, raw, threshold)

    def _snapshot(self, index: int, raw: float, threshold: float | None) -> CutSnapshot:
        values = self._values[index]
        pairs = Entries((self.truth, self.pred), values).take(values[:, 0] > 0)
        snapshot = CutSnapshot(self.classes, pairs, threshold=threshold, period=self.period)
        return snapshot._replace(raw_threshold=raw)
