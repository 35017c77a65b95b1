"""Numbers the distinct strings of a column, without making Python objects of them."""

from streameval.kernels.compiler import Array, helper, int64, intrinsics, kernel, uint32, uint64
from streameval.kernels.keys import place


@helper
def _word(data: Array, start: int, length: int) -> int:
    """Up to seven bytes, with the remaining length (at most 8) in the eighth."""
    taken = min(length, 7)
    if start + 8 <= len(data):
        word = intrinsics.word_at(data, start) & ((uint64(1) << uint64(8 * taken)) - uint64(1))
    else:
        word = uint64(0)
        for byte in range(taken):
            word |= uint64(data[start + byte]) << uint64(8 * byte)
    return int64(word) | min(length, 8) << 56


@kernel("buckets", "keys", "numbers")
def intern(
    offsets: Array, gap: int, data: Array, buckets: Array, keys: Array, numbers: Array, start: int
) -> int:
    """Like `keys.intern`, for the strings `data[offsets[i] : offsets[i + 1] - gap]`.

    A string is a chain of pairs: its first two words, then its number so far with each later word. So
    equal numbers mean equal strings, and some numbers belong to prefixes alone.
    """
    for row in range(uint64(start), uint64(len(offsets) - 1)):
        at, stop = int64(offsets[row]), int64(offsets[row + uint64(1)]) - gap
        if at < 0 or stop < at or stop > len(data):
            return -1
        second = _word(data, at + 7, max(stop - at - 7, 0))
        found = place(_word(data, at, stop - at), second, buckets, keys)
        at += 14
        while at < stop and found:
            found = place(-found, _word(data, at, stop - at), buckets, keys)
            at += 7
        if found == 0:
            return int64(row)
        numbers[row] = found - 1
    return len(offsets) - 1


@kernel("buckets", "keys", "numbers")
def intern_views(views: Array, buckets: Array, keys: Array, numbers: Array, start: int) -> int:
    """Like `intern`, for Arrow's string views: two words, which hold a string of up to 12 bytes whole."""
    for row in range(uint64(start), uint64(len(views))):
        intrinsics.prefetch(views, 2 * int64(row) + 256)
        if uint32(views[row, 0]) > 12:
            return -1
        found = place(views[row, 0], views[row, 1], buckets, keys)
        if found == 0:
            return int64(row)
        numbers[row] = found - 1
    return len(views)
