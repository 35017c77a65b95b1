"""A batch on a GPU: each kind reduces it there, and the small result takes the usual route."""

import math
from typing import TYPE_CHECKING, Any

from streameval.accumulators import large
from streameval.accumulators.encoding import read_extras
from streameval.errors import InputError
from streameval.inputs.arrays import convert
from streameval.inputs.device import ARGUMENTS, DeviceBatch, NotReducible, Reduced, read_counts
from streameval.inputs.groups import named_columns
from streameval.inputs.one_hot import NOT_ONE_HOT

if TYPE_CHECKING:
    from streameval.accumulators.counter import Counter

LEAST_ROWS_TO_COUNT = 2**15  # Below this, copying the rows to the host is faster than counting them here.


def update(counter: "Counter", *arguments: Any) -> None:
    batch = DeviceBatch(*arguments)
    batch.group = named_columns(batch.group, counter._plan.key_names)
    with batch.backend.scope():
        try:
            if not batch.is_here(batch.y_pred) or not math.prod(batch.y_pred.shape):
                raise NotReducible
            if not _count(counter, batch):
                _reduce(counter, batch)
        except (NotReducible, InputError):  # The error message needs the original batch.
            counter._update(**batch.fetch([], ARGUMENTS)[0])
        finally:
            batch.forget()


def _reduce(counter: "Counter", batch: DeviceBatch) -> None:
    kinds = [kind for kind, _ in counter._plan.parts]
    host, fetched = batch.fetch([kind.reduce(batch) for kind in kinds], set(ARGUMENTS) - {"y_pred"})
    by_kind = dict(zip(kinds, map(convert, fetched), strict=True))
    counter._update(**host | {"y_pred": Reduced(tuple(batch.y_pred.shape), by_kind)})


def _count(counter: "Counter", batch: DeviceBatch) -> bool:
    """Count a large unweighted batch of one time and group on the device. Returns whether it did."""
    plan, shape = counter._plan, batch.shape("y_true")
    keys = (batch.time, *(batch.group if isinstance(batch.group, tuple) else (batch.group,)))
    if math.prod(shape) < LEAST_ROWS_TO_COUNT or batch.sample_weight is not None or plan.in_order:
        return False
    if plan.clustered or batch.unit is not None:
        return False
    if not all(map(_is_single, keys)) or not all(kind.counts_on_device for kind, _ in plan.parts):
        return False
    if shape == tuple(batch.y_pred.shape) and len(shape) > 1 and counter._one_hot_evidence != NOT_ONE_HOT:
        classes = {len(kind.labels.ids or ()) for kind, _ in plan.parts}
        if {shape[1], shape[-1]} & classes:  # The truth may be one-hot, which the host must see.
            return False
    try:
        batch.wants_counts = True
        tables = [kind.reduce(batch) for kind, _ in plan.parts]
    except NotReducible:
        return False
    finally:
        batch.wants_counts = False
    host, fetched = batch.fetch(tables, {"time", "group"})
    extras = read_extras(plan, None, None, None, host["time"], host["group"])
    has_sequences = [math.prod(batch.shapes(kind.class_axis).rows[1:]) > 1 for kind, _ in plan.parts]
    large.add_counts(counter, list(map(read_counts, fetched)), extras, has_sequences)
    return True


def _is_single(key: Any) -> bool:
    return isinstance(key, str) or not getattr(key, "shape", hasattr(key, "__len__"))
