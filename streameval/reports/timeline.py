"""The chart of a series: metrics over time, however many steps there are."""

import math
import time as clock
from collections.abc import Iterable, MutableMapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np

from streameval.reports.axes import period
from streameval.reports.blocks import (
    ESTIMATED,
    PROVISIONAL,
    SETTLED,
    UNFINISHED,
    Line,
    LineChart,
    TimeMark,
    position,
)
from streameval.reports.names import distinct, one_line
from streameval.reports.values import caveats, is_estimated, named_value, resampled_cells
from streameval.snapshots.registry import UnknownName
from streameval.snapshots.series import Series
from streameval.state.entries import Array

MAX_STEPS = 200  # About what a chart has pixels for. Each step that is drawn needs an interval.
MAX_DOTS = 60
MAX_TITLE = 60
CELLS_PER_LINE = 100_000  # Where a line's intervals would redraw more, only some of its points get one.

KnownIntervals = MutableMapping[Any, tuple[float, float]]


class _Steps(NamedTuple):
    """The columns of a chart. `index` is the step's place in the series, or -1 for one that it skips."""

    index: Array  # type: ignore[assignment]
    start: Array
    end: Array
    rows: Array
    values: Array  # One column per name.

    def take(self, positions: Array) -> "_Steps":
        return _Steps._make(column[positions] for column in self)


def over_time(
    series: Series,
    names: str | Iterable[str] | None = None,
    level: float | None = 0.95,
    *,
    marks: Iterable[TimeMark] = (),
    now: datetime | None = None,
    provisional_from: datetime | None = None,
    known_intervals: KnownIntervals | None = None,
) -> LineChart:
    """A line for each flat name, by default the first headline.

    A step that ends after `now` is unfinished, and one that ends after `provisional_from` is provisional.
    A caller that draws the same series again and again may keep `known_intervals` for it, to save time.
    """
    if not len(series):
        return LineChart(names if isinstance(names, str) else "No steps", "time (UTC)", "", [], times=True)
    whole, times = series._whole, isinstance(series[-1].start, datetime)
    names = whole.headlines()[:1] if names is None else [names] if isinstance(names, str) else list(names)
    steps = _read(series, names, times)
    x_label = period(steps.start[0], steps.end[-1], times)
    if np.isfinite(steps.values).any(1).sum() > MAX_STEPS:
        run = math.ceil(2 * len(series) / MAX_STEPS)
        steps = steps.take(_with_gaps(steps, _extremes(steps, run)))
        x_label += f"; the lowest and highest of every {run:,} steps"
    elif len(series) > MAX_STEPS:
        steps = steps.take(_with_gaps(steps, np.flatnonzero(np.isfinite(steps.values).any(1))))
    is_unfinished = _unfinished(steps, times, now)
    is_provisional = whole.provisional if provisional_from is None else steps.end > position(provisional_from)
    known, lines = {} if known_intervals is None else known_intervals, []
    for name, shown, y in zip(names, distinct(names, limit=48), steps.values.T, strict=True):
        state = np.where(is_provisional, PROVISIONAL, ESTIMATED if is_estimated(whole, name) else SETTLED)
        states = np.where(is_unfinished, UNFINISHED, state).tolist()
        band = None if level is None else _band(series, steps, y, name, level, known)
        legend = shown if len(names) > 1 else ""
        lines.append(Line(legend, steps.start, y, band, steps.rows, steps.end, states, metric=shown))
    title = one_line(", ".join(names))
    if len(names) > 1 and len(title) > MAX_TITLE:  # The legend names them.
        title = f"{len(names)} metrics"
    title += caveats(whole, names)
    if level and any(line.band is not None and np.isfinite(line.band).any() for line in lines):
        title += f", with {100 * level:g}% interval"
    from_zero = any(_is_sum(series, name) for name in names)
    dots = len(series) <= MAX_DOTS
    return LineChart(
        title, x_label, "", lines, dots=dots, times=times, from_zero=from_zero, marks=list(marks)
    )


def ends_unfinished(series: Series) -> bool:
    times = isinstance(series[-1].start, datetime)
    return bool(_unfinished(_read(series[-1:], [], times), times, None)[-1])


def _unfinished(steps: _Steps, times: bool, now: datetime | None) -> Array:
    if times:
        return steps.end > (clock.time() if now is None else now.timestamp())
    return (steps.index == steps.index[-1]) & (steps.rows < steps.end - steps.start)


def _is_sum(series: Series, name: str) -> bool:
    try:
        return name == "count" or series._is_sum(name)
    except UnknownName:  # A label that only earlier steps have.
        return False


def _read(series: Series, names: Sequence[str], times: bool) -> _Steps:
    first, last = series[0], series[-1]
    if series._tables:
        edges = np.linspace(position(first.start), position(last.end), len(series) + 1)
        start, end = edges[:-1], edges[1:]
    else:
        start, end = np.array([(position(step.start), position(step.end)) for step in series]).T
    start, end = (edge.round(6) if times else edge.round().astype(int) for edge in (start, end))
    rows, values = series._totals(names)
    steps = _Steps(np.arange(len(series)), start, end, rows, values)
    skipped = np.flatnonzero(start[1:] > end[:-1]) + 1
    fillers: tuple[Any, ...] = -1, end[skipped - 1], start[skipped], 0, math.nan
    return _Steps._make(np.insert(own, skipped, fill, 0) for own, fill in zip(steps, fillers, strict=True))


def _extremes(steps: _Steps, run: int) -> Array:
    """The positions of each line's lowest and highest value in each run of steps.

    Runs are counted from time 0, so that the same steps are chosen as the window moves on. The last step is
    always drawn, and may be unfinished, so it does not stand for its run.
    """
    numbers = np.rint(steps.start[:-1] / (steps.end[-1] - steps.start[-1])) // run
    firsts = np.unique(numbers, return_index=True)[1]
    columns = (sign * column[:-1] for column in steps.values.T for sign in (1, -1))
    return np.unique(np.concatenate([np.lexsort((column, numbers))[firsts] for column in columns]))


def _with_gaps(steps: _Steps, kept: Array) -> Array:
    """Also the last two steps and the first, and a step with no value between any two that it parts."""
    last = len(steps.index) - 1
    found = [kept := np.union1d(kept, [0, last - 1, last])]
    for column in steps.values.T:
        empty = np.flatnonzero(~np.isfinite(column))
        found.append(empty[np.unique(np.searchsorted(kept, empty, "right"), return_index=True)[1]])
    return np.unique(np.concatenate(found))


def _band(series: Series, steps: _Steps, y: Array, name: str, level: float, known: KnownIntervals) -> Array:
    band, drawn = np.full((len(y), 2), math.nan), np.flatnonzero(np.isfinite(y))
    if name == "count" or not len(drawn):
        return band
    fullest = series[int(steps.index[drawn[steps.rows[drawn].argmax()]])]
    stride = 1 + resampled_cells(fullest, name) * len(drawn) // CELLS_PER_LINE
    wanted = {(name, level, steps.start[i], steps.rows[i], y[i]): i for i in drawn[::stride]}
    for key in [key for key in list(known) if key[0] == name and key not in wanted]:
        known.pop(key, None)
    for key, i in wanted.items():
        ends = known.get(key) or named_value(series[int(steps.index[i])], name, level)[2:4]
        band[i] = known[key] = ends
    return band
