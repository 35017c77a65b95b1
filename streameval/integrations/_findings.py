"""What a monitor works out from a state, beyond its values: alarms, intervals and the worst groups."""

import math
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from itertools import zip_longest
from typing import Any, NamedTuple

from streameval.accumulators.polling import NearestSpan, SeriesByMember
from streameval.integrations import _poller
from streameval.snapshots import Change, GroupedSnapshot, Interval, Series, Snapshot, walk

ALL_STEPS = NearestSpan(timedelta(days=100 * 365))
QUICK = 0.5  # Seconds. Findings that take longer are kept for a while,
REST = 4  # namely this many times as long as they took.


class Findings(NamedTuple):
    """By flat name, except `worst`, which is by the prefix of a grouped member."""

    time: float
    alarms: Mapping[str, Sequence[Change]]
    intervals: Mapping[str, Interval]
    worst: Mapping[str, Sequence[Any]]

    @property
    def open_alarms(self) -> dict[str, list[Change]]:
        return {name: [one for one in found if one.ended is None] for name, found in self.alarms.items()}


def watched_names(snapshot: Snapshot) -> list[str]:
    """The headlines and the users' own metrics."""
    custom = [name for name in snapshot.names(custom=True) if snapshot.describe(name).custom]
    return list(dict.fromkeys(snapshot.headlines() + custom))


def end_of_writes(accumulator: Any, last_writes: Sequence[datetime]) -> datetime | None:
    """Where to end the steps for alarms. Only the last may be unfinished, so it must be the last written."""
    return max(last_writes) + timedelta(microseconds=1) if last_writes and accumulator._plan.timed else None


def series_by_prefix(accumulator: Any, end: Any = None) -> dict[str, Series]:
    """All the steps of each window, by what stands in front of their flat names."""
    steps = accumulator.series(ALL_STEPS, end)
    if isinstance(steps, SeriesByMember):
        return {f"{path}/": own for path, own in steps.items() if own}
    return {"": steps} if steps else {}


class Analyst:
    """Works on one thread, so that a large state makes the findings older rather than the scrape late."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._worker = threading.Thread()
        self._started = self._resting_until = -math.inf
        self._readings: Mapping[str, _poller.Reading] = {}
        self._found: dict[str, Findings] = {}
        self.is_worth_waiting_for = True  # Until its work has outlasted a request's patience.

    def latest(
        self, readings: Mapping[str, _poller.Reading], patience: float | None = None
    ) -> Mapping[str, Findings]:
        """Waits for the findings of these readings, but only so many seconds; then gives the last ones."""
        with self._lock:
            is_due = readings is not self._readings and time.monotonic() >= self._resting_until
            if is_due and not self._worker.is_alive():
                self._started, self._readings = time.monotonic(), readings
                self._worker = threading.Thread(target=self._refresh, name="streameval-analyst", daemon=True)
                self._worker.start()
            worker, started = self._worker, self._started
        worker.join(started + (patience or _poller.PATIENCE) - time.monotonic())
        return self._found

    def _refresh(self) -> None:
        for name, reading in self._readings.items():
            if reading.snapshot is not None:
                self._found = self._found | {name: _findings(reading, reading.snapshot)}
        self._found = {name: found for name, found in self._found.items() if name in self._readings}
        took = time.monotonic() - self._started
        self.is_worth_waiting_for = took < _poller.PATIENCE
        self._resting_until = time.monotonic() + REST * took * (took > QUICK)


@contextmanager
def _excused(what: str) -> Iterator[None]:
    """A user's function must not spoil the findings for every other metric."""
    try:
        yield
    except Exception as error:
        _poller.log.warning("cannot compute %s: %r", what, error)


def _findings(reading: _poller.Reading, snapshot: Snapshot) -> Findings:
    began, accumulator, alarms, intervals = time.time(), reading.accumulator, {}, {}
    end = end_of_writes(accumulator, reading.last_writes)
    for prefix, steps in series_by_prefix(accumulator, end).items() if accumulator.windowed else ():
        for name in watched_names(steps[-1]):
            with _excused(f"the alarms of {prefix}{name}"):
                alarms[prefix + name] = steps.changes(name)
    for name in watched_names(snapshot):
        with _excused(f"the interval of {name}"):
            if snapshot.describe(name).has_interval:
                intervals[name] = snapshot.interval(name)
    worst = {member.prefix: _worst(member.snapshot) for member in walk(snapshot) if member.grouped}
    return Findings(began, alarms, intervals, worst)


def _worst(groups: GroupedSnapshot) -> list[Any]:
    """The groups that are behind the total: the worst by each metric, then the second worst, and so on."""
    rankings = []
    for name in watched_names(groups):
        if direction := groups.describe(name).direction:
            with _excused(f"the worst groups by {name}"):
                sign, overall = (1 if direction == "higher" else -1), groups.value(name)
                ranked = groups.worst(name, len(groups))
                rankings.append([one.group for one in ranked if sign * one.value < sign * overall])
    return in_turns(*rankings)


def in_turns(*lists: Sequence[Any]) -> list[Any]:
    """The first of each list, then the second of each, and so on, without repeats."""
    gap = object()
    turns = zip_longest(*lists, fillvalue=gap)
    return list(dict.fromkeys(item for turn in turns for item in turn if item is not gap))
