"""Encoders for batches where a row has any number of labels: indicators, sparse matrices and sets of tags."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from streameval.accumulators.kind import Encoder, Kind
from streameval.errors import InputError, show
from streameval.inputs.device import Reduced
from streameval.inputs.extras import Extras
from streameval.inputs.label_values import INTEGERS
from streameval.inputs.numbers import float_type_of, is_number, to_floats, to_scores, value_at
from streameval.inputs.ragged import Ragged
from streameval.inputs.refusals import why_no_class, why_no_score
from streameval.inputs.shapes import Shape, position_of
from streameval.kernels import multilabel as kernels
from streameval.kernels.rules import BAD_TRUTH, SKIPPED, TruthRule, is_below
from streameval.state.entries import Array
from streameval.state.keys import Column
from streameval.state.layout import TableSpec
from streameval.state.log import Log, LogType
from streameval.state.score_keys import FloatType, Scale, score_range

_LEAST_CUTS = 2048  # Thresholds are repeated to this length, so that short rows vectorise.


class Indicators:
    """One shape and type of multilabel batch. With a `scale` the predictions are scores."""

    def __init__(
        self, kind: Kind, truth: Any, pred: Any, mask_shape: Shape | None, scale: Scale | None
    ) -> None:
        self._kind, self._labels, self._scale = kind, kind.labels, scale
        self._width = len(kind.labels.ids or ())
        self._side = TableSpec((self._width + 1,) * 3).live_shape()[0]
        shape, pred_shape = self._shape_of(truth, "y_true"), self._shape_of(pred, "y_pred")
        if shape != pred_shape:
            raise InputError(
                f"y_true has shape {shape} and y_pred has shape {pred_shape}: they need the same rows"
            )
        self.rows, self.size = shape[:-1], math.prod(shape[:-1])
        self.float_type = float_type_of(pred if getattr(pred, "values", None) is None else pred.values)
        compared_as: FloatType = "float64" if self.float_type == "float64" else "float32"
        self._bounds = np.array(score_range(scale or "raw", compared_as), compared_as)
        self._masks_cells = len(mask_shape or ()) >= len(shape) and math.prod(mask_shape or ()) == math.prod(
            shape
        )
        if self._masks_cells and self._shape_of(np.broadcast_to(0, mask_shape or ()), "mask") != shape:
            raise InputError(f"its shape {mask_shape} does not line up with that of y_true", "mask")
        self.are_listed = type(truth) is type(pred) is Ragged and not (scale or self._masks_cells)
        axes = [self._axis_of(own.shape) for own in (truth, pred) if not isinstance(own, Ragged)]
        self._class_axis = min(axes, default=1)
        ignored = kind.labels.ignore_index
        self._rule = TruthRule.of(2, ignored if isinstance(ignored, int) and ignored < 2**63 else None)

    def _axis_of(self, shape: Shape) -> int:
        axis = self._kind.class_axis
        return axis % len(shape) if axis is not None and -len(shape) <= axis < len(shape) else len(shape) - 1

    def _shape_of(self, values: Any, argument: str) -> Shape:
        """The shape, with the label axis last."""
        shape, axis = values.shape, self._kind.class_axis
        if isinstance(values, Ragged):
            shape = *shape, values.width or self._width
        elif len(shape) < 2:
            size = math.prod(shape)
            shape = (size // self._width, self._width) if self._width == 1 or not size else (1, size)
        elif len(shape) > 2 and (axis is None or not -len(shape) <= axis < len(shape)):
            raise InputError(f"its shape is {shape}: pass class_axis= to say where the labels are", argument)
        else:
            axis = self._axis_of(shape)
            shape = *shape[:axis], *shape[axis + 1 :], shape[axis]
        if shape[-1] != self._width:
            reason = (
                f"its shape {shape} has {shape[-1]} indicators per row, but there are {self._width} labels"
            )
            raise InputError(f"{reason}; give rows of label numbers as sets", argument)
        return shape

    def encoder(self, encode: Callable[..., int], log_type: LogType) -> Encoder:
        return Encoder(self.rows, encode, self._explain, log_type, None, self._class_axis, self._masks_cells)

    def cuts(self, cuts: Any) -> Array:
        """For `compare`: the lowest positive score, of all labels or of each."""
        each = np.broadcast_to(cuts, self._width).astype(self._bounds.dtype)
        return np.tile(each, _LEAST_CUTS // self._width + 1)

    def compare(
        self, truth: Any, pred: Any, extras: Extras | None, cuts: Array | None, log: Log, column: int, at: int
    ) -> tuple[int, Array]:
        """Log the rows' cells, and their outcomes in `column`. Returns the lowest cell, and the scores."""
        outcomes, scores = log.arrays[column][at:].ravel(), self._numbers(pred, is_score=cuts is not None)
        flat = self._numbers(truth, is_score=False).ravel(), scores.ravel()
        kernels.compare(*flat, self._rule, self._bounds[:0] if cuts is None else cuts, self._bounds, outcomes)
        if self._masks_cells and extras is not None:
            outcomes[: scores.size] *= self._labels_last(extras.mask).ravel()
        return kernels.summarise(
            outcomes, self._width, self._side, log.arrays[0][at : at + self.size]
        ), scores

    def encode_listed(self, truth: Ragged, pred: Ragged, log: Log, at: int, _: Any) -> int:
        """Write the rows' cells, and keep the row, label and outcome of all but the true negatives."""
        predicted, actual = self._listed_labels(pred), self._listed_labels(truth)
        labels, offsets = (
            np.concatenate([predicted, actual]),
            np.stack([pred.offsets, truth.offsets + len(predicted)]),
        )
        listed, marks = np.empty((3, len(labels) + 1), np.int64), np.zeros(self._width, np.uint8)
        size, lowest = kernels.merge_lists(
            labels, offsets, self._side, marks, listed, log.arrays[0][at : at + self.size]
        )
        log.keep_ragged(at, listed[:, :size])
        return lowest

    def _listed_labels(self, ragged: Ragged) -> Array:
        if ragged.values is None:
            return self._labels.codes(ragged.items) if ragged.offsets[-1] else np.zeros(0, np.int64)
        positions = np.asarray(ragged.items, np.int64)
        is_one = ragged.values == 1
        return (
            positions
            if is_one.all()
            else np.where(is_one, positions, np.where(ragged.values == 0, SKIPPED, -1))
        )

    def _labels_last(self, values: Any) -> Any:
        """As a matrix."""
        if isinstance(values, Column):
            return Column(self._labels_last(values.codes), values.keys)
        if values.ndim > 1 and (axis := self._axis_of(values.shape)) < values.ndim - 1:
            values = np.moveaxis(values, axis, -1)
        return values.reshape(self.size, self._width)

    def _numbers(self, values: Any, is_score: bool) -> Array:
        if isinstance(values, Ragged):
            values = self._densely(values)
        else:
            values = self._labels_last(values.by_kind[self._kind] if isinstance(values, Reduced) else values)
        return to_scores(values) if is_score else values if values.dtype in INTEGERS else to_floats(values)

    def _densely(self, ragged: Ragged) -> Array:
        cells = np.zeros(
            (self.size, self._width), np.float32 if ragged.values is None else ragged.values.dtype
        )
        if ragged.values is not None:
            cells[ragged.rows, np.asarray(ragged.items)] = ragged.values
            return cells
        rows, labels = ragged.rows, self._listed_labels(ragged)
        known = is_below(labels, self._width)
        cells[rows[known], labels[known]], cells[rows[~known]] = 1, np.nan
        return cells

    def _explain(self, truth: Any, pred: Any, row: int, cell: int) -> InputError:
        (argument, values), at = (
            ("y_true", truth) if cell == BAD_TRUTH else ("y_pred", pred),
            position_of(row, self.rows),
        )
        if isinstance(values, Reduced):
            return InputError("refused")
        if isinstance(values, Ragged):
            own = values[row : row + 1]
            if own.values is None and (unknown := ~is_below(self._listed_labels(own), self._width)).any():
                reason = why_no_class(value_at(own.items, (int(unknown.argmax()),)), self._labels, argument)
                return InputError(reason.partition(";")[0], argument, at)
            found = (
                []
                if own.values is None
                else list(zip(np.asarray(own.items).tolist(), own.values, strict=True))
            )
        else:
            matrix, actual = self._labels_last(values), self._numbers(truth, is_score=False)[row]
            counted = np.flatnonzero(~((actual == self._rule.ignored) & self._rule.ignores)).tolist()
            found = [(label, value_at(matrix, (row, label))) for label in counted]
        for label, value in found:
            if why := self._why_refused(value, argument):
                return InputError(why, argument, (*at, label))
        return InputError(f"a row may have at most {self._side - 1:,} labels", argument, at)

    def _why_refused(self, value: Any, argument: str) -> str | None:
        if argument == "y_pred" and self._scale:
            return why_no_score(value, self._scale)
        if value is not None and not is_number(value):
            return f"{show(value)} is not a number"
        fix = "for scores, pass threshold=" if argument == "y_pred" else "the truth comes first"
        return None if value in (0, 1) else f"{show(value)} is neither 0 nor 1; {fix}"
