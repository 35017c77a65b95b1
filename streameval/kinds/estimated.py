"""The metrics to expect of scores whose labels have not come."""

from typing import Any, NamedTuple, Self

import numpy as np

from streameval.accumulators.arguments import axis_setting, one_of, threshold_setting
from streameval.accumulators.base import Accumulator
from streameval.accumulators.kind import Encoder, Kind
from streameval.accumulators.pairs import Pairs
from streameval.errors import show
from streameval.inputs.labels import Labels
from streameval.inputs.scores import log_odds
from streameval.inputs.shapes import Shape
from streameval.kernels.compiler import Array, helper, kernel, simd, uint64
from streameval.kernels.rules import BAD_PREDICTION, SCORE_RANGE, is_positive, is_score
from streameval.snapshots import CurvesSnapshot, EstimatedSnapshot, Period
from streameval.snapshots.reference import MAX_BINS, Reference, columns_of
from streameval.state.layout import TableSpec
from streameval.state.log import Log, LogType
from streameval.state.score_keys import cut
from streameval.state.table import Addition, Slots
from streameval.state.tally import Tally, have_same_rows
from streameval.state.view import View

MAX_CLASSES = 100  # The table grows with their square.
_LEVELS = MAX_BINS.bit_length()  # Of a binary search.


class Estimated(Accumulator[EstimatedSnapshot]):
    """Counts scores in the bins of a labelled reference, which says how often each bin comes true.

    `reference` is the snapshot of a `Curves`, and gives the classes and the scale of the scores. Two classes
    are parted at `threshold`, by default a probability of 0.5; of more, the best is predicted.
    """

    snapshot_type = EstimatedSnapshot

    def __init__(
        self, reference: CurvesSnapshot, *, threshold: float | None = None, class_axis: int | None = None
    ) -> None:
        if not isinstance(reference, CurvesSnapshot):
            raise TypeError(
                "the reference must be the snapshot of a Curves, as in"
                f" se.evaluate(se.Curves(), y_true, scores) or curves.compute(), not {show(reference)}"
            )
        if reference.multilabel:
            raise ValueError("the reference is multilabel: estimate each label as two classes")
        classes, scale = reference._classes, reference._scale
        _check_classes(len(classes.labels))
        if threshold is None and reference.binary and scale != "raw":
            threshold = 0.5
        threshold = _checked_threshold(threshold, len(classes.labels), scale)
        labels = (
            classes.labels if classes.ids is None else dict(zip(classes.ids, classes.labels, strict=True))
        )
        fitted = Reference(columns_of(reference, threshold))
        super().__init__(
            _EstimatedKind(Labels(labels, classes.pos_label), fitted, threshold, scale, class_axis)
        )

    @classmethod
    def _from_settings(cls, **saved: Any) -> Self:
        labels, reference = Labels(saved["labels"], saved["pos_label"]), Reference(saved["reference"])
        return cls._of(
            _EstimatedKind(labels, reference, saved["threshold"], saved["scores"], saved["class_axis"])
        )


def _check_classes(classes: int) -> None:
    if classes > MAX_CLASSES:
        raise ValueError(
            f"Estimated takes at most {MAX_CLASSES} classes, and the reference has {classes:,}: estimate"
            " accuracy as two classes, with whether the best class was right as truth and its score as score"
        )


def _checked_threshold(threshold: Any, classes: int, scale: Any) -> float | None:
    if classes > 2 and threshold is not None:
        raise ValueError(f"threshold= is for two classes, and the reference has {classes}")
    return None if classes > 2 else threshold_setting(threshold, scale)


class _Settings(NamedTuple):
    low: float
    high: float
    cut: float = 0.0
    positive: int = 0


@helper
def _encode_score(_: int, score: float, settings: _Settings, log: Any, place: int) -> int:
    log[1][place, 0] = score
    predicted = settings.positive if is_positive(score, settings.cut) else 1 - settings.positive
    return predicted if is_score(score, settings.low, settings.high) else BAD_PREDICTION


@helper
def _encode_scores(_: int, scores: Array, settings: _Settings, log: Any, place: int) -> int:
    kept, valid = log[1][place], True
    for column in range(len(scores)):
        kept[column] = scores[column]
        valid &= is_score(scores[column], settings.low, settings.high)
    return simd.row_argmax(scores) if valid else BAD_PREDICTION


@kernel("bins")
def _find_bins(scores: Array, edges: Array, bins: Array) -> None:
    """`np.searchsorted` of each column, without the branches that random scores would mispredict."""
    for column in range(min(len(edges), len(bins), scores.shape[1])):
        own, found = edges[column], bins[column]
        for row in range(min(len(scores), len(found))):
            score, below = scores[row, column], uint64(0)
            for level in range(_LEVELS - 1, -1, -1):
                step = uint64(1) << uint64(level)
                below += step * uint64(own[below + step - uint64(1)] <= score)
            found[row] = below


class _EstimatedKind(Kind):
    """The predicted classes; and the rows by column of scores, bin and predicted class.

    Both are plain counts, so they merge exactly. The log holds each row's scores.
    """

    reads_truth = False

    def __init__(
        self, labels: Labels, reference: Reference, threshold: Any, scale: Any, class_axis: Any
    ) -> None:
        self.classes, self.reference = labels.at_least(2, "Estimated"), reference
        _check_classes(self.classes)
        self.scale = one_of(scale, "scores", *SCORE_RANGE)
        self.threshold = _checked_threshold(threshold, self.classes, scale)
        self.positive = labels.positive("Estimated") if self.classes == 2 else None
        self.columns, self.bins = reference.weight.shape[1:]
        if self.columns != (1 if self.classes == 2 else self.classes):
            raise ValueError("its reference is of other classes")
        self.edges = np.full((self.columns, 2**_LEVELS), np.nan)  # No score is at or above the padding.
        for padded, edges in zip(self.edges, reference.edges, strict=True):
            padded[: len(edges)] = edges
        settings = {
            "threshold": self.threshold,
            "scores": self.scale,
            "class_axis": axis_setting(class_axis),
            "reference": reference.setting,
        }
        tables = TableSpec((self.classes,)), TableSpec((self.columns, self.bins, self.classes))
        super().__init__("Estimated", labels, settings, tables, has_positive=True)

    def encoder(self, truth: Any, pred: Any, mask_shape: Any) -> Encoder:
        self._bins_of(np.zeros((0, self.columns)))  # So that no read waits for the compiler.
        # Beside other kinds, the truth's shape says what a row is. Alone, the scores stand in for it.
        shape = self._rows_of(pred.shape) if truth.shape == pred.shape else truth.shape
        no_truth, (low, high) = np.broadcast_to(np.int64(0), shape), SCORE_RANGE[self.scale]
        log_type = LogType(((np.float64, (self.columns,)),), min(2**16, 2**18 // self.columns))
        if self.threshold is None or self.positive is None:
            pairs = Pairs(self, no_truth, pred, "classes")
            inner = pairs.of_class_scores(_encode_scores, _Settings(low, high), self.scale, log_type)
        else:
            pairs = Pairs(self, no_truth, pred)
            lowest = cut(self.threshold, self.scale, pairs.positive_score_type(self.scale))
            settings = _Settings(low, high, lowest, self.positive)
            inner = pairs.of_positive_score(_encode_score, settings, self.scale, log_type)

        def without_truth(method: Any) -> Any:
            return lambda _, *others: method(no_truth, *others)

        return inner._replace(encode=without_truth(inner.encode), explain=without_truth(inner.explain))

    def _rows_of(self, scores: Shape) -> Shape:
        """A matrix always has a row's scores side by side."""
        axis = self.class_axis
        if axis is None and self.classes == 2 and len(scores) != 2:
            return scores
        axis = (-1 if axis is None else axis) % max(len(scores), 1)
        return scores[:axis] + scores[axis + 1 :]

    def _bins_of(self, scores: Array) -> Array:
        if self.scale == "logit" and self.columns > 1:
            scores = log_odds(scores)
        bins = np.empty(scores.shape[::-1], np.int64)
        _find_bins(scores, self.edges, bins)
        return bins

    def additions(self, log: Log, rows: slice, slots: Slots, weights: Array | None) -> list[Addition]:
        predicted, scores = (array[rows] for array in log.arrays)
        cells = self._bins_of(scores)
        cells += np.arange(self.columns)[:, None] * self.bins
        cells *= self.classes
        cells += predicted  # A skipped row's become negative.

        def for_each_column(own: Any) -> Any:
            return np.tile(own, self.columns) if isinstance(own, np.ndarray) and self.columns > 1 else own

        return [
            Addition(predicted, slots, weights),
            Addition(cells.ravel(), for_each_column(slots), for_each_column(weights)),
        ]

    def snapshot(self, view: View, period: Period | None) -> EstimatedSnapshot:
        return EstimatedSnapshot(
            self.labels.classes(), self.reference, *view.tables, threshold=self.threshold, period=period
        )

    def is_consistent(self, tally: Tally, leading: int) -> bool:
        return have_same_rows(tally.tables[0], tally.tables[1], leading, times=self.columns)
