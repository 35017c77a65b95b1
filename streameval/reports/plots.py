"""Charts on matplotlib axes."""

from datetime import UTC
from typing import TYPE_CHECKING, Any

import numpy as np

from streameval.errors import require
from streameval.reports import charts
from streameval.reports.blocks import (
    BARS_HEIGHT,
    DARK_SHARE,
    DASHES,
    MARK_COLOURS,
    UNFINISHED,
    Chart,
    Heat,
    LineChart,
    NamedValue,
    Ranking,
    amount,
    many,
    runs,
    text_width,
)
from streameval.reports.names import words
from streameval.reports.tips import MARK_NAMES
from streameval.snapshots import CollectionSnapshot, walk
from streameval.snapshots.display import Displayable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PLAIN = {"parse_math": False, "usetex": False}  # Users' text stays text.


def plot(subject: Displayable, ax: Any, *args: Any) -> Any:
    """The axes that the subject was drawn on; for a collection, a list with one per member."""
    if not isinstance(subject, CollectionSnapshot):
        return _draw(charts.chart(subject, *args), ax)
    members = list(walk(subject, totals=False))
    axes = _grid(len(members)) if ax is None else list(np.ravel(ax))
    if len(axes) < len(members):
        raise ValueError(f"ax must hold {len(members)} axes, one per member, not {len(axes)}")
    for member, one in zip(members, axes, strict=False):
        member.snapshot.plot(ax=one)
        one.title.set_text(f"{words('/'.join(member.path))}: {one.get_title()}")
    return axes[: len(members)]


def _draw(chart: Chart, ax: "Axes | None") -> "Axes":
    if ax is None:
        pyplot = require("matplotlib.pyplot", "plot")
        ax = pyplot.subplots(figsize=_size(chart), layout="constrained")[1]
    match chart:
        case Heat():
            _heat(chart, ax)
        case LineChart():
            _lines(chart, ax)
        case Ranking():
            _ranking(chart, ax)
    if not _has_data(chart):
        ax.tick_params(bottom=False, left=False, labelbottom=False, labelleft=False)
        ax.grid(False)
        ax.text(0.5, 0.5, "no data", ha="center", va="center", color="grey", transform=ax.transAxes)
    ax.set_title(chart.title).set(**PLAIN)
    return ax


def _grid(count: int) -> list["Axes"]:
    columns, rows = min(count, 2), (count + 1) // 2
    figure = require("matplotlib.pyplot", "plot").figure(
        figsize=(8 * columns, 7 * rows), layout="constrained"
    )
    return [figure.add_subplot(rows, columns, i + 1) for i in range(count)]


def _has_data(chart: Chart) -> bool:
    if isinstance(chart, Heat):
        return bool(chart.amounts.any())
    if isinstance(chart, Ranking):
        return any(np.isfinite(item.value) for item in chart.values)
    return chart.has_data()


def _size(chart: Chart) -> tuple[float, float]:
    """In inches, with room for the labels."""
    if isinstance(chart, Heat):
        side = 3.5 + 0.25 * min(len(chart.labels), 60) + 0.07 * max(map(text_width, chart.labels), default=0)
        return side + 1, side
    if isinstance(chart, Ranking):
        longest = max((text_width(_entry(item)) for item in chart.values), default=0)
        return 5.5 + 0.08 * longest, 2 + 0.22 * len(chart.values)
    return (5.4, 5.0) if chart.unit else (7.5, 4.0)


def _entry(item: NamedValue) -> str:
    return item.name if item.rows is None else f"{item.name} ({many(item.rows, 'row', 'rows')})"


def _heat(heat: Heat, ax: "Axes") -> None:
    size = len(heat.labels)
    if size:
        scale = require("matplotlib.colors", "plot").PowerNorm(0.5, 0, 1)  # So that rare mistakes show.
        image = ax.imshow(heat.shares, cmap="Blues", norm=scale)
        ax.figure.colorbar(image, ax=ax, shrink=0.7, label="share of the true class")
    upright = sum(map(text_width, heat.labels)) > max(24, 2 * size)
    ax.set_xticks(range(size), heat.labels, rotation=90 * upright, **PLAIN)
    ax.set_yticks(range(size), heat.labels, **PLAIN)
    ax.set(xlabel="predicted", ylabel="true")
    if size <= 30:
        texts = {
            (row, column): amount(heat.amounts[row, column]) for row, column in np.argwhere(heat.amounts)
        }
        points = min(11, 100 * (3 + 0.25 * size) / max(size, 1) / max([4, *map(len, texts.values())]))
        for (row, column), text in texts.items():
            colour = "white" if heat.shares[row, column] > DARK_SHARE else "black"
            ax.text(column, row, text, ha="center", va="center", color=colour, fontsize=points)


def _lines(chart: LineChart, ax: "Axes") -> None:
    def across(values: Any) -> Any:
        return np.rint(np.multiply(values, 1e6)).astype("datetime64[us]") if chart.times else values

    keys: list[tuple[Any, str]] = []
    if chart.diagonal:
        ax.plot([0, 1], [0, 1], "--", color="grey", linewidth=0.8)
    for line in chart.lines:
        x, colour = across(line.x), None
        for number, (state, own, y) in enumerate(line.strokes()):
            alone = [run[0] for run in runs(np.isfinite(y)) if len(run) == 1]
            dotted = own.tolist() if chart.dots or state == UNFINISHED else alone
            (drawn,) = ax.plot(x, y, markevery=dotted, color=colour, **_style(state))
            colour = drawn.get_color()
            if line.name and number == 0:
                keys.append((drawn, line.name))
        if len(x):  # Steps with no value count too: an outage must show.
            ax.update_datalim(np.asarray(drawn.get_xydata())[:, [0, 0]], updatey=False)
        if chart.bars and line.rows is not None:
            ax.bar(x, BARS_HEIGHT * line.rows / line.rows.max(initial=1), 0.025, color="grey", alpha=0.45)
        low, high = line.shaded_band().T
        if np.isfinite(low).any():
            ax.fill_between(x, low, high, color=colour, alpha=0.2)
    for ring in chart.rings:
        ax.plot(*ring, "o", color="black", markerfacecolor="none")
    sample = require("matplotlib.lines", "plot").Line2D
    keys += [(sample([], [], color="grey", **_style(state)), state) for state in chart.states()]
    marks = {}
    for mark, start, end in chart.placed_marks():
        look = {"alpha": 0.16} if mark.kind == "alarm" else {"linestyle": "--"}
        marks[mark.kind] = ax.axvspan(across(start), across(end), color=MARK_COLOURS[mark.kind], **look)
    keys += [(span, MARK_NAMES[kind]) for kind, span in marks.items()]
    if keys:
        handles, names = [key for key, _ in keys], [f" {name}" for _, name in keys]  # "_x" would be left out.
        place: Any = "lower right" if chart.diagonal else "best"
        for text in ax.legend(handles, names, fontsize="small", loc=place).get_texts():
            text.set(**PLAIN)
    if chart.times:
        dates = require("matplotlib.dates", "plot")
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator(), tz=UTC))
    elif all(line.x.dtype.kind == "i" for line in chart.lines):
        ax.locator_params("x", integer=True, nbins=5)
        ax.xaxis.set_major_formatter("{x:,.0f}")
    if chart.from_zero:
        ax.set_ylim(bottom=min(0, ax.get_ylim()[0]))
        ax.yaxis.set_major_formatter("{x:,.12g}")
    if chart.unit:
        ax.set_ylim(-0.02, 1.02)
    ax.set(xlabel=chart.x_label, ylabel=chart.y_label)
    ax.grid(alpha=0.3)


def _style(state: str) -> dict[str, Any]:
    dashes = DASHES[state]
    if dashes is None:
        return {"linestyle": "", "marker": "o", "markerfacecolor": "none"}
    return {"linestyle": (0, dashes) if dashes else "-", "marker": "."}


def _ranking(chart: Ranking, ax: "Axes") -> None:
    values, lows, highs = np.array([item[1:4] for item in chart.values], float).reshape(-1, 3).T
    places = np.arange(len(values))
    (drawn,) = ax.plot(values, places, "o")
    ax.hlines(places, lows, highs, color=drawn.get_color(), alpha=0.35, linewidth=4)
    if chart.from_zero:
        ax.axvline(0, color="grey", linewidth=1)
    ax.set_yticks(places, [_entry(item) for item in chart.values], **PLAIN)
    ax.set_ylim(max(len(places), 1) - 0.5, -0.5)
    ax.set_xlabel(chart.x_label).set(**PLAIN)
    ax.grid(axis="x", alpha=0.3)
