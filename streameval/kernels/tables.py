"""Adding to the cells of a table, and finding the ones that have rows."""

from streameval.kernels.compiler import Array, helper, in_any_order, intrinsics, kernel, uint64
from streameval.kernels.rules import is_below

_ITEMS_IN_CACHE = 2**16
# Tables this small get one pass over the rows per cell: row by row, each addition would wait for the last.
_FEW_CELLS = 4


@helper
def _fetch_ahead(table: Array, cells: Array, row: int, width: int) -> None:
    if table.size > _ITEMS_IN_CACHE:
        intrinsics.prefetch(table, cells[min(uint64(row + 64), uint64(len(cells) - 1))] * width)


@kernel("counts")
def add_rows(cells: Array, counts: Array) -> None:
    """A cell outside the table, as a skipped row's is, adds nothing."""
    if len(counts) <= _FEW_CELLS:
        for cell in range(len(counts)):
            rows = 0
            for row in range(len(cells)):
                rows += cells[row] == cell
            counts[cell] += rows
        return
    for row in range(len(cells)):
        _fetch_ahead(counts, cells, row, 1)
        inside = is_below(cells[row], len(counts))
        counts[uint64(cells[row] * inside)] += inside  # No branch, which a random mask would mispredict.


@in_any_order
def _weigh(cell: int, cells: Array, weights: Array) -> tuple[float, float, float]:
    rows = total = squares = 0.0
    for row in range(len(cells)):
        weight = weights[row] if cells[row] == cell else 0.0
        rows, total, squares = rows + (cells[row] == cell), total + weight, squares + weight * weight
    return rows, total, squares


@kernel("values")
def add_floats(cells: Array, weights: Array, sums: tuple[Array, ...], values: Array) -> None:
    """For a table with weights or sums. If it has only sums, `weights` is empty."""
    if len(sums) == 0 and len(values) <= _FEW_CELLS:
        for cell in range(len(values)):
            intrinsics.add_to_row(values[cell], _weigh(cell, cells, weights), 1.0, (), 0)
        return
    for row in range(len(cells)):
        _fetch_ahead(values, cells, row, values.shape[1])
        if is_below(cells[row], len(values)):
            own = values[uint64(cells[row])]
            if len(weights):
                weight = weights[row]
                intrinsics.add_to_row(own, (1.0, weight, weight * weight), weight, sums, row)
            else:
                intrinsics.add_to_row(own, (1.0,), 1.0, sums, row)


@kernel("cells")
def occupied(counts: Array, cells: Array) -> int:
    """List the cells that have rows, and say how many. A third of np.nonzero's time on a sparse table."""
    found = 0
    for start in range(0, min(len(counts), len(cells)), 64):
        block, flags = counts[start : start + 64], uint64(0)
        for index in range(len(block)):
            flags |= uint64(block[index] != 0) << uint64(index)
        while flags:
            cells[found] = start + intrinsics.trailing_zeros(flags)
            found, flags = found + 1, flags & (flags - uint64(1))
    return found
