"""Times, as whole microseconds since the Unix epoch."""

from datetime import UTC, date, datetime, timedelta
from numbers import Real
from typing import Any

import numpy as np

from streameval import kernels
from streameval.durations import SECOND
from streameval.inputs.arrays import Values
from streameval.inputs.batch import Batch, Rows, first_true, show, to_values
from streameval.state.entries import Array
from streameval.state.keys import Column

MOST_SECONDS_AHEAD = 300
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
EARLIEST = (datetime(1000, 1, 1, tzinfo=UTC) - _EPOCH) // _MICROSECOND
LATEST = (datetime(9000, 1, 1, tzinfo=UTC) - _EPOCH) // _MICROSECOND
_NO_TIME = np.iinfo(np.int64).min  # NumPy's NaT.
_FORMS = "Unix seconds, a datetime or a datetime64"


def to_datetime(microseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=microseconds)


def from_seconds(seconds: float) -> int:
    """Rounded, but never up into the next second, which may be another step."""
    whole, fraction = divmod(seconds, 1)
    return int(whole) * SECOND + min(round(fraction * SECOND), SECOND - 1)


def one_time(value: Any, name: str) -> int:
    times = _to_microseconds(to_values(value, name))
    if times.shape or not EARLIEST <= times <= LATEST:
        raise ValueError(f"{name} must be one time, as {_FORMS}, not {show(value)}")
    return int(times)


def read_steps(batch: Batch, rows: Rows, now: float, length: int) -> int | Array:
    """The step of each kept row, or the one that they share."""
    times, low, high = batch.shared(_read_times, rows, now)
    return low // length if low // length == high // length else times // length


def _read_times(batch: Batch, rows: Rows, now: float) -> tuple[Array, int, int]:
    """One for each kept row, or one for all; and the earliest and the latest."""
    values = batch.values("time")
    times = rows.beside(_to_microseconds(values), "time")
    low, high = kernels.tables.extent(times)
    latest = from_seconds(now + MOST_SECONDS_AHEAD)
    if low >= EARLIEST and high <= latest:
        return times, low, high
    index = first_true((times < EARLIEST) | (times > latest))
    codes = rows.beside(values.codes if isinstance(values, Column) else values, "time")
    given = values.keys[codes[index]] if isinstance(values, Column) and values.keys else codes[index]
    shown = str(given) if isinstance(given, date | np.datetime64) else show(given)
    if times[index] < EARLIEST:
        reason = f"{shown} is not a time; give {_FORMS}"
    else:
        fix = (
            "times are Unix seconds, not milliseconds"
            if isinstance(given, Real)
            else "a naive time is read as UTC"
        )
        reason = f"{shown} is more than five minutes in the future; {fix}"
    raise rows.refusal(reason, "time", index if values.shape else None)


def _to_microseconds(values: Values) -> Array:
    """What is no time becomes the lowest integer."""
    if isinstance(values, Column):
        return np.asarray(
            np.array([_from_object(key) for key in values.keys or ()], np.int64).take(values.codes)
        )
    if values.dtype.kind == "M":
        if np.can_cast(values.dtype, "M8[s]"):  # Absurd dates would wrap round.
            seconds = values.astype("M8[s]").view(np.int64)
            return _to_microseconds(seconds)
        return values.astype("M8[us]").view(np.int64)
    if values.dtype.kind == "b":
        return np.full(values.shape, _NO_TIME)
    if not values.ndim:  # Readers give single times, and must not need numba.
        return np.array(from_seconds(min(float(values), 9e12) if float(values) > -9e12 else -9e12))
    microseconds = np.empty(values.shape, np.int64)
    seconds = values.astype(np.float64) if values.dtype.char in "eg" else values
    kernels.tables.to_microseconds(seconds.ravel(), microseconds.ravel())
    return microseconds


def _from_object(value: Any) -> int:
    if isinstance(value, Real | np.datetime64):
        return int(_to_microseconds(np.asarray(value if isinstance(value, np.datetime64) else float(value))))
    if not isinstance(value, date) or value != value:
        return _NO_TIME
    moment = value if isinstance(value, datetime) else datetime(value.year, value.month, value.day)
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // _MICROSECOND
