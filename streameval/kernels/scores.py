"""Reduces several scores per row to one number."""

import numpy as np

from streameval.kernels.compiler import Array, float64, int32, intrinsics, kernel, simd
from streameval.kernels.rules import is_score

_PIXELS = 256


@kernel("out")
def argmax_rows(scores: Array, out: Array) -> None:
    """A row with NaN gives -1."""
    for row in range(len(out)):
        out[row] = simd.row_argmax(scores[row])


@kernel("out")
def argmax_planes(images: Array, start: int, out: Array) -> None:
    """The same for (images, classes, pixels), from the pixel `start` on, counted through all the images."""
    best = intrinsics.stack(_PIXELS, images.dtype)
    done = 0
    while done < len(out):
        image, first = divmod(start + done, images.shape[2])
        size = min(_PIXELS, images.shape[2] - first, len(out) - done)
        at = out[done : done + size]
        for pixel in range(size):
            best[pixel], at[pixel] = -np.inf, 0
        for column in range(images.shape[1]):
            plane = images[image, column, first : first + size]
            for pixel in range(0, size, 16):  # There are more planes than the processor follows by itself.
                intrinsics.prefetch(plane, pixel + _PIXELS)
            for pixel in range(size):
                score, top = plane[pixel], best[pixel]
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
