"""The multilabel confusion matrix."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streameval.accumulators.arguments import axis_setting, one_of, threshold_setting
from streameval.accumulators.base import Accumulator
from streameval.accumulators.indicators import Indicators
from streameval.accumulators.kind import Encoder, Kind
from streameval.inputs import device
from streameval.inputs.backends import Remote
from streameval.inputs.labels import Labels
from streameval.kernels import multilabel as kernels
from streameval.kernels.multilabel import FALSE_NEGATIVE, FALSE_POSITIVE, TRUE_NEGATIVE, TRUE_POSITIVE
from streameval.kernels.rules import SCORE_RANGE
from streameval.snapshots import MultilabelSnapshot, Period
from streameval.state.entries import Array, sum_by
from streameval.state.keys import distinct
from streameval.state.layout import TableSpec
from streameval.state.log import Log, LogType
from streameval.state.runs import unlisted_runs
from streameval.state.score_keys import FloatType, Scale, cut
from streameval.state.table import Addition, Slots
from streameval.state.tally import Tally, have_same_outcomes
from streameval.state.view import View

_LISTED = LogType(rows=2**13, detail="listed")


class MultilabelConfusionMatrix(Accumulator[MultilabelSnapshot]):
    """Counts each label's outcomes where a row may have any number of labels.

    Arrays and sparse matrices are indicators; sets and lists of strings are tags. With `threshold`, one
    number or one per label, `y_pred` holds scores. Cells whose truth is `ignore_index` are left out.
    """

    snapshot_type = MultilabelSnapshot

    snapshot_type = MultilabelSnapshot

    def __init__(
        self,
        labels: Any,
        *,
        threshold: Any = None,
        scores: Scale = "probability",
        class_axis: int | None = None,
        ignore_index: int | None = None,
    ) -> None:
        declared, scores = Labels(labels, None, ignore_index), one_of(scores, "scores", *SCORE_RANGE)
        threshold = None if threshold is None else _thresholds(threshold, declared, scores)
        settings = {"threshold": threshold, "scores": scores, "class_axis": axis_setting(class_axis)}
        super().__init__(_MultilabelKind(declared, settings))


def _thresholds(threshold: Any, labels: Labels, scale: Scale) -> float | list[float]:
    count = labels.at_least(1, "MultilabelConfusionMatrix")
    if isinstance(threshold, Mapping):
        shown = labels.names or labels.ids or ()
        if set(threshold) != set(shown):
            raise ValueError("a mapping of thresholds must have exactly the labels as its keys")
        threshold = [threshold[label] for label in shown]
    if getattr(threshold, "shape", None) == () or not hasattr(threshold, "__len__"):
        return threshold_setting(threshold, scale)
    if len(threshold) != count:
        raise ValueError(
            f"threshold must be one number or one for each of the {count} labels, not {len(threshold)}"
        )
    thresholds = [threshold_setting(value, scale) for value in threshold]
    return thresholds if len(set(thresholds)) > 1 else thresholds[0]


class _MultilabelKind(Kind):
    """The rows by their tp, fp and fn; and the cells by label and outcome.

    True negatives are what the other outcomes leave, except of weighted rows: subtraction would lose a small
    weight beside a large one. The outcome `TRUE_NEGATIVE + n` stands for a run of 2 ** n labels.
    """

    takes_ragged = True

    def __init__(self, labels: Labels, settings: dict[str, Any]) -> None:
        self.width = labels.at_least(1, "MultilabelConfusionMatrix")
        self.threshold, self.scale = settings["threshold"], settings["scores"]
        self.outcomes = TRUE_NEGATIVE + self.width.bit_length()
        tables = TableSpec((self.width + 1,) * 3), TableSpec((self.width, self.outcomes))
        super().__init__("MultilabelConfusionMatrix", labels, settings, tables)

    def _cuts(self, float_type: FloatType) -> Array:
        return np.array([cut(value, self.scale, float_type) for value in np.ravel(self.threshold).tolist()])

    def encoder(self, truth: Any, pred: Any, mask_shape: Any) -> Encoder:
        has_scores = self.threshold is not None and not isinstance(pred, device.Reduced)
        indicators = Indicators(self, truth, pred, mask_shape, self.scale if has_scores else None)
        if indicators.are_listed:
            return indicators.encoder(indicators.encode_listed, _LISTED)
        cuts = indicators.cuts(self._cuts(indicators.float_type)) if has_scores else None
        log_type = LogType(((np.uint8, (self.width,)),), max(1, min(2**16, 2**20 // self.width)))

        def encode(truth: Any, pred: Any, log: Log, at: int, extras: Any) -> int:
            if not at:  # Now, so that adding the log up does not wait for the compiler.
                self._sum_outcomes(log, slice(0), 0, log.weights)
            return indicators.compare(truth, pred, extras, cuts, log, 1, at)[0]

        return indicators.encoder(encode, log_type)

    def additions(self, log: Log, rows: slice, slots: Slots, weights: Array | None) -> list[Addition]:
        by_label = self._list_outcomes if log.type == _LISTED else self._sum_outcomes
        return [Addition(log.arrays[0][rows], slots, weights), by_label(log, rows, slots, weights)]

    def _sum_outcomes(self, log: Log, rows: slice, slots: Slots, weights: Array | None) -> Addition:
        """A row has an outcome for every label, so they are summed in vectors before they meet the table."""
        cells, outcomes = log.arrays[0][rows], log.arrays[1][rows]
        codes, keys = (np.zeros(len(cells), np.int64), [slots]) if isinstance(slots, int) else distinct(slots)
        shape = len(keys) * bool(len(cells)), self.width
        if weights is None:
            sums: Array = np.zeros((*shape, TRUE_NEGATIVE, 1), np.int64)
            for start in range(0, len(cells) or 1, kernels.MOST_ROWS):
                some, packed = slice(start, start + kernels.MOST_ROWS), np.zeros(shape, np.uint64)
                kernels.count_outcomes(outcomes[some], cells[some], codes[some], packed)
                sums += packed.view(np.uint16).reshape(sums.shape)
        else:
            sums = np.zeros((*shape, TRUE_NEGATIVE + 1, 3))
            kernels.weigh_outcomes(outcomes, cells, codes, weights, sums)
        code, label, outcome = used = sums[..., 0].nonzero()
        own_slots = slots if isinstance(slots, int) else np.take(keys, code)
        return Addition(label * self.outcomes + outcome, own_slots, amounts=sums[used])

    def _list_outcomes(self, log: Log, rows: slice, slots: Slots, weights: Array | None) -> Addition:
        row, label, outcome = log.ragged_in(rows)
        if weights is not None:
            order = np.lexsort((label, row))
            *runs, level = unlisted_runs(row[order], label[order], len(weights), self.width)
            row, label, outcome = np.concatenate(
                [(row, label, outcome), (*runs, TRUE_NEGATIVE + level)], axis=1
            )
        cells = np.minimum(log.arrays[0][rows], 0).take(row) + label * self.outcomes + outcome
        own_slots = slots if isinstance(slots, int) else slots.take(row)
        return Addition(cells, own_slots, None if weights is None else weights.take(row))

    def reduce(self, batch: device.DeviceBatch) -> Remote:
        """Whether each score reaches its threshold, in a byte."""
        shape, axis = batch.y_pred.shape, -1 if self.class_axis is None else self.class_axis
        if self.threshold is None or not -len(shape) <= axis < len(shape) or shape[axis] != self.width:
            raise device.NotReducible
        float_type, trailing = batch.float_type(), len(shape) - 1 - axis % len(shape)
        cuts = self._cuts(float_type).astype(np.float64 if float_type == "float64" else np.float32)
        return device.compare(batch, batch.backend.upload(cuts.reshape(-1, *[1] * trailing)), self.scale)

    def snapshot(self, view: View, period: Period | None) -> MultilabelSnapshot:
        (rows, cells), threshold = view.tables, self.settings["threshold"]
        threshold = tuple(threshold) if isinstance(threshold, list) else threshold
        classes = self.labels.classes()._replace(positive=None, ignored=None, pos_label=None)
        return MultilabelSnapshot(classes, cells, rows, threshold=threshold, period=period)

    def is_consistent(self, tally: Tally, leading: int) -> bool:
        rows, cells = tally.tables
        cells = cells.take(cells.coords[-1] < TRUE_NEGATIVE)
        (tp, fp, fn), (labels, kinds) = rows.coords[leading:], cells.coords[leading:]
        by_label = sum_by(np.unique(labels, return_inverse=True)[1], cells.rows.astype(np.float64), 1)
        chosen = [kinds == kind for kind in (TRUE_POSITIVE, FALSE_POSITIVE, FALSE_NEGATIVE)]
        return bool(
            (tp + fp + fn <= self.width).all()
            and have_same_outcomes(rows, cells, leading, chosen)
            and by_label.max() <= tally.rows
        )
