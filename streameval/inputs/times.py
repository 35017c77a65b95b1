"""Times, as whole microseconds since the Unix epoch."""

from datetime import UTC, date, datetime, timedelta
from numbers import Real
from typing import Any

import numpy as np

from streameval.errors import show
from streameval.inputs.arrays import Values, library_of, to_values
from streameval.inputs.numbers import to_floats
from streameval.kernels.numbers import all_to_microseconds, to_microseconds
from streameval.state.entries import Array
from streameval.state.keys import Column

MOST_SECONDS_AHEAD = 300
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
EARLIEST = (datetime(1000, 1, 1, tzinfo=UTC) - _EPOCH) // _MICROSECOND
LATEST = (datetime(9000, 1, 1, tzinfo=UTC) - _EPOCH) // _MICROSECOND
_NO_TIME = np.iinfo(np.int64).min  # NumPy's NaT.
_FORMS = "Unix seconds, a datetime, a datetime64 or ISO 8601 text"


def to_datetime(microseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=microseconds)


def one_time(value: Any, name: str) -> int:
    times = read_times(to_values(value, name), value)
    if times.shape or not EARLIEST <= times <= LATEST:
        raise ValueError(f"{name} must be one time, as {_FORMS}, not {show(value)}")
    return int(times)


def read_times(values: Values, container: Any) -> Array:
    """Convert to microseconds. An invalid time becomes the lowest integer.

    Text without a zone means what its container would take it to: UTC in an array or column, and otherwise
    local time, like a naive `datetime`.
    """
    if isinstance(values, Column):
        text_is_utc = library_of(container) not in ("", "list")
        times = np.array([_from_object(key, text_is_utc) for key in values.keys], np.int64)
        return np.asarray(times.take(values.codes))
    if values.dtype.kind == "M":
        if np.can_cast(values.dtype, "M8[s]"):  # Absurd dates would wrap round.
            return read_times(values.astype("M8[s]").view(np.int64), None)
        return values.astype("M8[us]").view(np.int64)
    if values.dtype.kind == "b":
        return np.full(values.shape, _NO_TIME)
    if not values.ndim:  # Readers give single times, and must not need numba.
        return np.array(to_microseconds(float(values)))
    microseconds = np.empty(values.shape, np.int64)
    all_to_microseconds(to_floats(values).ravel(), microseconds.ravel())
    return microseconds


def _from_object(value: Any, text_is_utc: bool) -> int:
    if isinstance(value, Real | np.datetime64):
        return int(read_times(np.asarray(value if isinstance(value, np.datetime64) else float(value)), None))
    is_utc = text_is_utc if isinstance(value, str) else library_of(value) == "pandas"
    try:
        if isinstance(value, str):
            value = date.fromisoformat(value) if len(value) <= 10 else datetime.fromisoformat(value)
        elif is_utc and hasattr(value, "start_time"):  # A period.
            value = value.start_time
        if not isinstance(value, date) or value != value:
            return _NO_TIME
        if not isinstance(value, datetime):  # Days are UTC's, as a window's steps are.
            value = datetime(value.year, value.month, value.day, tzinfo=UTC)
        if value.tzinfo is None:
            value = value.replace(tzinfo=UTC) if is_utc else value.astimezone()
    except (ValueError, OverflowError, OSError):
        return _NO_TIME
    return (value - _EPOCH) // _MICROSECOND


def why_no_time(given: Any, microseconds: int) -> str:
    shown = str(given) if isinstance(given, date | np.datetime64) else show(given)
    if microseconds < EARLIEST:
        return f"{shown} is not a time; give {_FORMS}"
    fix = (
        "times are Unix seconds, not milliseconds"
        if isinstance(given, Real)
        else "without a zone, Python's datetimes are local time, and those of NumPy, pandas and Arrow are UTC"
    )
    return f"{shown} is more than five minutes in the future; {fix}"
