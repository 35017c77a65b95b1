"""All that one kind has counted, as an immutable value. Merging is `combine`."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streameval.kernels.numbers import to_microseconds
from streameval.state.blocks import sum_in_blocks
from streameval.state.budget import max_bins_of
from streameval.state.coarsening import MaxBins, coarsen
from streameval.state.entries import Array, Entries, add_repeats, concatenate, narrowed, starts_of_runs
from streameval.state.keys import in_order
from streameval.state.layout import Layout, TableSpec

Filter = Callable[[Entries], Array]  # Whether to keep each entry.

_LATEST = 2**63 - 1
_NOTHING_EXPIRED = Entries.empty(1)
_moment: ContextVar[float | None] = ContextVar("moment", default=None)


class Tally(NamedTuple):
    """Coordinates are the step, the group and the bucket, where there are any, then the table's own.

    Group and learnt-label coordinates are positions in `groups` and `labels`. Labels 0 to `columns` − 1
    were score columns, and are kept even without rows. `expired` counts the rows that a window has
    dropped: by group if each group has its own window, else at coordinate 0. `has_sequences` says that some
    rows came in images or sequences, and no buckets tell which belong together.
    """

    tables: tuple[Entries, ...]
    labels: Sequence[Any] = ()
    groups: Sequence[Any] = ()
    columns: int = 0
    expired: Entries = _NOTHING_EXPIRED
    has_sequences: bool = False

    @classmethod
    def empty(cls, layout: Layout) -> "Tally":
        return cls(tuple(Entries.empty(layout.leading_axes + len(spec.shape)) for spec in layout.tables))

    @property
    def size(self) -> int:
        return sum(table.size for table in self.tables)

    @property
    def rows(self) -> float:
        """Rows kept and expired, as a float so that it cannot wrap."""
        kept = self.tables[0].values[:, 0].sum(dtype=np.float64)
        return float(kept + self.expired.values.sum(dtype=np.float64) if self.expired.size else kept)


def settle(
    spec: TableSpec,
    pieces: Sequence[Entries],
    keep: Filter | None = None,
    over_first_axis: bool = False,
    max_bins: MaxBins | None = None,
) -> Entries:
    """The canonical sum of the entries that `keep` chooses."""

    def prepare(entries: Entries) -> Entries:
        entries = entries if keep is None else entries.take(keep(entries))
        return Entries(entries.coords[1:], entries.values) if over_first_axis else entries

    if not spec.max_bins:
        return add_repeats(prepare(concatenate(pieces)))
    rule = partial(coarsen, max_bins=max_bins or spec.max_bins, folded=spec.folded)
    return sum_in_blocks(pieces, int(over_first_axis), prepare, rule)


@contextmanager
def as_of(seconds: float) -> Iterator[None]:
    """Meanwhile, windows in this thread choose the steps to keep as if it were that Unix time."""
    token = _moment.set(seconds)
    try:
        yield
    finally:
        _moment.reset(token)


def combine(layout: Layout, tallies: Sequence[Tally], expire: bool = True, share_bins: bool = True) -> Tally:
    """The canonical sum: keys sorted and in use, cells in order and once each, old steps dropped.

    A saved tally is taken without `share_bins`, since format 1 had no budget.
    """
    columns = max(tally.columns for tally in tallies)
    labels: Sequence[Any] = ()
    groups: Sequence[Any] = ()
    if layout.max_labels or layout.max_groups:
        labels = in_order(set(range(columns)).union(*(tally.labels for tally in tallies)))
        groups = in_order(set().union(*(tally.groups for tally in tallies)))
        codes = [dict(zip(keys, range(len(keys)), strict=True)) for keys in (labels, groups)]
        tallies = [
            _recode(layout, t, _codes(t.labels, labels, codes[0]), _codes(t.groups, groups, codes[1]))
            for t in tallies
        ]
    rows = settle(layout.tables[0], [tally.tables[0] for tally in tallies])
    total, keep = Tally((rows,), labels, groups, columns), None
    if layout.steps:
        expired = [tally.expired for tally in tallies]
        if expire and may_expire(layout, total) and (keep := _steps_to_keep(layout, total)):
            kept = keep(rows)
            expired.append(Entries((owners_of(layout, rows),), rows.rows[:, None]).take(~kept))
            rows = rows.take(kept)
        total = Tally((rows,), labels, groups, columns, add_repeats(concatenate(expired)))
    for index, spec in enumerate(layout.tables[1:], 1):
        max_bins = max_bins_of(layout, spec, rows, total.expired) if spec.max_bins and share_bins else None
        table = settle(spec, [tally.tables[index] for tally in tallies], keep, max_bins=max_bins)
        # If the first table is weighted all are, although the weighted rows may have added nothing to some.
        table = concatenate([table.with_weights() if rows.weighted else table])
        total = total._replace(tables=(*total.tables, table))
    if any(tally.has_sequences for tally in tallies):
        total = total._replace(has_sequences=True)
    return drop_unused_keys(layout, total)


def drop_unused_keys(layout: Layout, tally: Tally) -> Tally:
    if not (layout.max_labels or layout.max_groups):
        return tally
    used_labels, used_groups = np.zeros(len(tally.labels), bool), np.zeros(len(tally.groups), bool)
    for at, table in enumerate(tally.tables):  # Only the first need be read for groups: it has every row.
        marks = _by_axis(layout, at, used_labels, None if at else used_groups)
        for axis, used in zip(table.coords, marks, strict=True):
            if used is not None:
                used[axis] = True
    columns = tally.columns
    if columns:
        are_columns = np.array([type(label) is int and 0 <= label < columns for label in tally.labels], bool)
        if not layout.steps:  # Rows never leave, so only the columns without any need remembering.
            columns = max(
                (tally.labels[at] + 1 for at in (are_columns & ~used_labels).nonzero()[0]), default=0
            )
        used_labels |= are_columns
    (labels, label_codes), (groups, group_codes) = (
        _kept(tally.labels, used_labels),
        _kept(tally.groups, used_groups),
    )
    tally = _recode(layout, tally, label_codes, group_codes)
    return Tally(tally.tables, labels, groups, columns, tally.expired, tally.has_sequences)


def only_groups(layout: Layout, tally: Tally, wanted: Callable[[Any], bool]) -> Tally:
    """Without the other groups. Their learnt labels stay, as they do in one group's snapshot."""
    kept, axis = np.array([wanted(key) for key in tally.groups], bool), int(layout.steps is not None)
    tally = tally._replace(tables=tuple(table.take(kept[table.coords[axis]]) for table in tally.tables))
    if layout.steps and layout.steps.by_group:
        tally = tally._replace(expired=tally.expired.take(kept[tally.expired.coords[0]]))
    groups, codes = _kept(tally.groups, kept)
    return _recode(layout, tally, None, codes)._replace(groups=groups)


def _kept(keys: Sequence[Any], used: Array) -> tuple[Sequence[Any], Array | None]:
    positions = used.nonzero()[0].tolist()
    moved = positions and positions[-1] >= len(positions)
    return tuple(map(keys.__getitem__, positions)), used.cumsum() - 1 if moved else None


def _codes(keys: Sequence[Any], all_keys: Sequence[Any], codes: dict[Any, int]) -> Array | None:
    if list(keys) == all_keys[: len(keys)]:
        return None
    return np.fromiter(map(codes.__getitem__, keys), np.int64, len(keys))


def _by_axis(layout: Layout, table: int, for_labels: Any, for_groups: Any) -> list[Any]:
    leading = [None] * (layout.steps is not None) + [for_groups] * (layout.max_groups > 0)
    leading += [None] * (layout.buckets > 0)
    return leading + [for_labels if size is None else None for size in layout.tables[table].shape]


def _recode(layout: Layout, tally: Tally, label_codes: Array | None, group_codes: Array | None) -> Tally:
    if label_codes is None and group_codes is None:
        return tally

    def recode(entries: Entries, maps: list[Array | None]) -> Entries:
        pairs = zip(entries.coords, maps, strict=True)
        return Entries(
            tuple(axis if to is None else _translated(axis, to) for axis, to in pairs), entries.values
        )

    tables = (recode(t, _by_axis(layout, at, label_codes, group_codes)) for at, t in enumerate(tally.tables))
    by_group = layout.steps is not None and layout.steps.by_group
    return tally._replace(
        tables=tuple(tables), expired=recode(tally.expired, [group_codes if by_group else None])
    )


def _translated(axis: Array, codes: Array) -> Array:
    return codes.take(axis) if axis.dtype == np.int64 else narrowed(codes)[axis]


def owners_of(layout: Layout, entries: Entries) -> Array:
    """Whose window each entry is in: its group's, or the only one."""
    return entries.coords[1] if layout.steps and layout.steps.by_group else np.zeros(entries.size, np.int64)


def may_expire(layout: Layout, tally: Tally) -> bool:
    steps = tally.tables[0].coords[0]
    return layout.steps is not None and len(steps) > 0 and steps[-1] - steps[0] >= layout.steps.kept


def _steps_to_keep(layout: Layout, tally: Tally) -> Filter | None:
    """Each window keeps its newest occupied steps up to now, and as many of the nearest in the future.

    So neither old data nor a clock that is ahead can displace a current row.
    """
    assert layout.steps
    rows, count = tally.tables[0], layout.steps.kept
    seconds = time.time() if (moment := _moment.get()) is None else moment
    now = _LATEST if layout.steps.by_rows else to_microseconds(seconds) // layout.steps.length
    all_owners = owners_of(layout, rows)
    first = starts_of_runs(rows.coords[0], all_owners).nonzero()[0]
    first = first[np.argsort(all_owners[first], kind="stable")]
    steps, owners = rows.coords[0][first], all_owners[first]
    # Steps `count` apart, of one owner and on one side of now: the one further from now is dropped.
    earlier, later, owner = steps[:-count], steps[count:], owners[count:]
    alike = owners[:-count] == owner
    too_old, too_new = alike & (later <= now), alike & (earlier > now)
    if not (too_old.any() or too_new.any()):
        return None
    after, before = np.full((max(len(tally.groups), 1), 2), (-_LATEST, _LATEST)).T
    np.maximum.at(after, owner[too_old], earlier[too_old])
    np.minimum.at(before, owner[too_new], later[too_new])

    def are_kept(table: Entries) -> Array:
        own = owners_of(layout, table) if layout.steps and layout.steps.by_group else 0
        return (table.coords[0] > after[own]) & (table.coords[0] < before[own])

    return are_kept


def have_same_rows(first: Entries, second: Entries, leading: int, times: int = 1) -> bool:
    """Whether `second` has `times` as many rows as `first` in each step, group and bucket."""
    ours, theirs = (
        add_repeats(
            Entries((np.zeros(t.size, np.int64), *t.coords[:leading]), t.values[:, :1].astype(np.float64))
        )
        for t in (first, second)
    )
    same_places = all(map(np.array_equal, ours.coords, theirs.coords))
    return same_places and np.allclose(ours.values * times, theirs.values, rtol=1e-12)


def have_same_outcomes(first: Entries, second: Entries, leading: int, chosen: Sequence[Array]) -> bool:
    """Whether each of the first table's own coordinates counts the cells `chosen` for it in the second."""
    for counts, own in zip(first.coords[leading:], chosen, strict=True):
        outcomes = Entries(first.coords, first.values[:, :1] * counts[:, None].astype(np.float64))
        if not have_same_rows(outcomes.take(counts > 0), second.take(own), leading):
            return False
    return True
