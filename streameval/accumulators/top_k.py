"""Top-k accuracy."""

from typing import Any

import numpy as np

from streameval.accumulators.base import Accumulator
from streameval.accumulators.plan import Counted, Leaf, axis_setting, one_of, whole_number
from streameval.inputs.batch import Batch
from streameval.inputs.labels import MAX_DECLARED, Labels
from streameval.inputs.pairs import Pairs, class_scores, read_pairs
from streameval.inputs.scores import SCORE_RANGE
from streameval.snapshots import Period, TopKSnapshot
from streameval.state.layout import TableSpec
from streameval.state.score_keys import Scale
from streameval.state.table import Cells
from streameval.state.view import View


class TopK(Accumulator[TopKSnapshot]):
    """Counts the true class's rank among the scores, up to `k`. Ties go to the lowest class index."""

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
    has_positive = False

    def align(self, batch: Batch) -> Pairs:
        return read_pairs(batch, self.labels, self.class_axis, "classes")

    def count(self, batch: Batch, aligned: Pairs, pooled: bool) -> Counted:
        scores, columns = class_scores(batch, aligned, self.labels)
        ranks = scores.rank(columns.positions(aligned.truth, aligned.rows, "y_true"), aligned.rows)
        return Counted([Cells((np.minimum(ranks, self.settings["k"]),))])

    def snapshot(self, view: View, period: Period | None) -> TopKSnapshot:
        return TopKSnapshot(self.settings["k"], view.tables[0], period=period)
