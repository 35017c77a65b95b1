"""The arguments beside the truth and the prediction: mask, weights, times, groups and units.

They mean the same for every kind, so a kind never sees them. Only counted rows' values are checked.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from streameval.errors import InputError, show
from streameval.inputs.arrays import Values, to_values
from streameval.inputs.groups import learn_groups, to_group_key
from streameval.inputs.label_values import INTEGERS, known_code
from streameval.inputs.numbers import to_floats, value_at
from streameval.inputs.refusals import why_no_weight
from streameval.inputs.sequences import Sequences, naming_sequences, per_token, to_values_or_sequences
from streameval.inputs.shapes import Shape, line_up, position_of
from streameval.inputs.times import EARLIEST, MOST_SECONDS_AHEAD, read_times, why_no_time
from streameval.inputs.units import are_no_units, hash_into, read_units, why_no_unit
from streameval.kernels import rules
from streameval.kernels.keys import extent
from streameval.kernels.numbers import to_microseconds
from streameval.state.entries import Array
from streameval.state.keys import Column, KeyIndex
from streameval.state.log import Log


class _Absent:
    def __repr__(self) -> str:
        return "<absent>"


ABSENT: Any = _Absent()  # `group=None` is a missing key, which is not the same as no argument.

_ARGUMENTS = {
    "weights": "sample_weight",
    "times": "time",
    "given_times": "time",
    "groups": "group",
    "units": "unit",
    "units_to_check": "unit",
}


class Extras(NamedTuple):
    """Each is None, one value, or has the truth's leading axes."""

    mask: Array | None = None
    weights: Values | None = None
    times: Array | None = None  # In microseconds.
    given_times: Values | None = None
    groups: Values | None = None
    units: Array | None = None
    units_to_check: Column | None = None  # The units as given, kept only if some are invalid.

    @classmethod
    def read(
        cls, sample_weight: Any, mask: Any, time: Any, groups: Values | None, unit: Any = None
    ) -> "Extras":
        given_times = None if time is None else to_values(time, "time")
        return cls(
            None if mask is None else _read_mask(to_values_or_sequences(mask, "mask")),
            None if sample_weight is None else to_values_or_sequences(sample_weight, "sample_weight"),
            None if given_times is None else read_times(given_times, time),
            given_times,
            groups,
            *(() if unit is None else read_units(unit)),
        )

    @property
    def are_single(self) -> bool:
        """Whether there is no mask or weight, and every other argument is one value for the batch."""
        return self.mask is self.weights is None and not any(own is not None and own.shape for own in self)

    def have_length(self, entries: int) -> bool:
        return all(own is None or own.shape[:1] in ((), (entries,)) for own in self)

    def piece(self, entries: slice | int) -> "Extras":
        pieces: list[Any] = [own[entries] if own is not None and own.shape else own for own in self]
        return Extras(*pieces)

    def per_token(self, truth: Sequences) -> "Extras":
        pairs = zip(self, self._fields, strict=True)
        return Extras(*[per_token(own, truth, _ARGUMENTS.get(field, field)) for own, field in pairs])


def _read_mask(mask: Any) -> Any:
    if mask.dtype == bool:
        return mask
    if isinstance(mask, Sequences):
        with naming_sequences(mask):
            return Sequences(mask.offsets, _read_mask(mask.items))
    numbers: Any = mask if mask.dtype in INTEGERS else to_floats(mask)
    flags = np.asarray(numbers == 1)
    if np.count_nonzero(numbers) != np.count_nonzero(flags):
        at = position_of(int((numbers != flags).argmax()), mask.shape or (1,))
        raise InputError(
            f"{show(value_at(mask, at[: len(mask.shape)]))} is neither true nor false", "mask", at
        )
    return flags


def apply_mask(mask: Array, shape: Shape, cells: Array) -> int:
    """Mark the masked rows as skipped, and return the lowest cell."""
    return rules.apply_mask(cells, _for_each(line_up(mask, shape, "mask"), len(cells)))


def write_weights(weights: Values, shape: Shape, log: Log, rows: slice) -> None:
    assert log.weights is not None
    out = log.weights[rows]
    if not rules.copy_weights(_for_each(line_up(to_floats(weights), shape, "sample_weight"), len(out)), out):
        _refuse(~rules.is_weight(out), log.arrays[0][rows], weights, shape, "sample_weight", why_no_weight)


def steps_of(extras: Extras, shape: Shape, cells: Array, length: int, now: float) -> Array:
    """The step of each row, or one for all."""
    assert extras.times is not None and extras.given_times is not None
    times, latest = line_up(extras.times, shape, "time"), to_microseconds(now + MOST_SECONDS_AHEAD)
    low, high = extent(times)
    if low < EARLIEST or high > latest:
        bad = (times < EARLIEST) | (times > latest)
        time = np.broadcast_to(times, len(cells))[(bad & (cells >= 0)).argmax()]
        _refuse(bad, cells, extras.given_times, shape, "time", lambda given: why_no_time(given, time))
    return times // length


def group_codes(groups: Values, shape: Shape, cells: Array, index: KeyIndex) -> Array:
    """The code of each row's group, or one for all."""
    if (known := known_code(index, groups)) is not None:
        return known
    if len(groups.shape) > len(shape) and groups.shape[-1] > 1:
        raise InputError(f"its shape is {groups.shape}: give several columns as a tuple of columns", "group")
    codes, all_valid = learn_groups(index, groups)
    codes = line_up(codes, shape, "group")
    if all_valid:
        return codes
    _refuse(codes < 0, cells, groups, shape, "group", lambda key: to_group_key(key).reason)
    return np.maximum(codes, 0)


def write_buckets(extras: Extras, shape: Shape, cells: Array, buckets: int, out: Array) -> None:
    assert extras.units is not None
    if (given := extras.units_to_check) is not None:
        _refuse(line_up(are_no_units(given), shape, "unit"), cells, given, shape, "unit", why_no_unit)
    if extras.units.shape == shape:
        return hash_into(extras.units.ravel(), buckets, out)
    own = np.empty(extras.units.shape, np.int64)
    hash_into(extras.units.ravel(), buckets, own.reshape(-1))
    out[:] = line_up(own, shape, "unit")
    return None


def _for_each(values: Array, rows: int) -> Array:
    return values if len(values) == rows else values.repeat(rows)


def _refuse(
    bad: Array, cells: Array, given: Values, shape: Shape, argument: str, why: Callable[[Any], str]
) -> None:
    """Raise for the first bad value of a row that is not skipped, if there is one."""
    bad = bad & (cells != rules.SKIPPED)
    if bad.any():
        row, size = int(bad.argmax()), (given.codes if isinstance(given, Column) else given).size
        value = value_at(given, position_of(row * size // len(cells), given.shape) if given.shape else ())
        raise InputError(why(value), argument, position_of(row, shape) if given.shape else ())
