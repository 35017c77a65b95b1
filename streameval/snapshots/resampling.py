"""The interval of a metric of which nothing is known but its function."""

from collections.abc import Callable

import numpy as np

from streameval.metrics import intervals
from streameval.metrics.arithmetic import add_up, sum_into
from streameval.state.entries import Array, Entries, add_repeats, concatenate

DRAWS = 1000  # Fewer than for the built-in metrics: each may be a call of a Python function.
MAX_CANDIDATES = 1000  # Of cells or classes in which one more row is tried.


def with_empty_cells(table: Entries, coords: tuple[Array, ...]) -> Entries:
    """The table's cells, followed by these with no rows. Some may repeat the table's own."""
    return concatenate([table, Entries(coords, np.zeros((len(coords[0]), 1), np.int64))])


def interval_from_table(
    evaluate: Callable[[Entries, Array], Array],
    table: Entries,
    candidates: tuple[Array, ...],
    level: float,
    *,
    many_classes: bool = False,
) -> tuple[float, float]:
    """Resample a table that counts each row once. One more row may fall in any of the `candidates`.

    `evaluate` gets distinct cells and a stack of weights for them, and gives one value per resample.
    """
    cells = with_empty_cells(table, candidates)
    distinct = add_repeats(cells)
    target = np.unique(np.stack(cells.coords, 1), axis=0, return_inverse=True)[1].ravel()
    weight = intervals.weight_of(cells.values)

    def of_stack(stack: Array) -> Array:
        stack = sum_into(target, stack, distinct.size)
        if not table.weighted:  # A function may divide by `count`, so the number of rows must stay.
            stack = stack * (weight.sum() / np.maximum(add_up(stack), 1e-9))[:, None]
        return evaluate(distinct, stack)

    extra = intervals.extra_row_weights(cells.coords[0], cells.values)
    effective = intervals.effective_rows(cells.values)
    return intervals.resampled(
        of_stack, weight, effective, extra, level, many_classes=many_classes, draws=DRAWS
    )


def reweighted(cells: Entries, weight: Array) -> Entries:
    """The cells with other weights, less those that are then empty."""
    return Entries(cells.coords, np.stack([cells.rows, weight, cells.squares], 1)).take(weight > 0)
