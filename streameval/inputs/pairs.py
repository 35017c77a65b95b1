"""Batches with one true label a row: what the shapes mean, and which rows count."""

from typing import Any, Literal, NamedTuple

import numpy as np

from streameval.errors import InputError
from streameval.inputs.arrays import Values
from streameval.inputs.batch import Batch, Rows, as_vector, read_mask, to_numbers
from streameval.inputs.label_values import NotALabel, is_not, to_column
from streameval.inputs.labels import Labels
from streameval.inputs.scores import ClassScores
from streameval.state.classes import Label
from streameval.state.keys import Column

Needs = Literal["anything", "classes"]


class Shapes(NamedTuple):
    rows: tuple[int, ...]
    axis: int | None = None  # Of y_pred's classes, if it has such an axis.
    one_hot: bool = False


class Pairs(NamedTuple):
    rows: Rows
    truth: Column  # Of the kept rows; not yet judged.
    axis: int | None


def read_shapes(
    truth: tuple[int, ...], pred: tuple[int, ...], class_axis: int | None, needs: Needs
) -> Shapes:
    if truth[:1] == pred[:1] == (0,):
        return Shapes((0,))
    if class_axis is None and needs == "classes" and not truth and len(pred) == 1:
        class_axis = 0
    if class_axis is not None:
        if not -len(pred) <= class_axis < len(pred):
            raise InputError(f"its shape {pred} has no axis {class_axis}, which class_axis names", "y_pred")
        axis = class_axis % len(pred)
        rows = pred[:axis] + pred[axis + 1 :]
        if pred[axis] and (
            as_vector(truth) == as_vector(rows) or truth == (*pred[:axis], 1, *pred[axis + 1 :])
        ):
            return Shapes(rows or (1,), axis)
        if pred[axis] and truth == pred:
            return Shapes(rows or (1,), axis, one_hot=True)
        fix = f"with class_axis={class_axis}, y_true lacks that axis, has it with length 1, or is one-hot"
    else:
        rows, same = as_vector(truth), as_vector(truth) == as_vector(pred)
        if same and needs == "anything":
            return Shapes(rows)
        if len(rows) == 1 and len(pred) == 2 and pred[0] == rows[0] and pred[1] > 1:
            return Shapes(rows, 1)
        if same:
            fix = "y_pred needs a score for each class, (N, C); for a one-hot truth, pass class_axis="
        elif len(rows) > len(as_vector(pred)):
            fix = "are the arguments swapped? The truth comes first"
        elif len(pred) > max(len(rows), 2):
            fix = "for image or token scores, pass class_axis= (1 for images, -1 for tokens)"
        else:
            fix = "they need the same rows"
    raise InputError(f"y_true has shape {truth} and y_pred has shape {pred}: {fix}")


def read_pairs(batch: Batch, labels: Labels, class_axis: int | None, needs: Needs = "anything") -> Pairs:
    shapes = read_shapes(batch.values("y_true").shape, batch.values("y_pred").shape, class_axis, needs)
    rows, truth = batch.shared(_read_truth, shapes, labels.ignore_index, labels if shapes.one_hot else None)
    return Pairs(rows, truth, shapes.axis)


def _read_truth(
    batch: Batch, shapes: Shapes, ignore_index: Label | None, labels: Labels | None
) -> tuple[Rows, Column]:
    values = batch.values("y_true")
    truth = to_column(values) if labels is None else _from_one_hot(values, shapes, labels)
    keep = read_mask(batch, shapes.rows, values.shape)
    if ignore_index is not None:
        keep = is_not(truth, ignore_index) if keep is None else is_not(truth, ignore_index) & keep
    rows = Rows(batch, shapes.rows, values.shape, keep)
    return rows, rows.pick_column(truth)


def _from_one_hot(values: Values, shapes: Shapes, labels: Labels) -> Column:
    cells = to_numbers(values, "y_true") if isinstance(values, Column) else values
    ones, width = cells == 1, cells.shape[shapes.axis or 0]
    valid = (ones.sum(axis=shapes.axis) == 1) & (ones | (cells == 0)).all(axis=shapes.axis)
    codes = np.where(valid, ones.argmax(axis=shapes.axis), width)
    ids = labels.ids if labels.ids is not None and len(labels.ids) == width else range(width)
    wrong = NotALabel(
        "it is not one-hot, which is a single 1 among zeros; if these are scores, the truth comes first"
    )
    keys: list[Any] = [*ids, wrong]
    if labels.ignore_index is not None and labels.ignore_index not in (0, 1):
        codes = np.where((cells == labels.ignore_index).all(axis=shapes.axis), width + 1, codes)
        keys.append(labels.ignore_index)
    return Column(codes, keys, tight=False)


def class_scores(batch: Batch, pairs: Pairs, labels: Labels) -> tuple[ClassScores, Labels]:
    """The scores, and the labels that their columns stand for."""
    assert pairs.axis is not None
    scores = batch.shared(ClassScores, pairs.axis)
    if labels.ids is None:
        return scores, Labels(scores.width)
    if scores.width != len(labels.ids):
        fix = "; for the positive class's score alone, pass threshold=" if scores.width == 1 else ""
        raise InputError(
            f"it has {scores.width} scores a row, but there are {len(labels.ids)} classes{fix}", "y_pred"
        )
    labels.check_columns(batch.y_pred, "y_pred")
    return scores, labels
