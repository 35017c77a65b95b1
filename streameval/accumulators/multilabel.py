"""The multilabel confusion matrix."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from streameval import kernels
from streameval.accumulators.base import Accumulator
from streameval.accumulators.plan import (
    Counted,
    Leaf,
    Shape,
    Spans,
    axis_setting,
    multilabel_spans,
    one_of,
    threshold_setting,
)
from streameval.inputs.batch import Batch
from streameval.inputs.labels import Labels
from streameval.inputs.multilabel import CUTS_AT_LEAST, Multilabel
from streameval.inputs.scores import SCORE_RANGE
from streameval.snapshots import MultilabelSnapshot, Period
from streameval.state.entries import Array, sum_by
from streameval.state.layout import TableSpec
from streameval.state.part import Part
from streameval.state.score_keys import FloatType, Scale, cut
from streameval.state.table import Cells
from streameval.state.tally import Tally
from streameval.state.view import View


class MultilabelConfusionMatrix(Accumulator[MultilabelSnapshot]):
    """Counts each label's outcomes where a row may have any number of labels.

    Arrays and sparse matrices are indicators; sets and lists of strings are tags. With `threshold`, one
    number or one a label, `y_pred` holds scores. Cells whose truth is `ignore_index` are left out.
    """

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
        super().__init__(_MultilabelLeaf(declared, settings))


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


class _MultilabelLeaf(Leaf):
    """The rows by their tp, fp and fn; and the cells by label and outcome: ignored, fp, fn or tp."""

    most_scores = 2**21
    has_positive = False

    def __init__(self, labels: Labels, settings: dict[str, Any]) -> None:
        self.width = labels.at_least(1, "MultilabelConfusionMatrix")
        self.cuts = functools.cache(self._round_thresholds)
        tables = TableSpec((self.width + 1,) * 3), TableSpec((self.width, 4))
        super().__init__("MultilabelConfusionMatrix", labels, settings, tables)

    def _round_thresholds(self, float_type: FloatType) -> Array:
        cuts = [
            cut(value, self.settings["scores"], float_type)
            for value in np.ravel(self.settings["threshold"]).tolist()
        ]
        repeats = (CUTS_AT_LEAST // self.width + 1) * self.width // len(cuts)
        return np.tile(np.array(cuts, np.float64 if float_type == "float64" else np.float32), repeats)

    def align(self, batch: Batch) -> Multilabel:
        return Multilabel(batch, self.labels, self.class_axis)

    def count(self, batch: Batch, aligned: Multilabel, pooled: bool) -> Counted:
        scored = self.settings["threshold"] is not None
        if aligned.is_sparse and not scored:
            (rows, labels, kinds), (fp, fn, tp) = aligned.sparse_outcomes()
            return Counted([Cells((tp, fp, fn)), Cells((labels, kinds), rows)])
        cuts = self.cuts(batch.float_type()) if scored else None
        outcomes, (fp, fn, tp), by_label = aligned.outcomes(cuts, self.settings["scores"])
        weights = aligned.rows.weights
        if pooled and (weights is None or len(weights) >= 64):
            used = by_label.nonzero()
            amounts = by_label[used].astype(np.int64)[:, None]
            if weights is not None:
                sums = np.zeros((self.width, 4, 2))
                kernels.multilabel.weigh(outcomes.base, *outcomes.strides, weights, sums)
                amounts = np.hstack([amounts, sums[used]])
            cells = Cells(used, amounts=amounts)
        else:
            found = (outcomes.ravel() != 0).nonzero()[0]
            sources = found // self.width
            cells = Cells((found - sources * self.width, outcomes.ravel().take(found) & 3), sources)
        return Counted([Cells((tp, fp, fn)), cells])

    def spans(self, part: Part, truth: Shape, pred: Shape) -> Spans | None:
        return multilabel_spans(
            truth, pred, None if self.settings["threshold"] is None else self.settings["scores"]
        )

    def snapshot(self, view: View, period: Period | None) -> MultilabelSnapshot:
        (rows, cells), threshold = view.tables, self.settings["threshold"]
        threshold = tuple(threshold) if isinstance(threshold, list) else threshold
        classes = self.labels.classes()._replace(positive=None, ignored=None, pos_label=None)
        return MultilabelSnapshot(classes, cells, rows, threshold=threshold, period=period)

    def is_consistent(self, tally: Tally, leading: int) -> bool:
        rows, cells = tally.tables
        (tp, fp, fn), (labels, kinds) = rows.coords[leading:], cells.coords[leading:]
        by_kind = sum_by(kinds, cells.rows.astype(np.float64), 4)[1:]
        by_label = sum_by(np.unique(labels, return_inverse=True)[1], cells.rows.astype(np.float64), 1)
        from_rows = [counts @ rows.rows.astype(np.float64) for counts in (fp, fn, tp)]
        return bool(
            (tp + fp + fn <= self.width).all()
            and np.allclose(by_kind, from_rows)
            and by_label.max() <= tally.rows
        )
