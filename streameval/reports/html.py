"""Reports as HTML with inline SVG: no scripts, nothing fetched, and no matplotlib."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from html import escape

import numpy as np

from streameval.reports import charts, contents, svg
from streameval.reports.blocks import (
    DARK_SHARE,
    DataTable,
    Facts,
    Heading,
    Headlines,
    Heat,
    LineChart,
    NamedValue,
    Note,
    Notice,
    Ranking,
    ReportBlock,
    amount,
    cell,
    text_width,
)
from streameval.reports.names import Name, words
from streameval.reports.style import PAGE_STYLE, STYLE
from streameval.snapshots.display import Displayable
from streameval.snapshots.series import Series
from streameval.state.entries import Array

Linker = Callable[[Name], str | None]  # From the name of a class or a group to its address, if it has one.

UNTYPESET = "tex2jax_ignore mathjax_ignore"  # Or a notebook takes a label's dollar signs for maths.
UNDEFINED = '<span title="undefined: there are no rows to take it from">–</span>'
CHARACTER = 0.66  # A generous width, in ems.
PHONE_EMS = 37  # The widest table, by that measure, that fits on a phone.
PAPER_EMS = 90  # A wider matrix is split into several tables, or its print would be too small to read.
LONG_NAME = 9  # In ems. A longer one may be broken anywhere.


def fragment(subject: Displayable) -> str:
    """The whole report, for a page that has `STYLE`."""
    return render(contents.with_full_names(contents.report(subject, True)))


def document(subject: Displayable, title: str | None, about: Mapping[str, object]) -> str:
    blocks = contents.with_full_names([contents.about(about), *contents.report(subject, True)])
    return page(render(blocks), contents.title(subject) if title is None else title)


def series_fragment(series: Series, names: Iterable[str] | None = None, level: float | None = 0.95) -> str:
    """A chart for each flat name, by default the headlines, with its interval."""
    if names is None:
        names = series[-1].headlines()[: contents.MAX_COLUMNS] if len(series) else ()
    names = [names] if isinstance(names, str) else names
    return render(charts.over_time(series, name, level) for name in names)


def page(body: str, title: str = "streameval", *, head: str = "") -> str:
    """One self-contained document. `title` is text; `body` and `head` are HTML."""
    title = escape(words(title, 200))
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width,initial-scale=1"><link rel="icon" href="data:,">'
        f"<title>{title}</title><style>{PAGE_STYLE}{STYLE}</style>{head}</head>"
        f"<body><h1>{title}</h1>{body}</body></html>\n"
    )


def render(blocks: Iterable[ReportBlock], link: Linker | None = None) -> str:
    return f'<div class="streameval {UNTYPESET}">{"".join(block(one, link) for one in blocks)}</div>'


def block(part: ReportBlock, link: Linker | None = None) -> str:
    match part:
        case Heading(text):
            return f"<h3>{name_html(text, link)}</h3>"
        case Note(text):
            return f"<p>{name_html(text, link)}</p>"
        case Notice(text, tone):
            return f'<p class="notice {tone}">{name_html(text, link)}</p>'
        case Headlines(values):
            return f"<dl>{''.join(_tile(item, link) for item in values)}</dl>"
        case Facts(items):
            pairs = "".join(
                f"<dt>{escape(term)}</dt><dd>{name_html(text, link)}</dd>" for term, text in items
            )
            classes, content = "facts", f"<dl>{pairs}</dl>"
        case DataTable():
            classes, content = "table", _table(part, link)
        case Heat():
            classes, content = "matrix", _heat(part, link)
        case LineChart():
            is_over_time = part.times or any(line.ends is not None for line in part.lines)
            classes, content = "chart" + " time" * is_over_time, _lines(part, link)
        case Ranking():
            classes, content = "chart ranking", _ranking(part, link)
    caption = f"<figcaption>{name_html(part.title, link)}</figcaption>" * bool(part.title)
    return f'<figure class="{classes}">{caption}{content}</figure>'


def name_html(name: str, link: Linker | None = None) -> str:
    """Text, with its full form as a tooltip if it was shortened, and as a link if it has an address."""
    if not isinstance(name, Name):
        return escape(name)
    tooltip = f' title="{escape(name.full)}"' * (name.full != name)
    if address := name.link or (link(name) if link and name.kind else None):
        return f'<a href="{escape(address)}"{tooltip}>{escape(name)}</a>'
    return f"<span{tooltip}>{escape(name)}</span>" if tooltip else escape(name)


def value_html(value: object, link: Linker | None = None) -> str:
    return UNDEFINED if isinstance(value, float) and math.isnan(value) else name_html(cell(value), link)


def _tile(item: NamedValue, link: Linker | None) -> str:
    interval = "" if math.isnan(item.low) else f"<small>95%: {cell(item.low)} to {cell(item.high)}</small>"
    return f"<div><dt>{name_html(item.name, link)}</dt><dd>{value_html(item.value)}{interval}</dd></div>"


def _lines(chart: LineChart, link: Linker | None) -> str:
    keys = "".join(f"<span>{key}{name_html(name, link)}</span>" for key, name in svg.legend(chart))
    return (
        f"<small>{escape(chart.y_label)}</small>" * bool(chart.y_label)
        + f'{svg.lines(chart)}<small class="across">{escape(chart.x_label)}</small>'
        + f'<div class="legend">{keys}</div>' * bool(keys)
    )


def _ranking(chart: Ranking, link: Linker | None) -> str:
    strips, ticks = svg.ranking(chart)
    rows = "".join(
        f'<tr>{_row_name(item.name, link)}<td class="strip">{strip}</td><td>{value_html(item.value)}</td>'
        + ("" if item.rows is None else f"<td><small>{item.rows:,}</small></td>")
        + "</tr>"
        for item, strip in zip(chart.values, strips, strict=True)
    )
    has_rows = any(item.rows is not None for item in chart.values)
    foot = f"<td></td><td>{ticks}<small>{escape(chart.x_label)}</small></td>"
    foot += '<td></td><td style="text-align:right"><small>rows</small></td>' * has_rows
    return f"<table><tbody>{rows}</tbody><tfoot><tr>{foot}</tr></tfoot></table>"


def _row_name(value: object, link: Linker | None) -> str:
    is_long = isinstance(value, Name) and _ems([value]) > LONG_NAME
    marks = 'scope="row"' + ' class="long"' * is_long
    return f"<th {marks}>{value_html(value, link)}</th>"


def _table(table: DataTable, link: Linker | None) -> str:
    pieces = [max(re.split(r"(?<=[/_ ])", name), key=text_width) for name in table.header]
    first, *rest = zip(pieces, *([cell(value) for value in row] for row in table.rows), strict=True)
    ems = _first_ems(first) + sum(_ems(column) + 1.2 for column in rest)
    is_wide = ems > PHONE_EMS  # There, each row becomes a card whose values carry their names.
    tags = [f'<td data-name="{escape(name)}">' if is_wide else "<td>" for name in table.header[1:]]

    def row(name: object, *values: object) -> str:
        cells = (f"{tag}{value_html(value, link)}</td>" for tag, value in zip(tags, values, strict=True))
        return f"<tr>{_row_name(name, link)}{''.join(cells)}</tr>"

    header = "".join(f"<th>{_breakable(name, link)}</th>" for name in table.header)
    return _scrolling("wide" * is_wide, header, "".join(row(*own) for own in table.rows), ems)


def _breakable(name: str, link: Linker | None) -> str:
    """A flat name such as `confusion/precision_macro` may take several lines."""
    if isinstance(name, Name) and (name.link or name.kind or name.full != name):
        return name_html(name, link)
    return re.sub(r"(?<=[/_])", "<wbr>", escape(name))


def _heat(heat: Heat, link: Linker | None) -> str:
    def shaded(count: float, share: float) -> str:
        if not count:
            return '<td style="opacity:.3">·</td>'
        # A dark cell is opaque, so that white reads on it whatever lies behind.
        colour = f"rgba(31,104,196,{0.06 + 0.94 * share**0.5:.2f})"
        if share > DARK_SHARE:
            colour = f"hsl(213,73%,{56 - 22 * share:.0f}%);color:#fff"
        return f'<td style="background:{colour}" title="{share:.1%} of the true class">{amount(count)}</td>'

    counts = [list(map(amount, column)) for column in heat.amounts.T.tolist()]
    lying = [_ems([*own, label]) + 0.7 for own, label in zip(counts, heat.labels, strict=True)]
    standing = [max(_ems(own), 1.6) + 0.7 for own in counts]
    is_upright = sum(lying) > max(20, 1.15 * sum(standing))
    turned, widths = (' class="upright"', standing) if is_upright else ("", lying)
    corner = '<th style="text-align:left;font-weight:400">true&nbsp;↓ predicted&nbsp;→</th>'
    first_ems = _first_ems([*heat.labels, "predicted →"])

    def table(columns: Array) -> str:
        header = "".join(f"<th><span{turned}>{name_html(heat.labels[i], link)}</span></th>" for i in columns)
        cells = zip(heat.amounts[:, columns].tolist(), heat.shares[:, columns].tolist(), strict=True)
        rows = "".join(
            f"<tr>{_row_name(label, link)}{''.join(map(shaded, *own))}</tr>"
            for label, own in zip(heat.labels, cells, strict=True)
        )
        ems = first_ems + sum(widths[i] for i in columns)
        if ems <= PHONE_EMS:
            return _scrolling("heat", corner + header, rows, ems)
        # On a phone it scrolls by whole columns, so that no edge cuts a count into a smaller one.
        across = max(1, int((PHONE_EMS - 6 - first_ems) / max(widths)))
        sizes = f";--first:{first_ems:.1f}em;--columns:{len(columns)};--across:{across}"
        return _scrolling("heat paged", corner + header, rows, ems, sizes)

    parts = max(1, math.ceil(sum(widths) / (PAPER_EMS - first_ems)))
    return "".join(map(table, np.array_split(np.arange(len(widths)), parts)))


def _scrolling(classes: str, header: str, rows: str, ems: float, sizes: str = "") -> str:
    return (
        f'<div class="scroll"><table class="{classes}" style="--ems:{ems:.0f}{sizes}">'
        f"<thead><tr>{header}</tr></thead><tbody>{rows}</tbody></table></div>"
    )


def _ems(texts: Sequence[str]) -> float:
    """Of the widest. A capital may be half as wide again as a digit."""
    return CHARACTER * max((text_width(text) + sum(map(str.isupper, text)) / 2 for text in texts), default=0)


def _first_ems(texts: Sequence[str]) -> float:
    return min(_ems(texts), LONG_NAME) + 1.2
