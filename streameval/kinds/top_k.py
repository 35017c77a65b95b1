"""Top-k accuracy."""

from typing import Any

from streameval.accumulators.arguments import axis_setting, one_of, whole_number
from streameval.accumulators.base import Accumulator
from streameval.accumulators.kind import Encoder, Kind
from streameval.accumulators.pairs import Pairs
from streameval.inputs import device
from streameval.inputs.backends import Remote
from streameval.inputs.labels import MAX_DECLARED, Labels
from streameval.inputs.scores import to_comparable_rows
from streameval.kernels.compiler import Array, helper, simd
from streameval.kernels.rules import BAD_PREDICTION, SCORE_RANGE
from streameval.snapshots import Period, TopKSnapshot
from streameval.state.layout import TableSpec
from streameval.state.score_keys import Scale
from streameval.state.view import View


class TopK(Accumulator[TopKSnapshot]):
    """Counts the true class's rank among the scores, up to `k`. Ties go to the lowest class index."""

    snapshot_type = TopKSnapshot

    def __init__(
        self,
        k: int,
        labels: Any = None,
        *,
        scores: Scale = "probability",
        class_axis: int | None = None,
        ignore_index: int | str | None = None,
    ) -> None:
        settings = {
            "k": whole_number(k, "k", 1, MAX_DECLARED),
            "scores": one_of(scores, "scores", *SCORE_RANGE),
            "class_axis": axis_setting(class_axis),
        }
        tables = [TableSpec((settings["k"] + 1,))]
        super().__init__(_TopKKind("TopK", Labels(labels, None, ignore_index), settings, tables))


@helper
def _encode_rank(actual: int, rank: int, k: int, log: Any, place: int) -> int:
    return min(rank, k) if rank >= 0 else BAD_PREDICTION


@helper
def _encode_scores(actual: int, scores: Array, k: int, log: Any, place: int) -> int:
    return _encode_rank(actual, simd.row_rank(scores, actual), k, log, place)


class _TopKKind(Kind):
    """One table, by rank from 0. Rank `k` stands for all beyond."""

    def encoder(self, truth: Any, pred: Any, mask_shape: Any) -> Encoder:
        pairs, k = Pairs(self, truth, pred, "classes"), self.settings["k"]
        return (
            pairs.of_reduced(_encode_rank, k)
            if pairs.is_reduced
            else pairs.of_class_scores(_encode_scores, k, read=to_comparable_rows)
        )

    def reduce(self, batch: device.DeviceBatch) -> Remote:
        """How many classes come before each row's true one; -1 if it has NaN."""
        xp, backend, shapes = batch.xp, batch.backend, batch.shapes(self.class_axis, "classes")

        def rank(scores: Remote, truth: Remote) -> Remote:
            own = backend.gather(scores, truth)
            ahead = xp.where(backend.arange(scores.shape[-1]) < truth, scores >= own, scores > own)
            return backend.cast(xp.count_nonzero(ahead, axis=-1), xp.int64)

        ranks = device.by_row(batch, rank, shapes, self.labels)
        return xp.where(batch.shared(device.best_class, shapes.axis) < 0, -1, ranks)

    def snapshot(self, view: View, period: Period | None) -> TopKSnapshot:
        return TopKSnapshot(self.settings["k"], view.tables[0], period=period)
