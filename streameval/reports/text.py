"""Reports as plain text."""

import textwrap
from collections.abc import Iterable, Sequence

from streameval.reports.blocks import (
    DataTable,
    Facts,
    Heading,
    Headlines,
    Heat,
    Note,
    Notice,
    ReportBlock,
    amount,
    cell,
    text_width,
)

WIDTH = 110


def render(blocks: Iterable[ReportBlock]) -> str:
    return "\n\n".join(map(_block, blocks))


def _block(block: ReportBlock) -> str:
    match block:
        case Heading(text):
            return f"== {text} =="
        case Note(text) | Notice(text):
            return text
        case Facts(items, title):
            lines = (textwrap.fill(f"{term}: {text}", WIDTH, subsequent_indent="  ") for term, text in items)
            return "\n".join(filter(None, [title, *lines]))
        case Headlines(values):
            return _aligned([(item.name, cell(item.value)) for item in values])
        case DataTable(title, header, rows):
            return f"{title}\n{_aligned([header, *([cell(value) for value in row] for row in rows)])}"
        case Heat():
            return f"{block.title} (rows are truth)\n{_matrix(block)}"
    raise TypeError(f"{type(block).__name__} has no text form")


def _matrix(heat: Heat) -> str:
    def with_names(across: Sequence[str], down: Sequence[str]) -> str:
        rows = [(name, *map(amount, row)) for name, row in zip(down, heat.amounts.tolist(), strict=True)]
        return _aligned([("", *across), *rows])

    named = with_names(heat.labels, heat.labels)
    if text_width(named.partition("\n")[0]) <= WIDTH or max(map(len, heat.labels)) <= 3:
        return named
    numbers = [f"#{i + 1}" for i in range(len(heat.labels))]
    return with_names(numbers, [f"{i:>3} {label}" for i, label in zip(numbers, heat.labels, strict=True)])


def _aligned(rows: Sequence[Sequence[str]]) -> str:
    """The first column to the left, and the others to the right."""
    widths = [max(map(text_width, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        pads = [" " * (width - text_width(text)) for width, text in zip(widths, row, strict=True)]
        rest = [pad + text for pad, text in zip(pads[1:], row[1:], strict=True)]
        lines.append("  ".join([row[0] + pads[0], *rest]))
    return "\n".join(lines)
