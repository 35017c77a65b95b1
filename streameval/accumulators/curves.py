"""ROC and precision-recall curves, in bounded memory."""

from typing import Any

import numpy as np

from streameval import kernels
from streameval.accumulators.base import Accumulator
from streameval.accumulators.curve_shortcut import open_shortcut
from streameval.accumulators.plan import (
    Counted,
    Leaf,
    Shape,
    Shortcut,
    Spans,
    axis_setting,
    multilabel_spans,
    one_of,
    whole_number,
)
from streameval.inputs.batch import Batch
from streameval.inputs.labels import Labels
from streameval.inputs.multilabel import Multilabel
from streameval.inputs.pairs import Pairs, class_scores, read_pairs
from streameval.inputs.scores import SCORE_RANGE, check_scores, log_odds, positive_scores
from streameval.snapshots import CurvesSnapshot, Period
from streameval.state.entries import Array, Entries, add_repeats
from streameval.state.layout import TableSpec
from streameval.state.part import Part
from streameval.state.score_keys import FLOAT_TYPES, FloatType, Scale, to_keys
from streameval.state.table import Cells
from streameval.state.tally import Tally, have_same_rows
from streameval.state.view import View

_BINS_A_COLUMN = 16_384
_BINS_IN_ALL = 400_000


class Curves(Accumulator[CurvesSnapshot]):
    """Histograms of scores by outcome: exact up to `max_bins` distinct scores a class, then with bounds."""

    snapshot_type = CurvesSnapshot

    def __init__(
        self,
        labels: Any = 2,
        *,
        multilabel: bool = False,
        max_bins: int | None = None,
        pos_label: int | str | None = None,
        scores: Scale = "probability",
        class_axis: int | None = None,
        ignore_index: int | str | None = None,
    ) -> None:
        settings = {
            "multilabel": one_of(multilabel, "multilabel", False, True),
            "max_bins": None if max_bins is None else whole_number(max_bins, "max_bins", 2, 2**28),
            "scores": one_of(scores, "scores", *SCORE_RANGE),
            "class_axis": axis_setting(class_axis),
        }
        super().__init__(_CurvesLeaf(Labels(labels, pos_label, ignore_index), settings))


class _CurvesLeaf(Leaf):
    """The rows by the float type of their scores, and the histograms. Two classes need one column."""

    def __init__(self, labels: Labels, settings: dict[str, Any]) -> None:
        self.scale, self.multilabel = settings["scores"], settings["multilabel"]
        classes = labels.at_least(1 if self.multilabel else 2, "Curves")
        self.positive = labels.positive("Curves") if classes == 2 and not self.multilabel else None
        self.one_score = self.has_own_shortcut = self.positive is not None
        columns = 1 if self.one_score else classes
        settings["max_bins"] = settings["max_bins"] or max(16, min(_BINS_A_COLUMN, _BINS_IN_ALL // columns))
        self.most_scores = 2**21 if columns == 1 else 2**20
        self.most_rows = self.most_scores
        histograms = TableSpec((columns, 2, 2**64, 64), 0, settings["max_bins"], self.scale == "probability")
        super().__init__("Curves", labels, settings, (TableSpec((len(FLOAT_TYPES),)), histograms))

    def align(self, batch: Batch) -> Pairs | Multilabel:
        if self.multilabel:
            return Multilabel(batch, self.labels, self.class_axis)
        return read_pairs(
            batch, self.labels, self.class_axis, "classes" if self.positive is None else "anything"
        )

    def count(self, batch: Batch, aligned: Pairs | Multilabel, pooled: bool) -> Counted:
        if isinstance(aligned, Multilabel):
            (scores, outcomes), float_type = aligned.scores(self.scale), batch.float_type()
        else:
            scores, float_type, outcomes = self._read_pairs(batch, aligned)
        size, weights, cell = aligned.rows.size, aligned.rows.weights, FLOAT_TYPES.index(float_type)
        if pooled:
            sums = () if weights is None else kernels.tables.weight_and_squares(weights)
            totals = Cells((np.array([cell]),), amounts=np.array([[size, *sums]]))
        else:
            totals = Cells((np.full(size, cell, np.uint8),))
        return Counted([totals, Cells((scores, outcomes))])

    def _read_pairs(self, batch: Batch, pairs: Pairs) -> tuple[Array, FloatType, Array]:
        rows, truth = pairs.rows, self.labels.positions(pairs.truth, pairs.rows, "y_true")
        if self.positive is not None:
            scores, float_type = positive_scores(batch, rows, pairs.axis, self.labels, self.scale)
            return scores, float_type, (truth == self.positive).view(np.uint8)[:, None]
        by_class, _ = class_scores(batch, pairs, self.labels)
        scores = check_scores(rows.pick(by_class.matrix), self.scale, rows)
        outcomes = np.zeros(scores.shape, np.uint8)
        outcomes[np.arange(rows.size), truth] = 1
        if self.scale == "logit":
            return log_odds(scores, by_class.top(rows)), "float64", outcomes
        return scores, batch.float_type(), outcomes

    def spans(self, part: Part, truth: Shape, pred: Shape) -> Spans | None:
        if not self.multilabel:
            return super().spans(part, truth, pred)
        return multilabel_spans(truth, pred, self.scale)

    def snapshot(self, view: View, period: Period | None) -> CurvesSnapshot:
        (totals, bins), classes = view.tables, self.labels.classes()
        return CurvesSnapshot(
            classes,
            bins,
            totals,
            max_bins=self.settings["max_bins"],
            scale=self.scale,
            multilabel=self.multilabel,
            period=period,
        )

    def is_consistent(self, tally: Tally, leading: int) -> bool:
        totals, bins = tally.tables
        if not bins.size:
            return not totals.size
        columns, _, keys, shifts = bins.coords[leading:]
        low, high = to_keys(np.array(SCORE_RANGE[self.scale]), self.scale)
        if not (
            (keys >> shifts << shifts == keys) & (keys >> shifts >= low >> shifts) & (keys <= high)
        ).all():
            return False
        if self.multilabel:  # Ignored cells leave a column with fewer rows.
            return bool(
                add_repeats(Entries((columns,), bins.values)).values[:, 0].max() <= totals.values[:, 0].sum()
            )
        return have_same_rows(
            totals, bins, leading, times=1 if self.positive is not None else len(self.labels.ids or ())
        )

    def shortcut(self, part: Part, slot: int, rows: int) -> Shortcut | None:
        return open_shortcut(self, part, slot, rows)
