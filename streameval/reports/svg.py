"""Charts as inline SVG.

Positions across are percentages and there is no viewBox around the text, so a chart fills any width while
its text keeps its size. Whatever can be pointed at has the class `point`, and a <title> that describes it.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from html import escape
from itertools import cycle
from typing import Any

import numpy as np

from streameval.reports import tips
from streameval.reports.axes import CHARACTERS_ACROSS, Axis, Ticks
from streameval.reports.blocks import (
    BARS_HEIGHT,
    COLOURS,
    DASHES,
    MARK_COLOURS,
    UNFINISHED,
    Line,
    LineChart,
    NamedValue,
    Ranking,
    runs,
)
from streameval.state.entries import Array

HEIGHT, TIME_HEIGHT = 230, 170  # Of the area within the axes, in pixels.
DIGIT = 7.8  # A generous width, in pixels.
STROKE = 1.8
MAX_TIPS = 60  # Along one curve.
GRID = 'stroke="#8883"'


def lines(chart: LineChart) -> str:
    """The axes and what is drawn within them. `html` adds the axes' labels and the legend."""
    is_over_time = any(line.ends is not None for line in chart.lines)
    edges = [line.x for line in chart.lines] + [line.ends for line in chart.lines if line.ends is not None]
    x = Axis.around(edges + [[0, 1]] * chart.diagonal, 0.015 if is_over_time else 0.03)
    heights = [values for line in chart.lines for values in (line.y, line.shaded_band())]
    y = Axis.around(heights + [[0, 1]] * chart.unit + [[0]] * chart.from_zero)
    is_whole = all(line.x.dtype.kind == "i" for line in chart.lines)
    x_ticks = x.time_ticks() if chart.times else x.number_ticks(whole=is_whole, room=CHARACTERS_ACROSS)
    y_ticks = y.number_ticks(whole=chart.from_zero and y.high > 3) if chart.has_data() else []
    parts = [*_across(x, x_ticks if chart.lines else []), *_down(y, y_ticks)]
    if chart.diagonal:
        dashed = 'stroke="#888" stroke-dasharray="4"'
        parts.append(_segment(x.share(0), x.share(1), y.share(0), y.share(1), dashed))
    parts += _spans(chart, x)
    for line, colour in zip(chart.lines, cycle(COLOURS)):
        parts += _bars(line, x, y) if chart.bars else ()
        parts += _line(line, colour, chart.dots, x, y)
    ring = 'class="ring" fill="none" stroke="currentColor" stroke-width="2"'
    parts += (_dot(x.share(a), y.share(b), 5, ring) for a, b in chart.rings if math.isfinite(a + b))
    parts += _columns(chart, x) if is_over_time else _targets(chart, x, y)
    parts += _mark_handles(chart, x)
    if not chart.has_data():
        parts.append('<text x="50%" y="50%" text-anchor="middle" opacity=".7">No values</text>')
    left = 8 + DIGIT * max((len(label) for _, label in y_ticks), default=0)
    left, right = max(left, _overhang(x_ticks, x, 0)), _overhang(x_ticks, x, 1)
    return (
        f'<div style="padding:8px {right:.0f}px 22px {left:.0f}px">'
        f'<svg class="plot" width="100%" height="{TIME_HEIGHT if is_over_time else HEIGHT}" role="img"'
        f' aria-label="{escape(chart.title)}" data-low="{x.low!r}" data-high="{x.high!r}">'
        f"{''.join(parts)}</svg></div>"
    )


def ranking(chart: Ranking) -> tuple[list[str], str]:
    """A strip for each value, and one with the ticks. `html` sets them beside the names."""
    x = Axis.around([item[1:4] for item in chart.values] + [(0, 0, 0)] * chart.from_zero, 0.05)
    ticks = x.number_ticks(room=CHARACTERS_ACROSS // 2)
    grid = [_upright(x.share(value), GRID) for value, _ in ticks]
    grid += [_upright(x.share(0), 'stroke="#888"')] * chart.from_zero

    def strip(item: NamedValue) -> str:
        parts, colour = list(grid), COLOURS[0]
        if not math.isnan(item.low):
            style = f'stroke="{colour}" stroke-width="6" opacity=".35"'
            parts.append(_segment(x.share(item.low), x.share(item.high), 0.5, 0.5, style))
        if not math.isnan(item.value):
            parts.append(_dot(x.share(item.value), 0.5, 4, f'fill="{colour}"'))
        area = _column(0, 1, 'class="point"', tips.of_entry(chart, item))
        return f'<svg width="100%" height="100%">{"".join(parts)}{area}</svg>'

    labels = (_text(f"{x.share(value):.2%}", "14", label) for value, label in ticks)
    return [strip(item) for item in chart.values], f'<svg width="100%" height="18">{"".join(labels)}</svg>'


def legend(chart: LineChart) -> Iterator[tuple[str, str]]:
    """A small picture and a name for each line, each state of a point, and each kind of mark."""
    keys = [
        (line.name, _segment(0, 1, 0.5, 0.5, f'stroke="{colour}" stroke-width="3"'))
        for line, colour in zip(chart.lines, cycle(COLOURS))
        if line.name
    ]
    for state in chart.states():
        dashed = _segment(0, 1, 0.5, 0.5, _stroke("#888", state))
        keys.append((state, _dot(0.5, 0.5, 3.5, _hollow("#888")) if state == UNFINISHED else dashed))
    for kind in dict.fromkeys(mark.kind for mark, _, _ in chart.placed_marks()):
        keys.append((tips.MARK_NAMES[kind], _span(kind, *((0, 1) if kind == "alarm" else (0.5, 0.5)))))
    return ((f'<svg width="20" height="12" aria-hidden="true">{key}</svg>', name) for name, key in keys)


def _across(x: Axis, ticks: Ticks) -> Iterator[str]:
    for value, label in ticks:
        yield _upright(x.share(value), GRID)
        yield _text(f"{x.share(value):.2%}", "100%", label, 'text-anchor="middle" dy="16"')


def _down(y: Axis, ticks: Ticks) -> Iterator[str]:
    for value, label in ticks:
        yield _segment(0, 1, y.share(value), y.share(value), GRID)
        yield _text("-6", f"{1 - y.share(value):.2%}", label, 'text-anchor="end" dy="4"')


def _overhang(ticks: Ticks, x: Axis, edge: int) -> float:
    """How far the labels may reach past the left (0) or right (1) edge of a narrow chart, in pixels."""
    return max([4, *(DIGIT * len(label) / 2 - 200 * abs(x.share(value) - edge) for value, label in ticks)])


def _line(line: Line, colour: str, dots: bool, x: Axis, y: Axis) -> Iterator[str]:
    across, band, shapes = x.share(line.x), y.share(line.shaded_band()), []
    for run in runs(np.isfinite(band[:, 0])):
        outline = np.r_[across[run], across[run][::-1]], np.r_[band[run, 0], band[run, 1][::-1]]
        width = 5 if len(run) == 1 else 0
        shapes.append(
            _path(*outline, f'fill="{colour}" stroke="{colour}" stroke-width="{width}" opacity=".2"')
        )
    for state, own, values in line.strokes():
        up = y.share(values)
        for run in runs(np.isfinite(values)):
            if state == UNFINISHED:
                yield from (_dot(across[i], up[i], 3.5, _hollow(colour)) for i in run)
                continue
            shapes.append(_path(across[run], up[run], f'fill="none" {_stroke(colour, state)}'))
            if dots or len(run) == 1:
                yield from (_dot(across[i], up[i], 2.2, f'fill="{colour}"') for i in run if own[i])
    yield f'<svg viewBox="0 0 1000 1000" preserveAspectRatio="none">{"".join(shapes)}</svg>'


def _bars(line: Line, x: Axis, y: Axis) -> Iterator[str]:
    assert line.rows is not None
    floor, heights = y.share(0), BARS_HEIGHT * line.rows / line.rows.max(initial=1)
    for across, top in zip(x.share(line.x), y.share(np.maximum(heights, 0.005)), strict=True):
        yield _segment(across, across, floor, top, 'stroke="#8887" stroke-width="8"')


def _columns(chart: LineChart, x: Axis) -> Iterator[str]:
    """For each step, the part of the chart that is nearer to it than to any other."""
    points: dict[tuple[float, float], list[tuple[Line, int]]] = defaultdict(list)
    for line in chart.lines:
        assert line.ends is not None
        for i, step in enumerate(zip(line.x.tolist(), line.ends.tolist(), strict=True)):
            points[step].append((line, i))
    steps = sorted(points)
    places = x.share(np.array([start for start, _ in steps]))
    edges = np.r_[0, (places[1:] + places[:-1]) / 2, 1]
    for (start, end), left, right in zip(steps, edges[:-1], edges[1:], strict=True):
        marks = f'class="point" data-x="{start!r}" data-end="{end!r}"'
        yield _column(left, right, marks, tips.of_step(chart, start, end, points[start, end]))


def _targets(chart: LineChart, x: Axis, y: Axis) -> Iterator[str]:
    for line, colour in zip(chart.lines, cycle(COLOURS)):
        drawn = np.flatnonzero(np.isfinite(line.x + line.y))
        for i in _spread(drawn, x.share(line.x[drawn]), y.share(line.y[drawn])):
            style = f'class="point" fill="{colour}" fill-opacity="0"'
            yield _dot(x.share(line.x[i]), y.share(line.y[i]), 7, style, tips.of_point(chart, line, i))


def _spread(positions: Array, across: Array, up: Array) -> Sequence[int]:
    """Up to about `MAX_TIPS` of the positions, at even distances along the curve, from left to right."""
    if len(positions) > MAX_TIPS:
        length = np.r_[0, np.cumsum(np.hypot(np.diff(across), np.diff(up)))]
        kept = np.unique(np.searchsorted(length, np.linspace(0, length[-1], MAX_TIPS)))
        positions, across = positions[kept], across[kept]
    return positions[np.argsort(across, kind="stable")].tolist()


def _spans(chart: LineChart, x: Axis) -> Iterator[str]:
    return (_span(mark.kind, x.share(start), x.share(end)) for mark, start, end in chart.placed_marks())


def _span(kind: str, left: float, right: float) -> str:
    colour = MARK_COLOURS[kind]
    if kind == "version":
        return _upright(left, f'stroke="{colour}" stroke-width="1.5" stroke-dasharray="5 3"')
    return f'<rect x="{left:.2%}" width="{right - left:.2%}" height="100%" fill="{colour}" opacity=".16"/>'


def _mark_handles(chart: LineChart, x: Axis) -> Iterator[str]:
    """Along the top, where they do not hide the steps from the pointer."""
    for mark, start, end in chart.placed_marks():
        style = f'class="mark" stroke="{MARK_COLOURS[mark.kind]}" stroke-width="7" stroke-linecap="round"'
        yield _segment(x.share(start), x.share(end), 1, 1, style, tips.of_mark(chart, mark))


def _stroke(colour: str, state: str) -> str:
    dashes = " ".join(f"{STROKE * length:g}" for length in DASHES[state] or ())
    return f'stroke="{colour}" stroke-width="{STROKE}"' + f' stroke-dasharray="{dashes}"' * bool(dashes)


def _hollow(colour: str) -> str:
    return f'class="unfinished" fill="none" stroke="{colour}" stroke-width="1.5"'


# The shapes take shares of the chart's width and height, counted from its lower left corner.


def _element(tag: str, attributes: str, tip: str = "") -> str:
    return f"<{tag} {attributes}><title>{escape(tip)}</title></{tag}>" if tip else f"<{tag} {attributes}/>"


def _text(x: str, y: str, text: str, style: str = 'text-anchor="middle"') -> str:
    return f'<text x="{x}" y="{y}" {style}>{escape(text)}</text>'


def _segment(x1: float, x2: float, y1: float, y2: float, style: str, tip: str = "") -> str:
    return _element("line", f'x1="{x1:.2%}" x2="{x2:.2%}" y1="{1 - y1:.2%}" y2="{1 - y2:.2%}" {style}', tip)


def _upright(x: float, style: str) -> str:
    return _segment(x, x, 0, 1, style)


def _column(left: float, right: float, marks: str, tip: str) -> str:
    place = f'x="{left:.2%}" width="{right - left:.2%}" height="100%" fill="#888" fill-opacity="0"'
    return _element("rect", f"{marks} {place}", tip)


def _dot(x: float, y: float, radius: float, style: str, tip: str = "") -> str:
    return _element("circle", f'{style} cx="{x:.2%}" cy="{1 - y:.2%}" r="{radius}"', tip)


def _path(xs: Any, ys: Any, style: str) -> str:
    points = " ".join(f"{1000 * x:.1f},{1000 * (1 - y):.1f}" for x, y in zip(xs, ys, strict=True))
    return f'<polyline points="{points}" {style} stroke-linejoin="round" vector-effect="non-scaling-stroke"/>'
