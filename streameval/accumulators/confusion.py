"""The confusion matrix."""

from typing import Any, Literal, Self

import numpy as np

from streameval.accumulators.base import Accumulator
from streameval.accumulators.pair_shortcut import open_shortcut
from streameval.accumulators.plan import (
    Counted,
    Leaf,
    Shortcut,
    axis_setting,
    one_of,
    threshold_setting,
    whole_number,
)
from streameval.errors import InputError
from streameval.inputs.batch import Batch, show, to_numbers, to_values
from streameval.inputs.label_values import checked, to_column
from streameval.inputs.labels import Labels
from streameval.inputs.pairs import Pairs, class_scores, read_pairs
from streameval.inputs.scores import SCORE_RANGE, positive_scores
from streameval.snapshots import ConfusionSnapshot, Period
from streameval.state.entries import Entries
from streameval.state.keys import Column
from streameval.state.layout import MAX_ROWS, TableSpec
from streameval.state.part import Part
from streameval.state.score_keys import Scale, cut
from streameval.state.table import Cells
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
        super().__init__(_ConfusionLeaf(Labels(labels, pos_label, ignore_index), settings))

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
        leaf, layout = plan.parts[0]
        cells = counts.nonzero()
        amounts = counts[cells][:, None]
        if amounts.dtype.kind == "f":  # The rows are unknown: take each unit of weight for one.
            amounts = np.hstack([np.clip(amounts.round(), 1, 2**53), amounts, amounts])
        entries = Entries(cells, amounts)
        if (ignored := declared.position(leaf.labels.ignore_index)) is not None:
            entries = entries.take(cells[0] != ignored)
        tally = combine(layout, [Tally((entries,), declared.ids or () if layout.max_labels else ())])
        if tally.rows >= MAX_ROWS:
            raise InputError(f"its total passes the limit of {MAX_ROWS:,} rows", "matrix")
        return cls._of(plan, [tally])


def _read_counts(matrix: Any) -> Any:
    values = to_values(matrix, "matrix")
    counts = (
        values
        if not isinstance(values, Column) and values.dtype.kind in "iu"
        else to_numbers(values, "matrix")
    )
    if counts.ndim != 2 or counts.shape[0] != counts.shape[1] or not counts.size:
        raise InputError(f"it must be square, not of shape {counts.shape}", "matrix")
    wrong = np.argwhere(~((counts >= 0) & (counts.astype(np.float64) < MAX_ROWS)))
    if len(wrong):
        at = tuple(wrong[0].tolist())
        raise InputError(f"{show(counts[at])} is no count: it must be from 0 to {MAX_ROWS:,}", "matrix", at)
    return counts.astype(np.int64 if (counts % 1 == 0).all() else np.float64)


class _ConfusionLeaf(Leaf):
    """One table, by truth and prediction. A miss is the prediction after the last class."""

    most_scores = 2**22
    has_own_shortcut = True
    reads_scores = False

    def __init__(self, labels: Labels, settings: dict[str, Any]) -> None:
        self.threshold, self.scale, self.miss = (
            settings["threshold"],
            settings["scores"],
            settings["unknown"] == "miss",
        )
        self.one_score = self.threshold is not None
        self.positive = 1 if self.threshold is None else labels.positive("threshold=")
        if labels.ids is not None:
            table, max_labels = TableSpec((len(labels.ids), len(labels.ids) + self.miss)), 0
        elif self.miss:
            raise ValueError('unknown="miss" needs declared labels, to know which predictions are unknown')
        else:
            table, max_labels = TableSpec((None, None)), settings["max_labels"]
        super().__init__("ConfusionMatrix", labels, settings, (table,), max_labels)

    def align(self, batch: Batch) -> Pairs:
        truth, pred = batch.values("y_true"), batch.values("y_pred")
        one_row = (
            not (truth.shape or self.one_score or isinstance(pred, Column))
            and pred.dtype.kind == "f"
            and pred.size > 1
        )
        return read_pairs(batch, self.labels, self.class_axis, "classes" if one_row else "anything")

    def count(self, batch: Batch, aligned: Pairs, pooled: bool) -> Counted:
        (rows, truth, axis), labels = aligned, self.labels
        if self.threshold is not None:
            actual = labels.positions(truth, rows, "y_true")
            scores, float_type = positive_scores(batch, rows, axis, labels, self.scale)
            is_positive = scores >= scores.dtype.type(cut(self.threshold, self.scale, float_type))
            return Counted([Cells((actual, (is_positive if self.positive else ~is_positive).view(np.uint8)))])
        if axis is not None:
            by_class, columns = class_scores(batch, aligned, labels)
            pair = columns.positions(truth, rows, "y_true"), by_class.top(rows)
            if labels.ids is None:
                return Counted([Cells(tuple(map(Column, pair)))], columns=by_class.width)
            return Counted([Cells(pair)])
        pred = rows.pick_column(to_column(batch.values("y_pred")))
        if labels.ids is None:
            return Counted([Cells((checked(truth, rows, "y_true"), checked(pred, rows, "y_pred")))])
        return Counted(
            [
                Cells(
                    (
                        labels.positions(truth, rows, "y_true"),
                        labels.positions(pred, rows, "y_pred", self.miss),
                    )
                )
            ]
        )

    def snapshot(self, view: View, period: Period | None) -> ConfusionSnapshot:
        classes = self.labels.classes(view.labels)
        return ConfusionSnapshot(classes, view.tables[0], threshold=self.threshold, period=period)

    def is_consistent(self, tally: Tally, leading: int) -> bool:
        ignored = self.labels.classes(tally.labels).ignored
        return ignored is None or not (tally.tables[0].coords[leading] == ignored).any()

    def shortcut(self, part: Part, slot: int, rows: int) -> Shortcut | None:
        return open_shortcut(self, part, slot, rows)
