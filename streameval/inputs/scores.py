"""Reading scores: each row's best class, the positive class's score, and log-odds."""

import math
from functools import partial

import numpy as np

from streameval.inputs.arrays import Values
from streameval.inputs.numbers import to_comparable, to_scores
from streameval.kernels import scores as kernels
from streameval.kernels.rules import SCORE_RANGE
from streameval.kernels.threads import spread
from streameval.state.entries import Array
from streameval.state.score_keys import Scale

SCORES_PER_THREAD = 2**19  # Fewer do not pay for waking a thread.


def to_rows(scores: Values) -> Array:
    """Scores whose classes are on the last axis, as a matrix."""
    return to_scores(scores).reshape(-1, scores.shape[-1])


def to_comparable_rows(scores: Values) -> Array:
    """Like `to_rows`, but 16-bit floats stay as bits. Only `simd.row_argmax` and `row_rank` read those."""
    return to_comparable(scores).reshape(-1, scores.shape[-1])


def best_of_planes(axis: int, scores: Array) -> Array:
    """Each pixel's best class, or -1 for NaN. The classes are last, but may lie on `axis` in memory."""
    best = np.empty(math.prod(scores.shape[:-1]), np.int32)
    if scores.flags.c_contiguous:  # Channels last.
        work = partial(_in_rows, to_comparable_rows(scores), best)
    else:
        stored = to_comparable(np.moveaxis(scores, -1, axis))
        work = partial(_in_planes, stored.reshape(math.prod(stored.shape[:axis]), scores.shape[-1], -1), best)
    spread(work, len(best), SCORES_PER_THREAD // scores.shape[-1] + 1)
    return best


def _in_rows(rows: Array, best: Array, start: int, stop: int) -> None:
    kernels.argmax_rows(rows[start:stop], best[start:stop])


def _in_planes(images: Array, best: Array, start: int, stop: int) -> None:
    kernels.argmax_planes(images, start, best[start:stop])


def positive_of_two(positive: int, scale: Scale, scores: Values) -> Array:
    """The positive class's score; for logits, its log-odds."""
    rows = to_rows(scores)
    out = np.empty(len(rows), np.float64 if scale == "logit" else rows.dtype)
    kernels.positive_of_two(rows, positive, scale == "logit", *SCORE_RANGE[scale], out)
    return out


def log_odds(scores: Values) -> Array:
    """Of each class against the rest."""
    logits = to_rows(scores)
    out = np.empty(logits.shape)
    kernels.log_odds(logits, out)
    return out
