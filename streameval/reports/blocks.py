"""The parts of a report. `contents` and `charts` make them; `text`, `html` and `plots` draw them."""

import math
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from streameval.state.entries import Array

COLOURS = ("#2b7bd6", "#e8801a", "#2a9d5c", "#d6453d", "#9467bd", "#17a5b8")
BARS_HEIGHT = 0.2  # Of the tallest bar of `Line.rows`, as a share of the chart.


class Heading(NamedTuple):
    text: str


class Note(NamedTuple):
    text: str


class NamedValue(NamedTuple):
    name: str
    value: float
    low: float = math.nan
    high: float = math.nan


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
    x: Array
    y: Array
    band: Array | None = None  # Low and high for each point.
    rows: Array | None = None  # Behind each point. They are drawn as bars along the bottom.


class LineChart(NamedTuple):
    title: str
    x_label: str
    y_label: str
    lines: Sequence[Line]
    unit: bool = False  # The y axis runs from 0 to 1.
    diagonal: bool = False
    dots: bool = False
    times: bool = False  # x is Unix seconds.


class Ranking(NamedTuple):
    title: str
    x_label: str
    values: Sequence[NamedValue]
    from_zero: bool = False  # A line marks 0.


Chart = Heat | LineChart | Ranking
ReportBlock = Heading | Note | Headlines | DataTable | Chart


def words(value: object, limit: int = 48) -> str:
    """A user's text on one line, with control characters spelt out, and shortened in the middle."""
    text = "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(value))
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[len(text) - (limit - 1) // 2 :]}"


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
