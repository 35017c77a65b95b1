"""What the shapes of a batch mean. This never depends on its values."""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from streameval.errors import InputError
from streameval.state.entries import Array

Shape = tuple[int, ...]
Needs = Literal["anything", "classes"]


class Shapes(NamedTuple):
    rows: Shape  # One item per row.
    axis: int | None = None  # Of y_pred's classes, if it has such an axis.
    one_hot: bool = False


def read_shapes(truth: Shape, pred: Shape, class_axis: int | None, needs: Needs) -> Shapes:
    """For a batch with one true class per row."""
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
            _as_vector(truth) == _as_vector(rows) or truth == (*pred[:axis], 1, *pred[axis + 1 :])
        ):
            return Shapes(rows or (1,), axis)
        if pred[axis] and truth == pred:
            return Shapes(rows or (1,), axis, one_hot=True)
        fix = f"with class_axis={class_axis}, y_true lacks that axis, has it with length 1, or is one-hot"
    else:
        rows, same = _as_vector(truth), _squeezed(truth) == _squeezed(pred)
        if same and needs == "anything":
            return Shapes(rows)
        if len(rows) == 1 and len(pred) == 2 and pred[0] == rows[0] and pred[1] > 1:
            return Shapes(rows, 1)
        if same:
            fix = "y_pred needs a score for each class, (N, C); for a one-hot truth, pass class_axis="
        elif len(rows) > len(_as_vector(pred)):
            fix = "are the arguments swapped? The truth comes first"
        elif len(pred) > max(len(rows), 2):
            fix = "for image or token scores, pass class_axis= (1 for images, -1 for tokens)"
        else:
            fix = "they need the same rows"
    raise InputError(f"y_true has shape {truth} and y_pred has shape {pred}: {fix}")


def _as_vector(shape: Shape) -> Shape:
    """A scalar is one row, and a column is a vector."""
    return shape[:1] if shape[1:] == (1,) else shape or (1,)


def _squeezed(shape: Shape) -> Shape:
    """Without later axes of length 1, such as the single channel of a segmentation model."""
    return (*(shape[:1] or (1,)), *[length for length in shape[1:] if length != 1])


def line_up(values: Array, rows: Shape, argument: str) -> Array:
    """Flat, with each value repeated over the trailing axes that it lacks. A scalar stays single."""
    if values.shape == rows or not values.ndim or _squeezed(values.shape) == _squeezed(rows):
        return values.ravel()
    leading = leading_axes(values.shape)
    if leading != rows[: len(leading)]:
        raise InputError(
            f"its shape {values.shape} does not line up with the rows of y_true, {rows}", argument
        )
    return values.ravel().repeat(math.prod(rows[len(leading) :]))


def leading_axes(shape: Shape) -> Shape:
    while len(shape) > 1 and shape[-1] == 1:
        shape = shape[:-1]
    return shape


def position_of(row: int, rows: Shape) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(row, rows)))


def blocks(rows: Shape, most: int) -> Iterator[tuple[int | slice, ...]]:
    """Indexes that cut an array with these leading axes into runs of at most so many rows, in order."""
    if step := most // math.prod(rows[1:]):
        yield from ((slice(start, start + step),) for start in range(0, rows[0], step))
    else:
        yield from ((first, *rest) for first in range(rows[0]) for rest in blocks(rows[1:], most))
