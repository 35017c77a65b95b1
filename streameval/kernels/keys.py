"""Turning keys into small integers."""

from streameval.kernels.compiler import Array, helper, int64, intrinsics, kernel, uint64
from streameval.kernels.rules import is_below

_BUCKETS_IN_CACHE = 2**17


@kernel()
def extent(values: Array) -> tuple[int, int]:
    low = high = values[0]
    for row in range(len(values)):
        low, high = min(low, values[row]), max(high, values[row])
    return low, high


@kernel("out")
def translate(codes: Array, first: int, table: Array, out: Array) -> None:
    """`table[codes - first]`. The table's last item stands for all codes beyond either end."""
    for row in range(len(codes)):
        out[row] = table[min(uint64(int64(codes[row]) - first), uint64(len(table) - 1))]


@kernel("examples")
def find_examples(codes: Array, examples: Array) -> None:
    """For each code, a row that has it."""
    for row in range(len(codes)):
        if is_below(codes[row], len(examples)):
            examples[uint64(codes[row])] = row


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


@kernel("buckets", "keys", "numbers")
def intern(minors: Array, majors: Array, buckets: Array, keys: Array, numbers: Array, start: int) -> int:
    """Number the pairs from `start` on, from 0, until `keys` is full. Returns where it stopped.

    There is one major for each minor, or one for all.
    """
    stride = uint64(len(majors) > 1)
    for row in range(uint64(start), uint64(len(minors))):
        if len(buckets) > _BUCKETS_IN_CACHE:
            later = min(row + uint64(24), uint64(len(minors) - 1))
            intrinsics.prefetch(buckets, int64(_first_bucket(majors[later * stride], minors[later], buckets)))
        found = place(majors[row * stride], minors[row], buckets, keys)
        if found == 0:
            return int64(row)
        numbers[row] = found - 1
    return len(minors)
