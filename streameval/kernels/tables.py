"""Finding and adding to the cells of a table."""

import numpy as np
from numba import float32, float64, int32, int64, uint64
from numba.cpython.unsafe.numbers import trailing_zeros

from streameval.kernels import MAX_WEIGHT
from streameval.kernels.compiler import Array, helper, kernel
from streameval.kernels.intrinsics import bits_of, float_of, is_float, prefetch

_NO_LABEL = -(2**63)
_BUCKETS_IN_CACHE = 2**17


@helper
def is_below(index: int, size: int) -> bool:
    """And not negative. numba would compare a signed integer with an unsigned one as floats."""
    return uint64(int64(index)) < uint64(size)


@helper
def bump(values: Array, cell: int, weight: float) -> None:
    """Count one row. An unweighted table is a vector; a weighted one has rows, weight and squares."""
    if values.ndim == 1:
        values[uint64(cell)] += 1
    else:
        values[uint64(cell), 0] += 1
        values[uint64(cell), 1] += weight
        values[uint64(cell), 2] += weight * weight


@helper
def weight_of(weights: Array | None, row: int) -> float:
    if weights is None:
        return 1.0
    return float64(weights[uint64(row)])


@helper
def _is_masked(mask: Array | None, row: int) -> bool:
    if mask is None:
        return False
    return mask[uint64(row)] == 0


@helper
def label_of(value: float) -> int:
    """As an integer. A float that names none gives the lowest, which no shortcut has among its labels."""
    if not is_float(value):
        return int64(value)
    inside = abs(value) < 2.0**53
    whole = int64(value if inside else 0.0)
    return whole if inside & (float64(whole) == float64(value)) else _NO_LABEL


@helper
def is_kept(truth: Array, mask: Array | None, ignored: int | None, row: int) -> bool:
    if ignored is None:
        return not _is_masked(mask, row)
    return ~_is_masked(mask, row) & (label_of(truth[uint64(row)]) != ignored)


@helper
def is_weight(weight: float) -> bool:
    return (weight >= 0) & (weight <= MAX_WEIGHT)


@kernel("values")
def add_rows(cells: Array, weights: Array | None, values: Array) -> None:
    for row in range(len(cells)):
        if is_below(cells[row], len(values)):
            bump(values, cells[row], weight_of(weights, row))


@kernel(in_any_order=True)
def weight_and_squares(weights: Array) -> tuple[float, float]:
    weight = squares = 0.0
    for row in range(len(weights)):
        weight, squares = weight + float64(weights[row]), squares + float64(weights[row]) ** 2
    return weight, squares


@kernel("values")
def add_amounts(cells: Array, amounts: Array, values: Array) -> None:
    for row in range(len(cells)):
        cell = uint64(cells[row])
        if is_below(cell, len(values)):
            for column in range(min(amounts.shape[1], values.shape[1])):
                values[cell, column] += amounts[row, column]


@helper
def _along(cell: int, axis: Array | None, size: int, row: int) -> int:
    if axis is None:
        return cell
    return cell * size + int64(axis[row])


@kernel("cells")
def ravel(
    cells: Array, base: int, slots: Array | None, first: Array, rows: int, second: Array | None, columns: int
) -> None:
    """Flat positions in a table of (slots, rows, columns). `base` is added to each slot."""
    for row in range(len(cells)):
        cells[row] = _along(_along(_along(base, slots, 1, row), first, rows, row), second, columns, row)


@helper
def _rows_in(values: Array, cell: int) -> int:
    if values.ndim == 1:
        return values[cell]
    return values[cell, 0]


@kernel("cells")
def occupied(values: Array, cells: Array) -> int:
    """List the cells that have rows, and say how many. A third of np.nonzero's time on a sparse table."""
    found = 0
    for start in range(0, min(len(values), len(cells)), 64):
        block, flags = values[start : start + 64], uint64(0)
        for index in range(len(block)):
            flags |= uint64(_rows_in(block, index) != 0) << uint64(index)
        while flags:
            cells[found] = start + int64(trailing_zeros(flags))
            found, flags = found + 1, flags & (flags - uint64(1))
    return found


@kernel("out")
def translate(codes: Array, table: Array, out: Array) -> None:
    for row in range(len(codes)):
        out[row] = table[min(uint64(codes[row]), uint64(len(table) - 1))]


@kernel("examples")
def find_examples(numbers: Array, examples: Array) -> None:
    """For each number, a row that has it."""
    for row in range(len(numbers)):
        if is_below(numbers[row], len(examples)):
            examples[uint64(numbers[row])] = row


@kernel("out")
def to_whole(values: Array, most: int, out: Array) -> bool:
    good = True
    for row in range(len(values)):
        inside = uint64(abs(values[row])) <= uint64(most) if abs(values[row]) < 1e19 else False
        out[row] = int64(values[row]) if inside else 0
        good &= inside & (float64(out[row]) == float64(values[row]))
    return good


@kernel()
def within(values: Array, low: float, high: float, whole: bool, also: float) -> bool:
    """Whether all are from `low` to `high`, and `whole` if asked, or else equal `also`."""
    good = True
    if not whole and also != also:
        for row in range(len(values)):
            good &= (float64(values[row]) >= low) & (float64(values[row]) <= high)
        return good
    for row in range(len(values)):
        value = float64(values[row])
        good &= ((value >= low) & (value <= high) & (~whole | (np.floor(value) == value))) | (value == also)
    return good


_within = within.inline


@kernel("out")
def keep(values: Array, low: float, high: float, whole: bool, also: float, out: Array, start: int) -> bool:
    """Copy the values into `out`, from `start` on, if they are `within` the span."""
    target = out[start:]
    if len(values) > len(target) or not _within(values, low, high, whole, also):
        return False
    for row in range(len(values)):
        target[row] = values[row]
    return True


@kernel("out")
def widen_halves(halves: Array, out: Array) -> None:
    """float16, given as its bits, to float32. NumPy's cast is ten times slower."""
    for row in range(min(len(halves), len(out))):
        magnitude = int32(halves[row] & 0x7FFF)
        normal = (magnitude << 13) + ((224 if magnitude >= 0x7C00 else 112) << 23)
        tiny = bits_of(float32(magnitude) * float32(2.0**-24))
        out[row] = float_of(int32((tiny if magnitude < 0x400 else normal) | (halves[row] & 0x8000) << 16))


@kernel()
def extent(values: Array) -> tuple[int, int]:
    low = high = values[0]
    for row in range(len(values)):
        low, high = min(low, values[row]), max(high, values[row])
    return int64(low), int64(high)


@helper
def _first_bucket(major: int, minor: int, buckets: Array) -> int:
    mixed = (uint64(minor) ^ (uint64(minor) >> uint64(32))) + uint64(major) * uint64(0xC2B2AE3D27D4EB4F)
    # Fibonacci hashing: neighbouring keys, the usual kind, do not collide at all.
    return ((mixed * uint64(0x9E3779B97F4A7C15)) >> uint64(32)) * uint64(len(buckets)) >> uint64(32)


@helper
def place(major: int, minor: int, buckets: Array, keys: Array) -> int:
    """The pair's number, from 1, in order of first sight; 0 when `keys` is full.

    `keys[0, 0]` is how many pairs there are, and `buckets` is a power of two, larger than `keys`.
    """
    bucket = _first_bucket(major, minor, buckets)
    while True:
        found = uint64(buckets[bucket])
        if found == 0:
            break
        if (keys[found, 0] == major) & (keys[found, 1] == minor):
            return int64(found)
        bucket = (bucket + uint64(1)) & uint64(len(buckets) - 1)
    new = keys[0, 0] + 1
    if new >= len(keys):
        return 0
    keys[0, 0], keys[new, 0], keys[new, 1], buckets[bucket] = new, major, minor, new
    return new


@helper
def major_of(majors: Array | None, row: int) -> int:
    if majors is None:
        return 0
    return int64(majors[uint64(row)])


@kernel("buckets", "keys", "numbers")
def intern(
    minors: Array, majors: Array | None, buckets: Array, keys: Array, numbers: Array, start: int
) -> int:
    """Number the pairs from `start` on, from 0, until `keys` is full. Returns where it stopped."""
    for row in range(uint64(start), uint64(len(minors))):
        if len(buckets) > _BUCKETS_IN_CACHE:
            later = min(row + uint64(24), uint64(len(minors) - 1))
            prefetch(buckets, int64(_first_bucket(major_of(majors, later), int64(minors[later]), buckets)))
        found = place(major_of(majors, row), int64(minors[row]), buckets, keys)
        if found == 0:
            return int64(row)
        numbers[row] = found - 1
    return len(minors)


@kernel("grid", "buckets", "keys", "numbers")
def intern_near(
    minors: Array,
    majors: Array | None,
    low: int,
    grid: Array,
    buckets: Array,
    keys: Array,
    numbers: Array,
    start: int,
) -> int:
    """Like `intern`, hashing each pair once. `grid` is zeros, by minor from `low` on and by major."""
    for row in range(uint64(start), uint64(len(minors))):
        major, minor = major_of(majors, row), int64(minors[row])
        if not (is_below(minor - low, grid.shape[0]) & is_below(major, grid.shape[1])):
            return -1
        found = grid[uint64(minor - low), uint64(major)]
        if found == 0:
            found = grid[uint64(minor - low), uint64(major)] = place(major, minor, buckets, keys)
            if found == 0:
                return int64(row)
        numbers[row] = found - 1
    return len(minors)


@kernel("out")
def to_microseconds(seconds: Array, out: Array) -> None:
    """As `inputs.times.from_seconds` does. NaN goes far into the past."""
    for row in range(len(seconds)):
        value = min(float64(seconds[row]), 9e12) if seconds[row] > -9e12 else -9e12
        whole = np.floor(value)
        out[row] = int64(whole) * 10**6 + int64(min(np.rint((value - whole) * 1e6), 999_999.0))
