"""The parts of a report. `contents` and `charts` make them; `text`, `html` and `plots` draw them."""

import math
import unicodedata
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple

import numpy as np

from streameval.reports.names import words
from streameval.state.entries import Array

COLOURS = (
    *("#2b7bd6", "#e8801a", "#2a9d5c", "#d6453d", "#9467bd"),
    *("#17a5b8", "#d467b0", "#a3752f", "#9a9a16", "#808080"),
)
MARK_COLOURS = {"alarm": "#d6453d", "version": "#9467bd"}
BARS_HEIGHT = 0.2  # Of the tallest bar of `Line.rows`, as a share of the chart.
DARK_SHARE = 0.4  # Above it, a cell of a matrix is dark and its count is white.

# What a point's value is, and the dashes of the line that leads to it. None is no line at all.
SETTLED, ESTIMATED, PROVISIONAL, UNFINISHED = "", "estimated", "provisional", "unfinished"
DASHES = {SETTLED: (), ESTIMATED: (1, 2), PROVISIONAL: (4, 2), UNFINISHED: None}


class Heading(NamedTuple):
    text: str


class Note(NamedTuple):
    text: str


class Notice(NamedTuple):
    """A sentence that stands out."""

    text: str
    tone: Literal["failed", "passed", "warning"]


class Facts(NamedTuple):
    """Terms, each with a text that is shown whole."""

    items: Sequence[tuple[str, str]]
    title: str = ""


class NamedValue(NamedTuple):
    name: str
    value: float
    low: float = math.nan
    high: float = math.nan
    rows: int | None = None


class Headlines(NamedTuple):
    values: Sequence[NamedValue]


class DataTable(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]


class Heat(NamedTuple):
    """A confusion matrix, shaded by each cell's share of its true class."""

    title: str
    labels: Sequence[str]
    amounts: Array
    shares: Array


class Line(NamedTuple):
    name: str
    x: Array  # Integers get ticks at whole numbers.
    y: Array  # NaN is a gap.
    band: Array | None = None  # Low and high for each point.
    rows: Array | None = None  # Behind each point.
    ends: Array | None = None  # Of each step, whose start is x.
    states: Sequence[str] | None = None  # For each point, a key of `DASHES`.
    thresholds: Array | None = None
    metric: str = ""  # What y is, where the line needs no name in a legend.

    def state_of_points(self) -> Array:
        return np.full(len(self.x), SETTLED) if self.states is None else np.array(self.states, str)

    def strokes(self) -> Iterator[tuple[str, Array, Array]]:
        """Each state, which points have it, and y with NaN wherever its line is not drawn."""
        states = self.state_of_points()
        for state, dashes in DASHES.items():
            own = states == state
            if own.any() or (state == SETTLED and not len(states)):
                joined = own if dashes is None else own | np.r_[own[1:], False][: len(own)]
                yield state, own, np.where(joined, self.y, math.nan)

    def shaded_band(self) -> Array:
        """The band as it is drawn. An unfinished step's is left out: a few rows would set the whole scale."""
        if self.band is None:
            return np.full((len(self.x), 2), math.nan)
        is_drawn = (self.state_of_points() != UNFINISHED) & np.isfinite(self.band).all(1)
        return np.where(is_drawn[:, None], self.band, math.nan)


class TimeMark(NamedTuple):
    """An alarm's span, whose `end` is None while it is open; or the moment at which a version began."""

    start: datetime | float
    end: datetime | float | None
    text: str
    kind: Literal["alarm", "version"] = "alarm"


class LineChart(NamedTuple):
    title: str
    x_label: str
    y_label: str
    lines: Sequence[Line]
    unit: bool = False  # The y axis runs from 0 to 1.
    diagonal: bool = False
    dots: bool = False
    times: bool = False  # x is Unix seconds.
    bars: bool = False  # Each point's rows are drawn along the bottom.
    from_zero: bool = False  # The y axis includes 0.
    marks: Sequence[TimeMark] = ()
    rings: Sequence[tuple[float, float]] = ()  # Places that are picked out, such as a chosen threshold's.

    def has_data(self) -> bool:
        return any(np.isfinite(line.x + line.y).any() for line in self.lines)

    def states(self) -> list[str]:
        """Those that a legend must explain."""
        drawn = {state for line in self.lines for state in line.state_of_points()[np.isfinite(line.y)]}
        return [state for state in DASHES if state != SETTLED and state in drawn]

    def placed_marks(self) -> Iterator[tuple[TimeMark, float, float]]:
        """The marks that fall within the chart, each with the x of its two edges."""
        edges = np.concatenate([np.zeros(0), *(np.r_[line.x, _or_none(line.ends)] for line in self.lines)])
        for mark in self.marks if len(edges) else ():
            start = position(mark.start)
            end = start if mark.kind == "version" else edges.max() if mark.end is None else position(mark.end)
            if start <= edges.max() and end >= edges.min():
                yield mark, max(start, edges.min()), min(end, edges.max())


class Ranking(NamedTuple):
    title: str
    x_label: str
    values: Sequence[NamedValue]
    from_zero: bool = False  # A line marks 0.


Chart = Heat | LineChart | Ranking
ReportBlock = Heading | Note | Notice | Facts | Headlines | DataTable | Chart


def _or_none(values: Array | None) -> Array:
    return np.zeros(0) if values is None else values


def position(moment: datetime | float) -> float:
    """The x of a time or of a row's number."""
    return moment.timestamp() if isinstance(moment, datetime) else moment


def runs(present: Array) -> Iterator[Array]:
    """The positions of each stretch of True."""
    positions = np.flatnonzero(present)
    return filter(len, np.split(positions, np.flatnonzero(np.diff(positions) > 1) + 1))


def cell(value: object) -> str:
    if isinstance(value, datetime):
        return value.replace(tzinfo=None).isoformat(" ", "milliseconds" if value.microsecond else "seconds")
    if isinstance(value, int):
        return f"{value:,}"
    if not isinstance(value, float):
        return words(value)
    if math.isnan(value):
        return "nan"
    return f"{value:.4f}" if 1e-3 <= abs(value) < 100 or value == 0 else amount(value)


def amount(value: float) -> str:
    """Rows, or their weight."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e15 else f"{value:.3g}"


def many(count: int, one: str, several: str) -> str:
    return f"{count:,} {one if count == 1 else several}"


def text_width(text: str) -> int:
    """In a terminal's cells, of which a Chinese or Japanese character takes two."""
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text if not unicodedata.combining(c))
