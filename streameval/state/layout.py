"""The shape of what one kind counts, with the window and grouping around it."""

import functools
import math
from typing import NamedTuple

MAX_ROWS = 2**62


class TableSpec(NamedTuple):
    """`None` in `shape` is an axis of learnt labels.

    `sums` is how many float sums follow the rows, weight and squares of each cell. With `max_bins` the
    table is a score histogram, whose coordinates are column, outcome, key and shift; `folded` says
    that its scores are probabilities, and `shared_bins` is the budget of all the groups and steps.
    """

    shape: tuple[int | None, ...]
    sums: int = 0
    max_bins: int = 0
    folded: bool = False
    shared_bins: int = 0

    @property
    def cells(self) -> int:
        return math.prod(self.live_shape())

    @functools.lru_cache(256)  # noqa: B019 (a spec is a few numbers)
    def live_shape(self, learnt_labels: int = 0) -> tuple[int, ...]:
        """The shape in which a row's cell is a flat position. Axes are cut so that it fits an int64."""
        longest = 2 ** (62 // len(self.shape))
        return tuple([learnt_labels if size is None else min(size, longest) for size in self.shape])


class Steps(NamedTuple):
    """A window of `kept` steps, each of `length` microseconds or rows."""

    length: int
    kept: int
    by_rows: bool
    by_group: bool = False  # The window is inside the grouping: each group keeps its own steps.

    @property
    def unit(self) -> tuple[int, bool]:
        """Windows with the same unit number their steps alike."""
        return self.length, self.by_rows


class Vantage(NamedTuple):
    """How a join's counts are to be read. Windows end at the Unix time `now`, in place of the clock's."""

    now: float | None = None
    provisional: bool = False  # Some rows are there only because their labels came early.

    def merged(self, other: "Vantage") -> "Vantage":
        """A sum of counts is complete only up to the earlier of the two times."""
        nows = [own.now for own in (self, other) if own.now is not None]
        return Vantage(min(nows, default=None), self.provisional or other.provisional)


NO_VANTAGE = Vantage()


class Layout(NamedTuple):
    """Every row of a batch adds to exactly one cell of the first table."""

    tables: tuple[TableSpec, ...]
    max_labels: int = 0  # 0 when labels are declared.
    max_groups: int = 0  # 0 without a grouping.
    steps: Steps | None = None
    key_names: tuple[str, ...] = ()  # Of the parts of a group's key, if they have names.
    buckets: int = 0  # Into which units are hashed; 0 without units.
    vantage: Vantage = NO_VANTAGE

    @property
    def leading_axes(self) -> int:
        """How many coordinates, step then group then bucket, stand before a table's own."""
        return (self.steps is not None) + (self.max_groups > 0) + (self.buckets > 0)
