"""Charts as inline SVG."""

import math
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from html import escape
from typing import Any, NamedTuple

import numpy as np

from streameval.reports.blocks import BARS_HEIGHT, COLOURS, LineChart, Ranking, cell
from streameval.state.entries import Array

CHARACTER = 7.2  # A generous width, in pixels.
MINUTE, HOUR, DAY = 60, 3600, 86400
CLOCK_STEPS = (
    1,
    5,
    15,
    30,
    MINUTE,
    2 * MINUTE,
    5 * MINUTE,
    15 * MINUTE,
    30 * MINUTE,
    HOUR,
    3 * HOUR,
    6 * HOUR,
)


class Axis(NamedTuple):
    """Maps values from `low` to `high` onto pixels from `start` to `stop`."""

    low: float
    high: float
    start: float
    stop: float

    @classmethod
    def around(cls, values: Sequence[Any], start: float, stop: float) -> "Axis":
        finite = np.concatenate([np.zeros(0), *map(np.ravel, values)])
        finite = finite[np.abs(finite) < 1e300]
        low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 1.0)
        margin = 0.03 * (high - low) or (0.05 if abs(low) < 100 else max(2, 1e-12 * abs(low)))
        return cls(low - margin, high + margin, start, stop)

    def __call__(self, value: Any) -> Any:
        share = (np.clip(value, self.low, self.high) - self.low) / (self.high - self.low)
        return self.start + share * (self.stop - self.start)

    def ticks(self, step: float | None = None) -> list[float]:
        step = step or _round_step((self.high - self.low) / 6)
        return [i * step for i in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]


def lines(chart: LineChart) -> str:
    legend = [(line.name, colour) for line, colour in zip(chart.lines, COLOURS, strict=False) if line.name]
    unit = [[0, 1]] * chart.unit
    bands = [line.band for line in chart.lines if line.band is not None]
    x = Axis.around([line.x for line in chart.lines] + [[0, 1]] * chart.diagonal, 56, 368)
    y = Axis.around([line.y for line in chart.lines] + bands + unit, 226, 6)
    parts = [
        _text(212, 262, chart.x_label),
        f'<g transform="rotate(-90)">{_text(-116, 12, chart.y_label)}</g>',
    ]
    for value, label in _time_ticks(x) if chart.times else _number_ticks(x):
        parts += [_grid(x(value), y.start, x(value), y.stop), _text(x(value), 242, label)]
    for value, label in _number_ticks(y):
        parts += [_grid(x.start, y(value), x.stop, y(value)), _text(50, y(value) + 4, label, "end")]
    if chart.diagonal:
        parts.append(_path(x(np.arange(2)), y(np.arange(2)), 'stroke="#888" stroke-dasharray="4"'))
    for line, colour in zip(chart.lines, COLOURS, strict=False):
        if line.rows is not None:
            parts += _bars(x(line.x), line.rows, y)
        for run in _runs(np.isfinite(line.y)):
            across = x(line.x[run])
            if line.band is not None and np.isfinite(line.band[run]).all():
                outline = np.r_[across, across[::-1]], y(np.r_[line.band[run, 0], line.band[run, 1][::-1]])
                width = 6 if len(run) == 1 else 0
                parts.append(
                    _path(*outline, f'stroke="{colour}" stroke-width="{width}" opacity=".2"', colour)
                )
            parts.append(_path(across, y(line.y[run]), f'stroke="{colour}" stroke-width="1.8"'))
            if chart.dots or len(run) == 1:
                parts += [_dot(x(line.x[i]), y(line.y[i]), colour, cell(float(line.y[i]))) for i in run]
    for i, (name, colour) in enumerate(legend):
        parts += [_dot(62, 278 + 17 * i, colour, name, 4), _text(72, 282 + 17 * i, name, "start")]
    return _svg(400, 270 + 17 * len(legend), chart.title, parts)


def ranking(chart: Ranking) -> str:
    left = 14 + CHARACTER * max((len(item.name) for item in chart.values), default=0)
    bottom = 20 * len(chart.values) + 4
    x = Axis.around([item[1:] for item in chart.values] + [(0, 0, 0)] * chart.from_zero, left, left + 280)
    parts = [_text(left + 140, bottom + 34, chart.x_label)]
    for value, label in _number_ticks(x):
        parts += [_grid(x(value), 0, x(value), bottom), _text(x(value), bottom + 15, label)]
    if chart.from_zero:
        parts.append(_path([x(0), x(0)], [0, bottom], 'stroke="grey"'))
    for i, (name, value, low, high) in enumerate(chart.values):
        y = 20 * i + 12
        parts.append(_text(left - 8, y + 4, name, "end"))
        if not math.isnan(low):
            parts.append(
                _path([x(low), x(high)], [y, y], f'stroke="{COLOURS[0]}" stroke-width="5" opacity=".3"')
            )
        if not math.isnan(value):
            parts.append(_dot(x(value), y, COLOURS[0], cell(value), 4))
    return _svg(left + 300, bottom + 42, chart.title, parts)


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(max(least, 1e-300)))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)


def _number_ticks(axis: Axis) -> list[tuple[float, str]]:
    ticks = [(value, f"{value:,.9g}") for value in axis.ticks()]
    return ticks[::2] if any(len(label) > 7 for _, label in ticks) else ticks


def _time_ticks(axis: Axis) -> list[tuple[float, str]]:
    least = (axis.high - axis.low) / 5
    step = next((s for s in (*CLOCK_STEPS, 12 * HOUR, DAY) if s >= least), 0) or DAY * _round_step(
        least / DAY
    )
    form = "%H:%M:%S" if step < MINUTE else "%H:%M" if step < DAY else "%d %b" if step < 50 * DAY else "%b %Y"
    ticks = [(value, datetime.fromtimestamp(value, UTC)) for value in axis.ticks(step) if 0 <= value < 2e11]
    return [(at, time.strftime("%d %b" if step < DAY and at % DAY == 0 else form)) for at, time in ticks]


def _runs(present: Array) -> Iterator[Array]:
    positions = np.flatnonzero(present)
    return filter(len, np.split(positions, np.flatnonzero(np.diff(positions) > 1) + 1))


def _svg(width: float, height: float, title: str, parts: list[str]) -> str:
    size = f'width="{width:.0f}" height="{height:.0f}" viewBox="0 0 {width:.0f} {height:.0f}"'
    return f'<svg {size} role="img" aria-label="{escape(title)}">{"".join(parts)}</svg>'


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _path(xs: Any, ys: Any, style: str, fill: str = "none") -> str:
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
    return f'<polyline points="{points}" fill="{fill}" {style}/>'


def _bars(across: Array, rows: Array, y: Axis) -> Iterator[str]:
    bottom, heights = y(0), np.maximum((y(0) - y(BARS_HEIGHT)) * rows / rows.max(initial=1), 1)
    for x, height, count in zip(across, heights, rows.tolist(), strict=True):
        place = f'x="{x - 4:.1f}" y="{bottom - height:.1f}" width="8" height="{height:.1f}"'
        yield f'<rect {place} fill="#8887"><title>rows: {count:,}</title></rect>'


def _grid(x1: float, y1: float, x2: float, y2: float) -> str:
    return _path((x1, x2), (y1, y2), 'stroke="#8883"')


def _dot(x: float, y: float, colour: str, tip: str, radius: float = 2.2) -> str:
    place = f'cx="{x:.1f}" cy="{y:.1f}" r="{radius}"'
    return f'<circle {place} fill="{colour}"><title>{escape(tip)}</title></circle>'
