"""Encoders for batches with one true class per row. A kind only says what to do with one row."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from streameval.accumulators.kind import Encoder, Kind
from streameval.accumulators.row_loop import Read, RowLoop
from streameval.errors import InputError
from streameval.inputs.arrays import Values
from streameval.inputs.device import Reduced
from streameval.inputs.label_values import INTEGERS
from streameval.inputs.labels import Labels
from streameval.inputs.numbers import FLOATS, float_type_of, to_scores, value_at
from streameval.inputs.one_hot import from_one_hot
from streameval.inputs.refusals import why_no_class, why_no_score
from streameval.inputs.scores import (
    SCORES_PER_THREAD,
    best_of_planes,
    positive_of_two,
    to_comparable_rows,
    to_rows,
)
from streameval.inputs.shapes import Needs, position_of, read_shapes
from streameval.kernels.rules import BAD_TRUTH
from streameval.state.entries import Array
from streameval.state.keys import Column
from streameval.state.log import LogType
from streameval.state.score_keys import FloatType, Scale
from streameval.state.table import MAX_DENSE_CELLS

Explain = Callable[[Values, tuple[int, ...]], InputError]

_ONLY_CELLS = LogType()
_CONVERTED_AT_ONCE = 2**18  # Values. More would fall out of the cache before they are used.


class Pairs:
    """One shape and type of batch, as one kind reads it.

    Each `of_` method takes a kernel helper `encode_row(true class, prediction, settings, log, place)`, which
    returns the row's cell or `BAD_PREDICTION`, and may write to the log's other columns at that place.
    """

    def __init__(self, kind: Kind, truth: Values, pred: Any, needs: Needs = "anything") -> None:
        self.rows, self.axis, self._one_hot = read_shapes(truth.shape, pred.shape, kind.class_axis, needs)
        self.width = 1 if self.axis is None else pred.shape[self.axis]
        self.is_reduced = isinstance(pred, Reduced)
        self.float_type: FloatType = float_type_of(pred)
        self.labels = kind.labels
        if self.labels.ids is None:  # The columns name the classes.
            self.labels = Labels(self.width, None, self.labels.ignore_index)
        self._kind, self._pred_dtype, self._pred_axes = kind, pred.dtype, len(pred.shape)
        is_ready = self.labels.are_own_codes and truth.dtype in INTEGERS and not self._one_hot
        self._read_truth: Read = np.ndarray.ravel if is_ready or not kind.reads_truth else self.labels.codes

    def of_labels(self, encode_row: Any, settings: Any, miss: bool = False) -> Encoder:
        """The prediction is a class's position; for what is no class, any other number."""
        labels = self.labels
        is_ready = labels.are_own_codes and self._pred_dtype in INTEGERS and not miss

        def explain(pred: Values, at: tuple[int, ...]) -> InputError:
            return InputError(why_no_class(value_at(pred, at), labels, "y_pred"), "y_pred", at)

        read: Any = np.ndarray.ravel if is_ready else partial(labels.codes, miss=miss)
        return self._encoder(encode_row, settings, read, explain, _ONLY_CELLS)

    def of_positive_score(
        self,
        encode_row: Any,
        settings: Any,
        scale: Scale,
        log_type: LogType = _ONLY_CELLS,
        *,
        check_both: Callable[[Array, Array], Array] | None = None,
        otherwise: str = "",
    ) -> Encoder:
        """The prediction is the positive class's score, which may have to be picked from two."""
        if self.width > 2:
            raise InputError(f"it has {self.width} scores per row, but there are 2 classes", "y_pred")
        read: Read = np.ndarray.ravel if self._pred_dtype in FLOATS else lambda pred: to_scores(pred).ravel()
        if self.width == 2:
            pick = partial(positive_of_two, self.labels.positive("a single score"), scale)
            read = pick if check_both is None else lambda pred: check_both(to_rows(pred), pick(pred))
        return self._encoder(encode_row, settings, read, partial(_explain_scores, scale, otherwise), log_type)

    def positive_score_type(self, scale: Scale) -> FloatType:
        return "float64" if self.width == 2 and scale == "logit" else self.float_type

    def of_class_scores(
        self,
        encode_row: Any,
        settings: Any,
        scale: Scale = "raw",
        log_type: LogType = _ONLY_CELLS,
        *,
        read: Read = to_rows,
        otherwise: str = "",
        scores_per_thread: int = SCORES_PER_THREAD,
    ) -> Encoder:
        """The prediction is a row of scores, one per class."""
        self._check_width()
        if read in (to_rows, to_comparable_rows) and self._pred_dtype in FLOATS and self._pred_axes == 2:
            read = np.ascontiguousarray
        explain = partial(_explain_scores, scale, otherwise)
        return self._encoder(encode_row, settings, read, explain, log_type, scores_per_thread)

    def of_best_plane(self, encode_row: Any, settings: Any) -> Encoder:
        """The prediction is the best class, or -1 for NaN, of scores whose class axis is not the last."""
        self._check_width()
        read, explain = partial(best_of_planes, self.axis or 0), partial(_explain_scores, "raw", "")
        # An image's planes cannot be cut without copying them.
        image = math.prod(self.rows[min(self.axis or 0, 1) :]) * self.width
        return self._encoder(encode_row, settings, read, explain, _ONLY_CELLS, max(image, SCORES_PER_THREAD))

    def of_reduced(self, encode_row: Any, settings: Any, log_type: LogType = _ONLY_CELLS) -> Encoder:
        """The prediction is what the kind's `reduce` gave for the row: a number, or several."""
        self._check_width()

        def read(reduced: Array) -> Array:
            return reduced.reshape(-1, reduced.shape[-1]).copy() if log_type.columns else reduced.ravel()

        return self._encoder(encode_row, settings, read, lambda *_: InputError("refused"), log_type)

    def _check_width(self) -> None:
        classes = len(self.labels.ids or ())
        if self.width != classes:
            fix = "; for the positive class's score alone, pass threshold=" if self.width == 1 else ""
            raise InputError(
                f"it has {self.width} scores per row, but there are {classes} classes{fix}", "y_pred"
            )

    def _arranged(self, truth: Values, pred: Any) -> tuple[Values, Values]:
        """Both with the shape of the rows, and the prediction with any classes after that."""
        axis = self.axis
        truth = from_one_hot(truth, axis or 0, self.labels) if self._one_hot else truth
        if self.is_reduced:
            return truth.reshape(self.rows), pred.by_kind[self._kind]
        if axis is not None and axis != self._pred_axes - 1:
            is_coded = isinstance(pred, Column)
            moved = np.moveaxis(pred.codes if is_coded else pred, axis, -1)
            pred = Column(moved, pred.keys) if is_coded else moved
        return truth.reshape(self.rows), pred.reshape(self.rows if axis is None else (*self.rows, self.width))

    def _encoder(
        self,
        encode_row: Any,
        settings: Any,
        read_pred: Read,
        explain_pred: Explain,
        log_type: LogType,
        scores_per_thread: int = SCORES_PER_THREAD,
    ) -> Encoder:
        rows, tables = math.prod(self.rows), self._kind.layout.tables
        cells = tables[0].cells
        can_count = len(tables) == 1 and not log_type.columns and 0 < cells <= MAX_DENSE_CELLS
        has_scores = self.width > 1 and not self.is_reduced
        block = max(1, scores_per_thread // self.width) if has_scores else _CONVERTED_AT_ONCE
        readers, rule = (self._read_truth, read_pred), self.labels.truth_rule
        loop = RowLoop(encode_row, settings, rule, readers, self.rows, block)

        def explain(truth: Any, pred: Any, row: int, cell: int) -> InputError:
            (truth, pred), at = self._arranged(truth, pred), position_of(row, self.rows)
            if cell == BAD_TRUTH:
                return InputError(why_no_class(value_at(truth, at), self.labels, "y_true"), "y_true", at)
            return explain_pred(pred, at)

        is_whole = rows <= block and not (self._one_hot or self.is_reduced)
        is_whole &= self.axis in (None, self._pred_axes - 1)

        def arranging(method: Callable[..., Any]) -> Callable[..., Any]:
            return (
                method if is_whole else lambda truth, pred, *rest: method(*self._arranged(truth, pred), *rest)
            )

        encode = arranging(loop.encode_in_blocks if has_scores and rows > block else loop.encode)
        counter = (lambda: arranging(loop.counter(cells))) if can_count else None
        return Encoder(self.rows, encode, explain, log_type, counter, self.axis)


def _explain_scores(scale: Scale, otherwise: str, pred: Values, at: tuple[int, ...]) -> InputError:
    places = [at] if len(pred.shape) == len(at) else [(*at, column) for column in range(pred.shape[-1])]
    for place in places:
        if reason := why_no_score(value_at(pred, place), scale):
            return InputError(reason, "y_pred", place)
    return InputError(otherwise, "y_pred", at)
