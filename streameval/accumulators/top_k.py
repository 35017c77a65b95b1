"""Top-k accuracy."""

from typing import Any

import numpy as np

from streameval import kernels
from streameval.accumulators.base import Accumulator
from streameval.accumulators.direct import direct_call
from streameval.accumulators.plan import Counted, Leaf, Shortcut, axis_setting, one_of, whole_number
from streameval.inputs.arrays import FLOATS
from streameval.inputs.batch import Batch
from streameval.inputs.labels import MAX_DECLARED, Labels
from streameval.inputs.pairs import Pairs, class_scores, read_pairs
from streameval.inputs.scores import SCORE_RANGE
from streameval.snapshots import Period, TopKSnapshot
from streameval.state.layout import TableSpec
from streameval.state.part import Part
from streameval.state.score_keys import Scale
from streameval.state.table import Cells, as_counted
from streameval.state.view import View


class TopK(Accumulator[TopKSnapshot]):
    """Counts the true class's rank among the scores, up to `k`. Ties go to the lowest class index."""

    snapshot_type = TopKSnapshot

    def __init__(
        self,
        k: int,
        *,
        labels: Any = None,
        scores: Scale = "probability",
        class_axis: int | None = None,
        ignore_index: int | str | None = None,
    ) -> None:
        settings = {
            "k": whole_number(k, "k", 1, MAX_DECLARED),
            "scores": one_of(scores, "scores", *SCORE_RANGE),
            "class_axis": axis_setting(class_axis),
        }
        tables = (TableSpec((settings["k"] + 1,)),)
        super().__init__(_TopKLeaf("TopK", Labels(labels, None, ignore_index), settings, tables))


class _TopKLeaf(Leaf):
    """One table, by rank from 0. Rank `k` stands for all beyond."""

    most_scores = 2**22
    has_positive = reads_scores = False
    has_own_shortcut = True

    def align(self, batch: Batch) -> Pairs:
        return read_pairs(batch, self.labels, self.class_axis, "classes")

    def count(self, batch: Batch, aligned: Pairs, pooled: bool) -> Counted:
        scores, columns = class_scores(batch, aligned, self.labels)
        ranks = scores.rank(columns.positions(aligned.truth, aligned.rows, "y_true"), aligned.rows)
        return Counted([Cells((np.minimum(ranks, self.settings["k"]),))])

    def snapshot(self, view: View, period: Period | None) -> TopKSnapshot:
        return TopKSnapshot(self.settings["k"], view.tables[0], period=period)

    def shortcut(self, part: Part, slot: int, rows: int) -> Shortcut | None:
        table, ids = part.tables[0], self.labels.ids
        dense = table.dense_for(slot, slot, part.shape(0), rows)
        if dense is None or isinstance(ids, tuple) or self.class_axis not in (None, 1, -1):
            return None

        def arguments(shape: tuple[int, ...], dtype: Any) -> tuple[Any, ...] | None:
            fits = dtype in FLOATS and shape > (1,) and (ids is None or shape == (len(ids),))
            return (self.labels.integer_ignored, as_counted(dense.block(slot))) if fits else None

        return Shortcut(
            direct_call(kernels.scores.count_ranks, arguments, table.width > 1), lambda: table.dense is dense
        )
