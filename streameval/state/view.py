"""Reading a tally: some steps summed, then one group or all of them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from streameval.state.entries import Array, Entries, add_repeats, concatenate
from streameval.state.keys import in_order
from streameval.state.layout import Layout
from streameval.state.tally import Filter, Tally, owners_of, settle


class View(NamedTuple):
    """Tables without a step axis. `groups` are those to show, by their coordinate.

    For a window, `steps` is the span read, or None for each owner's newest, and then `earlier` counts the
    rows before those. Like `expired`, it is by owner, as in a tally.
    """

    layout: Layout
    tables: tuple[Entries, ...]
    labels: Sequence[Any]
    groups: dict[Any, int] | None
    expired: Entries
    earlier: Entries
    steps: range | None = None
    has_sequences: bool = False

    def of_group(self, key: Any) -> "View":
        assert self.groups is not None
        code = self.groups.get(key, -1)
        own = [_without_first_axis(_between(table, code, code + 1)) for table in self.tables]
        view = self._replace(tables=tuple(own), groups=None)
        if self.layout.steps and self.layout.steps.by_group:
            expired, earlier = (_between(rows, code, code + 1) for rows in (self.expired, self.earlier))
            return view._replace(expired=expired, earlier=earlier)
        return view

    def regrouped(self, new_key: Callable[[Any], Any]) -> "View":
        """With the groups that get the same new key summed."""
        assert self.groups is not None
        new_keys = list(map(new_key, self.groups))
        groups = {key: code for code, key in enumerate(in_order(set(new_keys)))}
        codes = np.full(max(self.groups.values(), default=0) + 1, -1)
        codes[list(self.groups.values())] = list(map(groups.__getitem__, new_keys))

        def recoded(table: Entries) -> Entries:
            return Entries((codes.take(table.coords[0]), *table.coords[1:]), table.values)

        tables = (settle(spec, [recoded(t)]) for spec, t in zip(self.layout.tables, self.tables, strict=True))
        view = self._replace(tables=tuple(tables), groups=groups)
        if self.layout.steps and self.layout.steps.by_group:
            expired, earlier = (add_repeats(recoded(rows)) for rows in (self.expired, self.earlier))
            return view._replace(expired=expired, earlier=earlier)
        return view

    def of_all_groups(self) -> "View":
        return self._replace(tables=_summed(self.layout, self.tables), groups=None)

    def of_all_buckets(self) -> "View":
        """Of a view without groups."""
        return self._replace(layout=self.layout._replace(buckets=0), tables=_summed(self.layout, self.tables))


def view_of(layout: Layout, tally: Tally, span: int = 0, stop: int | None = None) -> View:
    """For a window: the `span` steps before step `stop`, or each owner's newest when `stop` is None."""
    tables, earlier, steps = tally.tables, tally.expired, None
    groups = dict(zip(tally.groups, range(len(tally.groups)), strict=True)) if layout.max_groups else None
    if layout.steps:
        if stop is None:
            rows = tables[0]
            newest = np.zeros(max(len(tally.groups), 1), np.int64)
            np.maximum.at(newest, owners_of(layout, rows), rows.coords[0])

            def keep(table: Entries) -> Array:
                return table.coords[0] > newest.take(owners_of(layout, table)) - span

            before = Entries((owners_of(layout, rows),), rows.rows[:, None]).take(~keep(rows))
            tables, earlier = _summed(layout, tables, keep), add_repeats(concatenate([earlier, before]))
        else:
            steps = range(stop - span, stop)
            tables = _summed(layout, [_between(table, steps.start, steps.stop) for table in tables])
        if groups and not layout.steps.by_group:
            groups = {tally.groups[code]: code for code in np.unique(tables[0].coords[0]).tolist()}
    return View(layout, tables, tally.labels, groups, tally.expired, earlier, steps, tally.has_sequences)


def _between(entries: Entries, start: int, stop: int) -> Entries:
    return entries.take(entries.rows_between(start, stop))


def _without_first_axis(entries: Entries) -> Entries:
    return Entries(entries.coords[1:], entries.values)


def _summed(layout: Layout, tables: Sequence[Entries], keep: Filter | None = None) -> tuple[Entries, ...]:
    pairs = zip(layout.tables, tables, strict=True)
    return tuple(settle(spec, [table], keep, over_first_axis=True) for spec, table in pairs)
