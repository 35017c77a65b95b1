"""Report blocks as markup for the templates, with each class and group a link to its own view."""

from collections.abc import Iterable
from typing import Any

from markupsafe import Markup

from streameval.cli.page.address import Address, spelt
from streameval.reports import html
from streameval.reports.blocks import ReportBlock, cell
from streameval.reports.names import Name, words


def drawn(blocks: Iterable[ReportBlock], address: Address | None = None) -> Markup:
    """Without an address, nothing is linked."""

    def link(name: Name) -> str | None:
        field = "group" if name.kind == "group" else "label"
        return str(address.moved(**{field: spelt(name.key)})) if address else None

    return Markup(html.render(blocks, link))


def shown(value: Any) -> Markup:
    """One name, text or number."""
    if value is None or isinstance(value, Markup):
        return value or Markup()
    if isinstance(value, int | float):
        return Markup(html.value_html(value))
    return Markup(html.name_html(value if isinstance(value, Name) else words(cell(value))))
