"""A name's writers."""

from collections.abc import Sequence
from typing import Any

from markupsafe import Markup

from streameval.cli.page.address import Address
from streameval.cli.page.health import WARNING, ago, badge
from streameval.cli.page.listing import ListColumn, listing
from streameval.reports.names import distinct
from streameval.store import Writer


def writer_listing(writers: Sequence[Writer], address: Address) -> Markup:
    def names(some: Sequence[Writer]) -> list[Any]:
        return distinct(writer.id for writer in some)

    columns = [
        ListColumn("writer", lambda writer: writer.id),
        ListColumn("state", _state),
        ListColumn("last write", lambda writer: writer.age, show=ago),
    ]
    # Not by age, or they would swap places at every write.
    ordered = sorted(writers, key=lambda one: (not (one.silent or one.ahead), one.closed, one.id))
    return listing(address, "writers", ordered, names, columns, "problems first", rows=10)


def _state(writer: Writer) -> str:
    if writer.silent or writer.ahead:
        return badge("silent" if writer.silent else "clock ahead", WARNING)
    return writer.state
