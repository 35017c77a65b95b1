"""Calibration, and the proper scores."""

import math
from typing import Any, NamedTuple

import numpy as np

from streameval.accumulators.arguments import axis_setting, one_of, whole_number
from streameval.accumulators.base import Accumulator
from streameval.accumulators.kind import Encoder, Kind
from streameval.accumulators.pairs import Pairs
from streameval.inputs import device
from streameval.inputs.backends import Remote
from streameval.inputs.labels import Labels
from streameval.kernels.compiler import Array, float64, helper, in_any_order, int64, simd, uint64
from streameval.kernels.numbers import exp, ln, relative_logit
from streameval.kernels.rules import BAD_PREDICTION, SCORE_RANGE, is_score
from streameval.snapshots import CalibrationSnapshot, Period
from streameval.state.layout import TableSpec
from streameval.state.log import Log, LogType
from streameval.state.score_keys import Scale
from streameval.state.table import Addition, Slots
from streameval.state.tally import Tally, have_same_rows
from streameval.state.view import View

_EPSILON = 2.0**-52  # Where the log loss of probabilities clips.
_MOST_LOSS = 1e9  # Of one row: an infinite logit must not make the sums infinite.
_LOW, _HIGH = SCORE_RANGE["probability"]
_NO_DISTRIBUTION = (
    'its probabilities are far from summing to 1; pass a softmax, or its logits with scores="logit";'
    " for independent labels, calibrate each one as two classes"
)
# Beside the true class: the cell in the second table; and the confidence, Brier score and log loss.
_LOG_TYPE = LogType(((np.int64, ()), *[(np.float64, ())] * 3))


class Calibration(Accumulator[CalibrationSnapshot]):
    """Compares confidence with outcomes: of the positive class for two classes, of the top one for more."""

    snapshot_type = CalibrationSnapshot

    def __init__(
        self,
        labels: Any = 2,
        *,
        bins: int = 15,
        pos_label: int | str | None = None,
        scores: Scale = "probability",
        class_axis: int | None = None,
        ignore_index: int | str | None = None,
    ) -> None:
        settings = {
            "bins": whole_number(bins, "bins", 1, 1_000_000),
            "scores": one_of(scores, "scores", "probability", "logit"),
            "class_axis": axis_setting(class_axis),
        }
        super().__init__(_CalibrationKind(Labels(labels, pos_label, ignore_index), settings))


class _Settings(NamedTuple):
    bins: int
    positive: int


@helper
def _sums_to_one(total: float) -> bool:
    """With room for half precision, and for probabilities that were saved with two decimals."""
    return abs(total - 1) <= 0.1


@helper
def _clip(value: float, margin: float) -> float:
    return min(max(float64(value), margin), 1.0 - margin)


@helper
def _record(
    came_true: bool, confidence: float, brier: float, loss: float, bins: int, log: Any, place: int
) -> None:
    guess, width = np.floor(confidence * bins), 1.0 / bins
    # The product may round across an edge. The edges are those of np.linspace, closed on the right.
    guess += float64(confidence > (guess + 1) * width) - float64(confidence <= guess * width)
    log[1][place] = min(max(int64(guess), 0), bins - 1) * 2 + came_true
    log[2][place], log[3][place], log[4][place] = confidence, brier, min(loss, _MOST_LOSS)


@helper
def _encode_probability(actual: int, score: float, settings: _Settings, log: Any, place: int) -> int:
    came_true, valid = actual == settings.positive, is_score(score, _LOW, _HIGH)
    confidence = _clip(score if valid else 0.0, 0.0)
    loss = -ln(_clip(confidence if came_true else 1.0 - confidence, _EPSILON))
    _record(came_true, confidence, (confidence - came_true) ** 2, loss, settings.bins, log, place)
    return actual if valid else BAD_PREDICTION


@helper
def _encode_logit(actual: int, score: float, settings: _Settings, log: Any, place: int) -> int:
    came_true, valid = actual == settings.positive, is_score(score, -math.inf, math.inf)
    logit = float64(score) if valid else 0.0
    odds = exp(-abs(logit))
    confidence = (1.0 if logit >= 0 else odds) / (1.0 + odds)
    loss = ln(1.0 + odds) + max(-logit if came_true else logit, 0.0)
    _record(came_true, confidence, (confidence - came_true) ** 2, loss, settings.bins, log, place)
    return actual if valid else BAD_PREDICTION


@in_any_order
def _rival_logits(logits: Array, actual: int, largest: float) -> tuple[float, float]:
    """The sum of the other classes' odds against the best class, and of their squares."""
    total = squares = 0.0
    for column in range(uint64(len(logits))):
        odds = exp(relative_logit(logits[column], largest)) * (column != uint64(actual))
        total, squares = total + odds, squares + odds * odds
    return total, squares


@in_any_order
def _rival_probabilities(scores: Array, actual: int) -> tuple[float, float, bool]:
    total, squares, valid = 0.0, 0.0, True
    for column in range(uint64(len(scores))):
        share = _clip(scores[column], 0.0) * (column != uint64(actual))
        total, squares = total + share, squares + share * share
        valid &= is_score(scores[column], _LOW, _HIGH)
    return total, squares, valid


@helper
def _encode_probabilities(actual: int, scores: Array, settings: _Settings, log: Any, place: int) -> int:
    best, own = simd.row_argmax(scores), _clip(scores[actual], 0.0)
    rest, squares, valid = _rival_probabilities(scores, actual)
    if not (valid & _sums_to_one(own + rest)):
        return BAD_PREDICTION
    brier, loss = squares + (1.0 - own) ** 2, -ln(_clip(own, _EPSILON))
    _record(best == actual, _clip(scores[best], 0.0), brier, loss, settings.bins, log, place)
    return actual


@helper
def _encode_logits(actual: int, logits: Array, settings: _Settings, log: Any, place: int) -> int:
    best = simd.row_argmax(logits)
    if best < 0:
        return BAD_PREDICTION
    own = relative_logit(logits[actual], float64(logits[best]))
    rest, squares = _rival_logits(logits, actual, float64(logits[best]))
    total = exp(own) + rest
    brier = (squares + rest * rest) / (total * total)
    _record(best == actual, 1.0 / total, brier, ln(total) - own, settings.bins, log, place)
    return actual


@helper
def _encode_reduced(actual: int, measures: Array, settings: _Settings, log: Any, place: int) -> int:
    if measures[2] != measures[2]:
        return BAD_PREDICTION
    _record(measures[0] == actual, measures[1], measures[2], measures[3], settings.bins, log, place)
    return actual


def _if_distribution(both: Array, positive: Array) -> Array:
    with np.errstate(invalid="ignore", over="ignore"):
        return np.where(_sums_to_one(both[:, 0] + both[:, 1]), positive, positive.dtype.type(np.nan))


class _CalibrationKind(Kind):
    """The true classes; and by bin × 2 + outcome, the weighted confidence, Brier score and log loss."""

    def __init__(self, labels: Labels, settings: dict[str, Any]) -> None:
        self.bins, self.scale = settings["bins"], settings["scores"]
        classes = labels.at_least(2, "Calibration")
        self.positive = labels.positive("Calibration") if classes == 2 else None
        tables = TableSpec((classes,)), TableSpec((2 * self.bins,), sums=3)
        super().__init__("Calibration", labels, settings, tables, has_positive=True)

    def encoder(self, truth: Any, pred: Any, mask_shape: Any) -> Encoder:
        settings, logits = _Settings(self.bins, self.positive or 0), self.scale == "logit"
        if self.positive is not None:
            return Pairs(self, truth, pred).of_positive_score(
                _encode_logit if logits else _encode_probability,
                settings,
                self.scale,
                _LOG_TYPE,
                check_both=None if logits else _if_distribution,
                otherwise=_NO_DISTRIBUTION,
            )
        pairs = Pairs(self, truth, pred, "classes")
        if pairs.is_reduced:
            return pairs.of_reduced(_encode_reduced, settings, _LOG_TYPE)
        encode_row = _encode_logits if logits else _encode_probabilities
        return pairs.of_class_scores(
            encode_row, settings, self.scale, _LOG_TYPE, otherwise=_NO_DISTRIBUTION, scores_per_thread=2**16
        )

    def additions(self, log: Log, rows: slice, slots: Slots, weights: Array | None) -> list[Addition]:
        truth, bins, *sums = (array[rows] for array in log.arrays)
        bins = bins if truth.min() >= 0 else np.where(truth < 0, truth, bins)
        return [Addition(truth, slots, weights), Addition(bins, slots, weights, tuple(sums))]

    def reduce(self, batch: device.DeviceBatch) -> Remote:
        """Each row's best class, confidence, Brier score and log loss, in float64 as on the host."""
        xp, backend = batch.xp, batch.backend
        if self.positive is not None or not backend.has_float64:
            raise device.NotReducible

        def measure(scores: Remote, truth: Remote) -> Remote:
            shares = backend.cast(scores, xp.float64)
            if self.scale == "logit":
                largest = backend.largest(shares)[..., None]
                relative = xp.where(shares == largest, 0.0, shares - largest)  # Equal infinities tie.
                shares = xp.exp(relative)
                total = xp.sum(shares, axis=-1, keepdims=True)
                shares, loss = shares / total, xp.log(total) - backend.gather(relative, truth)
            else:
                shares = xp.where(is_score(shares, _LOW, _HIGH), xp.clip(shares, 0.0, 1.0), math.nan)
                shares = xp.where(_sums_to_one(xp.sum(shares, axis=-1, keepdims=True)), shares, math.nan)
                loss = -xp.log(xp.clip(backend.gather(shares, truth), _EPSILON, 1 - _EPSILON))
            errors = xp.where(backend.arange(scores.shape[-1]) == truth, 1.0 - shares, shares)
            return xp.stack([backend.largest(shares), xp.sum(errors**2, axis=-1), loss[..., 0]], axis=-1)

        shapes = batch.shapes(self.class_axis, "classes")
        best = backend.cast(batch.shared(device.best_class, shapes.axis), xp.float64)
        return xp.concat([best[..., None], device.by_row(batch, measure, shapes, self.labels)], axis=-1)

    def snapshot(self, view: View, period: Period | None) -> CalibrationSnapshot:
        return CalibrationSnapshot(self.labels.classes(), self.bins, *view.tables, period=period)

    def is_consistent(self, tally: Tally, leading: int) -> bool:
        return have_same_rows(tally.tables[0], tally.tables[1], leading)
