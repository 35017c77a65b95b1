"""Reduces class scores to one small integer a row. A row that cannot be read gives -1."""

import numpy as np
from numba import int32, uint64

from streameval.kernels.compiler import Array, kernel
from streameval.kernels.intrinsics import row_argmax, stack

_PIXELS = 1024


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
            for pixel in range(size):
                score, top = plane[pixel], best[pixel]
                at[pixel] = int32(column) if score > top else at[pixel]
                best[pixel] = score if (score > top) | (score != score) else top
        for pixel in range(size):
            at[pixel] = at[pixel] if best[pixel] == best[pixel] else int32(-1)
        done += size


@kernel("out")
def rank_rows(scores: Array, truth: Array, out: Array) -> None:
    """How many classes come before the true one. Ties go to the lowest index."""
    for row in range(len(out)):
        line, actual = scores[row], int32(truth[row])
        if uint64(actual) >= len(line):
            out[row] = -1
            continue
        own, ahead, nan = line[actual], int32(0), False
        for column in range(len(line)):
            score = line[column]
            ahead = int32(ahead + int32((score > own) | ((score == own) & (int32(column) < actual))))
            nan |= score != score
        out[row] = -1 if nan else ahead


@kernel()
def all_within(scores: Array, low: float, high: float) -> bool:
    inside = True
    for row in range(len(scores)):
        inside &= (scores[row] >= low) & (scores[row] <= high)
    return inside
