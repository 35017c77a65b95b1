"""The range of an axis, its ticks, and times in words."""

import math
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import numpy as np

from streameval.reports.blocks import cell

Ticks = list[tuple[float, str]]

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MINUTE, HOUR, DAY = 60, 3600, 86400
MONTH = 30.44 * DAY
A_MONDAY = 4 * DAY
CLOCK_STEPS = (
    *(0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30),
    *(n * MINUTE for n in (1, 2, 5, 10, 15, 30)),
    *(n * HOUR for n in (1, 2, 3, 6, 12)),
    *(n * DAY for n in (1, 2, 3, 7, 14)),
)
MONTH_STEPS = (1, 2, 3, 4, 6, *(12 * years for years in (1, 2, 5, 10, 20, 50, 100, 1000, 10_000)))
CHARACTERS_ACROSS = 42  # What the tick labels of a chart on a phone have room for.


class Axis(NamedTuple):
    low: float
    high: float

    @classmethod
    def around(cls, values: Sequence[Any], margin: float = 0.03) -> "Axis":
        finite = np.concatenate([np.zeros(0), *map(np.ravel, values)])
        finite = finite[np.abs(finite) < 1e300]
        low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 1.0)
        if high - low > 1e-14 * abs(low):  # Less is rounding error, which has no ticks.
            return cls(low - margin * (high - low), high + margin * (high - low))
        reach = 0.05 if abs(low) < 100 else max(2, 1e-12 * abs(low))
        return cls(low - reach, high + reach)

    def share(self, value: Any) -> Any:
        """From 0 at the low end to 1 at the high end."""
        return (np.clip(value, self.low, self.high) - self.low) / (self.high - self.low)

    def number_ticks(self, *, whole: bool = False, room: int | None = None) -> Ticks:
        """Round numbers. With `room`, so few that their labels fit side by side in that many characters."""
        for most in 7, 5, 4, 3, 2:
            step = max(_round_step((self.high - self.low) / most), whole)
            ticks = [(value, _number(value, step)) for value in self._multiples(step)]
            if room is None or self._fits(ticks, step, room):
                break
        return ticks

    def time_ticks(self) -> Ticks:
        """Round times of day, Mondays, or the starts of months or years, as many as fit."""
        return next(
            ticks for step, ticks in self._time_scales() if self._fits(ticks, step, CHARACTERS_ACROSS)
        )

    def _time_scales(self) -> Iterator[tuple[float, Ticks]]:
        least = (self.high - self.low) / 8
        for step in CLOCK_STEPS:
            if step >= least:
                values = self._multiples(step, A_MONDAY if step >= 7 * DAY else 0)
                yield step, [(value, _clock_label(value, step)) for value in values]
        first, last = (12 * time.year + time.month - 1 for time in map(to_time, self))
        for months in MONTH_STEPS:
            if months * MONTH >= least:
                numbers = range(max(first // months * months, max(months, 12)), last + 1, months)
                starts = (datetime(number // 12, number % 12 + 1, 1, tzinfo=UTC) for number in numbers)
                ticks = [(at.timestamp(), f"{at:%Y}" if months >= 12 else f"{at:%b %Y}") for at in starts]
                yield months * MONTH, [tick for tick in ticks if tick[0] >= self.low]

    def _multiples(self, step: float, offset: float = 0) -> list[float]:
        first, last = math.ceil((self.low - offset) / step), math.floor((self.high - offset) / step)
        return [i * step + offset for i in range(first, last + 1)]

    def _fits(self, ticks: Ticks, step: float, room: int) -> bool:
        return all(len(label) + 1 <= room * step / (self.high - self.low) for _, label in ticks)


def to_time(seconds: float) -> datetime:
    return EPOCH + timedelta(seconds=min(max(seconds, -62e9), 253e9))  # The years that datetime has.


def period(start: float, end: float, times: bool) -> str:
    """Such as "2024-01-31 12:00 to 12:05 UTC" or "rows 1,000 to 2,000"."""
    if not times:
        return f"rows {start:,.0f} to {end:,.0f}"
    first, last = (cell(to_time(seconds)) for seconds in (start, end))
    for zeros in " 00:00:00", ":00":
        if first.endswith(zeros) and last.endswith(zeros):
            first, last = first.removesuffix(zeros), last.removesuffix(zeros)
            break
    return f"{first} to {last.removeprefix(first[:10] + ' ')} UTC"


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(max(least, 1e-300)))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)


def _number(value: float, step: float) -> str:
    decimals = max(0, -math.floor(math.log10(step) + 1e-9))
    if abs(value) < 1e15 and (decimals <= 6 or abs(value) > 1e-3):
        return f"{value:,.{decimals}f}"
    return f"{value:.14g}"


def _clock_label(seconds: float, step: float) -> str:
    time = to_time(seconds)
    if step >= DAY or seconds % DAY == 0:
        return f"{time.day} {time:%b}"
    if step < 1:
        return f"{time:%M:%S.%f}"[:-3]
    return f"{time:%H:%M:%S}" if step < MINUTE else f"{time:%H:%M}"
