"""Durations such as "90s", "1h30m" or a `timedelta`, in whole microseconds."""

import re
from datetime import timedelta

import numpy as np

SECOND = 10**6
_UNITS = {"d": 86_400 * SECOND, "h": 3_600 * SECOND, "m": 60 * SECOND, "s": SECOND, "ms": 1_000, "us": 1}
_SPELLINGS = _UNITS | {"w": 7 * _UNITS["d"], "min": _UNITS["m"]}
_TERM = r"(\d{1,18}(?:\.\d{1,18})?) ?(us|ms|min|[smhdw]) ?"
_LONGEST = 36_500 * _UNITS["d"]


def to_microseconds(duration: object, name: str) -> int:
    if isinstance(duration, str) and re.fullmatch(f"(?:{_TERM})+", duration):
        terms = re.findall(_TERM, duration)
        length = sum(round(_SPELLINGS[unit] * (float(n) if "." in n else int(n))) for n, unit in terms)
    elif isinstance(duration, timedelta):
        length = duration // timedelta(microseconds=1)
    elif isinstance(duration, np.timedelta64):
        length = int(duration.astype("m8[us]").astype(np.int64))
    else:
        raise ValueError(f'{name} must be a duration such as "30s", "5m", "1h" or "7d", not {duration!r}')
    if not 0 < length <= _LONGEST:
        raise ValueError(f"{name} must be longer than zero and at most 100 years, not {duration!r}")
    return length


def to_text(microseconds: int) -> str:
    """The one spelling of a duration: a whole number of the largest unit that fits."""
    return next(f"{microseconds // size}{unit}" for unit, size in _UNITS.items() if microseconds % size == 0)


def to_timedelta(duration: object, name: str) -> timedelta:
    return timedelta(microseconds=to_microseconds(duration, name))
