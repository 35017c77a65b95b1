"""Reduces class scores to one small integer a row. A row that cannot be read gives a negative one."""

import numpy as np
from numba import int32, uint64

from streameval.kernels import AT_ONCE
from streameval.kernels.compiler import Array, helper, kernel
from streameval.kernels.intrinsics import prefetch, stack
from streameval.kernels.rows import row_argmax, row_rank
from streameval.kernels.tables import bump, is_below, is_kept, is_weight, label_of, weight_of

_PIXELS = 256
_UNREAD = -(2**31)  # Counting classes on from here stays below 0.


@kernel("out")
def argmax_rows(scores: Array, out: Array) -> None:
    for row in range(len(out)):
        out[row] = row_argmax(scores[row])


@kernel("out")
def argmax_planes(cube: Array, start: int, out: Array) -> None:
    """Argmax over the middle axis, for the pixels from `start` on, counted through all the images."""
    best = stack(_PIXELS, cube.dtype)
    done = 0
    while done < len(out):
        image, first = divmod(start + done, cube.shape[2])
        size = min(_PIXELS, cube.shape[2] - first, len(out) - done)
        at = out[done : done + size]
        for pixel in range(size):
            best[pixel], at[pixel] = -np.inf, 0
        for column in range(cube.shape[1]):
            plane = cube[image, column, first : first + size]
            for pixel in range(0, size, 16):  # There are more planes than the processor follows by itself.
                prefetch(plane, pixel + _PIXELS)
            for pixel in range(size):
                score, top = plane[pixel], best[pixel]
                at[pixel] = int32(column) if score > top else at[pixel]
                best[pixel] = score if (score > top) | (score != score) else top
        for pixel in range(size):
            at[pixel] = at[pixel] if best[pixel] == best[pixel] else int32(-1)
        done += size


@helper
def _rank(line: Array, label: int) -> int:
    actual = label_of(label)
    return row_rank(line, actual) if is_below(actual, len(line)) else -1


@kernel("out")
def rank_rows(scores: Array, truth: Array, out: Array) -> None:
    for row in range(len(out)):
        out[row] = _rank(scores[row], truth[row])


@kernel("out")
def rank_planes(cube: Array, truth: Array, out: Array) -> None:
    """Like `rank_rows`, over the middle axis."""
    own, actual = stack(_PIXELS, cube.dtype), stack(_PIXELS, np.int32)
    for image in range(len(cube)):
        for first in range(0, cube.shape[2], _PIXELS):
            start, size = image * cube.shape[2] + first, min(_PIXELS, cube.shape[2] - first)
            ahead = out[start : start + size]
            for pixel in range(size):
                known = is_below(truth[start + pixel], cube.shape[1])
                actual[pixel] = truth[start + pixel] if known else 0
                own[pixel] = cube[image, uint64(actual[pixel]), uint64(first + pixel)]
                ahead[pixel] = 0 if known else _UNREAD
            for column in range(cube.shape[1]):
                plane = cube[image, column, first : first + size]
                for pixel in range(size):
                    score = plane[pixel]
                    before = (score >= own[pixel]) if int32(column) < actual[pixel] else (score > own[pixel])
                    ahead[pixel] = int32(ahead[pixel] + int32(before)) if score == score else int32(_UNREAD)


@kernel("values")
def count_ranks(
    truth: Array, scores: Array, weights: Array | None, mask: Array | None, ignored: int | None, values: Array
) -> bool:
    """Add a few rows by rank, the last cell taking all beyond; or for a bad row, none, and return False."""
    ranks = stack(AT_ONCE, np.int32)
    if len(truth) > AT_ONCE:
        return False
    for row in range(len(truth)):
        if is_kept(truth, mask, ignored, row):
            ranks[row] = _rank(scores[row], truth[row])
            if ranks[row] < 0 or not is_weight(weight_of(weights, row)):
                return False
    for row in range(len(truth)):
        if is_kept(truth, mask, ignored, row):
            bump(values, min(ranks[row], len(values) - 1), weight_of(weights, row))
    return True
