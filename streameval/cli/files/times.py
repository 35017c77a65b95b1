"""Times, as Unix seconds. A time without a zone is UTC."""

from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streameval.cli.failures import shortened
from streameval.cli.files.columns import MISSING_NUMBERS, FileColumn, is_text
from streameval.cli.files.numbers import NumberReader

UNITS = {  # How numbers of each --time-format become Unix seconds.
    "s": lambda seconds: seconds,
    "ms": lambda ticks: ticks / 1e3,
    "us": lambda ticks: ticks / 1e6,
    "ns": lambda ticks: ticks / 1e9,
    "excel": lambda days: ((days - 25_569) * 86_400).round(),  # Its fractions of a day are rounded.
}
PLAINLY_SECONDS = (1e8, 1e10)  # From 1973 on; outside lie 20240131, spreadsheet days and milliseconds.
ISO = "ISO 8601"
_DATES = [
    *(mark.join(order) for mark in "/.-" for order in (("%d", "%m", "%Y"), ("%m", "%d", "%Y"))),
    *("%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y"),
]
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %H:%M:%S%z", " %I:%M %p", " %I:%M:%S %p"]


class TimeReader:
    """Reads the times of one file, which has one way to write a date."""

    def __init__(self, time_format: str | None, numbers: NumberReader) -> None:
        self._format, self._numbers = time_format, numbers
        self._readings = [[time_format]] if time_format else [[d + c for c in _CLOCKS] for d in _DATES]
        if not time_format:
            self._readings.insert(0, [ISO])

    def read(self, column: FileColumn) -> np.ndarray:
        values = column.decoded()
        if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
            column.require_filled(values.is_null())
            return _seconds(values)
        if self._format in UNITS or not (self._format or is_text(values)):
            return self._read_numbers(column)
        text = pc.utf8_trim_whitespace(values.cast(pa.string())).fill_null("")
        column.require_filled(pc.is_in(pc.ascii_lower(text), pa.array(MISSING_NUMBERS)))
        if not self._format:
            if pc.match_substring_regex(text[:1], r"^-?\d+([.,]\d*)?([eE]\+?\d+)?$")[0].as_py():
                return self._read_numbers(column)
            for zone in (None, "UTC"):
                with suppress(pa.ArrowInvalid):
                    return _seconds(text.cast(pa.timestamp("ns", zone)))
        return self._read_dates(column, text.dictionary_encode())

    def _read_numbers(self, column: FileColumn) -> np.ndarray:
        numbers = self._numbers.read(column).astype(np.float64)
        if self._format:
            return UNITS[self._format](numbers)
        if (odd := (numbers < PLAINLY_SECONDS[0]) | (numbers > PLAINLY_SECONDS[1])).any():
            index = int(odd.argmax())
            reason = "does not look like Unix seconds; say what it is with --time-format"
            examples = f"({', '.join(UNITS)}, or a pattern such as %Y%m%d)"
            raise column.refuse(index, f"{column.values[index]} {reason} {examples}")
        return numbers

    def _read_dates(self, column: FileColumn, text: pa.DictionaryArray) -> np.ndarray:
        """Drop the readings that a date rules out; those that are left must agree."""
        written, indices = text.dictionary.to_pylist(), text.indices.to_numpy()

        def refuse(position: int, reason: str) -> Exception:
            index = int((indices == position).argmax())
            return column.refuse(index, f"{shortened(written[position])} {reason}")

        results = [_parse_while_possible(written, patterns) for patterns in self._readings]
        if (furthest := max(map(len, results))) < len(written):
            known = f"in the format {self._format!r}" if self._format else "in a known, unchanging format"
            raise refuse(furthest, f"is not a time {known}; give its pattern with --time-format")
        alive = [position for position, result in enumerate(results) if len(result) == len(written)]
        self._readings = [self._readings[position] for position in alive]
        seconds = np.array([results[position] for position in alive])
        if (differ := (seconds != seconds[0]).any(axis=0)).any():
            options = " or ".join(f"--time-format {patterns[0]!r}" for patterns in self._readings)
            raise refuse(int(differ.argmax()), f"may be day-first or month-first; settle it with {options}")
        return seconds[0][indices]


def _seconds(times: pa.Array) -> np.ndarray:
    # Microseconds first: nanoseconds do not fit a float, and could round up into the next step.
    return times.to_numpy(zero_copy_only=False).astype("datetime64[us]").astype(np.int64) / 1e6


def _parse_while_possible(written: list[str], patterns: list[str]) -> list[float]:
    """The times up to the first that fits no pattern. The pattern that fits is moved to the front."""
    seconds = []
    for text in written:
        for pattern in patterns:
            with suppress(ValueError):
                if pattern == ISO:
                    time = datetime.fromisoformat(text.replace(" UTC", "Z"))
                else:
                    time = datetime.strptime(text, pattern)
                break
        else:
            break
        patterns.insert(0, patterns.pop(patterns.index(pattern)))
        seconds.append(time.replace(tzinfo=time.tzinfo or UTC).timestamp())
    return seconds
