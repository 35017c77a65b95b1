"""Charts on matplotlib axes."""

from contextlib import suppress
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
    Line,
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
    ax.set_title(chart.title).set(**_plain(chart.title))
    return ax


def _plain(*texts: str) -> dict[str, Any]:
    """The options that keep users' text as text, in fonts that have its characters."""
    options: dict[str, Any] = {"parse_math": False, "usetex": False}
    fonts, lacking = require("matplotlib.font_manager", "plot"), set("".join(texts))

    def has_any(path: str) -> bool:
        with suppress(OSError, RuntimeError):  # A listed font may be gone, or be one that cannot be drawn.
            font = fonts.get_font(path)
            found = {char for char in lacking if font.get_char_index(ord(char))}
            lacking.difference_update(found)
            return bool(found)
        return False

    usual = fonts.FontProperties()
    has_any(fonts.findfont(usual))
    regular = (one for one in fonts.fontManager.ttflist if (one.style, one.weight) == ("normal", 400))
    # The font of last resort claims every character, and draws each as a box.
    others = sorted((one for one in regular if "Last Resort" not in one.name), key=lambda one: one.name)
    if extra := [one.name for one in others if lacking and has_any(one.fname)]:
        options["fontfamily"] = [*usual.get_family(), *extra]
    return options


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
    is_wide = any(text_width(label) > len(label) for label in heat.labels)  # These do not read on their side.
    turned = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_wide else {"rotation": 90}
    ax.set_xticks(range(size), heat.labels, **(turned if upright else {}), **_plain(*heat.labels))
    ax.set_yticks(range(size), heat.labels, **_plain(*heat.labels))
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
    if chart.diagonal:
        ax.plot([0, 1], [0, 1], "--", color="grey", linewidth=0.8)
    drawn = [(_line(chart, line, ax), line.name) for line in chart.lines]
    for ring in chart.rings:
        ax.plot(*ring, "o", color="black", markerfacecolor="none")
    sample = require("matplotlib.lines", "plot").Line2D
    keys = [key for key in drawn if key[1]]
    keys += [(sample([], [], color="grey", **_style(state)), state) for state in chart.states()]
    keys += [(handle, MARK_NAMES[kind]) for kind, handle in _marks(chart, ax).items()]
    if keys:
        handles, names = [key for key, _ in keys], [f" {name}" for _, name in keys]  # "_x" would be left out.
        place: Any = "lower right" if chart.diagonal else "best"
        for text in ax.legend(handles, names, fontsize="small", loc=place).get_texts():
            text.set(**_plain(text.get_text()))
    if chart.times:
        concise = require("matplotlib.dates", "plot").ConciseDateFormatter
        ax.xaxis.set_major_formatter(concise(ax.xaxis.get_major_locator(), tz=UTC, show_offset=False))
    elif all(line.x.dtype.kind == "i" for line in chart.lines):
        ax.locator_params("x", integer=True, nbins=5)
        ax.xaxis.set_major_formatter("{x:,.0f}")
    if chart.from_zero:
        ax.set_ylim(bottom=min(0, ax.get_ylim()[0]))
        ax.yaxis.set_major_formatter("{x:,.12g}")
    if chart.unit:
        ax.set_ylim(-0.02, 1.02)
    ax.set(xlabel=chart.x_label.replace("; ", "\n"), ylabel=chart.y_label)
    ax.grid(alpha=0.3)


def _line(chart: LineChart, line: Line, ax: "Axes") -> Any:
    """Draw it, and return what stands for it in a legend."""
    x = _across(chart, line.x)
    strokes: list[Any] = []
    for state, own, y in line.strokes():
        alone = [run[0] for run in runs(np.isfinite(y)) if len(run) == 1]
        dotted = np.flatnonzero(own).tolist() if chart.dots or state == UNFINISHED else alone
        colour = strokes[0].get_color() if strokes else None
        strokes += ax.plot(x, y, markevery=dotted, color=colour, **_style(state))
    if len(x):  # Steps with no value count too: an outage must show.
        ax.update_datalim(np.asarray(strokes[0].get_xydata())[:, [0, 0]], updatey=False)
    if chart.bars and line.rows is not None:
        ax.bar(x, BARS_HEIGHT * line.rows / line.rows.max(initial=1), 0.025, color="grey", alpha=0.45)
    low, high = line.shaded_band().T
    if np.isfinite(low).any():
        ax.fill_between(x, low, high, color=strokes[0].get_color(), alpha=0.2)
    return strokes[0]


def _marks(chart: LineChart, ax: "Axes") -> dict[str, Any]:
    """Draw them, and return one of each kind."""
    drawn: dict[str, Any] = {}
    for mark, *edges in chart.placed_marks():
        (start, end), colour = _across(chart, edges), MARK_COLOURS[mark.kind]
        if mark.kind == "alarm":
            drawn[mark.kind] = ax.axvspan(start, end, color=colour, alpha=0.16)
        else:
            drawn[mark.kind] = ax.axvline(start, color=colour, linestyle="--")
    return drawn


def _across(chart: LineChart, values: Any) -> Any:
    return np.rint(np.multiply(values, 1e6)).astype("datetime64[us]") if chart.times else values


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
    names = [_entry(item) for item in chart.values]
    ax.set_yticks(places, names, **_plain(*names))
    ax.set_ylim(max(len(places), 1) - 0.5, -0.5)
    ax.set_xlabel(chart.x_label).set(**_plain(chart.x_label))
    ax.locator_params("x", nbins=6)
    ax.grid(axis="x", alpha=0.3)
