"""The route of a batch that is on a GPU: what each leaf has worked out there, and how the host reads it."""

import copy
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from streameval.accumulators import staging
from streameval.accumulators.plan import Counted, Plan
from streameval.inputs import device
from streameval.inputs.backends import Remote
from streameval.inputs.batch import Batch, Rows
from streameval.inputs.device import ARGUMENTS, DeviceBatch, NotReducible, ReducedBatch, ReducedScores
from streameval.inputs.pairs import Needs, Shapes, read_shapes
from streameval.state.keys import Column
from streameval.state.part import Reading
from streameval.state.score_keys import cut
from streameval.state.table import Cells

LEAST_ROWS_TO_COUNT = 2**15  # Fewer cross to the host sooner than the device can start counting.
_ALL_BUT_SCORES = tuple(name for name in ARGUMENTS if name != "y_pred")


class Wish(NamedTuple):
    """What a leaf wants fetched, and how that becomes a leaf and a batch for the host to read."""

    arrays: tuple[Remote, ...]
    on_host: Callable[..., tuple[Any, Batch]]


def read(plan: Plan, batch: DeviceBatch, now: float) -> list[Reading] | Batch:
    """The readings, or a batch on the host that counts the same.

    Raises `NotReducible` or `InputError` if the host has to see the batch as it came.
    """
    if not batch.is_here(batch.y_pred) or not math.prod(batch.y_pred.shape):
        raise NotReducible
    wishes = _counts(plan, batch)
    arguments = _ALL_BUT_SCORES if wishes is None else ("time", "group")
    if wishes is None:
        if _takes_labels(plan) and batch.y_pred.ndim == 2 and _shapes(plan.parts[0][0], batch).axis:
            return _as_labels(plan, batch)
        wishes = [_WISHES[leaf.kind](leaf, batch) for leaf, _ in plan.parts]
    host, fetched = batch.fetch([array for wish in wishes for array in wish.arrays], arguments)
    readings, copies = [], iter(fetched)
    for (_, layout), wish in zip(plan.parts, wishes, strict=True):
        leaf, own = wish.on_host(host, *(next(copies) for _ in wish.arrays))
        readings += staging.read(plan, own, now, [(leaf, layout)])
    return readings


def _shapes(leaf: Any, batch: DeviceBatch, needs: Needs = "anything") -> Shapes:
    return read_shapes(batch.shape("y_true"), tuple(batch.y_pred.shape), leaf.class_axis, needs)


def _takes_labels(plan: Plan) -> bool:
    """Whether a row's best column may stand in for its scores, which opens the host's shortcut."""
    leaf: Any = plan.parts[0][0]
    return (
        len(plan.parts) == 1
        and leaf.kind == "ConfusionMatrix"
        and isinstance(leaf.labels.ids, range)
        and (leaf.threshold, leaf.class_axis, leaf.miss) == (None, None, False)
    )


def _as_labels(plan: Plan, batch: DeviceBatch) -> Batch:
    if batch.y_pred.shape[1] != len(plan.parts[0][0].labels.ids or ()):
        raise NotReducible
    host, (labels,) = batch.fetch([device.top(batch, 1)], _ALL_BUT_SCORES)
    host.y_pred = labels
    return host


def _by_class(leaf: Any, batch: DeviceBatch, needs: Needs, detail: Any = None, *settings: Any) -> Wish:
    shapes = _shapes(leaf, batch, needs)
    if shapes.axis is None or batch.y_pred.ndim < 2:
        raise NotReducible
    arrays, width = [batch.shared(device.top, shapes.axis)], batch.y_pred.shape[shapes.axis]
    if detail is not None:
        arrays.append(batch.shared(detail, shapes, leaf.labels, *settings))
    return Wish(tuple(arrays), lambda host, *found: (leaf, ReducedBatch(host, ReducedScores(width, *found))))


def _multilabel(leaf: Any, batch: DeviceBatch) -> Wish:
    shape, axis = batch.y_pred.shape, -1 if leaf.class_axis is None else leaf.class_axis
    if (
        leaf.settings["threshold"] is None
        or not -len(shape) <= axis < len(shape)
        or shape[axis] != leaf.width
    ):
        raise NotReducible
    cuts = leaf.cuts(batch.float_type())[: leaf.width].reshape(
        -1, *[1] * (len(shape) - 1 - axis % len(shape))
    )
    indicators = device.compare(batch, batch.backend.upload(cuts), leaf.settings["scores"])
    plain = copy.copy(leaf)
    plain.settings = leaf.settings | {"threshold": None}

    def on_host(host: Batch, found: Any) -> tuple[Any, Batch]:
        return plain, Batch(host.y_true, found, host.sample_weight, host.mask, host.time, host.group)

    return Wish((indicators,), on_host)


def _whole(*_: Any) -> Wish:
    raise NotReducible


# One or two scores a row are no more than their reductions would be, and curves need every score.
_WISHES: dict[str, Callable[[Any, DeviceBatch], Wish]] = {
    "ConfusionMatrix": lambda leaf, batch: (
        _by_class(leaf, batch, "anything") if leaf.threshold is None else _whole()
    ),
    "TopK": lambda leaf, batch: _by_class(leaf, batch, "classes", device.rank),
    "Calibration": lambda leaf, batch: (
        _by_class(leaf, batch, "classes", device.measures, leaf.scale) if leaf.positive is None else _whole()
    ),
    "MultilabelConfusionMatrix": _multilabel,
    "Curves": _whole,
}


def _counts(plan: Plan, batch: DeviceBatch) -> list[Wish] | None:
    """Confusion matrices, counted on the device, if the rows are many and nothing tells them apart."""
    if math.prod(batch.shape("y_true")) < LEAST_ROWS_TO_COUNT or batch.sample_weight is not None:
        return None
    keys = (batch.time, *(batch.group if isinstance(batch.group, tuple) else (batch.group,)))
    if plan.in_order or not all(map(_is_single, keys)):
        return None
    try:
        return [_count(leaf, batch) for leaf, _ in plan.parts]
    except NotReducible:
        return None


def _is_single(key: Any) -> bool:
    return isinstance(key, str) or not getattr(key, "shape", hasattr(key, "__len__"))


def _count(leaf: Any, batch: DeviceBatch) -> Wish:
    if leaf.kind != "ConfusionMatrix" or leaf.miss:
        raise NotReducible
    (rows, axis, one_hot), labels = _shapes(leaf, batch), leaf.labels
    width = 1 if axis is None else batch.y_pred.shape[axis]
    classes = len(labels.ids) if labels.ids else 0 if axis is None else width
    if one_hot or not 0 < classes**2 <= min(math.prod(rows), 2**30):
        raise NotReducible
    if leaf.threshold is not None and width == 1:
        pred = device.compare(batch, cut(leaf.threshold, leaf.scale, batch.float_type()), leaf.scale)
        pred = pred if leaf.positive else 1 - pred
    elif leaf.threshold is None and axis is None:
        pred = device.positions(batch, "y_pred", labels, classes)
    elif leaf.threshold is None and width == classes:
        pred = batch.shared(device.top, axis)
    else:
        raise NotReducible
    table = device.count_pairs(batch, rows, labels, classes, pred)
    return Wish((table,), lambda host, found: (_Matrix(device.read_counts(found, classes), labels), host))


class _Matrix:
    """Stands in for a confusion matrix's leaf, with the counting done."""

    def __init__(self, counts: Any, labels: Any) -> None:
        self._counts, self._learns = counts, labels.ids is None

    def align(self, batch: Batch) -> "_Matrix":
        shape = (int(self._counts.sum()),)
        self.rows = Rows(batch, shape, shape, None)
        return self

    def count(self, *_: Any) -> Counted:
        counts, classes = self._counts.ravel(), len(self._counts)
        found = (counts != 0).nonzero()[0]
        pair = found // classes, found - found // classes * classes
        cells = Cells(tuple(map(Column, pair)) if self._learns else pair, amounts=counts.take(found)[:, None])
        return Counted([cells], len(self._counts) if self._learns else 0)
