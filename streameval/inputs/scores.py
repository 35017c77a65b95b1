"""Scores with a class axis, their reductions, and the checks that all scores get."""

import math
from typing import Any

import numpy as np

from streameval import kernels
from streameval.errors import InputError
from streameval.inputs.batch import Batch, Rows, first_true, show, to_numbers
from streameval.inputs.labels import Labels
from streameval.kernels import PROBABILITIES
from streameval.kernels.threads import in_blocks
from streameval.state.entries import Array
from streameval.state.score_keys import FloatType, Scale

SCORE_RANGE: dict[Scale, tuple[float, float]] = {
    "probability": PROBABILITIES,
    "logit": (-math.inf, math.inf),
    "raw": (-math.inf, math.inf),
}


def to_cube(scores: Array, axis: int) -> Array:
    """As contiguous (images, classes, pixels). Channels-last images become rows without a copy."""
    if scores.ndim == 2 and axis == 1:  # A data frame keeps each class's scores together.
        by_class = scores.flags.f_contiguous and len(scores) > 16
        return scores.T[None] if by_class else np.ascontiguousarray(scores)[:, :, None]
    rows, pixels = np.moveaxis(scores, axis, -1), math.prod(scores.shape[axis + 1 :])
    if rows.flags.c_contiguous or pixels < 8:
        return np.ascontiguousarray(rows).reshape(-1, scores.shape[axis], 1)
    return np.ascontiguousarray(scores).reshape(-1, scores.shape[axis], pixels)


def argmax(cube: Array, start: int, out: Array) -> Array:
    """For as many rows as `out` holds, from `start` on. A row with NaN gives -1."""
    if cube.shape[2] == 1:
        kernels.scores.argmax_rows(cube[start : start + len(out)].reshape(len(out), cube.shape[1]), out)
    else:
        kernels.scores.argmax_planes(cube, start, out)
    return out


class ClassScores:
    """Reductions cover every row, so that members with different `ignore_index` share them."""

    def __init__(self, batch: Batch, axis: int) -> None:
        self._scores, self._axis = to_numbers(batch.values("y_pred"), "y_pred"), axis
        self.width: int = self._scores.shape[axis]
        self._top: Array | None = None
        self._matrix: Array | None = None
        self._cube: Array | None = None

    @property
    def cube(self) -> Array:
        if self._cube is None:
            self._cube = to_cube(self._scores, self._axis)
        return self._cube

    @property
    def matrix(self) -> Array:
        if self._matrix is None:
            last = (
                self._scores
                if self._axis == self._scores.ndim - 1
                else np.moveaxis(self._scores, self._axis, -1)
            )
            self._matrix = np.ascontiguousarray(last).reshape(-1, self.width)
        return self._matrix

    def top(self, rows: Rows) -> Array:
        """Each kept row's best class."""
        if self._top is None:
            out = np.empty(self._scores.size // self.width, np.int32)
            self._top = argmax(self.cube, 0, out)
        return refuse_nan(rows.pick(self._top), rows)

    def rank(self, truth: Array, rows: Rows) -> Array:
        """How many classes come before each kept row's true one."""
        ranks, cube = np.empty(self._scores.size // self.width, np.int32), self.cube
        if rows.kept is not None:
            truth, kept = np.full(len(ranks), -1), truth
            truth[rows.kept] = kept
        if cube.shape[2] == 1:
            kernels.scores.rank_rows(cube.reshape(-1, self.width), truth, ranks)
        else:
            kernels.scores.rank_planes(cube, truth, ranks)
        return refuse_nan(rows.pick(ranks), rows)

    def calibrate(self, truth: Array, top: Array, scale: Scale, rows: Rows, measures: Array) -> None:
        """Write each kept row's top probability, its true class's (clipped), and its Brier score."""
        matrix, logits = rows.pick(self.matrix), scale == "logit"
        if not logits:
            check_scores(matrix, scale, rows)

        def measure(some: slice) -> None:
            kernels.calibration.read_classes(
                matrix[some], logits or None, truth[some], top[some], *measures[:, some]
            )

        in_blocks(measure, len(matrix), 2**17 // self.width + 1)


def refuse_nan(reduced: Array, rows: Rows) -> Array:
    if kernels.tables.extent(reduced)[0] < 0:
        raise rows.refusal("a score is NaN", "y_pred", first_true(reduced < 0))
    return reduced


def check_scores(scores: Array, scale: Scale, rows: Rows, dropped: Array | None = None) -> Array:
    """Refuse NaN, and probabilities that are none. `scores` has the kept rows, and maybe columns."""
    low, high = SCORE_RANGE[scale]
    if not kernels.tables.within(scores.ravel(), low, high, False, math.nan):
        with np.errstate(invalid="ignore"):  # Some NaNs signal.
            wide = scores.astype(np.float64)
        wrong = ~((wide >= low) & (wide <= high))
        found = np.argwhere(wrong if dropped is None else wrong & ~dropped)
        if len(found):
            raise rows.refusal(_why_no_score(scores[tuple(found[0])]), "y_pred", *found[0].tolist())
    return scores


def _why_no_score(score: Any) -> str:
    if score != score:
        return "a score is NaN"
    return f'{show(score)} is not a probability; for logits, pass scores="logit"'


def positive_scores(
    batch: Batch, rows: Rows, axis: int | None, labels: Labels, scale: Scale
) -> tuple[Array, FloatType]:
    """The kept rows' scores for the positive one of two classes; for logits, its log-odds."""
    if axis is None:
        scores = rows.pick(to_numbers(batch.values("y_pred"), "y_pred").ravel())
        return check_scores(scores, scale, rows), batch.float_type()
    by_class, positive = batch.shared(ClassScores, axis), labels.positive("a single score")
    labels.check_columns(batch.y_pred, "y_pred")
    if by_class.width > 2:
        raise InputError(f"it has {by_class.width} scores a row, but there are 2 classes", "y_pred")
    matrix = check_scores(rows.pick(by_class.matrix), scale, rows)
    if by_class.width == 1 or scale != "logit":
        return np.ascontiguousarray(matrix[:, positive if by_class.width == 2 else 0]), batch.float_type()
    own, other = matrix[:, positive], matrix[:, 1 - positive]
    with np.errstate(over="ignore"):
        return np.subtract(
            own, other, out=np.zeros(len(own)), where=own != other, dtype=np.float64
        ), "float64"


def log_odds(logits: Array, top: Array) -> Array:
    """Of each class against the rest. The best class's rivals are summed on their own, lest they vanish."""
    relative, best = logits.astype(np.float64), (np.arange(len(top)), top)
    largest = relative[best][:, None]
    with np.errstate(over="ignore", invalid="ignore"):
        relative -= largest
    if np.isinf(largest).any():
        relative[logits == largest] = 0  # Equal infinities tie.
    rivals = relative.copy()
    rivals[best] = -np.inf
    second = np.maximum(rivals.max(axis=1, keepdims=True), np.finfo(np.float64).min)
    with np.errstate(divide="ignore", under="ignore"):
        rivals -= second
        np.exp(rivals, out=rivals)
        total = rivals.sum(axis=1, keepdims=True)
        relative -= np.log1p((total - rivals) * np.exp(second))
        relative[best] = -(second + np.log(total))[:, 0]
    return relative


def sigmoid(logits: Array) -> Array:
    with np.errstate(over="ignore", under="ignore"):
        return 1 / (1 + np.exp(np.negative(logits, dtype=np.float64)))
