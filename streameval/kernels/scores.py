"""Kernels for several scores per row. Those that only compare them also take 16-bit floats, as bits."""

import math

import numpy as np

from streameval.kernels.compiler import Array, float64, in_any_order, int32, intrinsics, kernel, simd
from streameval.kernels.numbers import exp, ln, relative_logit
from streameval.kernels.rules import is_score

_PIXELS = 256
_LOWEST_FLOAT = float(np.finfo(np.float64).min)


@kernel("out")
def argmax_rows(scores: Array, out: Array) -> None:
    """A row with NaN gives -1."""
    for row in range(len(out)):
        out[row] = simd.row_argmax(scores[row])


@kernel("out")
def argmax_planes(images: Array, start: int, out: Array) -> None:
    """The same for (images, classes, pixels), from the pixel `start` on, counted through all the images."""
    done = 0
    while done < len(out):
        image, first = divmod(start + done, images.shape[2])
        size = min(_PIXELS, images.shape[2] - first, len(out) - done)
        at, best = out[done : done + size], intrinsics.stack(_PIXELS, intrinsics.as_float(images[0, 0, 0]))
        for pixel in range(size):
            best[pixel], at[pixel] = -np.inf, 0
        for column in range(images.shape[1]):
            plane = images[image, column, first : first + size]
            for pixel in range(0, size, 16):  # There are more planes than the processor follows by itself.
                intrinsics.prefetch(plane, pixel + _PIXELS)
            for pixel in range(size):
                score, top = intrinsics.as_float(plane[pixel]), best[pixel]
                at[pixel] = int32(column) if score > top else at[pixel]
                best[pixel] = score if (score > top) | (score != score) else top
        for pixel in range(size):
            at[pixel] = at[pixel] if best[pixel] == best[pixel] else int32(-1)
        done += size


@kernel("out")
def positive_of_two(scores: Array, positive: int, logits: bool, low: float, high: float, out: Array) -> None:
    """The positive class's score, or for logits its lead. NaN unless both are scores."""
    for row in range(len(out)):
        own, other = float64(scores[row, positive]), float64(scores[row, 1 - positive])
        lead = own - other if own != other else 0.0  # Equal infinities tie.
        valid = is_score(own, low, high) & is_score(other, low, high)
        out[row] = (lead if logits else own) if valid else np.nan


@in_any_order
def _to_odds(logits: Array, largest: float) -> float:
    """In place. Returns their sum."""
    total = 0.0
    for column in range(len(logits)):
        logits[column] = exp(logits[column] - largest)
        total += logits[column]
    return total


@kernel("out")
def log_odds(logits: Array, out: Array) -> None:
    """Of each class against the rest. The best class's rivals are summed separately, to avoid underflow."""
    for row in range(len(out)):
        own, rivals, best = logits[row], out[row], simd.row_argmax(logits[row])
        largest = float64(own[best]) if best >= 0 else math.nan  # Which then spreads to the whole row.
        for column in range(len(own)):
            rivals[column] = relative_logit(own[column], largest)
        if best >= 0:
            rivals[best] = -math.inf
            second = max(rivals[simd.row_argmax(rivals)], _LOWEST_FLOAT)
            total, scale = _to_odds(rivals, second), exp(second)
            for column in range(len(own)):
                others = 1.0 + (total - rivals[column]) * scale
                rivals[column] = relative_logit(own[column], largest) - ln(others)
            rivals[best] = -(second + math.log(total))
