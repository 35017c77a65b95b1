"""Many snapshots read together: one by one, or from a window's tables with one call of the metric."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streameval.lazy import lazy
from streameval.snapshots.base import KindSnapshot, Snapshot
from streameval.snapshots.registry import Query
from streameval.state.entries import Array, Entries, add_repeats, order_by, starts_of_runs, sum_by
from streameval.state.layout import Layout
from streameval.state.tally import Tally

BLOCK_CELLS = 2**18  # A block of this many cells stays in the processor's cache.


class StackedEntries(Entries):
    """The same cells in several snapshots: `values` has one more leading axis."""

    @property
    def size(self) -> int:
        return self.values.shape[1]

    @property
    def weighted(self) -> bool:
        return self.values.shape[-1] > 1

    @property
    def rows(self) -> Array:
        return self.values[..., 0].astype(np.int64, copy=False)

    @property
    def weight(self) -> Array:
        return self.values[..., 1 if self.weighted else 0]

    @property
    def squares(self) -> Array:
        return self.values[..., 2 if self.weighted else 0]


class WindowTables(NamedTuple):
    """What a series was cut from. `parts` are by the prefix of their flat names."""

    steps: range
    parts: Mapping[str, tuple[Layout, Tally]]
    summed: Callable[[range], Snapshot]
    limits: Callable[[range], tuple[Any, Any]]  # The start and the end of some steps.


class Stack:
    """Snapshots with the same settings. `build` may be called again, so that they need not all be kept."""

    def __init__(self, build: Callable[[], Iterator[Snapshot]]) -> None:
        self.snapshots = build

    def counts(self) -> list[int] | None:
        """Each snapshot's count, if they can be had at once."""
        return None

    def at_once(self, name: str, read: Callable[[KindSnapshot, Query], Any]) -> Array | None:
        """`read` of each snapshot's member that has this name, if that takes only a few calls."""
        return None


class WindowStack(Stack):
    """The snapshots of a window's steps, or with `keys`, of the groups in each that the series shows.

    `whole` is the sum of the steps, and `prefix` leads from a step's snapshot to it.
    """

    def __init__(
        self,
        build: Callable[[], Iterator[Snapshot]],
        tables: WindowTables,
        whole: Snapshot,
        prefix: str = "",
        keys: Sequence[Any] | None = None,
    ) -> None:
        super().__init__(build)
        self._steps, self._whole, self.keys = tables.steps, whole, keys
        self._width = 1 if keys is None else len(keys)
        self._parts = {
            path.removeprefix(prefix): part for path, part in tables.parts.items() if path.startswith(prefix)
        }
        self._placed: dict[str, list[Entries]] = {}

    @lazy
    def places(self) -> tuple[Array, Array]:
        """The step and the group of each snapshot, as positions in the series and in `keys`."""
        return np.divmod(self._numbers, max(self._width, 1))

    def counts(self) -> list[int]:
        firsts, numbers = (self._numbered(*part, 0) for part in self._parts.values()), self._numbers
        counts = [sum_by(numbers.searchsorted(t.coords[0]), t.rows, len(numbers)) for t in firsts]
        return np.max(counts, 0).tolist()

    def at_once(self, name: str, read: Callable[[KindSnapshot, Query], Any]) -> Array | None:
        leaf, query = self._whole._find(name)
        if not (query.metric.vectorized and leaf._stacked_cells() and len(self._numbers)):
            return None
        tables = self._tables(next(path for path in self._parts if name.startswith(path)))
        length = max(1, BLOCK_CELLS // leaf._stacked_cells())
        blocks = []
        for start in range(0, len(self._numbers), length):
            block = range(start, min(start + length, len(self._numbers)))
            with np.errstate(all="ignore"):  # A user's function may divide by an empty step's count.
                found = read(leaf._stacked([_stacked(table, block) for table in tables]), query)
            if np.shape(found) not in ((), (len(block),)):
                raise TypeError(
                    f"the metric {query.metric.name} must return one number per snapshot, not an array of"
                    f" shape {np.shape(found)} for {len(block)} snapshots"
                )
            blocks.append(np.broadcast_to(found, len(block)))
        return np.concatenate(blocks)

    @lazy
    def _numbers(self) -> Array:
        """Step × groups + group, for each snapshot. A window around its groups shows those with rows."""
        windows = (layout.steps for layout, _ in self._parts.values())
        if self.keys is None or any(window and window.by_group for window in windows):
            return np.arange(len(self._steps) * self._width)
        firsts = (self._numbered(*part, 0).coords[0] for part in self._parts.values())
        numbers = np.sort(np.concatenate(list(firsts)), kind="stable")
        return numbers[starts_of_runs(numbers)]

    def _numbered(self, layout: Layout, tally: Tally, index: int) -> Entries:
        """A table with its step and group as one coordinate, the snapshot's number."""
        table = tally.tables[index]
        table = table.take(table.rows_between(self._steps.start, self._steps.stop)).widened()
        number, own = table.coords[0] - self._steps.start, table.coords[layout.leading_axes :]
        if self.keys is None:
            return add_repeats(Entries((number, *own), table.values))
        position = dict(zip(self.keys, range(self._width), strict=True))
        codes = np.array([position.get(key, 0) for key in tally.groups], np.int64)
        return add_repeats(Entries((number * self._width + codes.take(table.coords[1]), *own), table.values))

    def _tables(self, path: str) -> list[Entries]:
        """A part's tables, whose first coordinate is the position in this stack."""
        if path not in self._placed:
            layout, tally = self._parts[path]
            numbered = (self._numbered(layout, tally, index) for index in range(len(tally.tables)))
            self._placed[path] = [
                Entries((self._numbers.searchsorted(t.coords[0]), *t.coords[1:]), t.values) for t in numbered
            ]
        return self._placed[path]


def _stacked(table: Entries, block: range) -> StackedEntries:
    (position, *own), values = table.take(slice(*table.coords[0].searchsorted((block.start, block.stop))))
    order = order_by(*own)
    first = starts_of_runs(*(axis.take(order) for axis in own))
    stack = np.zeros((len(block), int(first.sum()), values.shape[1]), values.dtype)
    stack[position.take(order) - block.start, first.cumsum() - 1] = values.take(order, 0)
    return StackedEntries(tuple(axis.take(order[first]) for axis in own), stack)
