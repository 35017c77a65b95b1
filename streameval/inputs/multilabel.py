"""Multilabel batches: indicator arrays, sparse matrices and rows of tags."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from streameval import kernels
from streameval.errors import InputError
from streameval.inputs import strings
from streameval.inputs.arrays import library_of
from streameval.inputs.batch import Batch, Rows, first_true, read_mask, show, to_numbers, to_values
from streameval.inputs.label_values import to_column
from streameval.inputs.labels import Labels
from streameval.inputs.scores import SCORE_RANGE, check_scores
from streameval.state.entries import Array
from streameval.state.keys import Column
from streameval.state.score_keys import Scale

CUTS_AT_LEAST = 2048  # Thresholds are repeated to this length, so that short rows vectorise.
IGNORED = 4  # The other outcomes of a cell are 2 × truth + prediction.


class Listed(NamedTuple):
    """The cells that are not zero, by row."""

    shape: tuple[int, int]
    rows: Array
    labels: Array | Column  # Positions, or tags that are not yet judged.
    values: Array


class Outcomes(NamedTuple):
    cells: Array
    by_row: Array  # The fp, fn and tp.
    by_label: Array  # A row a label: its ignored cells, fp, fn and tp.


class Multilabel:
    """The kept rows of one multilabel batch."""

    def __init__(self, batch: Batch, labels: Labels, class_axis: int | None) -> None:
        assert labels.ids is not None
        self._batch, self._labels, self._axis, self._width = batch, labels, class_axis, len(labels.ids)
        self._truth, self._pred = self._read("y_true"), self._read("y_pred")
        if self._truth.shape != self._pred.shape:
            shapes = f"y_true has shape {self._truth.shape} and y_pred has shape {self._pred.shape}"
            raise InputError(f"{shapes}: they need the same rows")
        shape, self._cell_mask = self._truth.shape[:-1], None
        keep: Any = None
        if batch.mask is not None and not isinstance(batch.values("mask"), Column):
            mask_shape = batch.values("mask").shape
            if len(mask_shape) > len(shape) and math.prod(mask_shape) == math.prod(self._truth.shape):
                mask = read_mask(batch, mask_shape, mask_shape)
                assert mask is not None
                self._cell_mask = self._labels_last(mask.reshape(mask_shape), "mask").reshape(-1, self._width)
                keep = self._cell_mask.any(axis=1)
        if keep is None:
            keep = read_mask(batch, shape, shape)
        if isinstance(labels.ignore_index, int) and not isinstance(self._truth, Listed):
            counted = self._truth.reshape(-1, self._width) != labels.ignore_index
            counted = (counted if self._cell_mask is None else counted & self._cell_mask).any(axis=1)
            keep = counted if keep is None else keep & counted
        self.rows = Rows(batch, shape, shape, keep)

    @property
    def is_sparse(self) -> bool:
        listed = isinstance(self._truth, Listed) and isinstance(self._pred, Listed)
        return listed and self._cell_mask is None

    def sparse_outcomes(self) -> tuple[Array, Array]:
        """The row, label and outcome of each cell that is no true negative; and each row's fp, fn and tp."""
        listed: list[Array] = []
        for argument in "y_true", "y_pred":
            rows, labels, values = self._cells(argument)
            if not (values == 1).all():
                self._check_indicators(values, argument, (rows, labels))
                rows, labels = rows[values == 1], labels[values == 1]
            listed += rows, labels
        cells = np.empty((3, len(listed[0]) + len(listed[2])), np.int32)
        by_row = np.zeros((3, self.rows.size), np.int32)
        written = kernels.multilabel.read_sparse(*listed, np.zeros(self._width, np.uint8), cells, by_row)
        return cells[:, :written], by_row

    def outcomes(self, cuts: Array | None, scale: Scale) -> Outcomes:
        """Of the scores that reach `cuts`, which span whole rows, or of indicators if there are none."""
        cells = self._compare(self._dense("y_pred") if cuts is None else self._scores(), cuts, scale)
        by_row, by_label = np.zeros((3, len(cells)), np.int32), np.zeros((4, self._width), np.int32)
        sums = (by_row, by_label[1:]) if cells.flags.c_contiguous else (by_label[1:], by_row)
        kernels.multilabel.tally(cells.base, *sums)
        if self._cell_mask is not None or self._labels.integer_ignored is not None:
            by_label[0] = (cells == IGNORED).sum(axis=0)
        return Outcomes(cells, by_row, by_label.T)

    def scores(self, scale: Scale) -> tuple[Array, Array]:
        """Each cell's score, and its truth: 0, 1, or 2 if it is ignored."""
        scores = self._scores()
        return scores, self._compare(scores, np.zeros(CUTS_AT_LEAST, np.float32), scale) >> 1

    def _scores(self) -> Array:
        return to_numbers(self._dense("y_pred"), "y_pred")

    def _compare(self, pred: Array, cuts: Array | None, scale: Scale) -> Array:
        truth, ignored = self._dense("y_true"), self._labels.integer_ignored
        mask = None if self._cell_mask is None else self.rows.pick(self._cell_mask).ravel()
        # A data frame keeps each label's cells together. With one threshold for all, they can be read so.
        by_label = not truth.flags.c_contiguous and truth.flags.f_contiguous and pred.flags.f_contiguous
        order: Any = "F" if by_label and mask is None and (cuts is None or (cuts == cuts[0]).all()) else "C"
        cells = np.empty(truth.size + 8, np.uint8)[:-8].reshape(truth.shape, order=order)  # `tally` reads on.
        period = truth.size if cuts is None else len(cuts)
        # Bounds of the scores' own type compare sooner. They lie inside: `check_scores` has the last word.
        low, high = np.array(SCORE_RANGE[scale], np.float32 if pred.dtype == np.float32 else float) * 0.9999
        rules = mask, ignored, cuts, period, low, high
        if not kernels.multilabel.read(truth.ravel(order), pred.ravel(order), *rules, cells.ravel(order)):
            self._check_indicators(np.where(cells == IGNORED, 0, truth), "y_true")
            if cuts is None:
                self._check_indicators(np.where(cells == IGNORED, 0, pred), "y_pred")
            check_scores(pred, scale, self.rows, cells == IGNORED)
        return cells

    def _read(self, argument: str) -> Listed | Array:
        value = getattr(self._batch, argument)
        if library_of(value) == "scipy" and value.ndim == 2 and self._labels.ignore_index is None:
            self._check_width(value.shape, argument)
            matrix = value.tocsr()
            if not matrix.has_canonical_format:
                matrix = matrix.copy()
                matrix.sum_duplicates()
            rows = np.arange(matrix.shape[0], dtype=np.int32).repeat(np.diff(matrix.indptr))
            return Listed(matrix.shape, rows, matrix.indices, matrix.data)
        if (tags := _tags_of(value)) is not None:
            if wrong := {
                kind for kind in set(map(type, tags)) if issubclass(kind, str) or not hasattr(kind, "__len__")
            }:
                row = next(at for at, tags_of_row in enumerate(tags) if type(tags_of_row) in wrong)
                raise InputError(f"{show(tags[row])} is not a set of tags", argument, (row,))
            rows = np.arange(len(tags)).repeat(np.fromiter(map(len, tags), np.int64, len(tags)))
            flat = list(itertools.chain.from_iterable(tags))
            column = (
                to_column(to_values(flat, argument))
                if flat and type(flat[0]) is int
                else strings.from_objects(flat)
            )
            return Listed((len(tags), self._width), rows, column, np.ones(len(rows), np.uint8))
        try:
            values = self._batch.values(argument)
        except InputError as error:
            raise InputError(f"{error.reason}; give rows of label numbers as sets", argument) from None
        self._labels.check_columns(value, argument)
        plain = not isinstance(values, Column) and values.dtype.char not in "egM"
        return self._labels_last(values if plain else to_numbers(values, argument), argument)  # type: ignore[arg-type]

    def _labels_last(self, cells: Array, argument: str) -> Array:
        if self._axis is not None and -cells.ndim <= self._axis < cells.ndim:
            cells = np.moveaxis(cells, self._axis, -1)
        elif cells.ndim > 2:
            raise InputError(
                f"its shape is {cells.shape}: pass class_axis= to say where the labels are", argument
            )
        if cells.ndim < 2:
            cells = (
                cells.reshape(-1, self._width) if self._width == 1 or not cells.size else cells.reshape(1, -1)
            )
        self._check_width(cells.shape, argument)
        return cells

    def _check_width(self, shape: tuple[int, ...], argument: str) -> None:
        if shape[-1] != self._width:
            reason = f"its shape {shape} has {shape[-1]} indicators a row, but there are {self._width} labels"
            raise InputError(f"{reason}; give rows of label numbers as sets", argument)

    def _cells(self, argument: str) -> tuple[Array, Array, Array]:
        """Rows (counted among the kept), label positions and values."""
        listed = self._truth if argument == "y_true" else self._pred
        assert isinstance(listed, Listed)
        keep = None if self.rows.kept is None else np.isin(listed.rows, self.rows.kept)
        cells = _CellRows(listed.rows, keep)
        if not cells.size:
            labels = np.zeros(0, np.int64)
        elif isinstance(listed.labels, Column):
            labels = self._labels.positions(cells.pick_column(listed.labels), cells, argument)
        else:
            labels = cells.pick(listed.labels)
        rows = cells.pick(listed.rows)
        return (
            rows if self.rows.kept is None else self.rows.kept.searchsorted(rows),
            labels,
            cells.pick(listed.values),
        )

    def _dense(self, argument: str) -> Array:
        held = self._truth if argument == "y_true" else self._pred
        if not isinstance(held, Listed):
            return self.rows.pick(held.reshape(-1, self._width))
        rows, labels, values = self._cells(argument)
        cells = np.zeros((self.rows.size, self._width), values.dtype)
        cells[rows, labels] = values
        return cells

    def _check_indicators(self, cells: Array, argument: str, places: tuple[Array, ...] = ()) -> None:
        wrong = ((cells != 0) & (cells != 1)).ravel()
        if wrong.any():
            at = first_true(wrong)
            row, label = (int(axis[at]) for axis in places) if places else divmod(at, self._width)
            fix = "for scores, pass threshold=" if argument == "y_pred" else "the truth comes first"
            raise self.rows.refusal(f"{show(cells.flat[at])} is neither 0 nor 1; {fix}", argument, row, label)


class _CellRows(Rows):
    """Listed cells standing in for rows, so that a refused tag names the row that it is in."""

    def __init__(self, owners: Array, keep: Array | None) -> None:
        super().__init__(Batch(*(None,) * 6), owners.shape, owners.shape, keep)
        self._owners = self.pick(owners)

    def refusal(self, reason: str, argument: str, index: int | None, *cell: int) -> InputError:
        return InputError(reason.partition(";")[0], argument, (int(self._owners[index]),))


def _tags_of(value: Any) -> list[Any] | None:
    """The rows, if they are tags. Types alone decide: sets, or lists of strings, or only empty lists."""
    if isinstance(value, set | frozenset):
        return [value]
    library, dtype = library_of(value), getattr(value, "dtype", None)
    if library in ("pyarrow", "polars"):
        described = str(getattr(value, "type", dtype)).lower()
        if "list" not in described or not any(
            word in described for word in ("string", "categorical", "enum", "null")
        ):
            return None
        return value.to_pylist() if library == "pyarrow" else value.to_list()
    if library != "list" and not (getattr(dtype, "kind", "") in ("O", "U") and value.ndim):
        return None
    rows = value if library == "list" else list(value)
    for row in rows:
        if not isinstance(row, list | tuple | np.ndarray):
            return rows if isinstance(row, set | frozenset | str) else None
        if len(row):
            return rows if isinstance(row[0], str) else None
    return rows
