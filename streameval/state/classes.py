"""The classes as a snapshot sees them."""

from collections.abc import Sequence
from typing import NamedTuple

Label = int | str


class Classes(NamedTuple):
    """`positive` and `ignored` are positions in `labels`.

    `labels` holds the names that users see. It is a `range` for a count, which may be ten million.
    """

    labels: Sequence[Label]
    positive: int | None = None
    ignored: int | None = None
    learnt: bool = False
    pos_label: Label | None = None  # With learnt labels it may not have occurred yet: `positive` is None.
    ids: Sequence[Label] | None = None  # What came in, where `labels` was a mapping from id to name.
