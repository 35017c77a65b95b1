"""Loading trusts nothing: a tally must be one that counting could have made."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streameval.accumulators.kind import Kind
from streameval.inputs.times import EARLIEST, LATEST
from streameval.state.entries import Entries, concatenate, starts_of_runs
from streameval.state.keys import has_parts, kinds_of
from streameval.state.layout import MAX_ROWS, Layout, TableSpec
from streameval.state.tally import Tally, combine, owners_of


def check(kind: Kind, layout: Layout, tally: Tally) -> None:
    """Raises ValueError, or whatever comparing values of the wrong types raises."""
    _require(_are_keys(tally.labels, layout.max_labels, (int, str)), "its labels are not valid")
    _require(
        _are_keys(tally.groups, layout.max_groups, (int, str, type(None), tuple)), "its groups are not valid"
    )
    if width := len(layout.key_names):
        _require(all(has_parts(key, width) for key in tally.groups), "its groups do not match their names")
    check_cells(layout, [tally])
    _require(not tally.expired.weighted and tally.rows < MAX_ROWS, "its rows are not valid")
    _require(
        _is_same(combine(layout, [tally], expire=False, share_bins=False), tally),
        "its tables are not in their canonical form",
    )
    if window := layout.steps:  # Which steps were in the future depends on when it was saved.
        rows = tally.tables[0]
        steps = np.bincount(owners_of(layout, rows)[starts_of_runs(rows.coords[0], owners_of(layout, rows))])
        _require(steps.max(initial=0) <= window.kept * (1 if window.by_rows else 2), "it has too many steps")
    _require(
        bool(tally.tables[0].size) or not (tally.size or tally.expired.size or tally.labels), "it has no rows"
    )
    _require(
        not tally.has_sequences or (tally.tables[0].size and not layout.buckets), "it cannot have sequences"
    )
    _require(kind.is_consistent(tally, layout.leading_axes), "its tables contradict each other")


def check_cells(layout: Layout, tallies: Sequence[Tally]) -> None:
    """Enough to make summing them safe: no coordinate or count is out of range."""
    labels, groups = max(len(own.labels) for own in tallies), max(len(own.groups) for own in tallies)
    leading, window = [range(groups)] * (layout.max_groups > 0), layout.steps
    leading += [range(layout.buckets)] * (layout.buckets > 0)
    if window:
        start, stop = (0, MAX_ROWS) if window.by_rows else (EARLIEST, LATEST)
        leading.insert(0, range(start // window.length, stop // window.length + 1))
    for spec, *tables in zip(layout.tables, *(tally.tables for tally in tallies), strict=True):
        own = [range(labels if size is None else size) for size in spec.shape]
        if spec.max_bins:
            own[2] = range(-(2**63), 2**63)
        _check_table(concatenate(tables), leading + own, spec)
    owners = groups if window and window.by_group else int(window is not None)
    _check_table(concatenate([tally.expired for tally in tallies]), [range(owners)], TableSpec(()))


def _are_keys(keys: Any, limit: int, types: tuple[type, ...]) -> bool:
    if type(keys) is not tuple or (keys and not limit) or not set(map(type, keys)) <= set(types):
        return False
    inner = {type(item) for key in keys if type(key) is tuple for item in key}
    return len(kinds_of(keys)) < 2 and inner <= set(types) - {tuple} and () not in keys


def _check_table(table: Entries, bounds: list[range], spec: TableSpec) -> None:
    _require(len(table.coords) == len(bounds), "a table has the wrong axes")
    if not table.size:
        return
    for axis, bound in zip(table.coords, bounds, strict=True):
        _require(
            bound.start <= int(axis.min()) and int(axis.max()) < bound.stop, "a cell lies outside its table"
        )
    values = table.values
    _require(values.shape[1] in ((3 + spec.sums,) if spec.sums else (1, 3)), "a table has the wrong values")
    _require(values[:, 0].min() >= 1 and values[:, 0].max() < MAX_ROWS, "a count is out of range")
    if table.weighted:  # Only the squares of the largest weights may have overflowed.
        finite = np.delete(values, 2, axis=1).max() < 1e308 / table.size
        _require(finite and (values[:, 0] % 1 == 0).all(), "a weight is out of range")


def _is_same(canonical: Tally, tally: Tally) -> bool:
    pairs = zip((*canonical.tables, canonical.expired), (*tally.tables, tally.expired), strict=True)
    return canonical[1:4] == tally[1:4] and all(
        ours is theirs
        or all(map(np.array_equal, (*ours.coords, ours.values), (*theirs.coords, theirs.values)))
        for ours, theirs in pairs
    )


def _require(holds: Any, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)
