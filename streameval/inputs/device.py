"""Reductions of a batch that is on a GPU, written once for every array library.

Nothing here judges or waits. What the host would refuse is marked, so that it refuses the result too.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from streameval.inputs.arrays import convert
from streameval.inputs.backends import Backend, Remote, backend_of
from streameval.inputs.batch import Batch, Rows
from streameval.inputs.label_values import to_column, to_keys
from streameval.inputs.labels import Labels
from streameval.inputs.pairs import Shapes
from streameval.inputs.scores import SCORE_RANGE, ClassScores
from streameval.kernels import EPSILON
from streameval.state.entries import Array
from streameval.state.keys import Column
from streameval.state.score_keys import FLOAT_TYPES, FloatType, Scale, round_up

ARGUMENTS = ("y_true", "y_pred", "sample_weight", "mask", "time", "group")
_MOST_SCORES = 2**24  # More are reduced in pieces, which bounds the scratch space on the device.
_NO_LABEL = -(2**63)


class NotReducible(Exception):
    """The batch has a form that only the host reads."""


class DeviceBatch(Batch):
    """`backend` holds `y_pred`, or else `y_true`. The other arguments may be anywhere."""

    __slots__ = ("backend", "xp")

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        array = self.y_pred if backend_of(self.y_pred) else self.y_true
        self.backend: Backend = backend_of(array)(array)  # type: ignore[misc]
        self.xp = self.backend.xp

    def shape(self, argument: str) -> tuple[int, ...]:
        value = getattr(self, argument)
        return tuple(value.shape if backend_of(value) else self.values(argument).shape)

    def is_here(self, value: Any) -> bool:
        return backend_of(value) is type(self.backend) and self.backend.holds(value)

    def numbers(self, argument: str) -> Remote:
        value = getattr(self, argument)
        if self.is_here(value):
            return self.backend.constant(value)
        values = self.values(argument)
        if isinstance(values, Column) or values.dtype.char not in "?bhilqBHIefd":
            raise NotReducible
        return self.backend.upload(values)

    def float_type(self) -> FloatType:
        name = _type_name(self.y_pred.dtype)
        if name not in FLOAT_TYPES:
            raise NotReducible
        return name  # type: ignore[return-value]

    def fetch(self, reduced: Sequence[Remote], arguments: Sequence[str]) -> tuple[Batch, list[Any]]:
        """The batch with these arguments on the host, and `reduced` there too, after a single wait."""
        given = {name: getattr(self, name) for name in ARGUMENTS}
        columns = self.group if isinstance(self.group, tuple) else ()
        distinct = {id(array): array for array in reduced}
        for value in (*map(given.get, arguments), *columns):
            if value is not None and self.is_here(value):
                distinct[id(value)] = value
        copies = dict(zip(distinct, self.backend.fetch(list(distinct.values())), strict=True))
        for name in arguments:
            given[name] = copies.get(id(given[name]), given[name])
        if columns:
            given["group"] = tuple(copies.get(id(column), column) for column in columns)
        return Batch(**given), [copies[id(array)] for array in reduced]


@functools.lru_cache(typed=True)
def _type_name(dtype: Any) -> str:
    return str(dtype).rpartition(".")[2]


def class_scores(batch: DeviceBatch, axis: int) -> Remote:
    """With the classes last."""
    batch.float_type()
    scores = batch.backend.constant(batch.y_pred)
    return scores if axis == scores.ndim - 1 else batch.xp.moveaxis(scores, axis, -1)


def top(batch: DeviceBatch, axis: int) -> Remote:
    """Each row's best class; -1 if it has NaN."""
    return batch.backend.argmax(batch.shared(class_scores, axis))


def rank(batch: DeviceBatch, shapes: Shapes, labels: Labels) -> Remote:
    """How many classes come before each row's true one."""
    xp, backend = batch.xp, batch.backend

    def reduce(scores: Remote, truth: Remote) -> Remote:
        own = backend.gather(scores, truth)
        ahead = xp.where(backend.arange(scores.shape[-1]) < truth, scores >= own, scores > own)
        return xp.reshape(xp.count_nonzero(ahead, axis=-1), (-1,))

    return _in_pieces(
        xp, reduce, batch.shared(class_scores, shapes.axis), _true_columns(batch, shapes, labels)
    )


def measures(batch: DeviceBatch, shapes: Shapes, labels: Labels, scale: Scale) -> Remote:
    """Each row's top probability, its true class's, and its Brier score, in float64 as on the host."""
    xp, backend = batch.xp, batch.backend
    if not backend.has_float64:
        raise NotReducible

    def reduce(scores: Remote, truth: Remote) -> Remote:
        shares, (low, high) = backend.cast(scores, xp.float64), SCORE_RANGE[scale]
        if scale == "logit":
            largest = backend.largest(shares)[..., None]
            shares = xp.exp(xp.where(shares == largest, 0.0, shares - largest))  # Equal infinities tie.
            shares = shares / xp.sum(shares, axis=-1, keepdims=True)
        else:
            shares = xp.where((shares >= low) & (shares <= high), xp.clip(shares, 0.0, 1.0), math.nan)
        errors = xp.where(backend.arange(scores.shape[-1]) == truth, 1.0 - shares, shares)
        found = backend.largest(shares), backend.gather(shares, truth)[..., 0], xp.sum(errors**2, axis=-1)
        return xp.reshape(xp.stack(found, axis=-1), (-1, 3))

    return _in_pieces(
        xp, reduce, batch.shared(class_scores, shapes.axis), _true_columns(batch, shapes, labels)
    )


def _in_pieces(xp: Any, reduce: Callable[[Remote, Remote], Remote], scores: Remote, truth: Remote) -> Remote:
    if math.prod(scores.shape) <= _MOST_SCORES or scores.ndim == 1:
        return reduce(scores, truth)
    length, step = scores.shape[0], _MOST_SCORES // math.prod(scores.shape[1:])
    pieces = [slice(at, min(at + step, length)) for at in range(0, length, step)] if step else range(length)
    return xp.concat([_in_pieces(xp, reduce, scores[at, ...], truth[at, ...]) for at in pieces])


def _true_columns(batch: DeviceBatch, shapes: Shapes, labels: Labels) -> Remote:
    """With a last axis of one. A row with no true class gets any column: the host drops or refuses it."""
    assert shapes.axis is not None
    xp, width = batch.xp, batch.y_pred.shape[shapes.axis]
    if shapes.one_hot:
        columns = xp.argmax(batch.backend.cast(batch.numbers("y_true"), xp.float32), axis=shapes.axis)
    else:
        ids = None if isinstance(labels.ids, range) else labels
        columns = xp.clip(batch.shared(positions, "y_true", ids, width), 0, width - 1)
    return xp.reshape(columns, (*shapes.rows, 1))


def positions(batch: DeviceBatch, argument: str, labels: Labels | None, count: int) -> Remote:
    """Each label's class, or else -1 or `count`. Without `labels`, the classes are 0 to `count` − 1."""
    xp, backend = batch.xp, batch.backend
    if labels is None or labels.ids is None or isinstance(labels.ids, range):
        return xp.clip(batch.shared(_integers, argument), -1, count)
    if not batch.is_here(getattr(batch, argument)):
        column = to_column(batch.values(argument))
        codes, keys = column._replace(codes=column.codes.ravel()).distinct()
        found = [labels.position(key) for key in to_keys(list(keys))]
        return backend.upload(np.array([-1 if at is None else at for at in found]).take(codes))
    ids = np.array(labels.ids)
    if ids.dtype.kind != "i" or _NO_LABEL in ids:
        raise NotReducible
    order = np.argsort(ids)
    known, values = backend.upload(ids[order]), xp.reshape(batch.shared(_integers, argument), (-1,))
    at = xp.clip(xp.searchsorted(known, values), 0, len(ids) - 1)
    return xp.where(xp.take(known, at) == values, xp.take(backend.upload(order), at), -1)


def _integers(batch: DeviceBatch, argument: str) -> Remote:
    values = batch.numbers(argument)
    name = _type_name(values.dtype)
    if name == "uint64" or not (name in FLOAT_TYPES or name == "bool" or "int" in name):
        raise NotReducible
    whole = batch.backend.cast(values, batch.xp.int64)
    if name not in FLOAT_TYPES:
        return whole
    exact = (batch.backend.cast(whole, values.dtype) == values) & (abs(whole) < 2**53)
    return batch.xp.where(exact, whole, _NO_LABEL)


def compare(batch: DeviceBatch, cuts: float | Remote, scale: Scale) -> Remote:
    """1 where a score reaches its cut, 0 where it does not, and -1 where it is no score."""
    xp, scores = batch.xp, batch.backend.constant(batch.y_pred)
    low, high = _score_range(scale, batch.float_type())
    return xp.where((scores >= low) & (scores <= high), batch.backend.cast(scores >= cuts, xp.int8), -1)


@functools.cache
def _score_range(scale: Scale, float_type: FloatType) -> list[float]:
    """Rounded inwards, so that comparing in the scores' own type is exact."""
    return (round_up(np.array(SCORE_RANGE[scale]) * (1, -1), float_type) * (1, -1)).tolist()


def count_pairs(
    batch: DeviceBatch, rows: tuple[int, ...], labels: Labels, classes: int, pred: Remote
) -> Remote:
    """A table for `read_counts`, of the truth against `pred`, which holds what `positions` would."""
    xp, dropped, ignored = batch.xp, classes + 1, labels.ignore_index
    # Half as wide, the cells are added and counted several times faster.
    truth = xp.reshape(batch.backend.cast(batch.shared(positions, "y_true", labels, classes), xp.int32), rows)
    if ignored is not None:
        if isinstance(ignored, str) or not _NO_LABEL < ignored < 2**63:
            raise NotReducible
        truth = xp.where(xp.reshape(batch.shared(_integers, "y_true"), rows) == ignored, dropped, truth)
    if batch.mask is not None:
        shape = batch.shape("mask")
        if shape != batch.shape("y_true") and shape != rows[: len(shape)]:
            raise NotReducible
        lined_up = rows if shape == batch.shape("y_true") else shape + (1,) * (len(rows) - len(shape))
        mask = xp.reshape(batch.shared(_integers, "mask"), lined_up)
        truth = xp.where(mask == 0, dropped, xp.where(mask == 1, truth, -1))
    cells = truth * (classes + 2) + xp.reshape(batch.backend.cast(pred, xp.int32), rows) + (classes + 3)
    return batch.backend.count(xp.reshape(cells, (-1,)), (classes + 3) * (classes + 2))


def read_counts(table: Any, classes: int) -> Array:
    """The confusion matrix in a fetched table. Around it lie the bad rows, and below those the dropped."""
    kept = np.asarray(convert(table)).astype(np.int64).reshape(classes + 3, classes + 2)[:-1]
    if kept.sum() != kept[1:-1, 1:-1].sum():
        raise NotReducible
    return kept[1:-1, 1:-1]


class ReducedScores(ClassScores):
    """Answers from what a device worked out: `top`, then `rank` or `measures` if the leaf asked."""

    def __init__(self, width: int, top: Any, detail: Any = None) -> None:
        self.width, self._top = width, np.asarray(convert(top)).ravel()
        self._detail: Any = None if detail is None else convert(detail)

    def rank(self, truth: Array, rows: Rows) -> Array:
        self.top(rows)
        return rows.pick(self._detail)

    def calibrate(self, truth: Array, top: Array, scale: Scale, rows: Rows, measures: Array) -> None:
        measures[:] = rows.pick(self._detail).T
        if np.isnan(measures[2]).any():
            raise NotReducible
        np.clip(measures[1], EPSILON, 1 - EPSILON, out=measures[1])


class ReducedBatch(Batch):
    """A batch on the host whose class scores stayed behind. Only their shape is in `y_pred`."""

    __slots__ = ("_scores",)

    def __init__(self, host: Batch, scores: ReducedScores) -> None:
        blank = np.broadcast_to(np.nan, tuple(host.y_pred.shape))
        super().__init__(host.y_true, blank, host.sample_weight, host.mask, host.time, host.group)
        self._scores = scores

    def shared(self, make: Callable[..., Any], *arguments: Any) -> Any:
        return self._scores if make is ClassScores else super().shared(make, *arguments)
