"""Reports as HTML with inline SVG: no scripts, nothing fetched, and no matplotlib."""

import math
from collections.abc import Iterable
from html import escape

from streameval.reports import charts, contents, svg
from streameval.reports.blocks import (
    DataTable,
    Heading,
    Headlines,
    Heat,
    LineChart,
    NamedValue,
    Note,
    Ranking,
    ReportBlock,
    amount,
    cell,
    words,
)
from streameval.snapshots.display import Displayable
from streameval.snapshots.series import Series

# Text takes the page's colour and lines are translucent, so it suits light and dark notebooks.
STYLE = """
.streameval{font:14px/1.4 system-ui,sans-serif;display:flex;flex-wrap:wrap;gap:18px 36px;
 align-items:flex-start;font-variant-numeric:tabular-nums;margin-bottom:18px}
.streameval>h3,.streameval>p,.streameval>dl{flex:0 0 100%;margin:0}
.streameval>h3{border-top:1px solid #8884;padding-top:14px}
.streameval>p,.streameval dt,.streameval small{opacity:.72}
.streameval dl{display:flex;flex-wrap:wrap;gap:10px}
.streameval dl div{border:1px solid #8884;border-radius:6px;padding:8px 14px;min-width:108px}
.streameval dt{float:none;width:auto;padding:0;font-weight:400}
.streameval dd{float:none;width:auto;padding:0;margin:0;font-size:22px}
.streameval small{display:block;font-size:12px}
.streameval figure{margin:0;max-width:100%;overflow-x:auto}
.streameval figcaption{font-weight:600;margin-bottom:6px}
.streameval table{border-collapse:collapse;table-layout:auto;font-size:13px;margin:0}
.streameval td,.streameval th{padding:3px 9px;text-align:right;white-space:pre;border-bottom:1px solid #8883}
.streameval th{font-weight:500}
.streameval th:first-child{text-align:left}
.streameval .heat td,.streameval .heat thead th{text-align:center;padding:3px 5px;min-width:24px}
.streameval .heat thead th{vertical-align:bottom}
.streameval .upright span{writing-mode:vertical-rl;transform:rotate(180deg)}
.streameval svg{max-width:100%;height:auto;font-size:12px}
.streameval svg text{fill:currentColor;white-space:pre}
"""
UNTYPESET = "tex2jax_ignore mathjax_ignore"  # Or a notebook takes a label's dollar signs for maths.


def fragment(subject: Displayable) -> str:
    """The whole report, for a page that has `STYLE`."""
    return render(contents.report(subject, True))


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
        f"<title>{title}</title><style>:root{{color-scheme:light dark}}"
        f"body{{font-family:system-ui,sans-serif;margin:24px auto;padding:0 24px;max-width:1400px}}"
        f"h1{{font-size:22px}}{STYLE}</style>{head}</head><body><h1>{title}</h1>{body}</body></html>\n"
    )


def render(blocks: Iterable[ReportBlock]) -> str:
    return f'<div class="streameval {UNTYPESET}">{"".join(map(_block, blocks))}</div>'


def _block(block: ReportBlock) -> str:
    match block:
        case Heading(text):
            return f"<h3>{escape(text)}</h3>"
        case Note(text):
            return f"<p>{escape(text)}</p>"
        case Headlines(values):
            return f"<dl>{''.join(map(_tile, values))}</dl>"
        case DataTable():
            content = _table(block)
        case Heat():
            content = _heat(block)
        case LineChart():
            content = svg.lines(block)
        case Ranking():
            content = svg.ranking(block)
    return f"<figure><figcaption>{escape(block.title)}</figcaption>{content}</figure>"


def _tile(item: NamedValue) -> str:
    name, value, low, high = item
    interval = "" if math.isnan(low) else f"<small>95%: {cell(low)} to {cell(high)}</small>"
    return f"<div><dt>{escape(name)}</dt><dd>{cell(value)}{interval}</dd></div>"


def _table(table: DataTable) -> str:
    header = "".join(f"<th>{escape(name)}</th>" for name in table.header)
    rows = "".join(
        f"<tr><th>{first}</th>{''.join(f'<td>{text}</td>' for text in rest)}</tr>"
        for first, *rest in (map(escape, map(cell, row)) for row in table.rows)
    )
    return f"<table><thead><tr>{header}</tr></thead><tbody>{rows}</tbody></table>"


def _heat(heat: Heat) -> str:
    def shaded(count: float, share: float) -> str:
        if not count:
            return '<td style="opacity:.3">·</td>'
        style = f"background:rgba(31,104,196,{0.06 + 0.94 * share**0.5:.2f})" + ";color:#fff" * (share > 0.4)
        return f'<td style="{style}" title="{share:.1%} of the true class">{amount(count)}</td>'

    upright = ' class="upright"' * (sum(map(len, heat.labels)) > max(40, 4 * len(heat.labels)))
    header = "".join(f"<th{upright}><span>{escape(label)}</span></th>" for label in heat.labels)
    rows = "".join(
        f"<tr><th>{escape(label)}</th>{''.join(map(shaded, counts, shares))}</tr>"
        for label, counts, shares in zip(
            heat.labels, heat.amounts.tolist(), heat.shares.tolist(), strict=True
        )
    )
    corner = '<th style="text-align:left"><small>true ↓ predicted →</small></th>'
    return f'<table class="heat"><thead><tr>{corner}{header}</tr></thead><tbody>{rows}</tbody></table>'
