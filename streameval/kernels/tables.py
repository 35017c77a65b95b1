"""Adding to the cells of a table, and finding the ones that have rows."""

from streameval.kernels.compiler import Array, intrinsics, kernel, uint64
from streameval.kernels.rules import is_below


@kernel("counts")
def add_rows(cells: Array, counts: Array) -> None:
    """A cell outside the table, as a skipped row's is, adds nothing."""
    if len(counts) <= 4:  # With so few cells, each addition would wait for the last one.
        for cell in range(len(counts)):
            rows = 0
            for row in range(len(cells)):
                rows += cells[row] == cell
            counts[cell] += rows
        return
    for row in range(len(cells)):
        inside = is_below(cells[row], len(counts))
        counts[uint64(cells[row] * inside)] += inside  # No branch, which a random mask would mispredict.


@kernel("values")
def add_floats(cells: Array, columns: tuple[Array, ...], values: Array) -> None:
    """For a table with weights or sums. `columns` is the weights, which may be empty, and then each sum."""
    weights = columns[0]
    for row in range(len(cells)):
        if is_below(cells[row], len(values)):
            own, weight, first_sum = values[uint64(cells[row])], 1.0, 1
            own[0] += 1.0
            if len(weights):
                weight, first_sum = weights[row], 3
                own[1] += weight
                own[2] += weight * weight
            for column in range(1, len(columns)):
                own[uint64(first_sum + column - 1)] += weight * columns[column][row]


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
