"""What a chart says about the point under the pointer."""

import math
from collections.abc import Sequence

from streameval.reports.axes import period, to_time
from streameval.reports.blocks import (
    Line,
    LineChart,
    NamedValue,
    Ranking,
    TimeMark,
    amount,
    cell,
    many,
    position,
)
from streameval.reports.names import one_line, words

MARK_NAMES = {"alarm": "alarm", "version": "new version"}


def of_step(chart: LineChart, start: float, end: float, points: Sequence[tuple[Line, int]]) -> str:
    told = [period(start, end, chart.times)]
    counts = [int(line.rows[i]) for line, i in points if line.rows is not None]
    is_shared = len(set(counts)) == 1  # Lines from different series may have different rows.
    for line, i in points:
        state = line.states[i] if line.states else ""
        rows = "" if is_shared or line.rows is None else _rows(int(line.rows[i]))
        value = _value(chart, line, i)
        told.append(", ".join(filter(None, [f"{_full(line.name or line.metric)}: {value}", state, rows])))
    if is_shared and all(line.metric != "count" for line, _ in points):
        told.append(_rows(counts[0]))
    told += [
        one_line(mark.text)
        for mark, left, right in chart.placed_marks()
        if (left < end and start < right) or start == left
    ]
    return "\n".join(told)


def of_point(chart: LineChart, line: Line, i: int) -> str:
    x = line.x[i].item()
    told = [_full(line.name), f"{chart.x_label.partition(' (')[0]}: {cell(x)}"]
    told.append(f"{chart.y_label or 'value'}: {_value(chart, line, i)}")
    if line.thresholds is not None and math.isfinite(line.thresholds[i]):
        told.append(f"threshold: {line.thresholds[i]:.6g}")
    if line.rows is not None:
        told.append(_rows(int(line.rows[i])))
    return "\n".join(filter(None, told))


def of_entry(chart: Ranking, item: NamedValue) -> str:
    told = [_full(item.name), f"{chart.x_label}: {_with_interval(*item[1:4])}"]
    return "\n".join(told if item.rows is None else [*told, _rows(item.rows)])


def of_mark(chart: LineChart, mark: TimeMark) -> str:
    start = position(mark.start)
    if mark.kind == "alarm" and mark.end is not None:
        return f"{one_line(mark.text)}\n{period(start, position(mark.end), chart.times)}"
    when = f"{cell(to_time(start))} UTC" if chart.times else f"row {start:,}"
    return f"{one_line(mark.text)}\nsince {when}"


def _value(chart: LineChart, line: Line, i: int) -> str:
    value = float(line.y[i])
    if chart.from_zero and value.is_integer():
        return amount(value)
    return _with_interval(value, *(() if line.band is None else line.band[i].tolist()))


def _with_interval(value: float, low: float = math.nan, high: float = math.nan) -> str:
    if math.isnan(value):
        return "no value"
    return cell(value) if math.isnan(low) else f"{cell(value)} ({cell(low)} to {cell(high)})"


def _rows(count: int) -> str:
    return many(count, "row", "rows") if count else "no rows"


def _full(name: str) -> str:
    return words(name).full
