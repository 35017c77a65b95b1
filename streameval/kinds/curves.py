"""ROC and precision-recall curves, in bounded memory."""

from typing import Any, NamedTuple

import numpy as np

from streameval.accumulators.arguments import axis_setting, one_of, whole_number
from streameval.accumulators.base import Accumulator
from streameval.accumulators.indicators import Indicators
from streameval.accumulators.kind import Encoder, Kind
from streameval.accumulators.pairs import Pairs
from streameval.inputs.labels import Labels
from streameval.inputs.scores import log_odds, to_rows
from streameval.kernels.compiler import Array, helper
from streameval.kernels.multilabel import IGNORED, TRUE_POSITIVE
from streameval.kernels.rules import BAD_PREDICTION, SCORE_RANGE, is_score
from streameval.snapshots import CurvesSnapshot, Period
from streameval.state.blocks import LARGE
from streameval.state.coarsening import FEWEST_BINS
from streameval.state.entries import Entries, add_repeats, concatenate
from streameval.state.layout import TableSpec
from streameval.state.log import Log, LogType
from streameval.state.score_keys import FLOAT_TYPES, FloatType, Scale, to_keys
from streameval.state.table import Addition, Slots
from streameval.state.tally import Tally, have_same_rows
from streameval.state.view import View

_BINS_PER_COLUMN = 16_384
_BINS_IN_ALL = 400_000
_SHARED_BINS = 2**24
_NOT_COUNTED = 2  # As an outcome, beside 0 and 1.


class Curves(Accumulator[CurvesSnapshot]):
    """Histograms of scores by outcome: exact up to `max_bins` distinct scores per class, then with bounds."""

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
        super().__init__(_CurvesKind(Labels(labels, pos_label, ignore_index), settings))


class _Settings(NamedTuple):
    low: float
    high: float
    positive: int
    cell: int


@helper
def _encode_score(actual: int, score: float, settings: _Settings, log: Any, place: int) -> int:
    log[1][place], log[2][place] = score, actual == settings.positive
    return settings.cell if is_score(score, settings.low, settings.high) else BAD_PREDICTION


@helper
def _encode_scores(actual: int, scores: Array, settings: _Settings, log: Any, place: int) -> int:
    kept, outcomes, valid = log[1][place], log[2][place], True
    for column in range(len(scores)):
        kept[column], outcomes[column] = scores[column], column == actual
        valid &= is_score(scores[column], settings.low, settings.high)
    return settings.cell if valid else BAD_PREDICTION


class _CurvesKind(Kind):
    """The rows by the float type of their scores, and the histograms. Two classes need one column.

    The log holds each row's scores and their outcomes.
    """

    def __init__(self, labels: Labels, settings: dict[str, Any]) -> None:
        self.scale, self.multilabel = settings["scores"], settings["multilabel"]
        classes = labels.at_least(1 if self.multilabel else 2, "Curves")
        self.positive = labels.positive("Curves") if classes == 2 and not self.multilabel else None
        self.columns, self.takes_ragged = classes if self.positive is None else 1, self.multilabel
        default_bins = max(FEWEST_BINS, min(_BINS_PER_COLUMN, _BINS_IN_ALL // self.columns))
        settings["max_bins"] = settings["max_bins"] or default_bins
        shared_bins = _SHARED_BINS * max(settings["max_bins"], default_bins) // default_bins
        histograms = TableSpec(
            (self.columns, 2, 2**64, 64), 0, settings["max_bins"], self.scale == "probability", shared_bins
        )
        super().__init__(
            "Curves", labels, settings, (TableSpec((len(FLOAT_TYPES),)), histograms), has_positive=True
        )

    def encoder(self, truth: Any, pred: Any, mask_shape: Any) -> Encoder:
        if self.multilabel:
            return self._multilabel_encoder(Indicators(self, truth, pred, mask_shape, self.scale))
        if self.positive is not None:
            pairs = Pairs(self, truth, pred)
            settings, log_type = self._for_scores_of(pairs.positive_score_type(self.scale))
            return pairs.of_positive_score(_encode_score, settings, self.scale, log_type)
        pairs, logits = Pairs(self, truth, pred, "classes"), self.scale == "logit"
        settings, log_type = self._for_scores_of("float64" if logits else pairs.float_type)
        read, per_thread = (log_odds, 2**16) if logits else (to_rows, 2**21)
        return pairs.of_class_scores(
            _encode_scores, settings, self.scale, log_type, read=read, scores_per_thread=per_thread
        )

    def _for_scores_of(self, float_type: FloatType) -> tuple[_Settings, LogType]:
        shape = (self.columns,) if self.positive is None else ()
        columns = (np.float64 if float_type == "float64" else np.float32, shape), (np.uint8, shape)
        settings = _Settings(*SCORE_RANGE[self.scale], self.positive or 0, FLOAT_TYPES.index(float_type))
        return settings, LogType(columns, max(1, min(2**17, 2**18 // self.columns)), settings.cell)

    def _multilabel_encoder(self, indicators: Indicators) -> Encoder:
        settings, log_type = self._for_scores_of(indicators.float_type)
        every_score = indicators.cuts(-np.inf)

        def encode(truth: Any, pred: Any, log: Log, at: int, extras: Any) -> int:
            cells, scores, outcomes = (array[at : at + indicators.size] for array in log.arrays)
            lowest, scores[:] = indicators.compare(truth, pred, extras, every_score, log, 2, at)
            outcomes[:] = np.where(outcomes == IGNORED, _NOT_COUNTED, outcomes == TRUE_POSITIVE)
            np.copyto(cells, settings.cell, where=cells >= 0)
            return lowest

        return indicators.encoder(encode, log_type)

    def additions(self, log: Log, rows: slice, slots: Slots, weights: Array | None) -> list[Addition]:
        cells, scores, outcomes = (array[rows] for array in log.arrays)
        totals = Addition(cells, slots, weights)
        if cells.min() < 0:
            outcomes[cells < 0] = _NOT_COUNTED
        elif weights is None and isinstance(slots, int):  # A log has one type of score, and so one cell.
            totals = Addition(cells[:1], slots, amounts=np.array([[len(cells)]]))
        return [totals, Addition((scores, outcomes), slots, weights)]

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
        (low, high), sums = to_keys(np.array(SCORE_RANGE[self.scale]), self.scale), []
        for start in range(0, bins.size, LARGE):
            (*owners, _, keys, shifts), values = bins.take(slice(start, start + LARGE)).widened()
            if not ((keys >> shifts >= low >> shifts) & (keys <= high)).all():
                return False
            sums.append(add_repeats(Entries(tuple(owners), values[:, :1].astype(np.float64))))
        bins = concatenate(sums)
        columns = bins.coords[-1]
        if self.multilabel:  # Ignored cells leave a column with fewer rows.
            return bool(
                add_repeats(Entries((columns,), bins.values)).values[:, 0].max() <= totals.values[:, 0].sum()
            )
        return have_same_rows(
            totals, bins, leading, times=1 if self.positive is not None else len(self.labels.ids or ())
        )
