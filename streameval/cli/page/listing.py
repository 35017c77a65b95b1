"""A long table that is searched, sorted and paged by the server, so the browser only ever gets one page."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from flask import render_template
from markupsafe import Markup

from streameval.cli.page.address import Address


class ListColumn(NamedTuple):
    """`value` is called for every item only if the table is sorted by it."""

    title: str
    value: Callable[[Any], Any]
    highest_first: bool = False
    show: Callable[[Any], Any] | None = None  # From the value to what stands in the cell.


def listing(
    address: Address,
    things: str,
    items: Sequence[Any],
    names: Callable[[Sequence[Any]], Sequence[Any]],
    columns: Sequence[ListColumn],
    order: str = "",
    rows: int = 20,
    text: Callable[[Any], str] | None = None,
) -> Markup:
    """Items come in their usual order, which `order` describes.

    The first column is shown as `names` has it, and is searched unless there is `text`. The address keeps
    `THINGS_search`, `THINGS_sort` (a column's title, after "-" for falling values) and `THINGS_page`.
    """
    search, sort, page = (address[f"{things}_{field}"] for field in ("search", "sort", "page"))
    total, terms = len(items), search.casefold().split()
    if terms:
        texts = ((text(item) if text else str(columns[0].value(item))).casefold() for item in items)
        items = [item for item, own in zip(items, texts, strict=True) if all(term in own for term in terms)]
    for column in columns:
        if sort and sort.removeprefix("-") == column.title:
            items, order = _sorted(items, column, sort.startswith("-")), ""
    pages = max(math.ceil(len(items) / rows), 1)
    number = min(max(int(page[:9]), 1), pages) if page.isdecimal() else 1
    shown = items[(number - 1) * rows : number * rows]

    def sort_link(column: ListColumn) -> Address:
        """A click sorts, a second turns the order round, and a third brings back the usual one."""
        first, second = (sign + column.title for sign in (("-", "") if column.highest_first else ("", "-")))
        return address.changed(
            **{f"{things}_sort": {first: second, second: None}.get(sort, first), f"{things}_page": None}
        )

    def cells(item: Any) -> list[Any]:
        return [
            column.show(column.value(item)) if column.show else column.value(item) for column in columns[1:]
        ]

    directions = (
        {sort.removeprefix("-"): "descending" if sort.startswith("-") else "ascending"} if sort else {}
    )
    return Markup(
        render_template(
            "listing.html",
            address=address,
            things=things,
            order=order,
            header=[(column.title, sort_link(column), directions.get(column.title)) for column in columns],
            rows=list(zip(names(shown), map(cells, shown), strict=True)),
            total=total,
            found=len(items),
            page=number,
            pages=pages,
            is_long=total > 10 or bool(search),
        )
    )


def _sorted(items: Sequence[Any], column: ListColumn, falling: bool) -> list[Any]:
    """Items without a value come last either way."""
    values = list(map(column.value, items))
    known = [at for at, value in enumerate(values) if value is not None and value == value]
    if len({isinstance(values[at], str) for at in known}) > 1:
        values = list(map(str, values))
    known.sort(key=values.__getitem__, reverse=falling)
    return [items[at] for at in dict.fromkeys([*known, *range(len(items))])]
