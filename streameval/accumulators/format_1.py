"""Reading format 1: its settings and tallies, as format 2 would have them. The caller checks the result."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from streameval.inputs.labels import MAX_DECLARED, in_column_order
from streameval.kernels.multilabel import TRUE_NEGATIVE
from streameval.state.entries import Entries, add_repeats, concatenate, order_by
from streameval.state.runs import unlisted_runs
from streameval.state.tally import Tally

# For each kind: the table whose axes are classes, and which ones, counted from the last.
_CLASS_AXES = {
    "ConfusionMatrix": (0, (-2, -1)),
    "MultilabelConfusionMatrix": (1, (-2,)),
    "Calibration": (0, (-1,)),
    "Curves": (1, (-4,)),
}


def migrate(kind: str, settings: Any, tallies: list[Tally]) -> tuple[Any, list[Tally]]:
    """Changes `settings` in place."""
    migrated = []
    for (name, own), tally in zip(_kinds_in(kind, settings), tallies, strict=True):
        if own["names"] is not None and isinstance(own["labels"], tuple):
            tally = _sort_mapping(name, own, tally)
        if name == "MultilabelConfusionMatrix" and tally.tables[0].weighted:
            labels = own["labels"]
            tally = _add_true_negatives(
                tally, min(labels if isinstance(labels, int) else len(labels), MAX_DECLARED)
            )
        migrated.append(tally)
    return settings, migrated


def _kinds_in(kind: str, settings: Any) -> Iterator[tuple[str, Any]]:
    if "members" not in settings:
        yield kind, settings
    for _, member in sorted(settings.get("members", {}).items()):
        yield from _kinds_in(*member)


def _sort_mapping(kind: str, settings: Any, tally: Tally) -> Tally:
    """Format 1 kept the classes of a mapping in the order in which it was written."""
    places = {label: place for place, label in enumerate(settings["labels"])}
    ids = in_column_order(dict(zip(settings["labels"], settings["names"], strict=True)))
    order = [places[label] for label in ids]
    settings["labels"] = len(ids) if ids == list(range(len(ids))) else ids
    for name in "names", "threshold":
        if isinstance(settings.get(name), tuple):
            settings[name] = [settings[name][place] for place in order]
    if kind not in _CLASS_AXES or (kind == "Curves" and len(ids) == 2 and not settings["multilabel"]):
        return tally
    (index, axes), tables = _CLASS_AXES[kind], list(tally.tables)
    coords, moved = list(tables[index].coords), np.append(np.argsort(order), len(ids))  # A miss stays last.
    for axis in axes:
        coords[axis] = moved[coords[axis]]
    tables[index] = Entries(tuple(coords), tables[index].values).take(order_by(*coords))
    return tally._replace(tables=tuple(tables))


def _add_true_negatives(tally: Tally, width: int) -> Tally:
    """Format 1 left the weight of true negatives to be found by subtraction."""
    rows, cells = tally.tables

    def by_slot(table: Entries, own_axes: int, *more: Any) -> Entries:
        return add_repeats(
            Entries((np.zeros(table.size, np.int64), *table.coords[:-own_axes], *more), table.values)
        )

    totals = by_slot(rows, 3)
    listed = (
        by_slot(cells, 2, cells.coords[-2])
        if cells.size
        else Entries((totals.coords[0][:0],) * (len(totals.coords) + 1), totals.values[:0])
    )
    known = {slot: at for at, slot in enumerate(zip(*(axis.tolist() for axis in totals.coords), strict=True))}
    slots = np.array(
        [known[slot] for slot in zip(*(axis.tolist() for axis in listed.coords[:-1]), strict=True)], np.int64
    )
    with np.errstate(invalid="ignore"):  # Squares may be infinite.
        rest = np.fmax(totals.values[slots] - listed.values, 0)
    rest[rest[:, 1] <= 1e-15 * totals.weight[slots], 1] = 0  # What is left of nothing is rounding.
    single = Entries((*listed.coords[1:], np.full(listed.size, TRUE_NEGATIVE)), rest).take(rest[:, 0] > 0)
    owner, start, level = unlisted_runs(slots, listed.coords[-1], totals.size, width)
    runs = Entries(
        (*(axis[owner] for axis in totals.coords[1:]), start, TRUE_NEGATIVE + level), totals.values[owner]
    )
    return tally._replace(tables=(rows, add_repeats(concatenate([cells, single, runs]))))
