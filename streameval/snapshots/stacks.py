"""Many snapshots read together: one by one, or from a window's tables with one call of the metric."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from streameval.lazy import lazy
from streameval.snapshots.base import KindSnapshot, Snapshot
from streameval.snapshots.registry import Query
from streameval.state.entries import Array, Entries, starts_of_runs, sum_by
from streameval.state.layout import Layout
from streameval.state.tally import Tally, settle

BLOCK_CELLS = 2**18  # A block of this many cells stays in the processor's cache.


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

    @lazy
    def places(self) -> tuple[Array, Array]:
        """The step and the group of each snapshot, as positions in the series and in `keys`."""
        return np.divmod(self._numbers, max(self._width, 1))

    def counts(self) -> list[int]:
        firsts = (self._placed(*part, 0, self._steps) for part in self._parts.values())
        return np.max([sum_by(t.coords[0], t.rows, len(self._numbers)) for t in firsts], 0).tolist()

    def at_once(self, name: str, read: Callable[[KindSnapshot, Query], Any]) -> Array | None:
        leaf, query = self._whole._find(name)
        if not (leaf._can_stack(query) and len(self._numbers)):
            return None
        part = next(part for path, part in self._parts.items() if name.startswith(path))
        results = []
        for tables, size in self._blocks(*part, max(1, BLOCK_CELLS // leaf._stacked_cells())):
            with np.errstate(all="ignore"):  # A user's function may divide by an empty step's count.
                found = read(leaf._stack_of(tables, size), query)
            if np.shape(found) not in ((), (size,)):
                raise TypeError(
                    f"the metric {query.metric.name} must return one number per snapshot, not an array of"
                    f" shape {np.shape(found)} for {size} snapshots"
                )
            results.append(np.broadcast_to(found, size))
        return np.concatenate(results)

    def _blocks(self, layout: Layout, tally: Tally, length: int) -> Iterator[tuple[list[Entries], int]]:
        """The tables of up to `length` snapshots, numbered from 0, and how many those are."""
        steps, largest = self._steps, max(tally.tables, key=lambda table: table.size)
        # A few steps at a time, since histograms grow several times when their integers are widened.
        cuts = largest.coords[0][largest.rows_between(steps.start, steps.stop)][::BLOCK_CELLS].tolist()
        for first, last in pairwise(sorted({steps.start, *cuts[1:], steps.stop})):
            tables = [self._placed(layout, tally, at, range(first, last)) for at in range(len(tally.tables))]
            low, high = self._numbers.searchsorted(
                [(step - steps.start) * self._width for step in (first, last)]
            )
            for start in range(low, high, length):
                stop = min(start + length, high)
                own = (table.take(table.rows_between(start, stop)) for table in tables)
                yield (
                    [Entries((t.coords[0] - start, *t.coords[1:]), t.values) for t in own],
                    int(stop - start),
                )

    @lazy
    def _numbers(self) -> Array:
        """Step × groups + group, for each snapshot. A window around its groups shows those with rows."""
        windows = (layout.steps for layout, _ in self._parts.values())
        if self.keys is None or any(window and window.by_group for window in windows):
            return np.arange(len(self._steps) * self._width)
        firsts = (self._numbered(*part, 0, self._steps).coords[0] for part in self._parts.values())
        numbers = np.sort(np.concatenate(list(firsts)), kind="stable")
        return numbers[starts_of_runs(numbers)]

    def _numbered(self, layout: Layout, tally: Tally, index: int, steps: range) -> Entries:
        """Some steps of a table, with the snapshot's number in place of its leading coordinates."""
        table = tally.tables[index]
        table = table.take(table.rows_between(steps.start, steps.stop)).widened()
        number, own = table.coords[0] - self._steps.start, table.coords[layout.leading_axes :]
        if self.keys is not None:
            position = dict(zip(self.keys, range(self._width), strict=True))
            codes = np.array([position.get(key, 0) for key in tally.groups], np.int64)
            number = number * self._width + codes.take(table.coords[1])
        return settle(layout.tables[index], [Entries((number, *own), table.values)]).widened()

    def _placed(self, layout: Layout, tally: Tally, index: int, steps: range) -> Entries:
        """The same, with the snapshot's position in this stack."""
        (number, *own), values = self._numbered(layout, tally, index, steps)
        return Entries((self._numbers.searchsorted(number), *own), values)
