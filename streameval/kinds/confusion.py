"""The confusion matrix."""

import math
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from streameval.accumulators.arguments import axis_setting, one_of, threshold_setting, whole_number
from streameval.accumulators.base import Accumulator
from streameval.accumulators.kind import Encoder, Kind
from streameval.accumulators.pairs import Pairs
from streameval.accumulators.row_loop import kernels_for
from streameval.errors import InputError, show
from streameval.inputs import device
from streameval.inputs.arrays import to_values
from streameval.inputs.backends import Remote
from streameval.inputs.label_values import learn, to_key
from streameval.inputs.labels import Labels
from streameval.inputs.numbers import float_type_of, to_floats, value_at
from streameval.inputs.refusals import why_no_class
from streameval.inputs.scores import to_comparable_rows
from streameval.inputs.shapes import Shape, position_of
from streameval.kernels.compiler import Array, helper, int64, simd, uint32, uint64
from streameval.kernels.rules import (
    BAD_PREDICTION,
    BAD_TRUTH,
    SCORE_RANGE,
    TruthRule,
    is_below,
    is_positive,
    is_score,
)
from streameval.snapshots import ConfusionSnapshot, Period
from streameval.state.entries import Entries
from streameval.state.layout import MAX_ROWS, TableSpec
from streameval.state.log import Log, LogType
from streameval.state.score_keys import Scale, cut
from streameval.state.tally import Tally, combine
from streameval.state.view import View


class ConfusionMatrix(Accumulator[ConfusionSnapshot]):
    """Counts pairs of true and predicted labels.

    `labels` is a count, a list, a mapping from id to name, or None to learn them. `y_pred` holds labels
    or (N, C) scores; with `threshold`, the positive class's score; with `class_axis`, scores with the
    classes on that axis. With `unknown="miss"`, an undeclared or missing prediction is a miss.
    """

    snapshot_type = ConfusionSnapshot

    def __init__(
        self,
        labels: Any = None,
        *,
        threshold: float | None = None,
        unknown: Literal["raise", "miss"] = "raise",
        max_labels: int = 100_000,
        pos_label: int | str | None = None,
        scores: Scale = "probability",
        class_axis: int | None = None,
        ignore_index: int | str | None = None,
    ) -> None:
        scores = one_of(scores, "scores", *SCORE_RANGE)
        settings = {
            "threshold": None if threshold is None else threshold_setting(threshold, scores),
            "unknown": one_of(unknown, "unknown", "raise", "miss"),
            "max_labels": whole_number(max_labels, "max_labels", 1, 2**30),
            "scores": scores,
            "class_axis": axis_setting(class_axis),
        }
        labels = 2 if labels is None and threshold is not None else labels
        super().__init__(_ConfusionKind(Labels(labels, pos_label, ignore_index), settings))

    @classmethod
    def from_counts(cls, matrix: Any, labels: Any = None, *, learn: bool = False, **settings: Any) -> Self:
        """Start from a square matrix whose rows are truth. Floats are weights, unless all are whole.

        With `learn`, `labels` only names the rows and columns, and more may be learnt or merged in.
        """
        counts = _read_counts(matrix)
        declared = Labels(len(counts) if labels is None else labels)
        if len(declared.ids or ()) != len(counts):
            raise InputError(f"it has {len(counts)} rows, but the labels are {declared.describe()}", "matrix")
        plan = cls(None if learn else len(counts) if labels is None else labels, **settings)._plan
        kind, layout = plan.parts[0]
        if isinstance(labels, Mapping):  # The matrix is in the order in which the mapping was written.
            order = np.argsort([declared.code_of(to_key(key)) for key in labels])
            counts = counts[np.ix_(order, order)]
        cells = counts.nonzero()
        amounts = counts[cells][:, None]
        if amounts.dtype.kind == "f":  # The rows are unknown: take each unit of weight for one.
            amounts = np.hstack([np.clip(amounts.round(), 1, 2**53), amounts, amounts])
        entries = Entries(cells, amounts)
        if (ignored := declared.position(kind.labels.ignore_index)) is not None:
            entries = entries.take(cells[0] != ignored)
        tally = combine(layout, [Tally((entries,), declared.ids or () if layout.max_labels else ())])
        if tally.rows >= MAX_ROWS:
            raise InputError(f"its total passes the limit of {MAX_ROWS:,} rows", "matrix")
        return cls._of(plan, [tally])


def _read_counts(matrix: Any) -> Any:
    values = to_values(matrix, "matrix")
    counts: Any = values if values.dtype.kind in "iu" else to_floats(values)
    if counts.ndim != 2 or counts.shape[0] != counts.shape[1] or not counts.size:
        raise InputError(f"it must be square, not of shape {counts.shape}", "matrix")
    wrong = np.argwhere(~((counts >= 0) & (counts.astype(np.float64) < MAX_ROWS)))
    if len(wrong):
        at = tuple(wrong[0].tolist())
        raise InputError(f"{show(counts[at])} is no count: it must be from 0 to {MAX_ROWS:,}", "matrix", at)
    return counts.astype(np.int64 if (counts % 1 == 0).all() else np.float64)


class _Threshold(NamedTuple):
    cut: float
    low: float
    high: float
    positive: int
    columns: int


@helper
def _encode_label(actual: int, predicted: int, columns: int, log: Any, place: int) -> int:
    # Both factors fit 32 bits, and such a product is far cheaper in vectors.
    cell = int64(uint64(uint32(actual)) * uint64(uint32(columns))) + int64(predicted)
    return cell if is_below(predicted, columns) else BAD_PREDICTION


@helper
def _encode_scores(actual: int, scores: Array, columns: int, log: Any, place: int) -> int:
    return _encode_label(actual, simd.row_argmax(scores), columns, log, place)


@helper
def _encode_score(actual: int, score: float, rule: _Threshold, log: Any, place: int) -> int:
    predicted = rule.positive if is_positive(score, rule.cut) else 1 - rule.positive
    return _encode_label(
        actual, predicted if is_score(score, rule.low, rule.high) else -1, rule.columns, log, place
    )


class _ConfusionKind(Kind):
    """One table, by truth and prediction. A miss is the prediction after the last class."""

    counts_on_device = True

    def __init__(self, labels: Labels, settings: dict[str, Any]) -> None:
        self.threshold, self.scale = settings["threshold"], settings["scores"]
        self.miss = settings["unknown"] == "miss"
        self.positive = 1 if self.threshold is None else labels.positive("threshold=")
        if labels.ids is not None:
            table, max_labels = TableSpec((len(labels.ids), len(labels.ids) + self.miss)), 0
        elif self.miss:
            raise ValueError('unknown="miss" needs declared labels, to know which predictions are unknown')
        else:
            table, max_labels = TableSpec((None, None)), settings["max_labels"]
        super().__init__(
            "ConfusionMatrix", labels, settings, [table], max_labels=max_labels, has_positive=True
        )

    def encoder(self, truth: Any, pred: Any, mask_shape: Any) -> Encoder:
        is_float = float_type_of(pred) != "float64" or getattr(pred.dtype, "kind", "") == "f"
        is_one_row = not truth.shape and self.threshold is None and is_float and math.prod(pred.shape) > 1
        pairs = Pairs(self, truth, pred, "classes" if is_one_row else "anything")
        columns = len(pairs.labels.ids or ()) + self.miss
        if self.threshold is not None:
            lowest = cut(self.threshold, self.scale, pairs.positive_score_type(self.scale))
            rule = _Threshold(lowest, *SCORE_RANGE[self.scale], self.positive, columns)
            return pairs.of_positive_score(_encode_score, rule, self.scale)
        if pairs.axis is None and self.labels.ids is None:
            return self._learning_labels(pairs.rows)
        if pairs.axis is None:
            return pairs.of_labels(_encode_label, columns, self.miss)
        if pairs.is_reduced:
            encoder = pairs.of_reduced(_encode_label, columns)
        elif pairs.axis < len(pred.shape) - 1 and isinstance(pred, np.ndarray):
            encoder = pairs.of_best_plane(_encode_label, columns)
        else:
            encoder = pairs.of_class_scores(_encode_scores, columns, read=to_comparable_rows)
        return encoder if self.labels.ids else _learning_columns(encoder, columns)

    def _learning_labels(self, rows: Shape) -> Encoder:
        kernel, labels = kernels_for(_encode_label)[0], self.labels

        def encode(truth: Any, pred: Any, log: Log, at: int, _: Any) -> int:
            index = log.label_index
            actual, predicted, side = learn(index, truth), learn(index, pred), log.fit_labels(at)
            rule = TruthRule.of(side, index.code_of(labels.ignore_index))
            return kernel(actual, predicted, rule, side, log.arrays, at)

        def explain(truth: Any, pred: Any, row: int, cell: int) -> InputError:
            argument, values = ("y_true", truth) if cell == BAD_TRUTH else ("y_pred", pred)
            at = position_of(row, rows)
            return InputError(
                why_no_class(value_at(values.reshape(rows), at), labels, argument), argument, at
            )

        return Encoder(rows, encode, explain)

    def reduce(self, batch: device.DeviceBatch) -> Remote:
        """Each row's best class; or, if the batch wants them, the counts."""
        (rows, axis, one_hot), labels = batch.shapes(self.class_axis), self.labels
        if not batch.wants_counts:
            # One or two scores per row are no more than their reduction would be.
            return batch.shared(device.best_class, axis if self.threshold is None else None)
        width = 1 if axis is None else batch.y_pred.shape[axis]
        classes = len(labels.ids) if labels.ids else 0 if axis is None else width
        if self.miss or one_hot or not 0 < classes**2 <= min(math.prod(rows), 2**30):
            raise device.NotReducible
        if self.threshold is not None and width == 1:
            pred = device.compare(batch, cut(self.threshold, self.scale, batch.float_type()), self.scale)
            pred = pred if self.positive else 1 - pred
        elif self.threshold is None and axis is None:
            pred = device.positions(batch, "y_pred", labels, classes)
        elif self.threshold is None and width == classes:
            pred = batch.shared(device.best_class, axis)
        else:
            raise device.NotReducible
        return device.count_pairs(batch, rows, labels, classes, pred)

    def snapshot(self, view: View, period: Period | None) -> ConfusionSnapshot:
        classes = self.labels.classes(view.labels)
        return ConfusionSnapshot(classes, view.tables[0], threshold=self.threshold, period=period)

    def is_consistent(self, tally: Tally, leading: int) -> bool:
        ignored = self.labels.classes(tally.labels).ignored
        return ignored is None or not (tally.tables[0].coords[leading] == ignored).any()


def _learning_columns(encoder: Encoder, columns: int) -> Encoder:
    """For class scores without declared labels: their columns are learnt as the labels 0, 1, 2 and so on."""

    def encode(truth: Any, pred: Any, log: Log, at: int, extras: Any) -> int:
        index = log.label_index
        codes = None if index.learn_range(0, columns - 1) else index.learn(range(columns))
        side, lowest = log.fit_labels(at), encoder.encode(truth, pred, log, at, extras)
        cells = log.arrays[0][at : at + math.prod(encoder.rows)]
        pair = np.divmod(np.maximum(cells, 0), columns)
        actual, predicted = pair if codes is None else map(codes.take, pair)
        np.copyto(cells, actual * side + predicted, where=cells >= 0)
        return lowest

    return encoder._replace(encode=encode, log_type=LogType(score_columns=columns))
