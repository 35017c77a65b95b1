"""Reductions of a batch that is on a GPU, written once for every array library.

Nothing here raises for bad values or waits for the device. They are marked, and the host refuses them.
"""

import functools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from streameval.inputs.arrays import convert, converters, to_values
from streameval.inputs.backends import Backend, Remote, backend_of
from streameval.inputs.label_values import INTEGERS
from streameval.inputs.labels import Labels
from streameval.inputs.shapes import Needs, Shape, Shapes, read_shapes
from streameval.kernels.numbers import NOT_WHOLE
from streameval.kernels.rules import is_positive, is_score
from streameval.state.entries import Array
from streameval.state.score_keys import FLOAT_TYPES, FloatType, Scale, score_range

ARGUMENTS = ("y_true", "y_pred", "sample_weight", "mask", "time", "group", "unit")
_MOST_SCORES = 2**24  # Larger batches are reduced in pieces, which bounds the scratch space on the device.


class NotReducible(Exception):
    """The batch has a form that only the host reads."""


class Reduced:
    """In place of predictions that stayed on a device: their shape, and each kind's reduction."""

    def __init__(self, shape: Shape, by_kind: dict[Any, Any]) -> None:
        self.shape, self.by_kind = shape, by_kind
        self.dtype = "reduced", *(values.dtype for values in by_kind.values())

    def __getitem__(self, entries: slice) -> "Reduced":
        shape = len(range(self.shape[0])[entries]), *self.shape[1:]
        return Reduced(shape, {kind: values[entries] for kind, values in self.by_kind.items()})


converters[Reduced] = lambda reduced: reduced


class DeviceBatch:
    """The arguments of `update`. `backend` holds `y_pred`, or else `y_true`; the others may be anywhere."""

    wants_counts = False  # Whether a kind wants counts per cell, rather than one result per row.

    def __init__(self, *arguments: Any) -> None:
        self.y_true, self.y_pred, self.sample_weight, self.mask, self.time, self.group, self.unit = arguments
        array = self.y_pred if backend_of(self.y_pred) else self.y_true
        self.backend: Backend = backend_of(array)(array)  # type: ignore[misc]
        self.xp = self.backend.xp
        self._shared: dict[Any, Any] = {}

    def shared(self, make: Callable[..., Any], *arguments: Any) -> Any:
        """`make(self, *arguments)`, worked out once for all members."""
        if (key := (make, *arguments)) not in self._shared:
            self._shared[key] = make(self, *arguments)
        return self._shared[key]

    def forget(self) -> None:
        """An exception's traceback may keep the batch for a while, but need not keep its reductions."""
        self._shared.clear()

    def on_host(self, argument: str) -> Any:
        return to_values(getattr(self, argument), argument)

    def shape(self, argument: str) -> Shape:
        value = getattr(self, argument)
        return tuple(value.shape if backend_of(value) else self.shared(DeviceBatch.on_host, argument).shape)

    def shapes(self, class_axis: int | None, needs: Needs = "anything") -> Shapes:
        return read_shapes(self.shape("y_true"), tuple(self.y_pred.shape), class_axis, needs)

    def is_here(self, value: Any) -> bool:
        return backend_of(value) is type(self.backend) and self.backend.holds(value)

    def numbers(self, argument: str) -> Remote:
        value = getattr(self, argument)
        if self.is_here(value):
            return self.backend.constant(value)
        values = self.shared(DeviceBatch.on_host, argument)
        if values.dtype not in INTEGERS and values.dtype.char not in "efd":
            raise NotReducible
        return self.backend.upload(values)

    def float_type(self) -> FloatType:
        name = _type_name(self.y_pred.dtype)
        if name not in FLOAT_TYPES:
            raise NotReducible
        return name  # type: ignore[return-value]

    def fetch(
        self, reduced: Sequence[Remote], arguments: Collection[str]
    ) -> tuple[dict[str, Any], list[Any]]:
        """Copy `reduced` and the named arguments to the host in one wait. Returns all the arguments."""
        given = {name: getattr(self, name) for name in ARGUMENTS}
        columns = self.group if isinstance(self.group, tuple) else ()
        distinct = {id(array): array for array in reduced}
        for value in (*(given[name] for name in ARGUMENTS if name in arguments), *columns):
            if value is not None and self.is_here(value):
                distinct[id(value)] = value
        copies = dict(zip(distinct, self.backend.fetch(list(distinct.values())), strict=True))
        for name in arguments:
            given[name] = copies.get(id(given[name]), given[name])
        if columns:
            given["group"] = tuple(copies.get(id(column), column) for column in columns)
        return given, [copies[id(array)] for array in reduced]


@functools.lru_cache(typed=True)
def _type_name(dtype: Any) -> str:
    return str(dtype).rpartition(".")[2]


def class_scores(batch: DeviceBatch, axis: int | None) -> Remote:
    """The scores, with the class axis last."""
    batch.float_type()
    scores = batch.backend.constant(batch.y_pred)
    if axis is None or scores.ndim < 2:
        raise NotReducible
    return scores if axis == scores.ndim - 1 else batch.xp.moveaxis(scores, axis, -1)


def best_class(batch: DeviceBatch, axis: int | None) -> Remote:
    """Each row's best class, or -1 if the row has a NaN."""
    return batch.backend.argmax(batch.shared(class_scores, axis))


def by_row(
    batch: DeviceBatch, reduce: Callable[[Remote, Remote], Remote], shapes: Shapes, labels: Labels
) -> Remote:
    """`reduce(scores, truth)`, a piece at a time. Both have the class axis last."""
    scores = batch.shared(class_scores, shapes.axis)
    return _in_pieces(batch.xp, reduce, scores, _true_columns(batch, shapes, labels))


def _in_pieces(xp: Any, reduce: Callable[[Remote, Remote], Remote], scores: Remote, truth: Remote) -> Remote:
    if math.prod(scores.shape) <= _MOST_SCORES or scores.ndim == 1:
        return reduce(scores, truth)
    length, step = scores.shape[0], _MOST_SCORES // math.prod(scores.shape[1:])
    pieces = [slice(at, min(at + step, length)) for at in range(0, length, step)] if step else range(length)
    reduced = [_in_pieces(xp, reduce, scores[at, ...], truth[at, ...]) for at in pieces]
    return xp.concat(reduced) if step else xp.stack(reduced)


def _true_columns(batch: DeviceBatch, shapes: Shapes, labels: Labels) -> Remote:
    """Each row's true column, shaped (..., 1). It is arbitrary for rows that the host drops or refuses."""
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
        return backend.upload(labels.codes(batch.shared(DeviceBatch.on_host, argument)).clip(-1))
    ids = np.array(labels.ids)
    if ids.dtype.kind != "i" or NOT_WHOLE in ids:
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
    return batch.xp.where(exact, whole, NOT_WHOLE)


def compare(batch: DeviceBatch, cuts: float | Remote, scale: Scale) -> Remote:
    """1 where a score reaches its cut, 0 where it does not, and -1 where it is invalid."""
    xp, scores = batch.xp, batch.backend.constant(batch.y_pred)
    low, high = score_range(scale, batch.float_type())
    return xp.where(is_score(scores, low, high), batch.backend.cast(is_positive(scores, cuts), xp.int8), -1)


def count_pairs(batch: DeviceBatch, rows: Shape, labels: Labels, classes: int, pred: Remote) -> Remote:
    """Count the truth against `pred` into a table for `read_counts`. `pred` is coded as by `positions`."""
    xp, dropped, ignored = batch.xp, classes + 1, labels.ignore_index
    # As int32, the cells are added and counted several times faster than as int64.
    truth = xp.reshape(batch.backend.cast(batch.shared(positions, "y_true", labels, classes), xp.int32), rows)
    if ignored is not None:
        if isinstance(ignored, str) or not NOT_WHOLE < ignored < 2**63:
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
    table = batch.backend.count(xp.reshape(cells, (-1,)), (classes + 3) * (classes + 2))
    return xp.reshape(table, (classes + 3, classes + 2))


def read_counts(table: Any) -> Array:
    """Extract the flat matrix. The table's border counts bad rows, and its last row the skipped ones."""
    kept = np.asarray(convert(table)).astype(np.int64)[:-1]
    if kept.sum() != kept[1:-1, 1:-1].sum():
        raise NotReducible
    return kept[1:-1, 1:-1].ravel()
